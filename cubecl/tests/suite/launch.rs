//! Arguments, positions and grids.

use crate::support::*;
use crate::{client, own_client};
use cubecl::prelude::*;
use cubecl::{DeviceClass, Error};
use std::marker::PhantomData;

#[test]
fn every_position_in_three_dimensions() -> Outcome {
    #[cube(launch)]
    fn kernel(out: &mut [u32]) {
        #[rustfmt::skip]
        let positions = [
            ABSOLUTE_POS_X, ABSOLUTE_POS_Y, ABSOLUTE_POS_Z, CUBE_POS_X, CUBE_POS_Y, CUBE_POS_Z,
            UNIT_POS_X, UNIT_POS_Y, UNIT_POS_Z, CUBE_COUNT_X, CUBE_COUNT_Y, CUBE_COUNT_Z,
            CUBE_DIM_X, CUBE_DIM_Y, CUBE_DIM_Z, CUBE_POS as u32, UNIT_POS, CUBE_COUNT as u32, CUBE_DIM,
        ];
        for (at, position) in positions.into_iter().enumerate() {
            out[ABSOLUTE_POS * 19 + at] = position;
        }
    }
    let mut out = client().zeros(24 * 30 * 19)?;
    kernel::launch(client(), CubeCount::new_3d(2, 3, 4), CubeDim::new_3d(5, 2, 3), &mut out)?;
    for (found, at) in client().read(&out)?.chunks(19).zip(0..) {
        let absolute @ [x, y, z] = [at % 10, at / 10 % 6, at / 60];
        let (cube, unit) = ([x / 5, y / 2, z / 3], [x % 5, y % 2, z % 3]);
        let flat =
            [cube[0] + 2 * cube[1] + 6 * cube[2], unit[0] + 5 * unit[1] + 10 * unit[2], 24, 30];
        assert_eq!(
            found,
            [&[absolute, cube, unit, [2, 3, 4], [5, 2, 3]].concat(), &flat[..]].concat()
        );
    }
    Ok(())
}

#[cube(launch)]
fn number(out: &mut [u32]) {
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] += CUBE_POS_X + CUBE_POS_Y + CUBE_POS_Z + CUBE_COUNT as u32;
    }
}

#[test]
fn a_grid_beyond_the_devices_limits_runs() -> Outcome {
    for [x, y, z] in [[70_000, 1, 1], [1, 70_000, 1], [1, 1, 70_000]] {
        let mut out = client().zeros(70_000)?;
        number::launch(client(), CubeCount::new_3d(x, y, z), ONE_UNIT, &mut out)?;
        assert!(client().read(&out)?.into_iter().eq(70_000..140_000), "{x} by {y} by {z}");
    }
    Ok(())
}

#[test]
fn empty_grids_and_buffers_are_fine() -> Outcome {
    let (mut out, mut empty) = (counting(2)?, client().upload(&[])?);
    number::launch(client(), CubeCount::new_2d(3, 0), ONE_UNIT, &mut out)?;
    number::launch(client(), CubeCount::covering(0, ONE_UNIT), ONE_UNIT, &mut out)?;
    number::launch(client(), ONE_CUBE, ONE_UNIT, out.slice_mut(2..)?)?;
    number::launch(client(), ONE_CUBE, ONE_UNIT, &mut empty)?;
    assert_eq!((client().read(&out)?, client().read(&empty)?), (vec![0, 1], vec![]));
    assert_eq!(CubeCount::covering(65, CubeDim::new_2d(8, 4)), CubeCount::new_1d(3));
    assert_eq!(CubeCount::covering(1 << 32, ONE_UNIT), CubeCount::new_2d(1 << 31, 2));
    Ok(())
}

#[test]
fn bad_arguments_are_errors() -> Outcome {
    #[cube(launch)]
    fn first<N: Size>(x: &[Vector<u32, N>], out: &mut [u32]) {
        out[0] = x[0].extract(0);
    }
    let (x, mut out) = (counting(8)?, counting(1)?);
    let mut sized = |dim| number::launch(client(), ONE_CUBE, dim, &mut out);
    assert_invalid(sized(CubeDim::new_2d(4, 0)), "a cube cannot have [4, 0, 1] units");
    assert_invalid(sized(CubeDim::new_3d(u32::MAX, u32::MAX, 2)), "a cube cannot have");
    assert_unsupported(sized(CubeDim::new_1d(100_000)), "the device allows at most");
    assert_unsupported(sized(CubeDim::new_2d(256, 256)), "65536 units");

    let mut with = |width, x| first::launch(client(), ONE_CUBE, ONE_UNIT, width, x, &mut out);
    assert_invalid(with(0, x.slice(..)?), "1 to 16 lanes, not 0");
    assert_invalid(with(17, x.slice(..)?), "1 to 16 lanes, not 17");
    assert_invalid(with(3, x.slice(..)?), "do not divide into vectors of 3");
    assert_invalid(with(4, x.slice(2..6)?), "at offset 2");
    let foreign = own_client().zeros(8)?;
    assert_invalid(with(1, foreign.slice(..)?), "another client");
    assert_invalid(client().read(&foreign), "another client");
    assert_invalid(x.slice(4..=8), "4..9 is not within");
    assert_invalid(client().write(&mut out, &[1, 2]), "2 elements to a buffer or range of 1");
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Scalars<W: Numeric> {
    byte: u8,
    wide: W,
    flag: bool,
    short: i16,
    halves: (f16, bf16),
    offset: isize,
}

#[derive(CubeType, CubeLaunch)]
struct Output<'a, T: Numeric>(&'a mut [T], #[cube(comptime)] usize);

#[derive(CubeType, CubeLaunch)]
struct Job<'a, W: Numeric, Extra: CubeType> {
    scalars: Scalars<W>,
    source: &'a Tensor<W>,
    output: Output<'a, W>,
    extra: Extra,
    unused: PhantomData<W>,
}

