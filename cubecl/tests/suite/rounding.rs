//! Without fast math, each float operation rounds where Rust's does, and in Rust's order.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

const RESULTS: usize = 9;

#[cube]
fn compensated_sum<F: Float>(term: F, count: u32) -> F {
    let (mut sum, mut lost) = (F::new(0.0), F::new(0.0));
    for _ in 0..count {
        let next = term - lost;
        let raised = sum + next;
        (lost, sum) = ((raised - sum) - next, raised);
    }
    sum
}

/// `x` has a large number, two small ones and an infinity.
#[cube]
#[allow(clippy::eq_op, reason = "it is what is tested")]
fn all<F: Float>(x: &[F], out: &mut [F]) {
    let (large, a, b) = (x[0], x[1], x[2]);
    out[0] = (a + F::new(12288.0)) - F::new(12288.0);
    out[1] = (large + a) - large;
    out[2] = compensated_sum(b, 3000);
    out[3] = a * b - F::new(2.7 * 0.1);
    out[4] = a * F::new(0.3) * F::new(7.0) + (a * b + a * large);
    out[5] = large + b;
    out[5] -= large;
    out[6] = F::cast_from(x[3] - x[3] == F::new(0.0));
    out[7] = F::cast_from(f16::cast_from(b)) - b;
    out[8] = fma(a, F::new(1.0), large) - large;
}

#[cube(launch)]
fn kernel<F: Float>(x: &[F], out: &mut [F]) {
    all(x, out);
}

fn check<F: Float + Element>(large: f32) -> Outcome {
    let (x, mut expected) = ([large, 2.7, 0.1, f32::INFINITY].map(F::new), [F::new(0.0); RESULTS]);
    all(&x, &mut expected);
    let mut out = client().zeros(RESULTS)?;
    kernel::launch::<F>(client(), ONE_CUBE, ONE_UNIT, &client().upload(&x)?, &mut out)?;
    assert_eq!(client().read(&out)?, expected);
    Ok(())
}

#[test]
fn in_f32_and_the_halves() -> Outcome {
    check::<f32>(1e8).and(check::<f16>(16384.0)).and(check::<bf16>(4096.0))
}

#[test]
fn in_f64() -> Outcome {
    if has::<f64>() { check::<f64>(1e17) } else { skip("f64") }
}

/// What a compiler would simplify, if there were no NaN, infinity or negative zero.
#[cube]
#[allow(clippy::eq_op, clippy::neg_cmp_op_on_partial_ord, reason = "they are what is tested")]
fn identities(a: f32, b: f32) -> [f32; 36] {
    // A driver unrolls this, and then sees zeros.
    let mut sums = [0.0, b, b, b, b];
    for turn in 0..2u32 {
        let term = turn as f32;
        sums = [
            sums[0] + a,
            sums[1] + a / term,
            sums[2] + a * term,
            sums[3] + term / term,
            sums[4] + term / a,
        ];
    }
    let number = |holds: bool| f32::from(u8::from(holds));
    [
        a * 0.0,
        a + 0.0,
        0.0 - a,
        0.0 / a,
        a / a,
        a + -a,
        -(a - b),
        (a + b) - b,
        a * f32::INFINITY,
        fma(a, 0.0, b),
        a * number(b > 1.0),
        if a < b { a } else { b },
        if a >= 0.0 { a } else { -a },
        if a > 0.0 { a } else { 0.0 },
        number(a == a),
        number(!(a < b)),
        number(a < b || a >= b),
        number(a - b >= 0.0),
        number(a.abs() >= 0.0),
        number(a <= f32::INFINITY),
        -0.0 / a,
        a * -0.0 + b,
        (a * 2.0) / a,
        a.abs() - a.abs(),
        number(a * a >= 0.0),
        number(a.min(b) <= a),
        a / 0.0,
        sums[0],
        sums[1],
        sums[2],
        sums[3],
        sums[4],
        if a < 1.0 { 1.0 } else { a },
        number(-a.abs().max(b.abs()) < 1.0),
        number(if b > 1.0 { a.abs() } else { 1.0 } >= 0.0),
        number((a * 64.0).exp2() > -1.0),
    ]
}

#[test]
fn with_nans_infinities_and_signed_zeros() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &[f32], out: &mut [[f32; 36]]) {
        out[ABSOLUTE_POS] = identities(x[ABSOLUTE_POS / x.len()], x[ABSOLUTE_POS % x.len()]);
    }
    let x = [0.0, -0.0, 2.0, -2.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let (mut out, dim) = (client().zeros(49)?, CubeDim::new_1d(49));
    kernel::launch(client(), ONE_CUBE, dim, &client().upload(&x)?, &mut out)?;
    let mut wrong = Vec::new();
    for (at, found) in client().read(&out)?.into_iter().enumerate() {
        let (a, b) = (x[at / 7], x[at % 7]);
        for (which, (found, right)) in found.into_iter().zip(identities(a, b)).enumerate() {
            if found.to_bits() != right.to_bits() && !(found.is_nan() && right.is_nan()) {
                wrong.push(format!("result {which} of {a} and {b} is {found}, and not {right}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}
