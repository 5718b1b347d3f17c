//! Stockham's algorithm, which needs no reordering, at two scales.
//!
//! A launch is one step of it, of a large radix. A cube takes a few of that step's butterflies, its *columns*, and
//! computes each by the same algorithm in shared memory, with radices that fit in a unit's registers.

use super::scaled;
use crate::Complex;
use crate::kernels::plan::simd_lanes;
use cubecl_core::Capabilities;
use cubecl_core::prelude::*;
use std::f64::consts::TAU;

/// The radices of a unit's butterflies, best first.
const RADICES: [u32; 8] = [8, 4, 2, 3, 5, 7, 11, 13];
const PRIMES: [u32; 6] = [13, 11, 7, 5, 3, 2];
/// The most numbers that a cube takes.
const MAX_TILE: u32 = 4096;
/// Columns enough for whole sectors, where a column's own numbers are far apart.
const MIN_COLUMNS: u32 = 8;
/// Shared memory has a gap after so many numbers, which spreads a strided write over its banks.
const RUN: u32 = 16;

/// One launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pass {
    pub len: u32,
    /// The product of the earlier radices.
    pub done: u32,
    pub radix: u32,
    pub columns: u32,
    pub units: u32,
}

/// The first of `radices` that divides `len`, and so on for what is left, if that comes to 1.
fn factors(mut len: u32, radices: &[u32]) -> Option<Vec<u32>> {
    let mut factors = Vec::new();
    while len > 1 {
        factors.push(*radices.iter().find(|&&radix| len.is_multiple_of(radix))?);
        len /= factors.last()?;
    }
    Some(factors)
}

impl Pass {
    /// Those of so many `signals` of `len` numbers of this `size`, unless that has a large prime factor.
    pub(super) fn all(
        signals: usize,
        len: u32,
        size: usize,
        device: &Capabilities,
    ) -> Option<Vec<Self>> {
        let lanes = simd_lanes(device);
        let room = device.max_shared_bytes / size as u32 / lanes.unwrap_or(1);
        let tile = MAX_TILE.min(1 << (room / (RUN + 1) * RUN).max(RUN).ilog2());
        // A processor's plane needs a column for each unit.
        let is_whole = len <= tile
            && lanes.is_none_or(|lanes| signals >= lanes as usize || len <= lanes * lanes);
        let room = if is_whole || lanes.is_some() { tile } else { (tile / MIN_COLUMNS).max(2) };
        let launches = len.next_power_of_two().ilog2().div_ceil(room.ilog2()).max(if is_whole {
            1
        } else {
            2
        });
        let mut radices = vec![1; launches as usize];
        for factor in factors(len, &PRIMES)? {
            match radices.iter_mut().min().filter(|radix| **radix == 1 || **radix * factor <= room)
            {
                Some(radix) => *radix *= factor,
                None => radices.push(factor),
            }
        }
        radices.retain(|&radix| radix > 1 || len == 1);
        let passes = radices.into_iter().scan(1, |product, radix| {
            let done = std::mem::replace(product, *product * radix);
            let columns = (if radix == len { tile / 4 } else { tile } / radix).clamp(1, 256);
            let units =
                (columns * radix).div_ceil(8).next_multiple_of(32).min(device.max_units).min(256);
            let [columns, units] = lanes.map_or([columns, units], |lanes| [lanes; 2]);
            Some(Self { len, done, radix, columns, units })
        });
        Some(passes.collect())
    }

    /// The radix of each stage in shared memory, and the product of the earlier ones.
    pub(super) fn stages(self) -> Vec<(u32, u32)> {
        let mut radices =
            factors(self.radix, &RADICES).filter(|all| !all.is_empty()).unwrap_or(vec![1]);
        // A small radix has the most butterflies, and a first pass's first stage has no twiddles.
        if self.done == 1 {
            radices.sort();
        }
        let stage =
            |product: &mut u32, radix| Some((radix, std::mem::replace(product, *product * radix)));
        radices.into_iter().scan(1, stage).collect()
    }
}

/// The point `part` of a `whole` of the way round the unit circle, clockwise. A whole is at most 2²⁹.
///
/// Whole quarters come off exactly, which leaves an angle for short series. `sin` and `cos` would allow for any.
#[cube]
pub(super) fn turn<F: Float>(part: u32, whole: u32) -> Complex<F> {
    let quarters = (4 * part + whole / 2) / whole;
    let rest = (4 * part).wrapping_sub(quarters * whole) as i32;
    let angle = F::cast_from(rest) * (F::cast_from(-TAU / 4.0) / F::cast_from(whole));
    let (cos, sin) = (series::<F>(angle * angle, 0), angle * series::<F>(angle * angle, 1));
    let (re, im) = if quarters % 2 == 1 { (sin, -cos) } else { (cos, sin) };
    if quarters & 2 == 2 { Complex::<F>::new(-re, -im) } else { Complex::<F>::new(re, im) }
}

/// The sum of (−`square`)ⁿ / (2n + `first`)!, to the type's precision for a square of up to (π/4)².
#[cube]
fn series<F: Float>(square: F, #[comptime] first: i32) -> F {
    let (last, mut sum) = (comptime!(if size_of::<F>() > 4 { 8 } else { 5 - first }), F::zero());
    #[unroll]
    for n in (0..=last).rev() {
        let term = F::cast_from(comptime!(
            (-1f64).powi(n) / (1..=2 * n + first).map(f64::from).product::<f64>()
        ));
        sum = if n == last { term } else { fma(sum, square, term) };
    }
    sum
}

