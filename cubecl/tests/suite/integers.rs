//! Every operator and method of every integer type, against Rust's own, on edge values.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

/// Each type keeps the low bits of these.
fn edges(bits: u32) -> Vec<i128> {
    let (top, pattern) = (1_i128 << (bits - 1), 0x3C6E_F372_FE94_F82B_6A09_E667_F3BC_C9B5);
    let below = top.wrapping_sub(1);
    vec![0, 1, 2, 3, -1, -2, 33, 768, 16_777_217, 1 << (bits / 2), below, top, top + 1, pattern]
}

fn high_product(a: i128, b: i128, bits: u32, is_signed: bool) -> i128 {
    let excess = |x: i128, y: i128| if is_signed && x < 0 { y } else { 0 };
    match bits {
        128 => (a as u128).carrying_mul(b as u128, 0).1 as i128 - excess(a, b) - excess(b, a),
        _ => a.wrapping_mul(b) >> bits,
    }
}

/// A test of each expression for every pair of edge values. `d` is `b` if that can divide `a`.
macro_rules! table {
    ($T:ident |$a:ident, $b:ident, $d:ident| $($expr:expr),* $(,)?) => {
        #[test]
        fn $T() -> Outcome {
            const NAMES: &[&str] = &["a.mul_hi(b)", $(stringify!($expr)),*];
            const COUNT: usize = NAMES.len();

            #[cube]
            fn all($a: $T, $b: $T) -> [$T; COUNT] {
                let $d = if $b == 0 || $a == $T::MIN && $b == !0 { 5 } else { $b };
                [$a.mul_hi($b), $($expr as $T),*]
            }

            #[cube(launch)]
            fn kernel(edges: &[$T], results: &mut [$T]) {
                // A driver has other code for an operand that it knows a cube's units to share.
                let row = all(edges[ABSOLUTE_POS / edges.len()], edges[UNIT_POS as usize]);
                let start = ABSOLUTE_POS * COUNT;
                #[unroll]
                for i in 0..COUNT {
                    results[start + i] = row[i];
                }
            }

            let edges: Vec<_> = edges($T::BITS).into_iter().map(|edge| edge as $T).collect();
            let (len, operands) = (edges.len(), client().upload(&edges)?);
            let (count, dim) = (CubeCount::new_1d(len as u32), CubeDim::new_1d(len as u32));
            let mut results = client().zeros(len * len * COUNT)?;
            kernel::launch(client(), count, dim, &operands, &mut results)?;
            let mut wrong = [const { None }; COUNT];
            for (at, found) in client().read(&results)?.chunks(COUNT).enumerate() {
                let (a, b) = (edges[at / len], edges[at % len]);
                let mut expected = all(a, b);
                expected[0] = high_product(a as i128, b as i128, $T::BITS, $T::MIN != 0) as $T;
                for i in (0..COUNT).filter(|&i| found[i] != expected[i]) {
                    let (name, found, right) = (NAMES[i], found[i], expected[i]);
                    wrong[i] = Some(format!("{name} of {a} and {b} is {found}, and not {right}"));
                }
            }
            assert_none(wrong);
            Ok(())
        }
    };
}

macro_rules! integers {
    ($($T:ident)*: |$a:ident, $b:ident, $d:ident| $own:tt) => {$(
        integers!(@one $T |$a, $b, $d| $own);
    )*};
    (@one $T:ident |$a:ident, $b:ident, $d:ident| [$($own:expr),*]) => {
        table!($T |$a, $b, $d|
            $a + $b, $a - $b, $a * $b, $a / $d, $a % $d, $a / 7, $a % 8, $a & $b, $a | $b, $a ^ $b,
            !$a, $a << $b, $a >> $b, ($a + $b) >> 1, $a == $b, $a != $b, $a < $b, $a <= $b, $a > $b,
            $a >= $b, $a.min($b), $a.max($b), $a.clamp($b.min(2), $b.max(2)), $a.div_euclid($d),
            $a.rem_euclid($d), $a.count_ones(), $a.leading_zeros(), $a.trailing_zeros(),
            $a.reverse_bits(), $a.rotate_left($b as u32), $a.rotate_right($b as u32),
            $a.wrapping_add($b), $a.wrapping_sub($b), $a.wrapping_mul($b), $a.wrapping_neg(),
            $a.wrapping_shl($b as u32), $a.wrapping_shr($b as u32), $a.saturating_add($b),
            $a.saturating_sub($b), $a.saturating_mul($b), $a.overflowing_add($b).1,
            $a.overflowing_sub($b).0, $a.overflowing_sub($b).1, $a.overflowing_mul($b).1,
            ($a | 1).max(1).ilog2(), $a.abs_diff($b),
            $a.pow($b as u32), $a.pow(5), fma($a, $b, $d), $($own),*
        );
    };
}

integers!(i8 i16 i32 i64 i128: |a, b, d| [-a, a.abs(), a.signum(), a.div_ceil(d)]);
integers!(u8 u16 u32 u64 u128: |a, b, d| [
    a.div_ceil(d), a.next_multiple_of(d), a.is_multiple_of(b), a.is_power_of_two(),
    a.next_power_of_two()
]);

#[cube]
fn sizes(a: u32, b: u32) -> u32 {
    let (size, signed) = (a as usize, a as isize - b as isize);
    let rounded = size.next_multiple_of(3) + size.saturating_sub(b as usize) * 10;
    let is_last = size.wrapping_sub(1) == usize::MAX;
    rounded as u32 * 1000 + (signed.rem_euclid(3) + signed.abs() * 4) as u32 * 2 + is_last as u32
}

#[cube]
fn limits<I: Int>(a: u32, b: u32) -> u32 {
    (i16::cast_from(I::max_value()) / (a as i16 + 1)) as u32 + (i8::from_int(-128) + b as i8) as u32
}

#[cube]
fn limits_of_i16(a: u32, b: u32) -> u32 {
    limits::<i16>(a, b)
}

#[cube]
#[allow(clippy::bool_comparison)]
fn truth_table(a: u32, b: u32) -> u32 {
    let (p, q, mut record) = (a % 2 == 1, b % 2 == 1, 0);
    for result in
        [p & q, p | q, p ^ q, !p, p == q, p != q, p < q, p <= q, p > q, p >= q, p.min(q), p.max(q)]
    {
        note(&mut record, result as u32);
    }
    record
}

agree!(sizes_and_limits: sizes, limits_of_i16);
#[cube]
fn wide_casts(a: u32, b: u32) -> u32 {
    let (big, mut record) = ((u128::MAX >> (a * 18)) - (b as u128) * (1 << 70), 0);
    let (near, signed) = ((big >> 1) as f32, -(big as i128 >> 2));
    for part in [
        near.to_bits() as u128,
        near as u128,
        (signed as f32 * 5.0) as i128 as u128,
        b as i8 as u128,
    ] {
        note(&mut record, (part % 0xffff_fffb) as u32);
    }
    record + (big..big.saturating_add(b as u128)).map(|number| number as u32).sum::<u32>()
}

agree!(of_128_bits: wide_casts);
agree!(of_bool: truth_table);
