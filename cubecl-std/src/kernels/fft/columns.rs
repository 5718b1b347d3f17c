//! A pass on a processor, where each unit transforms a column by itself.
//!
//! A plane's units then agree on every index and twiddle, and keep their columns side by side. The stages work in
//! place, from numbers in digit-reversed order, which halves what the cache must hold.

use super::scaled;
use super::stockham::{Pass, butterfly, destination, times, turn};
use crate::Complex;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use std::f64::consts::TAU;

/// So many of a pass's twiddles come from each that is computed afresh.
const RECURRENCE: u32 = 8;

impl Pass {
    /// The scalars that a unit loads at once, and those that it stores. Two numbers may be neighbours.
    pub(super) fn widths(self) -> [usize; 2] {
        [self.radix == self.len, self.done == 1]
            .map(|along| if along && self.radix.is_multiple_of(2) { 4 } else { 2 })
    }

    /// The parts of each of a column's roots of unity.
    fn roots<F: Float>(self) -> Vec<F> {
        let parts = |nth| (-TAU * f64::from(nth) / f64::from(self.radix)).sin_cos();
        (0..self.radix).map(parts).flat_map(|(sin, cos)| [cos, sin]).map(F::cast_from).collect()
    }
}

/// Where the stages want a column's number `at`.
#[cube]
fn reversed(at: u32, #[comptime] pass: Pass) -> u32 {
    let mut place = 0;
    #[unroll]
    for (radix, done) in pass.stages() {
        place += at / (pass.radix / (done * radix)) % radix * done;
    }
    place
}

/// Where a `part` of the unit's number `at` is in shared memory.
#[cube]
fn slot(at: u32, #[comptime] part: u32) -> usize {
    ((2 * at + part) * cube_units() + UNIT_POS) as usize
}

#[cube]
fn get<F: Float>(tile: &[F], at: u32) -> Complex<F> {
    Complex::<F>::new(tile[slot(at, 0)], tile[slot(at, 1)])
}

#[cube]
fn set<F: Float>(tile: &mut [F], at: u32, z: Complex<F>) {
    (tile[slot(at, 0)], tile[slot(at, 1)]) = (z.re, z.im);
}

/// Does what [`transform`](super::stockham::transform) does, to the numbers' parts.
#[cube(launch_unchecked)]
pub(super) fn transform_columns<F: Float, I: Size, O: Size>(
    input: &[Vector<F, I>],
    out: &mut [Vector<F, O>],
    factors: (Complex<F>, Complex<F>),
    #[comptime] pass: Pass,
) {
    let (spacing, loaded, stored) =
        (pass.len / pass.radix, I::value() as u32 / 2, O::value() as u32 / 2);
    let mut tile = Shared::<[F]>::new_slice((2 * pass.radix * cube_units()) as usize);
    let (signal, own) = (ABSOLUTE_POS / spacing as usize, (ABSOLUTE_POS % spacing as usize) as u32);
    let place = |at: u32, each: u32| signal * (pass.len / each) as usize + (at / each) as usize;
    let is_inside = place(0, loaded) < input.len();

    let whole = pass.done * pass.radix;
    let (step, mut twiddle) = (turn::<F>(own % pass.done, whole), Complex::<F>::from(F::one()));
    for first in (0..pass.radix).step_by(loaded as usize) {
        let parts =
            if is_inside { input[place(own + first * spacing, loaded)] } else { Vector::default() };
        #[unroll]
        for nth in 0..loaded as usize {
            let mut z = scaled(Complex::<F>::new(parts[2 * nth], parts[2 * nth + 1]), factors.0);
            if pass.done > 1 {
                if first.is_multiple_of(RECURRENCE) {
                    twiddle = turn::<F>(own % pass.done * first, whole);
                }
                (z, twiddle) = (times(z, twiddle), times(twiddle, step));
            }
            set::<F>(&mut tile, reversed(first + nth as u32, pass), z);
        }
    }

    let roots = comptime!(pass.roots::<F>());
    let roots = &roots[..];
    #[unroll]
    for (radix, done) in pass.stages() {
        for nth in 0..pass.radix / radix {
            let (first, mut held) =
                (destination(nth, 0, radix, done), Array::<Complex<F>>::new(radix as usize));
            #[unroll]
            for term in 0..radix {
                let mut z = get::<F>(&tile, first + term * done);
                if done > 1 && term > 0 {
                    let root = (nth % done * (2 * term * (pass.radix / (done * radix)))) as usize;
                    z = times(z, Complex::<F>::new(roots[root], roots[root + 1]));
                }
                held[term as usize] = z;
            }
            let results = butterfly::<F>(&held, comptime!((0, 1, radix as usize)));
            #[unroll]
            for term in 0..radix {
                set::<F>(&mut tile, first + term * done, results[term as usize]);
            }
        }
    }

    for first in (0..pass.radix).step_by(stored as usize) {
        let mut parts = Vector::<F, O>::default();
        #[unroll]
        for nth in 0..stored as usize {
            let z = scaled(get::<F>(&tile, first + nth as u32), factors.1);
            (parts[2 * nth], parts[2 * nth + 1]) = (z.re, z.im);
        }
        if is_inside {
            out[place(destination(own, first, pass.radix, pass.done), stored)] = parts;
        }
    }
}
