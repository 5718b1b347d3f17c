//! Several parts of one buffer in a launch, and a buffer's bytes as another type.

use crate::support::*;
use crate::{client, own_client};
use cubecl::DeviceKind;
use cubecl::prelude::*;
use cubecl::std::{
    LayerNorm, Random, SortOrder, TensorHandle, copy_into, prefix_sum_into, softmax, softmax_into,
    sort_into, sum_into,
};

#[cube(launch)]
fn add(lhs: &[u32], rhs: &[u32], sums: &mut [u32]) {
    sums[ABSOLUTE_POS] = lhs[ABSOLUTE_POS] + rhs[ABSOLUTE_POS];
}

#[test]
fn a_launch_writes_one_part_of_a_buffer_and_reads_others() -> Outcome {
    let (client, dim) = (own_client(), CubeDim::new_1d(2));
    let (mut all, other) = (client.upload(&[1, 2, 3, 4, 5, 6])?, client.upload(&[10, 20])?);
    let (mut low, rest) = all.split_at_mut(2)?;
    let (mut middle, mut high) = rest.split_at_mut(2)?;
    add::launch(&client, ONE_CUBE, dim, &low, &middle, &mut high)?;
    add::launch(&client, ONE_CUBE, dim, &other, &high, &mut low)?;
    add::launch(&client, ONE_CUBE, dim, low.slice(..)?, low.slice(..)?, middle.slice_mut(..)?)?;
    assert_eq!(client.read(&all)?, [14, 26, 28, 52, 4, 6]);

    // Each part keeps its own bounds.
    let (low, high) = all.split_at_mut(1)?;
    add::launch(&client, ONE_CUBE, dim, &other, high, low)?;
    assert!(client.sync().unwrap_err().to_string().contains("index out of range"));
    assert_eq!(client.read(all.slice(1..)?)?, [26, 28, 52, 4, 6]);
    assert_invalid(all.split_at_mut(7), "0..7 is not within a buffer of 6");
    Ok(())
}

#[test]
fn a_copy_goes_from_one_part_of_a_buffer_to_another() -> Outcome {
    let mut bytes = client().upload(&[1u8, 2, 3, 4, 5, 6, 7])?;
    let (low, mut high) = bytes.split_at_mut(3)?;
    client().copy(low, high.slice_mut(1..)?)?;
    assert_eq!(client().read(&bytes)?, [1, 2, 3, 4, 1, 2, 3]);
    Ok(())
}

#[test]
fn an_overlap_names_both_arguments() -> Outcome {
    let all = TensorHandle::<u32>::zeros(client(), &[6])?;
    let (lhs, rhs, mut sums) = (all.slice(0, ..2)?, all.slice(0, 2..4)?, all.slice(0, 3..5)?);
    assert_invalid(
        add::launch(client(), ONE_CUBE, ONE_UNIT, &lhs, &rhs, &mut sums),
        "writes to `sums` (u32[3..5]), and some of that is also another of its arguments, `rhs` (u32[2..4])",
    );
    Ok(())
}

#[test]
fn a_library_kernel_takes_slices_of_one_tensor() -> Outcome {
    // Neither row starts at a whole vector.
    let data = Vec::from_iter((0..3 * 301).map(|at| (at % 7) as f32));
    for (from, to) in [(0, 1), (2, 1)] {
        let arena = TensorHandle::upload(client(), &data, &[3, 301])?;
        let (input, mut out) = (arena.slice(0, from..=from)?, arena.slice(0, to..=to)?);
        softmax_into(client(), &input, 1, &mut out)?;
        let apart = softmax(client(), &input, 1)?.read(client())?;
        assert_eq!(arena.read(client())?, [&data[..301], &apart, &data[602..]].concat());
    }
    Ok(())
}

#[cube(launch)]
fn mixed(bytes: &[u8], pairs: &mut [Vector<f32, Const<2>>], longs: &mut [i64]) {
    let own = UNIT_POS as usize;
    pairs[own] *= bytes[own] as f32;
    longs[own] -= bytes[own + 2] as i64;
}

#[cube(launch)]
fn tally(x: &[f32], sum: &[Atomic<f32>], least: &[Atomic<i32>]) {
    sum[0].fetch_add(x[ABSOLUTE_POS]);
    least[0].fetch_min(x[ABSOLUTE_POS] as i32);
    least[0].fetch_and(-2);
}

