//! An operand, as the loaders see it.

use super::im2col::{Unfolding, unfolding};
use super::schedule;
use crate::plan::Operand;
use crate::problem::whole_vectors;
use crate::source::Source;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, Layout, StridedLayout, View};
use cubecl_quant::{QuantizedTensor, QuantizedView};

/// A [`Source`], in vectors of `N`.
#[derive(CubeType, CubeLaunch)]
pub struct Input<I: Numeric, N: Size> {
    tensor: &'static Tensor<Vector<I, N>>,
    unfolding: Option<Unfolding>,
}

/// The argument for matrices of `shape`, which are loaded in vectors of `width`.
pub(crate) fn input<'a, I: Numeric, N: Size>(
    source: &Source<'a>,
    shape: Coords2d,
    width: u32,
) -> impl Argument<Input<I, N>> + use<'a, I, N> {
    let unfolded = source.windows.map(|windows| unfolding(windows, source.tensor.axes[3].0, shape));
    InputLaunch::new(whole_vectors(&source.tensor, width), unfolded)
}

/// A right operand, which is one of these.
#[derive(CubeType, CubeLaunch)]
pub struct RightInput<I: Numeric, N: Size> {
    pub plain: Option<Input<I, N>>,
    pub weights: Option<QuantizedView>,
}

/// [`input`], for a right operand.
pub(crate) fn right_input<'a, I: Numeric, N: Size>(
    source: &Source<'a>,
    shape: Coords2d,
    width: u32,
) -> impl Argument<RightInput<I, N>> + use<'a, I, N> {
    let plain = source.weights.is_none().then(|| input(source, shape, width));
    RightInputLaunch::new(plain, source.weights.map(QuantizedTensor::view))
}

#[cube]
impl<I: Numeric, N: Size> Input<I, N> {
    /// One `batch`, read as an `operand`, of which tiles may cross the `ragged` edges.
    pub fn view(
        &self,
        batch: u32,
        #[comptime] operand: Operand,
        #[comptime] ragged: (bool, bool),
    ) -> View<'_, Vector<I, N>, Coords2d> {
        if let Some(unfolding) = &self.unfolding {
            return unfolding.view(self.tensor, batch, ragged);
        }
        let axis = operand.axis();
        let mut layout = schedule::matrix_with(self.tensor, batch, 0, operand.feeds_wgmma);
        if operand.dense {
            let across = self.tensor.stride(self.tensor.rank() - 1 - axis);
            let strides = if axis == 0 { (1, across) } else { (across, 1) };
            layout = StridedLayout::new(layout.to_source_pos((0, 0)), layout.shape(), strides);
        }
        let layout = layout.vectorized(axis, N::value());
        View::new(self.tensor, layout.checking(ragged.0, ragged.1))
    }
}
