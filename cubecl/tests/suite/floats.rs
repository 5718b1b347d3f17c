//! Every operator and method of every float type, against Rust's `f64`, on edge and random values.
//!
//! With `--nocapture`, each test prints the greatest errors that it saw.

use crate::client;
use crate::support::*;
use cubecl::DeviceKind;
use cubecl::prelude::*;
use std::f64::consts::{FRAC_PI_2, PI};

/// Each type has more of its own.
#[rustfmt::skip]
const EDGES: [f64; 25] = [
    0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 0.5034, 1.5, 2.0, -2.0, 2.5, 3.0, -2.7, 0.001, -1e-10, PI,
    -FRAC_PI_2, 44.0, 45.0, 89.0, -100.0, 60_000.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN,
];

/// How near a result must be. Each is what `docs/language.md` promises.
#[derive(Clone, Copy, PartialEq)]
enum Bound {
    /// Exact even on wgpu, since it works on bits.
    Bits,
    Exact,
    /// Exact, but for the sign of a zero.
    Choice,
    /// Rounded once, except in a shader.
    Rounded,
    /// Made of a few steps that each round, and may leave the type's range.
    Close,
    Function,
    /// A function whose error, without a maths library, grows with its operand.
    Exponential,
}

use Bound::*;

type Row = (&'static str, Bound, fn(f64, f64) -> f64);

/// A kernel that applies each expression to every pair of operands, and the same for `f64`.
macro_rules! table {
    ($kernel:ident $rows:ident |$a:ident, $b:ident| $($bound:ident: $($expr:expr),*;)*) => {
        #[cube(launch)]
        fn $kernel<F: Float>(pairs: &[F], results: &mut [F]) {
            let ($a, $b) = (pairs[ABSOLUTE_POS * 2], pairs[ABSOLUTE_POS * 2 + 1]);
            let mut at = ABSOLUTE_POS * comptime!($rows.len());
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
    Rounded: a / b, a.recip(), a.sqrt(), a.mul_add(a, b.abs()), fma(b, b, a.abs());
    Close: a.powi(3), a.powi(-2), a.floor().div_euclid(Float::new(-2.0));
);

/// `std`'s inverse hyperbolic functions lose digits. A generic call on the host gets `libm`'s.
macro_rules! generic {
    ($($name:ident)*) => {$(
        #[cube]
        fn $name<F: Float>(x: F) -> F {
            x.$name()
        }
    )*};
}

generic!(asinh acosh atanh);

table!(functions FUNCTIONS |a, b|
    Function: a.cbrt(), a.ln(), a.log2(), a.log10(), a.ln_1p(), a.sin(), a.cos(), a.tan(),
        a.asin(), a.acos(), a.atan(), a.tanh(), asinh(a), acosh(a), atanh(a),
        a.erf(), a.atan2(b), a.hypot(b), a.powf(b);
    Exponential: a.exp(), a.exp2(), a.exp_m1(), a.sinh(), a.cosh();
);

/// A float type on the device under test, as far as judging a result goes.
struct Format {
    name: &'static str,
    epsilon: f64,
    least_normal: f64,
    greatest: f64,
    round: fn(f64) -> f64,
    device: DeviceKind,
    has_library: bool,
}

impl Format {
    fn of<F: Float + Element>() -> Self {
        let (epsilon, least_normal) = match F::ELEM.name() {
            "f16" => (f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
            "bf16" => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
            "f32" => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            _ => (f64::EPSILON, f64::MIN_POSITIVE),
        };
        Self {
            name: F::ELEM.name(),
            epsilon,
            least_normal,
            greatest: f64::cast_from(F::max_value()),
            round: |x| f64::cast_from(F::cast_from(x)),
            device: client().info().kind,
            has_library: client().capabilities().math_library,
        }
    }

    /// Every pair of edge values, then random pairs until they fill whole cubes.
    fn pairs(&self) -> Vec<[f64; 2]> {
        let Self { epsilon, least_normal: least, greatest, round, .. } = *self;
        let ties = [1.0 + epsilon, 1.0 - epsilon / 2.0, 0.5 - epsilon / 4.0, 1.0 / epsilon + 1.0];
        let limits = [least, -0.75 * least, greatest, -greatest];
        let edges = Vec::from_iter(EDGES.into_iter().chain(ties).chain(limits).map(round));
        let mut pairs =
            Vec::from_iter(edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b])));
        let mut random = fastrand::Rng::with_seed(seed());
        if self.name == "f64" {
            // The ends of `exp`'s range.
            let hard = [709.78, 709.79, 710.47, 710.48, -708.0, -746.0, 1023.9, 1024.0];
            pairs.extend(hard.map(|a| [a, 1.0]));
            // A power near the end of the range magnifies the error of its logarithm most.
            for _ in 0..samples(400) / 8 {
                let base = 0.7 + 0.72 * random.f64();
                pairs.push([base, (1400.0 * random.f64() - 700.0) / base.ln()]);
            }
        }
        let mut sample = || {
            let (unit, sign) = (random.f64(), if random.bool() { 1.0 } else { -1.0 });
            round(match random.usize(..6) {
                0 => sign * greatest.powf(2.0 * unit - 1.0),
                1 => 1.0 + sign * epsilon.powf(unit),
                kind => sign * unit * [1.0, 2.0, 10.0, 120.0][kind - 2],
            })
        };
        let len = (pairs.len() + samples(400)).next_multiple_of(64);
        pairs.resize_with(len, || [sample(), sample()]);
        pairs
    }

    fn is_shader(&self) -> bool {
        matches!(self.device, DeviceKind::Vulkan | DeviceKind::Wgpu)
    }

    /// The distance between this type's numbers around `x`.
    fn ulp(&self, x: f64) -> f64 {
        f64::from_bits(x.to_bits() & f64::INFINITY.to_bits()).max(self.least_normal) * self.epsilon
    }

    fn allowed_ulps(&self, bound: Bound, a: f64) -> f64 {
        let ulps = match bound {
            Bits | Exact | Choice => return 0.0,
            Rounded | Close if !self.is_shader() => 0.501,
            Function | Exponential if self.has_library => 4.0,
            Exponential if self.name != "f64" => 10.0 + 2.0 * a.abs().min(200.0),
            _ => 10.0,
        };
        // Narrower types are computed in `f32`, and rounded.
        let share = f64::from(f32::EPSILON) / self.epsilon;
        let once = if share < 1.0 { 0.5 + ulps * share } else { ulps };
        let may_round_twice = bound == Rounded && self.is_shader() && share < 1.0;
        once + if bound == Close || may_round_twice { 2.0 } else { 0.0 }
    }

    fn accepts(&self, bound: Bound, [a, b]: [f64; 2], exact: f64, found: f64) -> bool {
        let expected = (self.round)(exact);
        let is_loose = self.device == DeviceKind::Wgpu && !matches!(bound, Bits | Function);
        let is_huge = |x: f64| x.is_finite() && x.abs() * self.least_normal > 1.0;
        if is_loose && ![a, b, expected].iter().all(|x| x.is_finite())
            || bound == Close && is_huge(exact)
            || matches!(bound, Rounded | Close) && self.is_shader() && (is_huge(a) || is_huge(b))
        {
            return true;
        }
        if found == expected {
            return found.to_bits() == expected.to_bits() || is_loose || bound == Choice;
        }
        if found.is_nan() || !exact.is_finite() || exact.abs() > 2.0 * self.greatest {
            return found.is_nan() && exact.is_nan();
        }
        let (ulps, is_tiny) = (self.allowed_ulps(bound, a), exact.abs() <= self.least_normal);
        let may_flush =
            bound == Close || self.is_shader() && (ulps > 0.0 || is_tiny && found == 0.0);
        let slack = if may_flush { self.least_normal } else { 0.0 };
        // An infinity stands for the number after the greatest.
        let beyond = (self.greatest + self.ulp(self.greatest)).min(f64::MAX);
        (found.clamp(-beyond, beyond) - exact).abs() <= ulps * self.ulp(exact) + slack
    }

    /// Whether flushing subnormals, which a shader may do at any step, explains a result.
    fn accepts_flushed(&self, &(_, bound, reference): &Row, [a, b]: [f64; 2], found: f64) -> bool {
        let flush = |x: f64| if x.abs() < self.least_normal { x * 0.0 } else { x };
        let readings = [[a, b], [flush(a), b], [a, flush(b)], [flush(a), flush(b)]];
        let explains =
            |[a, b]: [f64; 2]| self.accepts(bound, [a, b], reference(a, b), flush(found));
        // `rem_euclid` takes a subnormal remainder for zero.
        let is_remainder = found != 0.0 && flush(found) == 0.0 && found == a % b;
        self.is_shader() && (is_remainder || readings.into_iter().any(explains))
    }

    fn check(&self, rows: &[Row], pairs: &[[f64; 2]], results: &[f64]) {
        let mut wrong = Vec::new();
        for (row, &(name, bound, reference)) in rows.iter().enumerate() {
            let mut worst = 0.0f64;
            for (&[a, b], &found) in pairs.iter().zip(results[row..].iter().step_by(rows.len())) {
                let exact = reference(a, b);
                if !self.accepts(bound, [a, b], exact, found)
                    && !self.accepts_flushed(&rows[row], [a, b], found)
                {
                    wrong.push(format!("{name} of {a:e} and {b:e} is {found:e}, not {exact:e}"));
                    break;
                }
                let normal = self.least_normal..self.greatest;
                if [a, b, exact, found].iter().all(|x| normal.contains(&x.abs())) {
                    worst = worst.max((found - exact).abs() / self.ulp(exact));
                }
            }
            if !matches!(bound, Bits | Exact | Choice) {
                println!("{} {name}: {worst:.2} ulp", self.name);
            }
        }
        assert!(wrong.is_empty(), "in {}: {wrong:#?}", self.name);
    }
}

fn check<F: Float + Element>() -> Outcome {
    let (format, dim) = (Format::of::<F>(), CubeDim::new_1d(64));
    let pairs = format.pairs();
    let operands = Vec::from_iter(pairs.as_flattened().iter().map(|&x| F::cast_from(x)));
    let (operands, count) = (client().upload(&operands)?, CubeCount::covering(pairs.len(), dim));
    for (rows, is_function) in [(ARITHMETIC, false), (FUNCTIONS, true)] {
        let mut results = client().zeros::<F>(pairs.len() * rows.len())?;
        let (launch, able) = match is_function {
            false => (
                arithmetic::launch::<F>(client(), count, dim, &operands, &mut results),
                has_f64_bits(),
            ),
            true => (
                functions::launch::<F>(client(), count, dim, &operands, &mut results),
                format.has_library || has_f64_bits(),
            ),
        };
        if ran(launch, size_of::<F>() < 8 || has::<F>() && able, "64") {
            let results = client().read(&results)?.into_iter().map(f64::cast_from);
            format.check(rows, &pairs, &Vec::from_iter(results));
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
