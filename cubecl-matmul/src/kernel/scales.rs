//! Scales for blocks of the operands.
//!
//! Where they change along k, a tile with an accumulator multiplies each step by itself, and *promotes* that: it adds it
//! to the total, times its scales. Any others multiply the total. `dot` and `panel` tiles widen their operands anyway, and scale them as they do.

use super::schedule::{self, Work};
use crate::plan::KernelPlan;
use crate::problem::Problem;
use crate::scales::Block;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, Layout, StridedLayout};
use cubecl_tile::{Accumulator, Loader, Pipeline, RowVector, Stage, TileKind, ViewStage};

#[derive(CubeType, CubeLaunch)]
pub struct ScaleArgs {
    lhs: Option<&'static Tensor<f32>>,
    rhs: Option<&'static Tensor<f32>>,
}

pub(crate) fn scale_args<'a>(problem: &Problem<'a>) -> impl Argument<ScaleArgs> + use<'a> {
    let [lhs, rhs] = problem.scales.clone().map(|scales| scales.map(|scales| scales.tensor));
    ScaleArgsLaunch::new(lhs, rhs)
}

/// Those of one matrix.
#[derive(CubeType, Clone)]
pub struct MatrixScales {
    values: Option<(&'static [f32], StridedLayout)>,
    #[cube(comptime)]
    block: Block,
}

#[cube]
impl ScaleArgs {
    /// Those of a batch of the left operand, and of one of the right.
    pub fn of(
        &self,
        (left, right): (u32, u32),
        #[comptime] plan: KernelPlan,
    ) -> (MatrixScales, MatrixScales) {
        (
            MatrixScales::new(self.lhs, left, plan.scales[0]),
            MatrixScales::new(self.rhs, right, plan.scales[1]),
        )
    }
}

#[cube]
impl MatrixScales {
    fn new(
        tensor: Option<&'static Tensor<f32>>,
        batch: u32,
        #[comptime] block: Option<Block>,
    ) -> Self {
        let block = comptime!(block.unwrap_or_default());
        match tensor {
            Some(tensor) => Self {
                values: Some((tensor, schedule::matrix_with(tensor, batch, 0, true))),
                block,
            },
            None => Self { values: None, block },
        }
    }

    /// [`at`](Self::at), or 1 unless it `applies`.
    fn factor<A: Numeric>(&self, pos: Coords2d, #[comptime] applies: bool) -> A {
        A::cast_from(if applies { self.at(pos).unwrap() } else { 1.0 })
    }

    /// That of the element at `pos`, or past an edge that of the last.
    fn at(&self, (row, column): Coords2d) -> Option<f32> {
        let (values, layout) = self.values.as_ref()?;
        let block = |along: u32, count: u32, len: Option<u32>| {
            len.map_or(0, |len| (along / len).min(count - 1))
        };
        let ((rows, columns), [height, width]) = (layout.shape(), comptime!(self.block));
        let pos = (block(row, rows, lifted(height)), block(column, columns, lifted(width)));
        Some(values[layout.to_source_pos(pos)])
    }
}

#[cube]
fn lifted(#[comptime] len: Option<u32>) -> Option<u32> {
    if comptime!(len.is_some()) { Some(comptime!(len.unwrap_or(1))) } else { None }
}

/// Adds the product of one `work` to `total`, a step at a time.
#[cube]
pub(super) fn promote<S: Numeric, A: Numeric>(
    total: &mut Accumulator<A>,
    pipeline: &mut Pipeline<(impl Loader<Element = S>, impl Loader<Element = S>)>,
    (left, right): &(MatrixScales, MatrixScales),
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let ((top, first), is_uniform) = (work.origin, comptime!(plan.has_one_right_scale()));
    let [by_left, by_right] = comptime!(plan.scales_steps());
    let mut partial = Accumulator::filled(plan.mma(), A::from_int(0));
    pipeline.start(work.steps);
    for step in 0..work.steps {
        // These loads arrive while the tensor cores work.
        let term = work.start + step * plan.tiling.cube[2];
        let of_column = |column: u32| right.factor::<A>((term, first + column), by_right);
        let (mut rows, shared) = (RowVector::filled(plan.mma(), A::from_int(1)), of_column(0));
        rows.map(|_, row| left.factor::<A>((top + row, term), by_left));

        pipeline.wait(step, work.steps);
        {
            let (lhs, rhs) = pipeline.stages(step);
            partial.start_mma::<S>(&lhs, &rhs, false);
        }
        if is_uniform {
            rows.map(|scale, _| scale * shared);
        }
        partial.wait_mma(0);
        pipeline.release();
        total.add_scaled(&partial, &rows, |scale, column| {
            if is_uniform { scale } else { scale * of_column(column) }
        });
    }
    pipeline.finish();
}

/// Multiplies the finished `total` of one `work` by the scales that are the same for every step.
#[cube]
pub(super) fn scale_result<A: Numeric>(
    total: &mut Accumulator<A>,
    (left, right): &(MatrixScales, MatrixScales),
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let ((top, first), [by_left, by_right]) = (work.origin, comptime!(plan.scales_result()));
    if by_left || by_right {
        total.map(|sum, (row, column)| {
            sum * left.factor::<A>((top + row, 0), by_left)
                * right.factor::<A>((0, first + column), by_right)
        });
    }
}

/// An operand in its buffer, as `A`, times any scales. A tile of it is the same, from a later origin.
#[derive(CubeType)]
pub struct ScaledStage<'a, I: Numeric, N: Size, S: Numeric> {
    pub stage: ViewStage<'a, I, N, S>,
    pub scales: MatrixScales,
    pub origin: Coords2d,
}

#[cube]
impl<I: Numeric, N: Size, S: Numeric, A: Numeric> Stage<A> for ScaledStage<'_, I, N, S> {
    type Tile = Self;

    fn tile(&self, (row, column): Coords2d) -> Self {
        let origin = (self.origin.0 + row, self.origin.1 + column);
        Self { stage: self.stage.tile((row, column)), scales: self.scales.clone(), origin }
    }
}

#[cube]
impl<I: Numeric, N: Size, S: Numeric> ScaledStage<'_, I, N, S> {
    fn scaled<A: Numeric>(&self, value: S, (row, column): Coords2d) -> A {
        match self.scales.at((self.origin.0 + row, self.origin.1 + column)) {
            Some(scale) => A::cast_from(value) * A::cast_from(scale),
            None => A::cast_from(value),
        }
    }
}

#[cube]
impl<I: Numeric, N: Size, S: Numeric, A: Numeric> TileKind<A> for ScaledStage<'_, I, N, S> {
    fn get(&self, pos: Coords2d) -> A {
        self.scaled::<A>(self.stage.get(pos), pos)
    }

    fn vectors(&self) -> comptime_type!((usize, u32)) {
        self.stage.vectors()
    }

    fn read<M: Size>(&self, (row, column): Coords2d) -> Vector<A, M> {
        let ((axis, _), values) = (self.stage.vectors(), self.stage.read::<M>((row, column)));
        // A vector within one block has one scale.
        let step = comptime!(u32::from(
            self.scales.block[axis].is_some_and(|len| len % M::value() as u32 != 0)
        ));
        let mut scaled = Vector::<A, M>::cast_from(0u32);
        #[unroll]
        for lane in 0..M::value() {
            let further = lane as u32 * step;
            let pos = if axis == 0 { (row + further, column) } else { (row, column + further) };
            scaled.insert(lane, self.scaled::<A>(values.extract(lane), pos));
        }
        scaled
    }
}
