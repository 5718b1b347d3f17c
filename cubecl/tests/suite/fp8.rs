//! The 8-bit floats, against a reference that has only the formats' definitions and a search.

use crate::client;
use crate::support::*;
use cubecl::Elem;
use cubecl::prelude::*;

const DIM: CubeDim = CubeDim::new_1d(64);

/// What the OCP's specification says that these bits are.
fn value(elem: Elem, bits: u8) -> f64 {
    let (steps, bias) = if elem == Elem::E4M3 { (8, 7) } else { (4, 15) };
    let (exponent, fraction) = (i32::from(bits % 128 / steps), f64::from(bits % steps));
    let size = match (elem, bits % 128) {
        (Elem::E5M2, 124) => f64::INFINITY,
        (Elem::E5M2, 125..) | (_, 127) => f64::NAN,
        _ if exponent == 0 => fraction / f64::from(steps) * 2f64.powi(1 - bias),
        _ => (1.0 + fraction / f64::from(steps)) * 2f64.powi(exponent - bias),
    };
    if bits < 128 { size } else { -size }
}

/// The bits of the nearest finite number, and the even ones at a tie.
fn nearest(elem: Elem) -> impl Fn(f64) -> u8 {
    let sizes = Vec::from_iter((0..128).map(|bits| value(elem, bits)).filter(|x| x.is_finite()));
    move |x| {
        let above = sizes.partition_point(|&size| size < x.abs()).clamp(1, sizes.len() - 1);
        let middle = sizes[above - 1].midpoint(sizes[above]);
        let falls = x.abs() < middle || x.abs() == middle && above % 2 == 1;
        let bits = above as u8 - u8::from(falls) + 128 * u8::from(x.is_sign_negative());
        if x.is_nan() { 127 } else { bits }
    }
}

fn every<F: Float>() -> Vec<F> {
    (0..=255u8).map(F::reinterpret).collect()
}

fn bytes<F: Float>(numbers: &[F]) -> Vec<u8> {
    numbers.iter().map(|&x| u8::reinterpret(x)).collect()
}

/// A NaN's payload is not promised.
#[cube]
fn described<F: Float>(x: F) -> [u32; 4] {
    let class = x.is_nan() as u32 + 2 * x.is_infinite() as u32 + 4 * x.is_finite() as u32;
    let signs = u32::cast_from(u8::reinterpret(-x)) << 8 | u32::cast_from(u8::reinterpret(x.abs()));
    let wide = f32::cast_from(x);
    [select(wide.is_nan(), 1, wide.to_bits()), class, signs, i32::cast_from(x) as u32]
}

/// The numbers come as vectors, and reach their units through shared memory.
#[cube(launch)]
fn describe<F: Float>(
    numbers: &[Vector<F, Const<4>>],
    out: &mut [[u32; 4]],
    #[define(F)] _elem: Elem,
) {
    let mut shared = Shared::<[F]>::new_slice(256);
    shared.with_vector_size_mut::<Const<4>>()[ABSOLUTE_POS] = numbers[ABSOLUTE_POS];
    sync_cube();
    for at in (ABSOLUTE_POS..256).step_by(64) {
        out[at] = described(shared[at]);
    }
}

fn check_decoding<F: Float + Element>() -> Outcome {
    let (numbers, mut out) = (client().upload(&every::<F>())?, client().zeros(256)?);
    describe::launch(client(), ONE_CUBE, DIM, numbers.binding(), &mut out, F::ELEM)?;
    for (bits, found) in (0..=255).zip(client().read(&out)?) {
        let x = value(F::ELEM, bits);
        let class = [x.is_nan(), x.is_infinite(), x.is_finite()].iter().position(|&is| is);
        let expected = [
            if x.is_nan() { 1 } else { (x as f32).to_bits() },
            class.map_or(0, |at| 1 << at),
            u32::from(bits ^ 128) << 8 | u32::from(bits % 128),
            x as i32 as u32,
        ];
        assert_eq!(
            [found, described(F::reinterpret(bits))],
            [expected; 2],
            "{} {bits:#x}",
            F::ELEM
        );
    }
    Ok(())
}

#[test]
fn every_value_decodes() -> Outcome {
    check_decoding::<e4m3>().and(check_decoding::<e5m2>())
}

#[cube(launch)]
fn convert<S: Numeric, F: Float>(
    sources: &[S],
    out: &mut [F],
    #[define(S)] _source: Elem,
    #[define(F)] _elem: Elem,
) {
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] = F::cast_from(sources[ABSOLUTE_POS]);
    }
}