/// A product in four operations, which rounds less than `*` does in six.
#[cube]
pub(super) fn times<F: Float>(z: Complex<F>, w: Complex<F>) -> Complex<F> {
    Complex::<F>::new(fma(z.re, w.re, -z.im * w.im), fma(z.re, w.im, z.im * w.re))
}

/// `z`, times a [`turn`] that is comptime.
#[cube]
fn turned<F: Float>(
    z: Complex<F>,
    #[comptime] part: usize,
    #[comptime] whole: usize,
) -> Complex<F> {
    let (sin, cos) = comptime!((-TAU * part as f64 / whole as f64).sin_cos());
    match 4 * (part % whole) {
        0 => z,
        quarters if quarters == whole => Complex::<F>::new(z.im, -z.re),
        _ => times(z, Complex::<F>::new(F::cast_from(cos), F::cast_from(sin))),
    }
}

/// The transform of so `many` numbers of `from`, which are a `stride` apart from the `first`.
#[cube]
pub(super) fn butterfly<F: Float>(
    from: &[Complex<F>],
    #[comptime] (first, stride, many): (usize, usize, usize),
) -> Array<Complex<F>> {
    let mut to = Array::<Complex<F>>::new(many);
    if many % 2 == 0 {
        let even = butterfly::<F>(from, comptime!((first, 2 * stride, many / 2)));
        let odd = butterfly::<F>(from, comptime!((first + stride, 2 * stride, many / 2)));
        #[unroll]
        for at in 0..many / 2 {
            let odd = turned(odd[at], at, many);
            (to[at], to[at + many / 2]) = (even[at] + odd, even[at] - odd);
        }
        return to;
    }
    #[unroll]
    for at in 0..many {
        to[at] = from[first];
        #[unroll]
        for term in 1..many {
            to[at] += turned(from[first + term * stride], at * term, many);
        }
    }
    to
}

/// Where the result `nth` of the butterfly `at` goes, in a step of this `radix` after those that are `done`.
#[cube]
pub(super) fn destination(at: u32, nth: u32, #[comptime] radix: u32, #[comptime] done: u32) -> u32 {
    (at / done * radix + nth) * done + at % done
}

#[cube]
fn in_tile(column: u32, at: u32, #[comptime] pass: Pass) -> usize {
    let index =
        if pass.radix == pass.len { column * pass.radix + at } else { at * pass.columns + column };
    (index + index / RUN) as usize
}

/// The numbers are [`scaled`] by the first of the `factors` on their way in, and by the second on their way out.
#[cube(launch_unchecked)]
pub(super) fn transform<F: Element + Float>(
    input: &[Complex<F>],
    out: &mut [Complex<F>],
    factors: (Complex<F>, Complex<F>),
    #[comptime] pass: Pass,
) {
    let (size, spacing) = (pass.radix * pass.columns, pass.len / pass.radix);
    let mut tile = Shared::<[Complex<F>]>::new_slice((size + size / RUN) as usize);
    #[unroll]
    for (radix, done) in pass.stages() {
        let (is_first, is_last, each) = (done == 1, done * radix == pass.radix, pass.radix / radix);
        let rounds = comptime!((size / radix).div_ceil(pass.units));
        // Neighbouring units take numbers that are neighbours in the buffer.
        let share = |round: u32| {
            let nth = round * pass.units + UNIT_POS;
            let is_along = spacing == 1 || is_last && !is_first && pass.done == 1;
            let (column, at) = if is_along {
                (nth / each, nth % each)
            } else {
                (nth % pass.columns, nth / pass.columns)
            };
            let whole = CUBE_POS * pass.columns as usize + column as usize;
            let (start, own) =
                (whole / spacing as usize * pass.len as usize, (whole % spacing as usize) as u32);
            (nth < size / radix && start < input.len(), column, at, start, own)
        };
        let mut held = Array::<Complex<F>>::new((rounds * radix) as usize);
        #[unroll]
        for round in 0..rounds {
            let (is_inside, column, at, start, own) = share(round);
            if is_inside {
                // The first stage has no twiddles of its own, and takes those of the pass.
                let (mut twiddle, step) = match is_first {
                    true => (
                        turn::<F>(own % pass.done * at, pass.done * pass.radix),
                        turn::<F>(own % pass.done, pass.done * radix),
                    ),
                    false => (Complex::<F>::from(F::one()), turn::<F>(at % done, done * radix)),
                };
                #[unroll]
                for nth in 0..radix {
                    let from = at + nth * each;
                    let z = match is_first {
                        true => scaled(input[start + (own + from * spacing) as usize], factors.0),
                        false => tile[in_tile(column, from, pass)],
                    };
                    let is_plain = if is_first { pass.done == 1 } else { nth == 0 };
                    held[(round * radix + nth) as usize] =
                        if is_plain { z } else { times(z, twiddle) };
                    twiddle = if nth == 0 && !is_first { step } else { times(twiddle, step) };
                }
            }
        }
        if !is_first && !is_last {
            sync_cube();
        }
        #[unroll]
        for round in 0..rounds {
            let (is_inside, column, at, start, own) = share(round);
            let results =
                butterfly::<F>(&held, comptime!(((round * radix) as usize, 1, radix as usize)));
            if is_inside {
                #[unroll]
                for nth in 0..radix {
                    let (z, to) = (results[nth as usize], destination(at, nth, radix, done));
                    if is_last {
                        out[start + destination(own, to, pass.radix, pass.done) as usize] =
                            scaled(z, factors.1);
                    } else {
                        tile[in_tile(column, to, pass)] = z;
                    }
                }
            }
        }
        if !is_last {
            sync_cube();
        }
    }
}
