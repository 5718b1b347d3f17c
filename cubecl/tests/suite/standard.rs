//! The methods that only Rust's concrete number types have, against Rust's own, on edge values.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

/// A result as a number, and a flag for its `bool` or its variant.
#[cube]
trait Flat<T: Numeric>: CubeType {
    fn flat(self) -> (T, bool);
}

#[cube]
impl<T: Numeric, U: Scalar> Flat<T> for (U, bool) {
    fn flat(self) -> (T, bool) {
        (T::cast_from(self.0), self.1)
    }
}

#[cube]
impl<T: Numeric, U: Scalar> Flat<T> for Option<U> {
    fn flat(self) -> (T, bool) {
        (T::cast_from(self.unwrap_or_default()), self.is_some())
    }
}

/// Runs `launch` on every pair of `edges`, and compares each pair's results with `expected`'s.
fn compare<T: Element + Numeric>(
    edges: &[T],
    names: &[&str],
    expected: fn(T, T, &mut [T]),
    launch: fn(CubeCount, CubeDim, &Buffer<T>, &mut Buffer<T>) -> Outcome,
) -> Outcome {
    let (len, mut row) = (edges.len(), vec![T::default(); 2 * names.len()]);
    let (count, dim) = (CubeCount::new_1d(len as u32), CubeDim::new_1d(len as u32));
    let mut results = client().zeros(len * len * row.len())?;
    if ran(launch(count, dim, &client().upload(edges)?, &mut results), has::<T>(), "64`") {
        let mut wrong = vec![None; names.len()];
        for (at, found) in client().read(&results)?.chunks(row.len()).enumerate() {
            let (a, b) = (edges[at / len], edges[at % len]);
            expected(a, b, &mut row);
            let pairs = found.chunks(2).zip(row.chunks(2)).enumerate();
            for (nth, (found, right)) in pairs.filter(|(_, (found, right))| found != right) {
                let name = names[nth];
                wrong[nth] =
                    Some(format!("{name} of {a:?} and {b:?} is {found:?}, and not {right:?}"));
            }
        }
        assert_none(wrong);
    }
    Ok(())
}

/// Each expression gives an `Option`, or a number and a `bool`.
macro_rules! table {
    ($T:ident, $edges:expr, |$a:ident, $b:ident| $($expr:expr),* $(,)?) => {
        #[test]
        fn $T() -> Outcome {
            const NAMES: &[&str] = &[$(stringify!($expr)),*];

            #[cube]
            fn all($a: $T, $b: $T, results: &mut [$T]) {
                let mut at = 0;
                $(at += 2;
                let (value, flag) = Flat::<$T>::flat($expr);
                (results[at - 2], results[at - 1]) = (value, $T::cast_from(flag));)*
            }

            #[cube(launch)]
            fn kernel(edges: &[$T], results: &mut [$T]) {
                let row = &mut results[ABSOLUTE_POS * 2 * NAMES.len()..];
                all(edges[CUBE_POS], edges[UNIT_POS as usize], row);
            }

            compare(&$edges, NAMES, all, |count, dim, edges, results| {
                kernel::launch(client(), count, dim, edges, results)
            })
        }
    };
}

macro_rules! integers {
    ($T:ident |$a:ident, $b:ident| $($own:expr),*) => {
        table!($T, [0, 1, 2, 3, 7, 10, 100, !0, !1, $T::MAX / 11, $T::MAX, $T::MIN, $T::MIN + 1], |$a, $b|
            $a.checked_add($b), $a.checked_sub($b), $a.checked_mul($b), $a.checked_div($b),
            $a.checked_rem($b), $a.checked_div_euclid($b), $a.checked_rem_euclid($b),
            $a.checked_neg(), $a.checked_shl($b as u32), $a.checked_shr($b as u32),
            $a.checked_pow($b as u32), $a.checked_ilog($b), $a.checked_ilog2(), $a.checked_ilog10(),
            $a.overflowing_div($b | 1), $a.overflowing_rem($b | 1), $a.overflowing_neg(),
            $a.overflowing_shl($b as u32), $a.overflowing_shr($b as u32),
            Some($a.wrapping_div($b | 1)), Some($a.wrapping_rem($b | 1)),
            Some($a.wrapping_div_euclid($b | 1)), Some($a.wrapping_rem_euclid($b | 1)),
            Some($a.wrapping_pow($b as u32 % 9)), Some($a.saturating_div($b | 1)),
            Some($a.saturating_pow($b as u32 % 9)), Some($a.count_zeros()), Some($a.leading_ones()),
            Some($a.trailing_ones()), Some($a.swap_bytes()), Some($a.midpoint($b)),
            Some($a.unbounded_shl($b as u32)), Some($a.unbounded_shr($b as u32)),
            Some($a.to_be_bytes()[0]), Some($T::from_be_bytes($a.to_le_bytes())),
            $a.partial_cmp(&$b).map(|order| order as i8), $($own),*
        );
    };
    (signed $($T:ident)*) => {$(
        integers!($T |a, b|
            a.checked_abs(), a.checked_isqrt(), a.checked_add_unsigned(b.cast_unsigned()),
            a.checked_sub_unsigned(b.cast_unsigned()), (a.unsigned_abs(), a.is_negative()),
            (a.wrapping_abs(), a.is_positive()), Some(a.saturating_abs()), Some(a.saturating_neg()),
            Some(a.wrapping_add_unsigned(b.cast_unsigned())),
            Some(a.wrapping_sub_unsigned(b.cast_unsigned())),
            Some(a.saturating_add_unsigned(b.cast_unsigned())),
            Some(a.saturating_sub_unsigned(b.cast_unsigned()))
        );
    )*};
    (unsigned $($T:ident)*) => {$(
        integers!($T |a, b|
            Some(a.isqrt()), a.checked_add_signed(b.cast_signed()), a.checked_next_power_of_two(),
            a.checked_next_multiple_of(b), Some(a.wrapping_add_signed(b.cast_signed())),
            Some(a.saturating_add_signed(b.cast_signed()))
        );
    )*};
}

// Every type shares one expansion of each method.
integers!(signed i8 i32);
integers!(unsigned u16 u64);

/// Floats as bits, which a device that flushes denormals or ignores NaNs still carries.
#[cube]
fn float(bits: u32) -> f32 {
    f32::from_bits(bits)
}

/// A float of the usual kind, on which arithmetic is exact everywhere.
#[cube]
fn tame(bits: u32) -> f32 {
    (bits % 1021) as f32 - 500.0
}

table!(
    u32,
    [
        0.0,
        -0.0,
        1e-45,
        -1e-45,
        f32::MIN_POSITIVE,
        1.0,
        -2.5,
        f32::MAX,
        f32::INFINITY,
        -f32::INFINITY,
        f32::NAN
    ]
    .map(f32::to_bits),
    |a, b| (float(a).next_up().to_bits(), float(a).is_normal()),
    (float(a).next_down().to_bits(), float(a).is_subnormal()),
    (float(a).total_cmp(&float(b)) as i32, float(a).is_sign_positive()),
    tame(a)
        .partial_cmp(&if float(b).is_nan() { float(b) } else { tame(b) })
        .map(|order| order as i32),
    Some(tame(a).to_degrees().to_bits()),
    Some(tame(a).to_radians().to_bits()),
    Some(tame(a).midpoint(tame(b)).to_bits()),
    Some((tame(a).abs() + 2.0).powi(3).log(tame(a).abs() + 2.0).round()),
    Some(((a % 3) as f32).sin_cos()).map(|(sin, cos)| (sin * 100.0 + cos * 10.0) as i32),
);