#[test]
fn the_parts_of_a_buffer_may_differ_in_type() -> Outcome {
    let (client, dim) = (client(), CubeDim::new_1d(2));
    let mut arena = client.zeros::<u8>(40)?;
    let (mut bytes, rest) = arena.split_at_mut(8)?;
    let (floats, longs) = rest.split_at_mut(16)?;
    let (mut floats, mut longs) = (floats.retype::<f32>()?, longs.retype::<i64>()?);
    client.write(bytes.slice_mut(..4)?, &[2, 3, 4, 200])?;
    client.write(floats.slice_mut(..)?, &[0.5, -1.5, 2.0, 0.25])?;
    client.write(longs.slice_mut(..)?, &[1 << 40, 1])?;
    mixed::launch(
        client,
        ONE_CUBE,
        dim,
        bytes.slice(..)?,
        floats.slice_mut(..)?,
        longs.slice_mut(..)?,
    )?;
    assert_eq!(client.read(floats.slice(..)?)?, [1.0, -3.0, 6.0, 0.75]);
    assert_eq!(client.read(longs)?, [(1 << 40) - 4, -199]);

    let (x, rest) = floats.split_at_mut(2)?;
    let (sum, least) = (rest.slice(..1)?, rest.slice(1..)?.retype::<i32>()?);
    tally::launch(client, ONE_CUBE, dim, x, sum, least)?;
    assert_eq!((client.read(sum)?, client.read(least)?), (vec![4.0], vec![-4]));
    Ok(())
}

#[test]
fn a_buffer_is_retyped_if_the_sizes_divide() -> Outcome {
    let floats = client().upload(&[1.5f32.to_bits(), 0x0403_0201])?.retype::<f32>()?;
    assert_eq!(client().read(floats.slice(..1)?)?, [1.5]);
    let bytes = floats.retype::<u8>()?;
    assert_eq!(client().read(bytes.slice(4..)?)?, [1, 2, 3, 4]);
    assert_invalid(bytes.slice(1..5)?.retype::<u32>(), "4 bytes at offset 1 do not divide");
    assert_invalid(bytes.slice(..)?.retype::<[u8; 0]>(), "which have 0");
    assert_invalid(bytes.retype::<[u8; 3]>(), "elements of `[u8; 3]`, which have 3");
    Ok(())
}

#[cube(launch)]
fn spread(halves: &[u16], wide: &mut [Vector<u32, Const<16>>]) {
    wide[0] += halves[0] as u32;
}

#[cube(launch)]
fn count_bytes(bytes: &mut [Vector<u8, Const<2>>], counts: &[Atomic<u8>]) {
    counts[bytes[ABSOLUTE_POS][1] as usize].fetch_add(1);
    bytes[ABSOLUTE_POS] += 10;
}

#[test]
fn a_part_may_hold_wide_vectors_or_narrow_atomics() -> Outcome {
    let (client, mut arena) = (client(), counting(17)?);
    let (wide, last) = arena.split_at_mut(16)?;
    spread::launch(client, ONE_CUBE, ONE_UNIT, last.retype()?, wide)?;
    assert_eq!(client.read(&arena)?, Vec::from_iter((16..32).chain([16])));

    let mut arena = client.upload(&[5u8, 1, 6, 0, 7, 1, 20, 30])?;
    let (bytes, counts) = arena.split_at_mut(6)?;
    count_bytes::launch(client, ONE_CUBE, CubeDim::new_1d(3), bytes, counts)?;
    assert_eq!(client.read(&arena)?, [15, 11, 16, 10, 17, 11, 21, 32]);
    Ok(())
}

#[cube(launch)]
fn triples(x: &[[u32; 3]], sums: &mut [u32]) {
    sums[ABSOLUTE_POS] = x[ABSOLUTE_POS][0] + x[ABSOLUTE_POS][2];
}

const LOW_LIMIT: &str = "wgpu, with a low limit on a binding";

fn low_limit(client: &Client) -> Option<usize> {
    let limit = client.capabilities().max_binding_bytes as usize;
    (client.info().kind == DeviceKind::Wgpu && limit <= 256 << 20).then_some(limit)
}

