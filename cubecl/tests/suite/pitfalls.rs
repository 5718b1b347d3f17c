//! Inputs that GPU compilers are known to get wrong. Each result is written out, so these rest on no
//! oracle; other modules cover their whole kinds.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

#[test]
fn of_integers() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [i32]) {
        x[0] %= x[1];
        x[2] = x[2].rem_euclid(x[3]);
        x[4] = x[4].rem_euclid(x[5]);
        let narrow = x[6] as u16 + x[5] as u16;
        x[6] = (narrow >> 1) as i32;
        let (difference, overflowed) = (x[7] as u32).overflowing_sub(x[8] as u32);
        (x[7], x[8]) = (difference as i32, overflowed as i32 * 7);
    }
    let mut x = client().upload(&[-1, 768, -2, 3, 16_777_217, 2, 65_535, 0, 1])?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x)?;
    assert_eq!(client().read(&x)?, [-1, 768, 1, 3, 1, 2, 0, u32::MAX as i32, 7]);
    Ok(())
}

#[test]
fn of_the_size_of_a_widened_integer() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &[i32], out: &mut [i64]) {
        let [a, b, c] = [x[0] as i64, x[1] as i64, x[2] as i64];
        out[0] = a.abs();
        out[1] = if b < 0 { -b } else { b };
        out[2] = c.max(-c);
        out[3] = (ABSOLUTE_POS as i64 - 2).abs();
    }
    let (x, mut out) = (client().upload(&[-1, i32::MIN, -7])?, client().zeros(4)?);
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &x, &mut out)?;
    assert_eq!(client().read(&out)?, [1, 1 << 31, 7, 2]);
    Ok(())
}

#[test]
fn of_a_loop_that_tests_the_parity_of_a_running_sum() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32]) {
        let (mut turns, mut sum) = (0u32, x[0] * 2 + 1);
        while sum & 1 != 0 {
            turns += 1;
            sum += turns + 1;
        }
        let mut long = i64::MAX;
        for turn in 0..turns as i64 {
            long -= turn << 32;
        }
        (x[0], x[1]) = (sum, (long >> 32) as u32);
    }
    let mut x = client().upload(&[5, 0])?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x)?;
    assert_eq!(client().read(&x)?, [16, i32::MAX as u32 - 1]);
    Ok(())
}

#[test]
fn of_floats() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &[f32], halves: &[f16], out: &mut [f32]) {
        out[0] = x[0] % x[1];
        out[1] = bf16::cast_from(halves[0]).to_f32();
        (out[2], out[3]) = (f32::NEG_INFINITY, 1e-12);
        (out[4], out[5], out[6]) = (x[2].powf(x[3]), x[2].powf(x[4]), x[2].powi(x[4] as i32));
        (out[7], out[8]) = (x[6].tanh(), x[7].tanh());
        (out[9], out[10]) = (halves[1].tanh().to_f32(), halves[2].tanh().to_f32());
        (out[11], out[12]) = (f32::NAN, x[2].powf(x[5]));
    }
    let x = client().upload(&[0.5034, 0.5034, -2.0, 2.0, 3.0, 0.5, 44.0, 45.0])?;
    let halves = client().upload(&[1.5, 44.0, 45.0].map(f16::from_f32))?;
    let mut out = client().zeros(13)?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &x, &halves, &mut out)?;
    let out = client().read(&out)?;
    assert_eq!(
        out[..11],
        [0.0, 1.5, f32::NEG_INFINITY, 1e-12, 4.0, -8.0, -8.0, 1.0, 1.0, 1.0, 1.0]
    );
    assert!(out[11].is_nan() && out[12].is_nan(), "{out:?}");
    Ok(())
}

#[test]
fn of_f64() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [f64], #[comptime] which: usize) {
        x[0] = match which {
            0 => x[0] as i64 as f64,
            1 => x[0].exp(),
            2 => x[0].ln(),
            _ => x[0].atan2(x[1]),
        };
    }
    let (x, has_library) = (1.94f64, client().capabilities().math_library);
    let cases = [
        ("`as i64`", 1.0),
        ("`f64::exp`", x.exp()),
        ("`f64::ln`", x.ln()),
        ("`f64::atan2`", x.atan2(3.0)),
    ];
    for (which, (name, expected)) in cases.into_iter().enumerate() {
        let mut operands = client().upload(&[x, 3.0])?;
        let launch = kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut operands, which);
        let (able, words) = match which {
            _ if !has::<f64>() => (false, "`f64`"),
            0 => (true, ""),
            _ => (has_library || has_f64_bits(), name),
        };
        if ran(launch, able, words) {
            let found = client().read(&operands)?[0];
            assert!((found / expected - 1.0).abs() < 1e-15, "{name} is {found}, not {expected}");
        }
    }
    Ok(())
}

#[test]
fn of_vectors() -> Outcome {
    #[cube(launch)]
    fn kernel(
        flags: &mut [Vector<u32, Const<4>>],
        wide: &[Vector<u32, Const<8>>],
        lane: &mut [u32],
    ) {
        let (p, q) = (
            Vector::<bool, Const<4>>::cast_from(flags[0]),
            Vector::<bool, Const<4>>::cast_from(flags[1]),
        );
        flags[0] = Vector::cast_from(p & q);
        lane[0] = wide[0].extract(lane[0] as usize);
    }
    let (mut flags, mut lane) =
        (client().upload(&[1, 1, 0, 0, 1, 0, 1, 0])?, client().upload(&[6])?);
    let wide = client().upload(&Vec::from_iter(10..18))?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut flags, &wide, &mut lane)?;
    assert_eq!((&client().read(&flags)?[..4], client().read(&lane)?[0]), (&[1, 0, 0, 0][..], 16));
    Ok(())
}
