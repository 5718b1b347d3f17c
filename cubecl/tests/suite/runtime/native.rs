//! The processor's own ways: its options, lent slices, and planes and cubes that take turns.

use super::is_on;
use crate::support::*;
use crate::{client, own_client};
use cubecl::native::{Options, lend, lend_mut, open_with};
use cubecl::prelude::*;
use cubecl::{DeviceKind, Error};

macro_rules! needs_native {
    () => {
        if !is_on(DeviceKind::Native) {
            return skip("native");
        }
    };
}

#[cube(launch)]
fn add(x: &[u32], y: &mut [u32]) {
    if ABSOLUTE_POS < y.len() {
        y[ABSOLUTE_POS] += x[ABSOLUTE_POS];
    }
}

fn launch_add(client: &Client, x: &Buffer<u32>, y: &mut Buffer<u32>) -> Outcome {
    let dim = CubeDim::new_1d(64);
    add::launch(client, CubeCount::covering(y.len(), dim), dim, x, y)
}

#[test]
fn a_mistaken_option_or_a_missing_compiler_is_named() -> Outcome {
    needs_native!();
    assert_invalid(open_with(Options::new().threads(0)), "0 is not a number of threads");
    assert_invalid(open_with(Options::new().plane_width(32)), "32 is not a plane width");
    let missing = [("no-such-cc", "Install GCC or Clang"), ("true", "left no library")];
    for (compiler, words) in missing {
        let error = open_with(Options::new().compiler(compiler)).unwrap_err();
        assert!(matches!(&error, Error::NoDevice(why) if why.contains(words)), "{error}");
    }
    // Linked as it asks, a kernel would make its thread flush denormals.
    open_with(Options::new().compiler("cc -funsafe-math-optimizations"))?;
    assert!(std::hint::black_box(f32::MIN_POSITIVE) / 2.0 > 0.0);
    let interpreter = cubecl::open("cpu")?;
    assert_invalid(lend(&interpreter, &[1_u32; 4], |_| Ok(())), "this is cpu:0");
    Ok(())
}

#[test]
fn a_lent_slice_of_any_length_and_address_gets_what_is_written() -> Outcome {
    needs_native!();
    let ones = vec![1_u32; 4000];
    for range in [0..4000, 1..4000, 4..7, 8..8] {
        let mut data = Vec::from_iter(0..4000);
        lend(client(), &ones, |x| {
            lend_mut(client(), &mut data[range.clone()], |mut y| launch_add(client(), &x, &mut y))
        })?;
        assert!((0..4000).all(|at| data[at] as usize == at + usize::from(range.contains(&at))));
    }
    Ok(())
}

#[test]
fn a_lent_slice_is_not_copied() -> Outcome {
    needs_native!();
    let mut data = vec![0_u32; 1024];
    let address = data.as_mut_ptr();
    // SAFETY: the pointer is the vector's, and the slice is made from it so that it stays valid.
    lend_mut(client(), unsafe { std::slice::from_raw_parts_mut(address, 1024) }, |mut y| {
        client().write(&mut y, &[7; 1024])?;
        // SAFETY: the write has finished, and nothing else runs.
        assert_eq!(unsafe { address.read_volatile() }, 7);
        Ok(())
    })
}

