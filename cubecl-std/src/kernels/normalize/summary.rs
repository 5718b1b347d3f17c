//! What softmax and the norms need to know of a line, and how its parts' add up.

use super::source::Source;
use crate::kernels::fold::{Fold, fold_into, fold_tile};
use crate::kernels::plan::Tiling;
use crate::kernels::team::{Members, Team, team_fold};
use crate::kernels::worker::Worker;
use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;
use std::f64::consts::LOG2_E;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Norm {
    Softmax,
    Layer,
    Rms,
}

impl Norm {
    pub(super) fn name(self) -> &'static str {
        ["softmax", "layer norm", "RMS norm"][self as usize]
    }
}

/// Some elements of each of `L` lines. Softmax uses only the centre and the spread, and RMS norm
/// keeps the centre and the residual at 0.
#[derive(CubeType)]
pub struct Summary<A: Float, L: Size> {
    pub count: Vector<A, L>,
    /// A power of two that brings the largest near 1, so that no square overflows or vanishes. The
    /// other fields are of the elements times this.
    pub scale: Vector<A, L>,
    /// The greatest of them but at least the least finite number, or their mean as it rounds.
    pub centre: Vector<A, L>,
    /// The sum of `x - centre`, which holds what that rounding lost.
    pub residual: Vector<A, L>,
    /// The sum of `exp(x - centre)`, or of `(x - centre)²`.
    pub spread: Vector<A, L>,
}

/// A device has `exp2` as one instruction. The product adds no more error than `x` has.
#[cube]
fn exp<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    (x * A::cast_from(LOG2_E)).exp2()
}

/// Three scales are enough for `f64`, whose bits a device may not show: 1, and 2⁶⁰⁰ either way for
/// sizes past 2⁴⁰⁰ either way.
const FAR: f64 = f64::from_bits((1023 + 400) << 52);
const LEAP: f64 = f64::from_bits((1023 + 600) << 52);

/// A normal power of two that brings each `size` near enough to 1. Of a scale, it is the exact
/// reciprocal, which a device's division need not be.
#[cube]
fn inverse_power<A: Float, L: Size>(mut size: Vector<A, L>) -> Vector<A, L> {
    #[unroll]
    for line in 0..L::value() {
        let power = if elem_of::<A>() == Elem::F64 {
            let size = f64::cast_from(size.extract(line));
            A::cast_from(select(size > FAR, 1.0 / LEAP, select(size < 1.0 / FAR, LEAP, 1.0)))
        } else {
            let exponent = f32::cast_from(size.extract(line)).to_bits() >> 23;
            A::cast_from(f32::from_bits((254 - exponent.clamp(1, 253)) << 23))
        };
        size.insert(line, power);
    }
    size
}

/// What a summary of a team's lines starts from.
#[derive(CubeType)]
pub struct Origin<E: Float, L: Size> {
    /// What is read past a line's ends: -∞, 0, or for layer norm its first element. Means are measured
    /// from that, so that a constant line's is exact.
    pub filler: Vector<E, L>,
    /// The root of epsilon, which is scaled with the elements and must not overflow either.
    pub least_size: f32,
}

#[cube]
impl<E: Float, L: Size> Origin<E, L> {
    pub fn new<O: Numeric, N: Size>(
        input: &Source<'_, E, O>,
        worker: &Worker,
        least_size: f32,
        #[comptime] norm: Norm,
    ) -> Self {
        let filler = match norm {
            Norm::Softmax => Vector::new(E::new(f32::NEG_INFINITY)),
            Norm::Layer => input.firsts::<N, L>(worker),
            Norm::Rms => Vector::default(),
        };
        Self { filler, least_size }
    }

    /// The unit's tile for `step`.
    pub fn read<O: Numeric, A: Float, N: Size>(
        &self,
        input: &Source<'_, E, O>,
        worker: &Worker,
        step: usize,
    ) -> Array<Vector<A, N>> {
        input.read::<A, N>(worker, step, Vector::cast_from(self.filler))
    }

    pub fn first<A: Float>(&self) -> Vector<A, L> {
        Vector::cast_from(self.filler)
    }

    /// The scale for elements of up to `size`.
    fn scale<A: Float>(&self, size: Vector<A, L>) -> Vector<A, L> {
        inverse_power::<A, L>(size.max(Vector::new(A::cast_from(self.least_size))).abs())
    }
}

