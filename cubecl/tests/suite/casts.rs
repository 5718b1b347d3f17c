//! Casts between every pair of types, and reinterpreting.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

const WORDS: usize = 16;

/// `x` as each type, in 32-bit words.
#[cube(launch)]
fn to_every_type<S: Numeric>(sources: &[S], results: &mut [u32], #[comptime] wide: bool) {
    let (x, out) = (sources[ABSOLUTE_POS], &mut results[ABSOLUTE_POS * WORDS..]);
    out[0] = i8::cast_from(x) as u32;
    out[1] = i16::cast_from(x) as u32;
    out[2] = i32::cast_from(x) as u32;
    out[3] = u8::cast_from(x) as u32;
    out[4] = u16::cast_from(x) as u32;
    out[5] = u32::cast_from(x);
    out[6] = bool::cast_from(x) as u32;
    out[7] = bits(f32::cast_from(x));
    out[8] = bits(f16::cast_from(x).to_f32());
    out[9] = bits(bf16::cast_from(x).to_f32());
    let pairs = out[10..].with_vector_size_mut::<Const<2>>();
    pairs[0] = Vector::reinterpret(i64::cast_from(x));
    pairs[1] = Vector::reinterpret(u64::cast_from(x));
    if wide {
        let float = f64::cast_from(x);
        pairs[2] = Vector::reinterpret(select(float.is_nan(), 1, float.to_bits()));
    }
}

/// A NaN's payload is not promised.
#[cube]
fn bits(x: f32) -> u32 {
    select(x.is_nan(), 1, x.to_bits())
}

/// What [`to_every_type`] should write. Rust has no `as` for the half types.
macro_rules! by_rust {
    ($x:expr, $zero:literal, $source:expr) => {{
        let (x, halves) = ($x, [f16::cast_from($source).into(), bf16::cast_from($source).into()]);
        let ints = [x as i8 as u32, x as i16 as u32, x as i32 as u32, x as u8 as u32];
        let mut words = Vec::from(ints);
        words.extend([x as u16 as u32, x as u32, (x != $zero) as u32, bits(x as f32)]);
        words.extend(halves.map(bits));
        let float = if (x as f64).is_nan() { 1 } else { (x as f64).to_bits() };
        for wide in [x as i64 as u64, x as u64, float] {
            words.extend([wide as u32, (wide >> 32) as u32]);
        }
        words
    }};
}

fn check<S: Numeric + Element>() -> Outcome {
    #[rustfmt::skip]
    let floats = [
        0.0, -0.0, 0.9, -0.9, 1.5, 1.94, -129.0, 127.5, 256.0, 2049.0, 40_000.0, 65_519.0, 65_520.0,
        2_147_483_647.0, -2_147_483_904.0, 4_294_967_296.0, 9.3e18, -9.3e18, 2e19, 1e300,
        2_049.000_000_1, 6.1e-5, -8.9e-8, 2.9e-8, f64::INFINITY, f64::NEG_INFINITY, f64::NAN,
    ];
    #[rustfmt::skip]
    let ints = [
        0, 1, -1, 127, 128, 257, 2049, 2051, 32_768, 65_519, 65_520, 16_777_217, 16_842_753,
        i32::MAX.into(), i32::MIN.into(), 1 << 32, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1,
        i64::MAX, i64::MIN,
    ];
    let sources = match S::ELEM.is_float() {
        true => floats.map(S::cast_from).to_vec(),
        false => ints.map(S::cast_from).to_vec(),
    };
    let (wide, dim) = (has_f64_bits(), CubeDim::new_1d(sources.len() as u32));
    let (operands, mut results) =
        (client().upload(&sources)?, client().zeros(sources.len() * WORDS)?);
    let launch = to_every_type::launch::<S>(client(), ONE_CUBE, dim, &operands, &mut results, wide);
    if ran(launch, has::<S>(), S::ELEM.name()) {
        for (&x, found) in sources.iter().zip(client().read(&results)?.chunks(WORDS)) {
            let expected = match (S::ELEM.is_float(), S::ELEM.is_signed()) {
                (true, _) => by_rust!(f64::cast_from(x), 0.0, x),
                (_, true) => by_rust!(i64::cast_from(x), 0, x),
                _ => by_rust!(u64::cast_from(x), 0, x),
            };
            let len = if wide { WORDS } else { 14 };
            assert_eq!(found[..len], expected[..len], "casting the {} {x:?}", S::ELEM);
        }
    }
    Ok(())
}

#[test]
fn from_signed() -> Outcome {
    check::<i8>().and(check::<i16>()).and(check::<i32>()).and(check::<i64>())
}

#[test]
fn from_unsigned() -> Outcome {
    check::<u8>().and(check::<u16>()).and(check::<u32>()).and(check::<u64>())
}

#[test]
fn from_floats() -> Outcome {
    check::<f16>().and(check::<bf16>()).and(check::<f32>()).and(check::<f64>())
}

#[test]
fn a_float_that_is_narrowed_and_widened_has_been_rounded() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [f64]) {
        x[0] = x[0] as f32 as f64;
    }
    let mut x = client().upload(&[0.1])?;
    if ran(kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x), has::<f64>(), "f64") {
        assert_eq!(client().read(&x)?, [f64::from(0.1f32)]);
    }
    Ok(())
}

#[cube]
fn regrouped_bits(a: u32, b: u32) -> u32 {
    let word = 0x3C80_40F1 + (a << 16) + b;
    let bytes = Vector::<i8, Const<4>>::reinterpret(word);
    let halves = Vector::<f16, Const<2>>::reinterpret(bytes);
    let swapped = Vector::<u16, Const<2>>::reinterpret(halves).rotate_left(8);
    let float = f32::from_bits(word) * halves.extract(0).to_f32();
    (u32::reinterpret(swapped) + bytes.extract(a as usize % 4) as u32) ^ float.to_bits()
}

#[cube]
fn chains(a: u32, b: u32) -> u32 {
    let narrow = (a * 50) as u8 as i8 as i16 as u32;
    narrow ^ (b as f32 * -60.5) as i8 as u32 ^ f32::from(a > b) as u32 ^ (-1.5 as u32)
}

#[cube]
fn from_bools(a: u32, b: u32) -> u32 {
    let flag = a < b;
    let ints = [flag as i8 as u32, flag as u8 as u32, flag as i16 as u32, flag as u16 as u32];
    let words = [flag as i32 as u32, flag as usize as u32, flag as isize as u32];
    let floats = f16::cast_from(flag).to_f32() + bf16::cast_from(flag).to_f32() * 2.0;
    ints[a as usize % 4] + words[b as usize % 3] * 2 + floats as u32 * 4
}

/// These agree whatever the width of `usize`.
#[cube]
fn through_sizes(a: u32, b: u32) -> u32 {
    let (signed, float) = (a as i8 - b as i8, (a as f32 - 2.5) * b as f32 * 1000.0);
    let mut record = signed as usize as u32;
    note(&mut record, signed as isize as u16 as u32);
    note(&mut record, float as usize as u32);
    note(&mut record, (float as isize as f32 + (a as usize * 300) as u8 as f32).to_bits());
    record
}

agree!(reinterpreting_and_chains: regrouped_bits, chains, from_bools, through_sizes);
