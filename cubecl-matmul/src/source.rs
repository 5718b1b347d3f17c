//! Where an operand's elements are: at strides, in a convolution's windows, or in quantised blocks.

use crate::precision::{Precision, holds};
use crate::problem::{Shape, broadcast, contiguity, imagined, merged, position};
use cubecl_core::{Elem, Error, RawTensor};
use cubecl_quant::{Format, QuantizedTensor};

/// An operand's matrices.
#[derive(Clone)]
pub(crate) struct Source<'a> {
    /// The matrices, or the `[n, h, w, c]` images that have the `windows`.
    pub tensor: RawTensor<'a>,
    pub windows: Option<Windows>,
    /// If there are these, `tensor` is only their shape.
    pub weights: Option<&'a QuantizedTensor>,
}

/// A right operand, as its caller gives it.
pub enum Right<'a> {
    Plain(RawTensor<'a>),
    Quantized(&'a QuantizedTensor),
}

impl<'a> Right<'a> {
    pub(crate) fn shape(&self) -> Result<Shape, Error> {
        match self {
            Self::Plain(tensor) => Ok(tensor.shape()[..].into()),
            Self::Quantized(weights) if weights.is_transposed() => Ok(weights.shape().into()),
            Self::Quantized(weights) => Err(Error::InvalidArgument(format!(
                "a product by {weights:?} needs blocks that run along k: store [n, k], and pass its `transpose()`"
            ))),
        }
    }

    /// The operand of a product of `lhs`, in these `types`.
    pub(crate) fn source(self, lhs: &RawTensor<'a>, types: Precision) -> Result<Source<'a>, Error> {
        let (Precision { input, stage, accumulator, .. }, shape) = (types, self.shape()?);
        let weights = match self {
            // A stage that is not the input's type was asked for, and may round.
            Self::Plain(RawTensor { binding, .. })
                if stage == input && !holds(stage, binding.elem) =>
            {
                let own = binding.elem;
                let wider = [Elem::I16, Elem::I32, Elem::F16, Elem::BF16, Elem::F32, Elem::F64];
                let wider = wider.into_iter().find(|&one| holds(one, input) && holds(one, own));
                let advice = wider.map_or(String::new(), |one| format!(", such as {one}"));
                return Err(Error::InvalidArgument(format!(
                    "a product of {input} by {own} would lose values in a stage of {stage}: name a wider stage{advice}, in a tuple of four types"
                )));
            }
            Self::Plain(tensor) => return Ok(Source::strided(tensor)),
            Self::Quantized(weights) => weights,
        };
        if !stage.is_float() || stage.size() == 1 || accumulator != Elem::F32 {
            return Err(Error::InvalidArgument(format!(
                "a product by {weights:?} needs a stage of 16-bit floats or wider, and sums in f32, and has {stage} and {accumulator}"
            )));
        }
        let mut source = Source::strided(imagined(&shape, stage.storage(), lhs));
        source.weights = Some(weights);
        Ok(source)
    }
}

/// A matrix that is not in memory, with a row for each window of some images and a column for each
/// term in a window. Windows are counted across, then down, then through the images.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Windows {
    /// Down and across an image, as are the other pairs.
    pub count: [usize; 2],
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    /// Windows from one of the product's batches to the next.
    pub batch_step: usize,
    /// Whether terms go through a pixel's channels first, and not a channel's pixels.
    pub channels_last: bool,
    pub transposed: bool,
}

impl Windows {
    /// Filters, as images that are each one window.
    pub(crate) fn whole(size: [usize; 2], channels_last: bool) -> Self {
        Self {
            count: [1; 2],
            size,
            stride: [1; 2],
            padding: [0; 2],
            dilation: [1; 2],
            batch_step: 0,
            channels_last,
            transposed: false,
        }
    }

    /// Things of a window's rows, columns and channels, in the order that terms count them.
    pub(crate) fn term_order<T>(&self, mut axes: [T; 3]) -> [T; 3] {
        axes.rotate_right(usize::from(!self.channels_last));
        axes
    }

    /// The lengths and strides of the three axes that count windows, and of those that count terms.
    pub(crate) fn axes(&self, images: &RawTensor<'_>) -> [[(usize, usize); 3]; 2] {
        let scaled = |lens: [usize; 2], steps: [usize; 2]| {
            [0, 1].map(|axis| (lens[axis], images.axes[axis + 1].1.saturating_mul(steps[axis])))
        };
        let ([down, across], [rows, columns]) =
            (scaled(self.count, self.stride), scaled(self.size, self.dilation));
        [[images.axes[0], down, across], self.term_order([rows, columns, images.axes[3]])]
    }

    /// Where a term of a window is in the buffer, unless it is padding.
    fn position(&self, images: &RawTensor<'_>, window: usize, term: usize) -> Option<usize> {
        let digits = |number: usize, [_, (middle, _), (inner, _)]: [(usize, usize); 3]| {
            [number / inner / middle, number / inner % middle, number % inner]
        };
        let [windows, terms] = self.axes(images);
        let ([image, corner @ ..], mut tap) = (digits(window, windows), digits(term, terms));
        tap.rotate_left(usize::from(!self.channels_last));
        let mut at = images.binding.offset + image * images.axes[0].1 + tap[2] * images.axes[3].1;
        for (axis, &(len, stride)) in images.axes[1..3].iter().enumerate() {
            let padded = corner[axis] * self.stride[axis] + tap[axis] * self.dilation[axis];
            at += padded.checked_sub(self.padding[axis]).filter(|&line| line < len)? * stride;
        }
        Some(at)
    }
}

impl<'a> Source<'a> {
    pub(crate) fn strided(tensor: RawTensor<'a>) -> Self {
        Self { tensor, windows: None, weights: None }
    }

    pub(crate) fn elem(&self) -> Elem {
        self.tensor.binding.elem
    }

    pub(crate) fn format(&self) -> Option<Format> {
        self.weights.map(QuantizedTensor::format)
    }

    /// All of it that a plan depends on. No vector is wider than 16 elements.
    pub(crate) fn form(&self) -> impl std::hash::Hash + Eq + Send + Sync + use<> {
        let RawTensor { binding, axes } = &self.tensor;
        (axes.clone(), binding.offset % 16, binding.elem, self.windows, self.format())
    }

    /// The `windows` of `images`, where the first `batch_axes` that count them are the product's
    /// batches. If strides can say where they are, they are an operand like any other.
    pub(crate) fn unfolded(mut images: RawTensor<'a>, windows: Windows, batch_axes: usize) -> Self {
        let [counted, terms] = windows.axes(&images);
        let (batch, rows) = counted.split_at(batch_axes);
        let (Some(rows), Some(terms), [0, 0]) = (merged(rows), merged(&terms), windows.padding)
        else {
            return Self { tensor: images, windows: Some(windows), weights: None };
        };
        images.axes = batch.iter().copied().chain([rows, terms]).collect();
        Self::strided(images)
    }

    /// Repeats its matrices to fill a `batch`.
    pub(crate) fn broadcast(&mut self, batch: &[usize]) {
        if self.windows.is_none() {
            broadcast(&mut self.tensor, batch.len() + 2, batch);
        }
    }

    pub(crate) fn transpose(&mut self) {
        match (&mut self.windows, self.tensor.axes.len()) {
            (Some(windows), _) => windows.transposed ^= true,
            (None, rank) => self.tensor.axes.swap(rank - 2, rank - 1),
        }
    }

    /// See [`contiguity`]. Only a pixel's channels make a vector, as padding may cut any other run.
    pub(crate) fn contiguity(&self, most: u32) -> (bool, u32) {
        if self.weights.is_some() {
            return (true, 1);
        }
        let (across, width) = contiguity(&self.tensor, most);
        self.windows.map_or((across, width), |windows| {
            let col_major = (across && windows.count[1] > 1) != windows.transposed;
            (col_major, if !across && windows.channels_last { width } else { 1 })
        })
    }

    /// Where an element is in the buffer, unless it is padding.
    pub(crate) fn position(&self, batch: usize, row: usize, column: usize) -> Option<usize> {
        let Some(windows) = self.windows else {
            return Some(position(&self.tensor, batch, row, column));
        };
        let (window, term) = if windows.transposed { (column, row) } else { (row, column) };
        windows.position(&self.tensor, batch * windows.batch_step + window, term)
    }
}