#[cube]
impl<A: Float, L: Size> Summary<A, L> {
    fn about(scale: Vector<A, L>, centre: Vector<A, L>) -> Self {
        let zero = Vector::default();
        Self { count: zero, scale, centre, residual: zero, spread: zero }
    }

    pub fn empty<E: Float>(origin: &Origin<E, L>, #[comptime] norm: Norm) -> Self {
        if norm == Norm::Softmax {
            Self::about(Vector::new(A::new(1.0)), Vector::new(A::min_value()))
        } else {
            let scale = origin.scale::<A>(origin.first::<A>().abs());
            Self::about(scale, origin.first::<A>() * scale)
        }
    }

    /// The start of a summary of `count` elements, from the `most` that any is, or for a norm its size.
    pub fn up_to<E: Float>(
        most: Vector<A, L>,
        count: A,
        origin: &Origin<E, L>,
        #[comptime] norm: Norm,
    ) -> Self {
        let mut summary = Self::empty::<E>(origin, norm);
        summary.count = Vector::new(count);
        if norm == Norm::Softmax {
            summary.centre = most.max(summary.centre);
        } else {
            summary.scale = origin.scale::<A>(most.max(origin.first::<A>().abs()));
            summary.centre = origin.first::<A>() * summary.scale;
        }
        summary
    }

    /// `exp(x - centre)` or `x * scale - centre`.
    pub fn centred<N: Size>(&self, x: Vector<A, N>, #[comptime] norm: Norm) -> Vector<A, N> {
        let centre = Vector::<A, N>::cast_from(self.centre);
        match norm {
            Norm::Softmax => exp::<A, N>(x - centre),
            Norm::Layer => fma(x, Vector::cast_from(self.scale), -centre),
            Norm::Rms => x * Vector::<A, N>::cast_from(self.scale),
        }
    }

    /// Of the `count` elements in the tiles that `team` has for `step`. It leaves them
    /// [`centred`](Self::centred).
    pub fn of_tiles<E: Float, N: Size>(
        tile: &mut [Vector<A, N>],
        (origin, count): (&Origin<E, L>, A),
        (worker, step): (&Worker, usize),
        team: Members,
        #[comptime] norm: Norm,
        #[comptime] tiling: Tiling,
    ) -> Self {
        let most = if norm == Norm::Softmax {
            team_fold::<A, L>(fold_tile::<A, L, N>(tile, tiling.items, Fold::Max), Fold::Max, team)
        } else {
            let mut sizes = Vector::<A, N>::default();
            #[unroll]
            for item in 0..tiling.items {
                sizes = sizes.max(tile[item].abs());
            }
            gathered::<A, L, N>(sizes, Fold::Max, team)
        };
        let mut summary = Self::up_to::<E>(most, count, origin, norm);
        if norm == Norm::Layer {
            let mut offsets = Vector::<A, N>::default();
            #[unroll]
            for item in 0..tiling.items {
                offsets += summary.centred::<N>(tile[item], norm);
            }
            summary.centre += gathered::<A, L, N>(offsets, Fold::Sum, team) * summary.share();
        }
        let (mut sums, mut squares) = (Vector::<A, N>::default(), Vector::<A, N>::default());
        #[unroll]
        for item in 0..tiling.items {
            let mut value = summary.centred::<N>(tile[item], norm);
            if norm == Norm::Layer {
                value = worker.masked::<A, N>(value, worker.vector(step, item), Vector::default());
            }
            squares = fma(value, value, squares);
            tile[item] = value;
            sums += value;
        }
        if norm == Norm::Softmax {
            summary.spread = gathered::<A, L, N>(sums, Fold::Sum, team);
        } else {
            if norm == Norm::Layer {
                summary.residual = gathered::<A, L, N>(sums, Fold::Sum, team);
            }
            summary.spread = gathered::<A, L, N>(squares, Fold::Sum, team);
        }
        summary
    }

    /// Each element's weight in a mean.
    pub fn share(&self) -> Vector<A, L> {
        self.count.max(Vector::new(A::new(1.0))).recip()
    }

    /// Changes to a `scale` that is no larger.
    fn rescale(&mut self, scale: Vector<A, L>) {
        let ratio = scale * inverse_power::<A, L>(self.scale);
        (self.scale, self.centre) = (scale, self.centre * ratio);
        (self.residual, self.spread) = (self.residual * ratio, self.spread * ratio * ratio);
    }

    fn residual_about(&self, centre: Vector<A, L>) -> Vector<A, L> {
        fma(self.count, self.centre - centre, self.residual)
    }

