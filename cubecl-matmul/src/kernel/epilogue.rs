//! The epilogue: what is done to the accumulator on its way to the output.

use super::bias::{Bias, BiasForm, BiasLaunch, BiasStage};
use super::schedule;
use crate::activation::{Activation, activate};
use crate::problem::{Problem, contiguity};
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, FastDivisor, Layout, StridedLayout, View};
use cubecl_core::{Cast, VirtualEpilogue};

/// An [`EpilogueSpec`](crate::epilogue::EpilogueSpec) that computes in `F`, for an output of `O`.
#[derive(CubeType, CubeLaunch)]
pub struct EpilogueArgs<F: Numeric, O: Numeric> {
    alpha: Option<F>,
    bias: Option<Bias<O>>,
    beta: Option<F>,
    addend: Option<Addend<O>>,
    #[cube(comptime)]
    activation: Option<Activation>,
    custom: Option<Custom>,
}

#[derive(CubeType, CubeLaunch)]
pub struct Addend<O: Numeric> {
    tensor: &'static Tensor<O>,
    /// Whether the output's vectors tile it too.
    #[cube(comptime)]
    wide: bool,
}

#[derive(CubeType, CubeLaunch)]
pub struct Custom {
    epilogue: VirtualEpilogue,
    /// For a convolution, the windows in one of the product's batches, and in an image.
    windows: Option<(u32, FastDivisor<u32>)>,
    #[cube(comptime)]
    transposed: bool,
}

/// The epilogue of `problem`, for a kernel that stores vectors of `width`.
pub(crate) fn epilogue_args<'a, F: Numeric, O: Numeric>(
    problem: &'a Problem<'_>,
    width: u32,
) -> impl Argument<EpilogueArgs<F, O>> + 'a {
    let (epilogue, transposed) = (&problem.epilogue, problem.transposed);
    let bias = epilogue.bias.clone().map(|bias| {
        let form = BiasForm::of(&bias, problem.bias_axis());
        BiasLaunch::new(bias, form)
    });
    let addend = epilogue.addend.clone().map(|addend| {
        let wide = contiguity(&addend, width) == (false, width);
        AddendLaunch::new(addend, wide)
    });
    let windows = problem.pixels.map(|pixels| (problem.size[usize::from(transposed)], pixels));
    let custom = epilogue.custom.as_deref().map(|one| CustomLaunch::new(one, windows, transposed));
    let [alpha, beta] = [epilogue.alpha, epilogue.beta].map(|factor| factor.map(Cast));
    EpilogueArgsLaunch::new(alpha, bias, beta, addend, epilogue.activation, custom)
}

#[cube]
impl<O: Numeric> Addend<O> {
    fn read<W: Size>(&self, batch: u32, (row, column): Coords2d) -> Vector<O, W> {
        let layout = schedule::matrix_with(self.tensor, batch, 0, true);
        if self.wide {
            let vectors = self.tensor.with_vector_size::<W>();
            return View::new(vectors, layout.vectorized(1, W::value())).read((row, column));
        }
        let (view, mut vector) = (View::new(self.tensor, layout), Vector::<O, W>::cast_from(0u32));
        #[unroll]
        for lane in 0..W::value() {
            vector.insert(lane, view.read((row, column + lane as u32)));
        }
        vector
    }
}

#[cube]
impl Custom {
    fn apply<F: Numeric, O: Numeric, W: Size>(
        &self,
        values: Vector<F, W>,
        batch: u32,
        pos: Coords2d,
    ) -> Vector<O, W> {
        let mut results = Vector::<O, W>::cast_from(0u32);
        #[unroll]
        for lane in 0..W::value() {
            let along = pos.1 + lane as u32;
            let (row, column) = if self.transposed { (along, pos.0) } else { (pos.0, along) };
            let (batch, row) = match self.windows {
                Some((in_batch, in_image)) => in_image.div_rem(batch * in_batch + row),
                None => (batch, row),
            };
            let at = (batch as usize, row as usize, column as usize);
            results.insert(lane, self.epilogue.apply::<F, O>(values.extract(lane), at));
        }
        results
    }
}