#[cube]
impl<T: Numeric> Output<'_, T> {
    fn put<V: Scalar>(&mut self, at: usize, value: V) {
        self.0[at * self.1] = T::cast_from(value);
    }
}

#[cube(launch)]
fn unpack<W: Numeric>(job: &mut Job<'_, W, f32>) {
    let Scalars { byte, wide, flag, short, halves, offset } = job.scalars;
    job.output.put(0, byte);
    job.output.put(1, wide);
    job.output.put(2, flag);
    job.output.put(3, short as i32 + offset as i32);
    job.output.put(4, halves.0.to_f32() + halves.1.to_f32() + job.extra);
    job.output.put(5, job.source[job.source.stride(0)]);
}

fn check_structs<W: Numeric + Element>(wide: W) -> Outcome {
    let source = TensorHandle::upload(client(), &[1, 2, 3, 4].map(W::from_int), &[2, 2])?;
    for step in [1, 2] {
        let (mut out, halves) = (client().zeros(6 * step)?, (f16::new(1.5), bf16::new(2.0)));
        let scalars = ScalarsLaunch::new(200, wide, true, -300, halves, -4);
        let job =
            JobLaunch::new(scalars, &source, OutputLaunch::new(&mut out, step), 0.5, PhantomData);
        if ran(
            unpack::launch::<W>(client(), ONE_CUBE, ONE_UNIT, job),
            W::ELEM != f64::ELEM || has_f64_bits(),
            "64`",
        ) {
            let mut expected = [200, 0, 1, -304, 4, 3].map(W::from_int);
            expected[1] = wide;
            assert_eq!(Vec::from_iter(client().read(&out)?.into_iter().step_by(step)), expected);
        }
    }
    Ok(())
}

#[test]
fn nested_structs_arrive_as_written() -> Outcome {
    check_structs(-7i32).and(check_structs(0xFEDC_BA98_7654_3210u64))
}

#[test]
fn a_struct_is_a_parameter_by_value_or_by_reference() -> Outcome {
    #[derive(CubeType, CubeLaunch)]
    struct Step {
        by: u32,
    }

    #[cube(launch)]
    fn kernel(mut out: Output<'_, u32>, first: &Step, second: &mut Step) {
        for at in 0..2 {
            second.by += first.by;
            out.put(at, second.by);
        }
    }
    let (mut out, steps) = (counting(2)?, (StepLaunch::new(10), StepLaunch::new(5)));
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, OutputLaunch::new(&mut out, 1), steps.0, steps.1)?;
    assert_eq!(client().read(&out)?, [15, 25]);
    Ok(())
}

#[test]
fn a_macro_may_write_the_result_as_a_unit() -> Outcome {
    macro_rules! kernel {
        ($result:ty) => {
            #[cube(launch)]
            fn kernel(out: &mut [u32]) -> $result {
                out[0] = 7;
            }
        };
    }
    kernel!(());
    let mut out = client().zeros(1)?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut out)?;
    assert_eq!(client().read(&out)?, [7]);
    Ok(())
}

#[test]
fn the_end_of_a_huge_buffer_is_written_or_refused() -> Outcome {
    #[cube(launch)]
    fn kernel(huge: &mut [u8], out: &mut [u32], at: usize) {
        huge[huge.len() - 1] = 7;
        out[0] = huge[at] as u32;
    }
    // An interpreter would fill the host's memory.
    let lens: &[usize] = match client().info().class {
        DeviceClass::Interpreter => &[1 << 20],
        _ => &[(1 << 27) + 16, (1 << 31) + 1, (1 << 32) + 1],
    };
    for &len in lens {
        let run = || {
            // SAFETY: the kernel reads only the element that it has written.
            let (mut huge, mut out) = (unsafe { client().uninit(len)? }, client().zeros(1)?);
            kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut huge, &mut out, len - 1)?;
            client().read(&out)
        };
        match run() {
            Err(Error::OutOfMemory { .. } | Error::Unsupported { .. }) if len > 1 << 27 => {}
            result => assert_eq!(result?, [7]),
        }
    }
    Ok(())
}
