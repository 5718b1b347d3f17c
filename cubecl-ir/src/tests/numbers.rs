//! Each operation on each type, legalised for several devices, against [`eval`].

use super::machine::{bytes, read, run_as};
use super::{Random, at, builder, rich, without};
use crate::{BinaryOp::*, Elem::*, UnaryOp::*, *};

/// Random samples for each operation. `CUBECL_TEST_SAMPLES` asks for a longer search.
pub(crate) fn samples(usual: usize) -> usize {
    std::env::var("CUBECL_TEST_SAMPLES").map_or(usual, |count| count.parse().unwrap())
}

fn edges(elem: Elem) -> Vec<Const> {
    let floats = [0.0, 0.5, 1.0, 2.0, 2.5, 3.0, 45.0, 89.0, 65520.0, 2147483648.0, 3e-8, 1e-40];
    let floats = floats.into_iter().chain([f64::INFINITY, f64::NAN, 1.000_488_281_250_1]);
    let ints = [0, 1, 2, 33, 768, 0x0101_0001, 0x0101_0000_0000_0001];
    let mut edges: Vec<_> = match elem.is_float() {
        true => floats.flat_map(|x| [x, -x]).map(|x| Const::from_float(elem, x)).collect(),
        false => ints.into_iter().flat_map(|x| [x, -x]).map(|x| Const::from_int(elem, x)).collect(),
    };
    edges.extend([Const::min_value(elem), Const::max_value(elem)]);
    edges
}

fn sample(random: &mut Random, elem: Elem) -> Const {
    let unit = random.bits() as i64 as f64 / i64::MAX as f64;
    match random.pick(&[0.0, 0.0, 1.0, 2.0, 10.0, 120.0]) {
        0.0 => Const::from_bits(elem, random.bits()),
        _ if elem == Bool => (unit < 0.0).into(),
        scale => Const::from_float(elem, unit * scale),
    }
}

/// How many representable numbers apart two results are.
fn distance(a: Const, b: Const) -> u64 {
    let (x, y) = (a.to_float(), b.to_float());
    match () {
        () if a == b || x.is_nan() && y.is_nan() => 0,
        () if x.is_finite() != y.is_finite() => u64::MAX,
        () => a.bits().abs_diff(b.bits()),
    }
}

/// Checks that `op`, on operands of these types, is within `ulps` of its definition.
fn check(types: &[Elem], ulps: u64, op: impl Fn(&mut Builder, &[Value]) -> Value) {
    let mut b = builder();
    let zero = b.constant(0_u32);
    let mut load = |&elem: &Elem| {
        let memory = b.kernel.new_binding(elem, false);
        b.load(at(memory, zero), 1).first
    };
    let operands: Vec<_> = types.iter().map(&mut load).collect();
    let result = op(&mut b, &operands);
    let elem = b.elem(result);
    let out = b.kernel.new_binding(elem, true);
    b.push(Op::Store(at(out, zero), vec![result]));
    let kernel = b.finish();

    let mut cases = vec![Vec::new()];
    for &elem in types {
        let extend =
            |case: Vec<Const>| edges(elem).into_iter().map(move |x| [&case[..], &[x]].concat());
        cases = cases.into_iter().flat_map(extend).collect();
    }
    let mut random = Random(1);
    cases
        .extend((0..samples(100)).map(|_| types.iter().map(|&t| sample(&mut random, t)).collect()));
    let outcome = |kernel: &Kernel, is_legal, is_careless, case: &[Const]| {
        let padded = |&x| [bytes(x), vec![0; 16]].concat();
        let mut buffers = case.iter().map(padded).collect();
        run_as(kernel, is_legal, is_careless, &mut buffers);
        read(&buffers[case.len()], elem, 0)
    };
    let expected: Vec<_> = cases.iter().map(|case| outcome(&kernel, false, false, case)).collect();
    let is_refined = crate::walk::contains(&kernel.body, &|op| {
        elem == F64 && matches!(op, Op::Unary(Sqrt, _) | Op::Binary(Div, ..))
    });

    let mut devices = vec![without(&["math-library", "int8", "int16", "f16", "bf16"]), rich()];
    if types.iter().chain([&elem]).any(|elem| elem.bits() == 16) {
        devices.extend([without(&["int16"]), without(&["f16", "bf16"])]);
    }
    if types.iter().chain([&elem]).any(|elem| elem.is_fp8()) {
        devices.push(without(&["fp8"]));
    }
    for device in devices {
        let legal = legalize(kernel.clone(), &device).unwrap();
        let machines =
            [false, true].into_iter().filter(|&careless| !careless || !device.math_library);
        let runs =
            machines.flat_map(|careless| cases.iter().zip(&expected).map(move |r| (careless, r)));
        for (is_careless, (case, &expected)) in runs {
            let found = outcome(&legal, true, is_careless, case);
            let ulps = if is_careless && is_refined { 8 } else { ulps };
            // A native half is bitcast through `f32` where there is no `u16`, which quiets a NaN.
            let quieted = case[0].to_float().is_nan() && case[0].elem().bits() == elem.bits();
            let close = distance(found, expected) <= ulps
                || quieted && !device.has_type(U16) && elem.bits() == 16 && elem.is_int();
            let case: Vec<_> = case.iter().map(Const::to_string).collect();
            assert!(close, "{case:?} gave {found}, not {expected}, in {kernel}");
        }
    }
}

