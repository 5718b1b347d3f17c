//! Where the lines are read from: an input, or the output that they are about to replace.

use crate::kernels::plan::Tiling;
use crate::kernels::work::Work;
use crate::kernels::worker::Worker;
use cubecl_core::prelude::*;

/// With no `input`, `E` and `O` are one type.
#[derive(CubeType)]
pub struct Source<'a, E: Numeric, O: Numeric> {
    pub input: Option<&'a Tensor<E>>,
    pub output: &'a Tensor<O>,
}

#[cube]
impl<E: Numeric, O: Numeric> Source<'_, E, O> {
    /// See [`Worker::of_group`].
    pub fn worker(&self, work: &Work, seat: (usize, u32), #[comptime] tiling: Tiling) -> Worker {
        match self.input {
            Some(input) => Worker::of_group(input, work, seat, tiling),
            None => Worker::of_group(self.output, work, seat, tiling),
        }
    }

    /// See [`Worker::firsts`].
    pub fn firsts<N: Size, L: Size>(&self, worker: &Worker) -> Vector<E, L> {
        match self.input {
            Some(input) => worker.firsts::<E, N, L>(input),
            None => Vector::cast_from(worker.firsts::<O, N, L>(self.output)),
        }
    }

    /// See [`Worker::read`].
    pub fn read<A: Numeric, N: Size>(
        &self,
        worker: &Worker,
        step: usize,
        filler: Vector<E, N>,
    ) -> Array<Vector<A, N>> {
        match self.input {
            Some(input) => worker.read::<E, A, N>(input, step, filler),
            None => worker.read::<O, A, N>(self.output, step, Vector::cast_from(filler)),
        }
    }
}
