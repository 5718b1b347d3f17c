//! Ranges, copies, and the memory behind buffers.

use crate::support::*;
use crate::{client, own_client};
use cubecl::MemoryUsage;
use cubecl::prelude::*;

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    Vec::from_iter((0..len).map(|at| ((at + seed) % 251) as u8))
}

#[test]
fn a_range_may_start_and_end_at_any_byte() -> Outcome {
    let (source, mut model) = (pattern(300, 7), pattern(300, 100));
    let (from, mut to) = (client().upload(&source)?, client().upload(&model)?);
    for (start, len) in (252..257).flat_map(|start| [0, 1, 2, 3, 4, 7, 13].map(|len| (start, len)))
    {
        let (range, data, other) = (start..start + len, pattern(len, start * len), start % 7);
        client().write(to.slice_mut(range.clone())?, &data)?;
        model[range.clone()].copy_from_slice(&data);
        client().copy(from.slice(range.clone())?, to.slice_mut(other..other + len)?)?;
        model[other..other + len].copy_from_slice(&source[range.clone()]);
        assert_eq!(client().read(to.slice(range.clone())?)?, model[range]);
        assert_eq!(client().read(&to)?, model, "{len} bytes at {start}");
    }
    assert_invalid(
        client().write(to.slice_mut(1..3)?, &[0]),
        "write 1 elements to a buffer or range of 2",
    );
    assert_invalid(client().copy(from.slice(1..)?, &mut to), "copy 299 elements");
    Ok(())
}

#[test]
fn transfers_larger_than_their_pieces_arrive_whole() -> Outcome {
    let (len, other) = ((33 << 20) + 5, cubecl::open("cpu")?);
    let data = pattern(251, 0).repeat(len / 251 + 1);
    let (mut first, mut second) = (client().zeros::<u8>(len + 1)?, client().zeros(len + 2)?);
    let mut elsewhere = other.zeros(len)?;
    client().write(first.slice_mut(1..)?, &data[..len])?;
    client().copy(first.slice(1..)?, second.slice_mut(2..)?)?;
    client().copy_to(second.slice(2..)?, &other, &mut elsewhere)?;
    other.copy_to(&elsewhere, client(), first.slice_mut(..len)?)?;
    assert!(client().read(first.slice(..len)?)? == data[..len]);
    assert_invalid(client().copy(&elsewhere, first.slice_mut(1..)?), "another client");
    assert_invalid(other.copy_to(&elsewhere, &other, first.slice_mut(1..)?), "another client");
    Ok(())
}

#[test]
fn a_contiguous_tensor_can_be_written() -> Outcome {
    let whole = TensorHandle::zeros(client(), &[3, 2])?;
    whole.slice(0, 1..2)?.write(client(), &[5u16, 6])?;
    assert_eq!(whole.read(client())?, [0, 0, 5, 6, 0, 0]);
    assert_invalid(whole.transpose(0, 1)?.write(client(), &[0; 6]), "not contiguous");
    assert_invalid(whole.clone().write(client(), &[0; 5]), "write 5 elements");
    Ok(())
}

#[test]
fn memory_is_flat_and_can_be_released() -> Outcome {
    let client = own_client();
    let turn = || {
        let (x, mut total) = (client.upload(&[1; 5000])?, client.zeros(70_000)?);
        super::accumulate::launch(&client, ONE_CUBE, ONE_UNIT, &x, &mut total)?;
        Ok::<_, cubecl::Error>((client.memory_usage(), client.read(total.slice(..2)?)?))
    };
    let (first, _) = turn()?;
    assert!((300_000..340_000).contains(&first.in_use), "{first:?}");
    for _ in 0..20 {
        assert_eq!(turn()?, (first, vec![1, 0]));
    }
    let pools = client.info().kind != cubecl::DeviceKind::Cpu;
    assert_eq!(client.memory_usage().cached, if pools { first.in_use } else { 0 });
    client.release_memory()?;
    assert_eq!(client.memory_usage(), MemoryUsage::default());
    Ok(())
}

#[cube(launch)]
fn at_the_end(bytes: &mut [u8], words: &[Vector<u32, Const<4>>], count: &[Atomic<u32>]) {
    let (last, own) = (bytes.len() - 1, UNIT_POS as usize);
    bytes[last - own] = words[words.len() - 1].extract(own) as u8;
    sync_storage();
    count[count.len() - 1].fetch_add(bytes[last - (own + 1) % 4] as u32);
}

#[test]
fn a_buffer_past_the_binding_limit_is_used_or_names_the_limit() -> Outcome {
    let client = own_client();
    let limit = client.capabilities().max_binding_bytes as usize;
    // A larger limit would take more memory than a test should.
    let len = if limit <= 256 << 20 { limit + 4096 } else { 4096 };
    let able = len <= limit || client.capabilities().device_addresses;
    let (mut bytes, mut words) = (client.zeros::<u8>(len)?, client.zeros::<u32>(len / 4)?);
    client.write(words.slice_mut(len / 4 - 4..)?, &[1, 2, 3, 4])?;
    let (dim, limit) = (CubeDim::new_1d(4), format!("binds at most {limit}"));
    for count in [client.zeros(1)?, client.zeros(len / 4)?] {
        if ran(at_the_end::launch(&client, ONE_CUBE, dim, &mut bytes, &words, &count), able, &limit)
        {
            assert_eq!(client.read(bytes.slice(len - 5..)?)?, [0, 4, 3, 2, 1]);
            assert_eq!(client.read(count.slice(count.len() - 1..)?)?, [10]);
        }
    }
    drop((bytes, words));
    let tall = TensorHandle::<f16>::zeros(&client, &[len / 64, 32])?;
    let mut corner = tall.slice(0, len / 64 - 32..)?;
    corner.write(&client, &[f16::ONE; 32 * 32])?;
    if let Ok(product) = cubecl::matmul::matmul(&client, &corner, &corner) {
        assert_eq!(product.read(&client)?, [f16::from_f32(32.0); 32 * 32]);
    } else {
        assert!(!able, "the product was refused");
    }
    Ok(())
}

#[test]
fn a_long_read_is_whole_across_its_pieces() -> Outcome {
    const PIECE: usize = 8 << 20;
    if client().info().kind == cubecl::DeviceKind::Cpu {
        return skip("a driver");
    }
    let (client, marked) = (own_client(), [0, PIECE - 1, PIECE, 3 * PIECE + 1, 4 * PIECE + 2]);
    let (mut buffer, mut expected) = (client.zeros(4 * PIECE + 4)?, vec![0; 4 * PIECE + 3]);
    for at in marked {
        expected[at] = at as u32 + 1;
        client.write(buffer.slice_mut(at + 1..at + 2)?, &expected[at..=at])?;
    }
    assert!(client.read(buffer.slice(1..)?)? == expected);
    Ok(())
}