fn each_type(wanted: impl Fn(Elem) -> bool) -> impl Iterator<Item = Elem> {
    Elem::VALUES.iter().copied().filter(move |&elem| wanted(elem))
}

#[test]
fn integers_are_exact() {
    for elem in each_type(Elem::is_int) {
        for op in [Neg, Abs, Not, CountOnes, LeadingZeros, TrailingZeros, ReverseBits] {
            check(&[elem], 0, |b, x| b.unary(op, x[0]));
        }
        for op in [Add, Sub, Mul, MulHi, Div, Rem, Min, Max, Xor] {
            check(&[elem, elem], 0, |b, x| b.binary(op, x[0], x[1]));
        }
        for op in [Shl, Shr] {
            check(&[elem, U32], 0, |b, x| b.binary(op, x[0], x[1]));
        }
    }
}

#[test]
fn packed_dot_products_are_exact() {
    for elem in [I32, U32] {
        check(&[elem, elem], 0, |b, x| b.value(Op::Dp4a(x[0], x[1], x[0]), elem));
    }
}

#[test]
fn casts_and_comparisons_are_exact() {
    for &from in Elem::VALUES {
        for &to in Elem::VALUES {
            check(&[from], 0, |b, x| b.cast(x[0], to));
            if from.bits() == to.bits() {
                check(&[from], 0, |b, x| b.bitcast(x[0], to));
            }
        }
        for op in [CompareOp::Ne, CompareOp::Le] {
            check(&[from, from], 0, |b, x| b.compare(op, x[0], x[1]));
        }
        check(&[from], 0, |b, x| b.value(Op::Plane(PlaneOp::Reduce(Reduction::Max, x[0])), from));
        check(&[from], 0, |b, x| {
            let lane = b.constant(0_u32);
            b.value(Op::Plane(PlaneOp::Shuffle { value: x[0], lane }), from)
        });
    }
}

#[test]
fn float_arithmetic_is_exact() {
    for elem in each_type(Elem::is_float) {
        for op in [Neg, Abs, Round, RoundEven, Trunc, Floor, Ceil, Sqrt] {
            check(&[elem], 0, |b, x| b.unary(op, x[0]));
        }
        check(&[elem, elem], 0, |b, x| {
            // The product is often a tie, which only the tiny addend breaks.
            let factor = b.constant(Const::from_float(elem, 1.5));
            b.fma(x[0], factor, x[1])
        });
        for op in [Add, Mul, Div, Rem] {
            check(&[elem, elem], 0, |b, x| b.binary(op, x[0], x[1]));
        }
    }
}

#[test]
fn float_functions_are_within_four_ulps() {
    for elem in [F32, F16, F64] {
        for op in [
            Cbrt, ExpM1, Ln, Log2, Log10, Ln1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
            Asinh, Acosh, Atanh, Erf, Exp, Exp2,
        ] {
            check(&[elem], 4, |b, x| b.unary(op, x[0]));
        }
        for op in [Pow, Atan2, Hypot] {
            check(&[elem, elem], 4, |b, x| b.binary(op, x[0], x[1]));
        }
    }
}