#[test]
fn a_buffer_neither_outlives_its_slice_nor_writes_a_shared_one() -> Outcome {
    needs_native!();
    let (client, mut data) = (client(), vec![5_u32; 4000]);
    let written = lend(client, &data, |mut x| {
        client.write(&mut x, &[6; 4000])?;
        client.read(&x)
    })?;
    assert_eq!((written, &data), (vec![6; 4000], &vec![5; 4000]));
    let (pending, kept) = lend_mut(client, &mut data, |x| Ok((client.read_async(&x), x)))?;
    let mut escaped = None;
    let unwinding = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        lend_mut(client, &mut data, |x| -> Outcome {
            escaped = Some(x);
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(unwinding.is_err());
    data.fill(9);
    for found in
        [client.read(&kept)?, client.read(&escaped.unwrap())?, pollster::block_on(pending)?]
    {
        assert_eq!(found, [5; 4000]);
    }
    Ok(())
}

#[test]
fn a_loan_reports_its_fault_with_the_first_index_that_is_out() -> Outcome {
    needs_native!();
    let client = own_client();
    // Checks are hoisted out of spans of cubes, so the end is tried at each place in one.
    for len in [0, 1, 63, 64, 200, 4095, 4096, 70_001] {
        let x = client.zeros(len)?;
        let outcome =
            lend_mut(&client, &mut vec![0; 100_000], |mut y| launch_add(&client, &x, &mut y));
        let cause = format!(
            "the index is {len} and the length is {len}, in unit {} of cube {}, 0, 0",
            len % 64,
            len / 64
        );
        let cause = if client.capabilities().traps { &cause } else { "index out of range" };
        let error = outcome.unwrap_err().to_string();
        assert!(error.ends_with(cause), "{error}");
    }
    let (x, stream) = (client.zeros(1)?, client.new_stream()?);
    let elsewhere = lend_mut(&client, &mut [0; 4], |mut y| launch_add(&stream, &x, &mut y));
    assert!(matches!(elsewhere, Err(Error::Fault { .. })), "{elsewhere:?}");
    Ok(())
}

/// Each cube waits for the one before it, and in each the first unit waits for the last.
#[cube(launch)]
fn relay(turn: &[Atomic<u32>], order: &mut [u32]) {
    let flag = Shared::<Atomic<u32>>::new();
    if UNIT_POS == 0 {
        flag.store(0);
    }
    sync_cube();
    if UNIT_POS == 0 {
        while flag.load() == 0 {}
        order[CUBE_POS] = turn[0].fetch_add(1);
    } else if UNIT_POS == CUBE_DIM - 1 {
        while turn[0].load() != CUBE_POS_X {}
        flag.store(1);
    }
}

#[test]
fn a_unit_can_wait_for_a_later_plane_and_an_earlier_cube() -> Outcome {
    needs_native!();
    let client = own_client();
    let (turn, mut order) = (client.zeros(1)?, client.zeros(300)?);
    relay::launch(&client, CubeCount::new_1d(300), CubeDim::new_1d(64), &turn, &mut order)?;
    assert_eq!(client.read(&order)?, Vec::from_iter(0..300));
    Ok(())
}

#[test]
fn a_kernel_of_many_checks_is_right_in_a_span_and_at_its_edges() -> Outcome {
    #[cube(launch)]
    fn window(x: &[u32], y: &mut [u32]) {
        if ABSOLUTE_POS < y.len() {
            let mut sum = 0;
            #[unroll]
            for offset in 0..30 {
                if ABSOLUTE_POS + offset >= 15 && ABSOLUTE_POS + offset - 15 < y.len() {
                    sum += x[ABSOLUTE_POS + offset - 15] * offset as u32;
                }
            }
            y[ABSOLUTE_POS] = sum;
        }
    }
    needs_native!();
    let (mut y, dim) = (client().zeros(1001)?, CubeDim::new_1d(32));
    window::launch(client(), CubeCount::covering(1001, dim), dim, &counting(1001)?, &mut y)?;
    let terms = |at: u32| {
        (0..30).filter(move |n| (15..1016).contains(&(at + n))).map(move |n| (at + n - 15) * n)
    };
    assert_eq!(client().read(&y)?, Vec::from_iter((0..1001).map(|at| terms(at).sum::<u32>())));
    Ok(())
}

#[test]
fn an_output_that_is_written_past_the_cache_is_whole() -> Outcome {
    needs_native!();
    #[cube(launch)]
    fn count(out: &mut [u32]) {
        if ABSOLUTE_POS < out.len() {
            out[ABSOLUTE_POS] = ABSOLUTE_POS as u32;
        }
    }
    const LEN: usize = (8 << 20) + 100;
    let (mut out, dim) = (client().zeros::<u32>(LEN)?, CubeDim::new_1d(256));
    for start in [0, 3] {
        count::launch(client(), CubeCount::covering(LEN, dim), dim, out.slice_mut(start..)?)?;
        assert!(client().read(out.slice(start..)?)?.into_iter().eq(0..(LEN - start) as u32));
    }
    Ok(())
}