fn check_conversion<S: Numeric + Element, F: Float + Element>(sources: &[S]) -> Outcome {
    let (buffer, mut out) = (client().upload(sources)?, client().zeros::<F>(sources.len())?);
    let (count, nearest) = (CubeCount::covering(sources.len(), DIM), nearest(F::ELEM));
    convert::launch(client(), count, DIM, buffer.binding(), out.binding_mut(), S::ELEM, F::ELEM)?;
    for (&x, found) in sources.iter().zip(client().read(&out)?) {
        let expected = [nearest(f64::cast_from(x)); 2];
        assert_eq!(bytes(&[found, F::cast_from(x)]), expected, "{x:?} as {}", F::ELEM);
    }
    Ok(())
}

fn check_rounding<F: Float + Element>() -> Outcome {
    let numbers = (0..=255).map(|bits| value(F::ELEM, bits));
    // The last two are the ties past each type's greatest value.
    let ties = numbers.clone().zip(numbers.clone().skip(1)).map(|(a, b)| a.midpoint(b));
    let edges = [1e-45, 1e-38, 1e-10, 1e10, f32::MAX.into(), f64::INFINITY, 464.0, 61_440.0];
    let points = Vec::from_iter(numbers.chain(ties).chain(edges).chain(edges.map(|x| -x)));
    let singles = points.iter().map(|&x| x as f32).flat_map(|x| [x.next_down(), x, x.next_up()]);
    check_conversion::<f32, F>(&Vec::from_iter(singles))?;
    // Rounding these to `f32` first would make ties of them.
    if has::<f64>() {
        let doubles = points.iter().flat_map(|x| [x.next_down(), *x, x.next_up()]);
        check_conversion::<f64, F>(&Vec::from_iter(doubles))?;
    }
    let whole = points.iter().map(|&x| x as i128);
    let whole = whole.flat_map(|x| [x.saturating_sub(1), x, x.saturating_add(1)]);
    check_conversion::<i64, F>(&Vec::from_iter(whole.map(|x| x as i64)))
}

#[test]
fn every_tie_and_edge_rounds_to_even_or_saturates() -> Outcome {
    check_rounding::<e4m3>()?;
    check_rounding::<e5m2>()?;
    check_conversion::<e5m2, e4m3>(&every())
}

#[cube]
fn computed<F: Float>(a: F, b: F, c: F) -> Vector<F, Const<4>> {
    let mut results = Vector::new(a + b);
    results.insert(1, a * b);
    results.insert(2, fma(a, b, c));
    results.insert(3, select(a < b, F::NEG_INFINITY, F::cast_from(a == b)));
    results
}

#[cube(launch)]
fn compute<F: Float>(
    numbers: &[F],
    term: F,
    out: &mut [Vector<F, Const<4>>],
    #[define(F)] _elem: Elem,
) {
    let (a, b) = (ABSOLUTE_POS % 256, ABSOLUTE_POS / 256 * 17);
    out[ABSOLUTE_POS] = computed(numbers[a], numbers[b], term);
}

fn check_arithmetic<F: Float + Element>() -> Outcome {
    // The least number breaks the ties of products.
    let (all, term, nearest) = (every::<F>(), F::reinterpret(1u8), nearest(F::ELEM));
    let (numbers, mut out) = (client().upload(&all)?, client().zeros::<F>(4 * 16 * 256)?);
    let (count, cast) = (CubeCount::new_1d(64), cubecl::Cast(term));
    compute::launch(client(), count, DIM, numbers.binding(), cast, out.binding_mut(), F::ELEM)?;
    for (at, found) in client().read(&out)?.chunks(4).enumerate() {
        let operands = [at % 256, at / 256 * 17, 1];
        let [a, b, c] = operands.map(|bits| value(F::ELEM, bits as u8));
        let mut expected = [a + b, a * b, a.mul_add(b, c), f64::from(a == b)].map(&nearest);
        if a < b {
            expected[3] = u8::reinterpret(F::NEG_INFINITY);
        }
        let on_host = computed(all[operands[0]], all[operands[1]], term);
        let on_host = u32::reinterpret(on_host).to_le_bytes();
        assert_eq!([&bytes(found)[..], &on_host], [expected; 2], "{a} and {b} as {}", F::ELEM);
    }
    Ok(())
}

#[test]
fn arithmetic_rounds_once() -> Outcome {
    check_arithmetic::<e4m3>().and(check_arithmetic::<e5m2>())
}

#[cube]
fn named(a: u32, b: u32) -> u32 {
    let x = e4m3::from_f32(a as f32 * 1.3 + 1.0);
    let y = e5m2::from_bits(56 + b as u8) * e5m2::MIN_POSITIVE;
    let pair = Vector::<e4m3, Const<2>>::new(x.powi(2) - e4m3::ONE);
    u32::from(u16::reinterpret(pair))
        ^ y.to_f32().to_bits()
        ^ u128::cast_from(x.max(e4m3::MAX)) as u32
}

agree!(the_types_have_methods_and_constants: named);
