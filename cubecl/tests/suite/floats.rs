//! Every operator and method of every float type, against Rust's `f64`, on edge values.

use crate::client;
use crate::support::*;
use cubecl::DeviceKind;
use cubecl::prelude::*;

#[rustfmt::skip]
const EDGES: [f64; 20] = [
    0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 0.5034, 1.5, 2.0, -2.0, 2.5, 3.0, -2.7, 0.001, 44.0, 45.0,
    60_000.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN,
];

/// How near a result must be. Each is what `docs/language.md` promises.
#[derive(Clone, Copy, PartialEq)]
enum Bound {
    /// Exact even on wgpu, since it works on bits.
    Bits,
    Exact,
    /// Exact, but for the sign of a zero.
    Choice,
    /// Within a few units in the last place.
    Close,
    Function,
    /// A function whose bound, without a maths library, is absolute and holds from -π to π.
    Periodic,
}

use Bound::*;

type Row = (&'static str, Bound, fn(f64, f64) -> f64);

/// A kernel that applies each expression to every pair of edge values, and the same for `f64`.
macro_rules! table {
    ($kernel:ident $rows:ident |$a:ident, $b:ident| $($bound:ident: $($expr:expr),*;)*) => {
        #[cube(launch)]
        fn $kernel<F: Float>(edges: &[F], results: &mut [F]) {
            let ($a, $b) = (edges[CUBE_POS], edges[UNIT_POS as usize]);
            let mut at = (CUBE_POS * edges.len() + UNIT_POS as usize) * comptime!($rows.len());
            $($(at += 1;
            results[at - 1] = F::cast_from($expr);)*)*
        }

        #[allow(unused_variables, unstable_name_collisions)]
        const $rows: &[Row] =
            &[$($((stringify!($expr), $bound, |$a, $b| f64::cast_from($expr))),*),*];
    };
}

table!(arithmetic ARITHMETIC |a, b|
    Bits: a.is_nan(), a.is_infinite(), a.is_finite(), a.copysign(b), a.is_sign_negative();
    Exact: a + b, a - b, a * b, a % b, -a, a == b, a != b, a < b, a <= b, a > b, a >= b, a.abs(),
        a.signum(), a.floor(), a.ceil(), a.trunc(), a.round(), a.round_ties_even(), a.fract(),
        a.rem_euclid(b), select(a < b, a, b);
    Choice: a.min(b), a.max(b), a.clamp(-b.abs().min(a.ceil().abs()).max(Float::new(1.0)), Float::new(2.0));
    Close: a / b, a.recip(), a.sqrt(), a.mul_add(a, b.abs()), fma(b, b, a.abs()), a.powi(3),
        a.powi(-2), a.floor().div_euclid(Float::new(-2.0));
);

table!(functions FUNCTIONS |a, b|
    Function: a.cbrt(), a.exp(), a.exp2(), a.exp_m1(), a.ln(), a.log2(), a.log10(), a.ln_1p(),
        a.asin(), a.acos(), a.atan(), a.sinh(), a.cosh(), a.tanh(), a.asinh(), a.acosh(), a.atanh(),
        a.erf(), a.atan2(b), a.hypot(b), a.powf(b);
    Periodic: a.sin(), a.cos(), a.tan();
);

/// A float type, as far as judging a result goes.
struct Format {
    name: &'static str,
    epsilon: f64,
    least_normal: f64,
    round: fn(f64) -> f64,
}

impl Format {
    fn of<F: Float + Element>() -> Self {
        let (epsilon, least_normal) = match F::ELEM.name() {
            "f16" => (f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
            "bf16" => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
            "f32" => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            _ => (f64::EPSILON, f64::MIN_POSITIVE),
        };
        let round = |x| f64::cast_from(F::cast_from(x));
        Self { name: F::ELEM.name(), epsilon, least_normal, round }
    }

    fn accepts(&self, bound: Bound, [a, b]: [f64; 2], exact: f64, found: f64) -> bool {
        let (kind, expected) = (client().info().kind, (self.round)(exact));
        let has_library = client().capabilities().math_library;
        let is_loose = kind == DeviceKind::Wgpu && bound != Bits;
        if is_loose && ![a, b, expected].iter().all(|x| x.is_finite())
            || bound == Periodic && !has_library && a.abs() > std::f64::consts::PI
        {
            return true;
        }
        if !expected.is_finite() || found == expected {
            let any_zero = is_loose || bound == Choice || bound == Periodic && !has_library;
            let same_sign = found.is_sign_negative() == expected.is_sign_negative() || any_zero;
            return found == expected && same_sign || found.is_nan() && expected.is_nan();
        }
        // Narrower types are computed in `f32`, and rounded.
        let step = self.epsilon.min(f32::EPSILON.into());
        let growth = 8.0 + 3.0 * exact.abs().ln().abs().min(1000.0);
        let (relative, absolute) = match bound {
            Bits | Exact | Choice => (0.0, 0.0),
            Close => (self.epsilon + 4.0 * step, 0.0),
            _ if has_library => (self.epsilon + 4.0 * step, 0.0),
            Function => (self.epsilon + growth * step, 0.0),
            _ => (self.epsilon, (1.0 + exact * exact) / 2048.0),
        };
        let may_flush = matches!(kind, DeviceKind::Vulkan | DeviceKind::Wgpu) || relative > 0.0;
        (found - expected).abs() <= relative * expected.abs() + absolute
            || may_flush && found.abs().max(expected.abs()) < self.least_normal
    }

    fn check(&self, rows: &[Row], results: &[f64]) {
        let mut wrong = Vec::new();
        for (row, &(name, bound, reference)) in rows.iter().enumerate() {
            wrong.extend(results.chunks(rows.len()).enumerate().find_map(|(at, found)| {
                let [a, b] = [at / EDGES.len(), at % EDGES.len()].map(|at| (self.round)(EDGES[at]));
                let (exact, found) = (reference(a, b), found[row]);
                (!self.accepts(bound, [a, b], exact, found))
                    .then(|| format!("{name} of {a} and {b} is {found}, not {exact}"))
            }));
        }
        assert!(wrong.is_empty(), "in {}: {wrong:#?}", self.name);
    }
}

fn check<F: Float + Element>() -> Outcome {
    let (len, edges) = (EDGES.len() as u32, client().upload(&EDGES.map(F::cast_from))?);
    let (count, dim) = (CubeCount::new_1d(len), CubeDim::new_1d(len));
    let is_narrow = size_of::<F>() < 8;
    for (rows, is_function) in [(ARITHMETIC, false), (FUNCTIONS, true)] {
        let mut results = client().zeros::<F>(EDGES.len().pow(2) * rows.len())?;
        let (launch, able) = match is_function {
            false => {
                (arithmetic::launch::<F>(client(), count, dim, &edges, &mut results), has::<u64>())
            }
            true => (
                functions::launch::<F>(client(), count, dim, &edges, &mut results),
                client().capabilities().math_library,
            ),
        };
        if ran(launch, is_narrow || has::<F>() && able, "64") {
            let results: Vec<_> =
                client().read(&results)?.into_iter().map(f64::cast_from).collect();
            Format::of::<F>().check(rows, &results);
        }
    }
    Ok(())
}

#[test]
fn of_f16() -> Outcome {
    check::<f16>()
}

#[test]
fn of_bf16() -> Outcome {
    check::<bf16>()
}

#[test]
fn of_f32() -> Outcome {
    check::<f32>()
}

#[test]
fn of_f64() -> Outcome {
    check::<f64>()
}

#[cube]
fn constants(a: u32, b: u32) -> u32 {
    let table = [f32::NEG_INFINITY, f32::INFINITY, 1e-12, -0.0, f32::MAX, 0.1, 1e-42, f32::EPSILON];
    let halves = [f16::MAX, f16::NEG_INFINITY, f16::from_f32(0.1), f16::min_value()];
    let nan = select(a == b, f32::NAN, 1.0).is_nan();
    table[a as usize].to_bits() ^ halves[b as usize % 4].to_bits() as u32 ^ nan as u32
}

/// Each step rounds, though a device may hold the type in an `f32`.
#[cube]
fn half_steps(a: u32, b: u32) -> u32 {
    let sum = f16::from_f32(2048.0) + f16::cast_from(a) + f16::cast_from(b);
    let product = bf16::cast_from(a + 250) * bf16::new(1.5) - bf16::cast_from(b);
    (sum.to_f32() * 1000.0 + product.to_f32()) as u32
}

agree!(constants_and_rounding: constants, half_steps);

#[test]
fn a_product_and_a_sum_round_separately() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [f32]) {
        x[0] = x[0] * x[0] - x[1];
    }
    let (near_one, lost) = (1.0 + 1.0 / 4096.0, 1.0 / 16_777_216.0);
    let mut x = client().upload(&[near_one, near_one * near_one])?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x)?;
    let found = client().read(&x)?[0];
    assert!(found == 0.0 || found == lost && client().info().kind == DeviceKind::Wgpu, "{found}");
    Ok(())
}
