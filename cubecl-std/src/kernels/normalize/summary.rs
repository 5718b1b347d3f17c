//! What softmax and layer norm need to know of a line, and how its parts' add up.

use crate::kernels::fold::{Fold, fold_tile};
use crate::kernels::plan::Tiling;
use crate::kernels::team::{Team, team_fold};
use crate::kernels::worker::Worker;
use cubecl_core::prelude::*;
use std::f64::consts::LOG2_E;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Norm {
    Softmax,
    Layer,
}

/// Some elements of each of `L` lines.
#[derive(CubeType)]
pub struct Summary<A: Float, L: Size> {
    /// Their number. Softmax does not use it.
    pub count: Vector<A, L>,
    /// The greatest of them but at least the least finite number, or their mean.
    pub centre: Vector<A, L>,
    /// The sum of `exp(x - centre)`, or of `(x - centre)²`.
    pub spread: Vector<A, L>,
}

/// A device has `exp2` as one instruction. The product adds no more error than `x` has.
#[cube]
fn exp<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    (x * A::cast_from(LOG2_E)).exp2()
}

/// What is read past a line's ends.
#[cube]
pub fn filler<E: Float>(#[comptime] norm: Norm) -> E {
    E::new(if norm == Norm::Softmax { f32::NEG_INFINITY } else { 0.0 })
}

/// `exp(x - centre)` or `x - centre`, which leaves only a factor to apply.
#[cube]
pub fn centred<A: Float, N: Size, L: Size>(
    x: Vector<A, N>,
    centre: Vector<A, L>,
    #[comptime] norm: Norm,
) -> Vector<A, N> {
    let difference = x - Vector::<A, N>::cast_from(centre);
    if norm == Norm::Softmax { exp::<A, N>(difference) } else { difference }
}

#[cube]
impl<A: Float, L: Size> Summary<A, L> {
    pub fn empty(#[comptime] norm: Norm) -> Self {
        let centre = if norm == Norm::Softmax { A::min_value() } else { A::new(0.0) };
        Self { count: Vector::default(), centre: Vector::new(centre), spread: Vector::default() }
    }

    /// Of the `count` elements in the tiles that `team` has for `step`. It leaves them [`centred`].
    pub fn of_tiles<N: Size>(
        tile: &mut [Vector<A, N>],
        count: A,
        (worker, step): (&Worker, usize),
        #[comptime] (norm, team): (Norm, Team),
        #[comptime] tiling: Tiling,
    ) -> Self {
        let centre = if norm == Norm::Softmax {
            let own = fold_tile::<A, L, N>(tile, tiling.items, Fold::Max);
            team_fold::<A, L>(own, Fold::Max, team).max(Vector::new(A::min_value()))
        } else {
            let own = fold_tile::<A, L, N>(tile, tiling.items, Fold::Sum);
            team_fold::<A, L>(own, Fold::Sum, team) / count.max(A::new(1.0))
        };
        let mut lanes = Array::<Vector<A, N>>::new(1);
        #[unroll]
        for item in 0..tiling.items {
            let value = centred::<A, N, L>(tile[item], centre, norm);
            if norm == Norm::Softmax {
                tile[item] = value;
                lanes[0] += value;
            } else {
                tile[item] = worker.masked::<A, N>(value, worker.vector(step, item), A::new(0.0));
                lanes[0] = fma(tile[item], tile[item], lanes[0]);
            }
        }
        let spread = team_fold::<A, L>(fold_tile::<A, L, N>(&lanes, 1, Fold::Sum), Fold::Sum, team);
        Self { count: Vector::new(count), centre, spread }
    }

    /// The spread that these elements have about another `centre`.
    fn spread_about(&self, centre: Vector<A, L>, #[comptime] norm: Norm) -> Vector<A, L> {
        let shift = self.centre - centre;
        match norm {
            Norm::Softmax => self.spread * exp::<A, L>(shift),
            Norm::Layer => fma(self.count * shift, shift, self.spread),
        }
    }

    /// Takes in more elements.
    pub fn absorb(&mut self, more: &Self, #[comptime] norm: Norm) {
        let count = self.count + more.count;
        let centre = if norm == Norm::Softmax {
            self.centre.max(more.centre)
        } else {
            let share = more.count / count.max(Vector::new(A::new(1.0)));
            fma(more.centre - self.centre, share, self.centre)
        };
        self.spread = self.spread_about(centre, norm) + more.spread_about(centre, norm);
        self.centre = centre;
        self.count = count;
    }

    /// Of the elements that all of the team's units have summarised.
    pub fn joined(&self, #[comptime] norm: Norm, #[comptime] team: Team) -> Self {
        let (count, centre) = if norm == Norm::Softmax {
            (Vector::default(), team_fold::<A, L>(self.centre, Fold::Max, team))
        } else {
            let count = team_fold::<A, L>(self.count, Fold::Sum, team);
            let sum = team_fold::<A, L>(self.centre * self.count, Fold::Sum, team);
            (count, sum / count.max(Vector::new(A::new(1.0))))
        };
        let spread = team_fold::<A, L>(self.spread_about(centre, norm), Fold::Sum, team);
        Self { count, centre, spread }
    }

    /// Of the worker's split, in one pass over it.
    pub fn of_split<E: Float, N: Size>(
        input: &[E],
        worker: &Worker,
        #[comptime] norm: Norm,
        #[comptime] tiling: Tiling,
    ) -> Self {
        let mut own = Self::empty(norm);
        for step in worker.first_step..worker.end_step {
            let mut tile = worker.read::<E, A, N>(input, step, filler::<E>(norm));
            let mut count = 0;
            #[unroll]
            for index in 0..tiling.items * tiling.run() {
                let vector = worker.vector(step, index / tiling.run());
                count += worker.holds(vector, index % tiling.run()) as u32;
            }
            let (count, alone) = (A::cast_from(count), comptime!((norm, Team::SOLO)));
            own.absorb(&Self::of_tiles::<N>(&mut tile, count, (worker, step), alone, tiling), norm);
        }
        own.joined(norm, tiling.team)
    }
}