    fn recentre(&mut self, centre: Vector<A, L>, #[comptime] norm: Norm) {
        let (shift, residual) = (self.centre - centre, self.residual_about(centre));
        self.spread = match norm {
            Norm::Softmax => self.spread * exp::<A, L>(shift),
            Norm::Layer => fma(self.residual + residual, shift, self.spread),
            Norm::Rms => self.spread,
        };
        (self.centre, self.residual) = (centre, residual);
    }

    /// Takes in more elements.
    pub fn absorb(&mut self, mut more: Self, #[comptime] norm: Norm) {
        let count = self.count + more.count;
        let centre = if norm == Norm::Softmax {
            self.centre.max(more.centre)
        } else {
            let scale = self.scale.min(more.scale);
            self.rescale(scale);
            more.rescale(scale);
            let residual = self.residual + more.residual_about(self.centre);
            self.centre + residual / count.max(Vector::new(A::new(1.0)))
        };
        self.recentre(centre, norm);
        more.recentre(centre, norm);
        self.count = count;
        self.residual += more.residual;
        self.spread += more.spread;
    }

    /// Takes in the elements that the team's other units have summarised.
    pub fn join<E: Float>(&mut self, origin: &Origin<E, L>, team: Members, #[comptime] norm: Norm) {
        if norm == Norm::Softmax {
            self.recentre(team_fold::<A, L>(self.centre, Fold::Max, team), norm);
        } else {
            self.rescale(team_fold::<A, L>(self.scale, Fold::Min, team));
            let first = origin.first::<A>() * self.scale;
            let count = team_fold::<A, L>(self.count, Fold::Sum, team);
            if norm == Norm::Layer {
                let offset = team_fold::<A, L>(self.residual_about(first), Fold::Sum, team);
                self.recentre(first + offset / count.max(Vector::new(A::new(1.0))), norm);
                self.residual = team_fold::<A, L>(self.residual, Fold::Sum, team);
            }
            self.count = count;
        }
        self.spread = team_fold::<A, L>(self.spread, Fold::Sum, team);
    }

    /// Of the worker's split, in one pass over it.
    pub fn of_split<E: Float, O: Numeric, N: Size>(
        input: &Source<'_, E, O>,
        (origin, worker): (&Origin<E, L>, &Worker),
        #[comptime] norm: Norm,
        #[comptime] tiling: Tiling,
    ) -> Self {
        let mut own = Self::empty::<E>(origin, norm);
        for step in worker.first_step..worker.end_step {
            let mut tile = origin.read::<O, A, N>(input, worker, step);
            let mut count = 0;
            #[unroll]
            for index in 0..tiling.items * tiling.run() {
                let vector = worker.vector(step, index / tiling.run());
                count += worker.holds(vector, index % tiling.run()) as u32;
            }
            let (start, alone) = ((origin, A::cast_from(count)), Members::all(Team::SOLO));
            own.absorb(
                Self::of_tiles::<E, N>(&mut tile, start, (worker, step), alone, norm, tiling),
                norm,
            );
        }
        own.join::<E>(origin, worker.members, norm);
        own
    }

    /// The factor and then the term that make a [`centred`](Self::centred) element of a whole line
    /// its `norm`.
    pub fn normalizing(
        &self,
        (epsilon, least_size): (f32, f32),
        #[comptime] norm: Norm,
    ) -> (Vector<A, L>, Vector<A, L>) {
        if norm == Norm::Softmax {
            return (self.spread.recip(), Vector::default());
        }
        let (mean, scale) = (self.residual * self.share(), self.scale);
        let mut square = self.spread * self.share() - mean * mean;
        square += scale * A::cast_from(epsilon) * scale;
        #[unroll]
        for line in 0..L::value() {
            // Epsilon may vanish at a huge constant line's scale, and must still make that zeros.
            let vanished = (square.extract(line) == A::new(0.0)) & (least_size > 0.0);
            square.insert(line, select(vanished, A::new(1.0), square.extract(line)));
        }
        let factor = square.sqrt().recip();
        (factor, -mean * factor)
    }
}

/// The `fold` of each line's lanes, over the team. The identity is 0.
#[cube]
fn gathered<A: Float, L: Size, N: Size>(
    lanes: Vector<A, N>,
    #[comptime] fold: Fold,
    team: Members,
) -> Vector<A, L> {
    team_fold::<A, L>(fold_into::<A, L, N>(Vector::default(), lanes, fold), fold, team)
}
