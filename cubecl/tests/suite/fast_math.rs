//! `#[cube(fast_math)]`: where it applies, and how near its results are.

use crate::client;
use crate::support::*;
use cubecl::DeviceKind;
use cubecl::prelude::*;
use std::f64::consts::PI;

/// A row's expression, its reference, the range of `a`, and its relative and absolute bounds.
type Row = (&'static str, fn(f64, f64) -> f64, [f64; 2], [f64; 2]);

macro_rules! table {
    (|$a:ident, $b:ident| $($expr:expr, $range:expr, $bounds:expr;)*) => {
        #[cube(launch, fast_math)]
        fn approximate<F: Float>(operands: &mut [F], others: &[F]) {
            let (mut at, $b) = (ABSOLUTE_POS * comptime!(ROWS.len()), others[ABSOLUTE_POS]);
            $(at += 1;
            let $a = operands[at - 1];
            operands[at - 1] = $expr;)*
        }

        #[allow(unused_variables, unstable_name_collisions)]
        const ROWS: &[Row] = &[$((stringify!($expr), |$a, $b| $expr, $range, $bounds)),*];
    };
}

// These are the bounds that `docs/language.md` gives.
table!(|a, b|
    (a * b + a) * (b - a * a) - a * b, [-2.0, 2.0], [0.0, 1e-5];
    b / a, [-1e4, 1e4], [5e-7, 0.0];
    a.sqrt(), [0.0, 1e4], [5e-7, 0.0];
    a.exp(), [-10.0, 10.0], [4e-6, 0.0];
    a.exp2(), [-10.0, 10.0], [4e-6, 0.0];
    a.ln(), [0.0, 8.0], [5e-7, 5e-7];
    a.log2(), [0.0, 8.0], [5e-7, 5e-7];
    a.log10(), [0.0, 8.0], [5e-7, 5e-7];
    a.sin(), [-PI, PI], [0.0, 5e-4];
    a.cos(), [-PI, PI], [0.0, 5e-4];
    a.tan(), [-1.0, 1.0], [0.0, 3e-3];
    a.tanh(), [-50.0, 50.0], [0.0, 1e-6];
    a.tanh(), [-0.02, 0.02], [5e-5, 0.0];
    a.erf(), [-5.0, 5.0], [0.0, 2e-6];
    a.powf(b), [0.1, 10.0], [1e-5, 0.0];
    a.powf(b.floor()), [-10.0, -0.1], [1e-5, 0.0];
    a.asinh() % b, [0.1, 0.2], [0.0, 1e-5];
);

fn check<F: Float + Element>(epsilon: f64) -> Outcome {
    let (mut random, cases) = (fastrand::Rng::with_seed(seed()), samples(256).next_multiple_of(64));
    let mut within = |[low, high]: [f64; 2]| F::cast_from(low + random.f64() * (high - low));
    let others = Vec::from_iter((0..cases).map(|_| within([-3.0, 3.0])));
    let operands = Vec::from_iter((0..cases).flat_map(|_| ROWS).map(|row| within(row.2)));
    let (mut results, dim) = (client().upload(&operands)?, CubeDim::new_1d(64));
    let count = CubeCount::covering(cases, dim);
    approximate::launch::<F>(client(), count, dim, &mut results, &client().upload(&others)?)?;
    let results = client().read(&results)?;
    for (row, &(name, reference, _, [relative, absolute])) in ROWS.iter().enumerate() {
        let mut worst = [0.0f64; 2];
        for (case, &b) in others.iter().enumerate() {
            let at = case * ROWS.len() + row;
            let [a, b, found] = [operands[at], b, results[at]].map(f64::cast_from);
            let exact = reference(a, b);
            let (error, size) = ((found - exact).abs(), exact.abs());
            // A narrow type rounds after each of the first and last rows' steps.
            let rounding = epsilon * if row % (ROWS.len() - 1) == 0 { 64.0 } else { size };
            let is_near = error <= relative * size + absolute + rounding;
            assert!(is_near || !exact.is_finite(), "{name} of {a} and {b} is {found}, not {exact}");
            worst = [worst[0].max(error / size), worst[1].max(error)];
        }
        println!("{} {name}: relative {:.1e}, absolute {:.1e}", F::ELEM, worst[0], worst[1]);
    }
    Ok(())
}

#[test]
fn approximations_meet_their_bounds() -> Outcome {
    check::<f32>(0.0).and(check::<bf16>(bf16::EPSILON.into()))
}

/// The bits that rounding `x * x` loses, if the two steps are fused, and otherwise zero.
#[cube]
fn residue(x: f32, square: f32) -> f32 {
    x * x - square
}

#[cube(fast_math = false)]
fn strict_residue(x: f32, square: f32) -> f32 {
    residue(x, square)
}

#[derive(CubeType)]
struct Square(f32);

#[cube(fast_math)]
impl Square {
    fn residues(&self, x: &mut [f32]) {
        x[1] = residue(x[1], self.0);
        x[2] = strict_residue(x[2], self.0);
        x[3] = x[3] * x[3] - self.0;
    }

    #[cube(fast_math = false)]
    fn strict(&self, x: f32) -> f32 {
        x * x - self.0
    }
}

#[test]
fn callees_inherit_it_unless_they_decline() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [f32], square: f32) {
        x[0] = residue(x[0], square);
        Square(square).residues(x);
        x[4] = Square(square).strict(x[4]);
        x[5] = residue(x[5], square);
    }
    let (near_one, lost) = (1.0 + 1.0 / 4096.0, 1.0 / 16_777_216.0);
    let mut x = client().upload(&[near_one; 6])?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, near_one * near_one)?;
    // A shader's `fma` may round twice, and wgpu may fuse anything.
    let kind = client().info().kind;
    for (found, is_fast) in client().read(&x)?.into_iter().zip([0, 1, 0, 1, 0, 0].map(|n| n == 1)) {
        let is_open = kind == DeviceKind::Wgpu || kind == DeviceKind::Vulkan && is_fast;
        let [expected, other] = if is_fast { [lost, 0.0] } else { [0.0, lost] };
        assert!(found == expected || is_open && found == other, "{:?}", client().read(&x)?);
    }
    Ok(())
}