/// The epilogue of one of the output's matrices.
#[derive(CubeType)]
pub struct FusedEpilogue<'a, F: Numeric, O: Numeric> {
    args: &'a EpilogueArgs<F, O>,
    batch: u32,
    /// The matrix, in the vectors that are stored.
    layout: StridedLayout,
    #[cube(comptime)]
    ragged: (bool, bool),
    /// Whether the accumulator has started from the bias.
    #[cube(comptime)]
    biased: bool,
}

#[cube]
impl<'a, F: Numeric, O: Numeric> FusedEpilogue<'a, F, O> {
    pub fn new(
        args: &'a EpilogueArgs<F, O>,
        batch: u32,
        layout: StridedLayout,
        #[comptime] ragged: (bool, bool),
        #[comptime] biased: bool,
    ) -> Self {
        Self { args, batch, layout: layout.checking(ragged.0, ragged.1), ragged, biased }
    }

    /// The bias from `origin` on. Only a plan with a bias asks for it.
    pub fn bias(&self, origin: Coords2d) -> BiasStage<'_, O> {
        self.args.bias.as_ref().unwrap().stage(self.ragged).at(origin)
    }

    /// What replaces the vector at `pos` in `output`. Past an edge, that is anything.
    pub fn apply<A: Numeric, W: Size>(
        &self,
        output: &[Vector<O, W>],
        pos: Coords2d,
        accumulated: Vector<A, W>,
    ) -> Vector<O, W> {
        let (args, mut values) = (self.args, Vector::<F, W>::cast_from(accumulated));
        if args.bias.is_some() && !self.biased {
            let alpha = args.alpha.unwrap_or(F::from_int(1));
            let bias = self.bias(pos).row::<W>((0, 0));
            values = fma(Vector::new(alpha), values, Vector::cast_from(bias));
        } else if let Some(alpha) = args.alpha {
            values *= alpha;
        }
        if let Some(beta) = args.beta {
            let addend = self.addend(output, pos);
            values = fma(Vector::new(beta), Vector::cast_from(addend), values);
        }
        if let Some(activation) = comptime!(args.activation) {
            #[unroll]
            for lane in 0..W::value() {
                values.insert(lane, activate::<F, O>(values.extract(lane), activation));
            }
        }
        if let Some(custom) = &args.custom
            && self.layout.is_in_bounds(pos)
        {
            custom.apply::<F, O, W>(values, self.batch, pos)
        } else {
            Vector::cast_from(values)
        }
    }

    fn addend<W: Size>(&self, output: &[Vector<O, W>], pos: Coords2d) -> Vector<O, W> {
        if !self.layout.is_in_bounds(pos) {
            Vector::cast_from(0u32)
        } else if let Some(addend) = &self.args.addend {
            addend.read::<W>(self.batch, pos)
        } else {
            output[self.layout.to_source_pos(pos)]
        }
    }
}

/// A matrix that units store to themselves, in vectors of `W`.
#[derive(CubeType)]
pub struct Output<'a, 's, F: Numeric, O: Numeric, W: Size> {
    pub buffer: &'a mut [Vector<O, W>],
    pub epilogue: FusedEpilogue<'s, F, O>,
}

#[cube]
impl<F: Numeric, O: Numeric, W: Size> Output<'_, '_, F, O, W> {
    /// Stores what the epilogue makes of the `accumulated` vector at `pos`, unless that is past an edge.
    pub fn write<A: Numeric>(&mut self, pos: Coords2d, accumulated: Vector<A, W>) {
        let value = self.epilogue.apply(self.buffer, pos, accumulated);
        let (index, in_bounds) = self.epilogue.layout.to_source_pos_checked(pos);
        if in_bounds {
            self.buffer[index] = value;
        }
    }
}