#[test]
fn wgpu_binds_small_parts_of_a_buffer_past_the_limit() -> Outcome {
    let client = own_client();
    let Some(limit) = low_limit(&client) else { return skip(LOW_LIMIT) };
    let (len, dim) = ((limit / 4 + 1000).next_multiple_of(192), CubeDim::new_1d(2));
    let (mut large, mut small) = (client.zeros::<u32>(len)?, client.zeros(2)?);
    client.write(large.slice_mut(..2)?, &[10, 20])?;
    client.write(large.slice_mut(len - 9..)?, &[1, 2, 3, 4, 5, 6, 0, 0, 0])?;
    add::launch(&client, ONE_CUBE, dim, large.slice(..2)?, large.slice(len - 9..)?, &mut small)?;
    assert_eq!(client.read(&small)?, [11, 22]);
    add::launch(
        &client,
        CubeCount::new_1d(0),
        dim,
        large.slice(len..)?,
        &client.zeros(0)?,
        &mut small,
    )?;

    let (rest, mut end) = large.split_at_mut(len - 3)?;
    triples::launch(&client, ONE_CUBE, dim, rest.slice(len - 9..)?.retype()?, end.slice_mut(..)?)?;
    assert_eq!(client.read(end.slice(..)?)?, [4, 10, 0]);
    let far = add::launch(&client, ONE_CUBE, dim, rest.slice(..2)?, &small, end);
    assert_unsupported(
        far,
        &format!("spans {} bytes, and the device binds at most {limit}", len * 4),
    );
    Ok(())
}

#[test]
fn the_library_takes_small_parts_of_a_buffer_past_the_limit() -> Outcome {
    type Tensor = TensorHandle<f32>;
    type Kernel = fn(&Client, &Tensor, &mut Tensor) -> Outcome;
    let kernels: [Kernel; 7] = [
        |client, x, out| {
            LayerNorm::new().weight(&x.slice(0, 1..2)?.reshape(&[6])?).run_into(client, x, out)
        },
        |client, x, out| prefix_sum_into(client, x, 1, out),
        |client, x, out| sum_into(client, x, 0, &mut out.slice(0, ..1)?.reshape(&[6])?),
        |client, _, out| Random::new(1).normal_into(client, 0.0, 1.0, out),
        |client, x, out| copy_into(client, &x.permute(&[1, 0])?, out),
        |client, x, out| sort_into(client, x, 1, SortOrder::Descending, out),
        |client, x, out| cubecl::matmul::Matmul::<f32>::new().run_into(client, x, x, out),
    ];
    let client = own_client();
    let Some(limit) = low_limit(&client) else { return skip(LOW_LIMIT) };
    let numbers = Vec::from_iter((0..36).map(|at| (at * 7 % 11) as f32));
    let (near, start) = (Tensor::upload(&client, &numbers, &[6, 6])?, limit / 4 + 19);
    let large = Tensor::zeros(&client, &[start + 72])?;
    let [mut x, mut far] = [start, start + 36]
        .map(|at| large.slice(0, at..at + 36).unwrap().reshape(&[6, 6]).unwrap());
    copy_into(&client, &near, &mut x)?;
    for (nth, kernel) in kernels.iter().enumerate() {
        let mut expected = Tensor::upload(&client, &far.read(&client)?, &[6, 6])?;
        kernel(&client, &near, &mut expected)?;
        kernel(&client, &x, &mut far)?;
        let pairs = far.read(&client)?.into_iter().zip(expected.read(&client)?);
        assert!(
            pairs.into_iter().all(|(found, right)| (found - right).abs() < 1e-5),
            "kernel {nth}"
        );
    }
    Ok(())
}

#[cube(launch)]
fn sizes(x: &Tensor<u32>, out: &mut [u32]) {
    out[0] = x.element_count() as u32;
    out[1] = x.len() as u32;
}

#[test]
fn a_tensor_counts_its_elements_and_not_its_memory() -> Outcome {
    let (x, mut out) = (TensorHandle::<u32>::zeros(client(), &[3, 4])?, client().zeros(2)?);
    let (columns, repeated) = (x.slice(1, ..2)?, x.slice(0, ..1)?.broadcast(&[5, 4])?);
    for (x, expected) in [(columns, [6, 10]), (repeated, [20, 4])] {
        sizes::launch(client(), ONE_CUBE, ONE_UNIT, &x, &mut out)?;
        assert_eq!(client().read(&out)?, expected);
    }
    Ok(())
}
