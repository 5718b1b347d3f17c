//! A convolution, as the product of its images' windows and its filters.

use crate::epilogue::EpilogueSpec;
use crate::precision::Precision;
use crate::problem::{Problem, check_output, contiguity, merged};
use crate::source::{Source, Windows};
use cubecl_core::Error;
use cubecl_core::RawTensor;

/// How filters slide over images. Each pair is `[down, across]`.
///
/// | | Images | Filters | Result |
/// |---|---|---|---|
/// | [`nhwc`](Self::nhwc) | `[n, h, w, c]` | `[o, kh, kw, c]` | `[n, oh, ow, o]` |
/// | [`nchw`](Self::nchw) | `[n, c, h, w]` | `[o, c, kh, kw]` | `[n, o, oh, ow]` |
///
/// That is the order of the axes, whose strides may be anything. As in neural networks, the filters
/// are not flipped, and `oh = (h + 2·padding - dilation·(kh - 1) - 1) / stride + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv2d {
    channel_axis: usize,
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

/// The most windows, and lines in a padded image.
const LIMIT: usize = i32::MAX as usize;

fn refusal(images: &[usize], filters: &[usize], why: &str) -> Error {
    Error::InvalidArgument(format!("the convolution of {images:?} with {filters:?} {why}"))
}

impl Conv2d {
    /// Channels last, with a stride and a dilation of 1, and no padding.
    pub fn nhwc() -> Self {
        Self { channel_axis: 3, stride: [1; 2], padding: [0; 2], dilation: [1; 2] }
    }

    /// The same, with channels before rows and columns.
    pub fn nchw() -> Self {
        Self { channel_axis: 1, ..Self::nhwc() }
    }

    /// The pixels from one window to the next.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// The zeros that are imagined on each side of an image.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// The pixels from one in a window to the next.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// The result's shape, for images and filters of these shapes.
    pub fn output_shape(&self, images: &[usize], filters: &[usize]) -> Result<[usize; 4], Error> {
        let invalid = |why: String| refusal(images, filters, &why);
        let (Ok(mut input), Ok(mut filter)) =
            (<[_; 4]>::try_from(images), <[_; 4]>::try_from(filters))
        else {
            return Err(invalid("needs four axes in each".into()));
        };
        self.channels_last(&mut input);
        self.channels_last(&mut filter);
        if input[3] != filter[3] {
            let (given, taken) = (input[3], filter[3]);
            return Err(invalid(format!("has images of {given} channels and filters of {taken}")));
        }
        for (what, steps) in [("stride", self.stride), ("dilation", self.dilation)] {
            if !steps.iter().all(|step| (1..=LIMIT).contains(step)) {
                return Err(invalid(format!(
                    "has the {what} {steps:?}, and each must be 1 to {LIMIT}"
                )));
            }
        }
        let mut shape = [input[0], 0, 0, filter[0]];
        for (axis, lines) in ["rows", "columns"].into_iter().enumerate() {
            let Some(gaps) = filter[axis + 1].checked_sub(1) else {
                return Err(invalid(format!("has filters of no {lines}")));
            };
            let reach = gaps.saturating_mul(self.dilation[axis]).saturating_add(1);
            let padded = self.padding[axis].saturating_mul(2).saturating_add(input[axis + 1]);
            if padded > LIMIT {
                return Err(invalid(format!(
                    "pads images to {padded} {lines}, and the limit is {LIMIT}"
                )));
            } else if reach > padded {
                return Err(invalid(format!(
                    "has windows of {reach} {lines}, and padded images of {padded}"
                )));
            }
            shape[axis + 1] = (padded - reach) / self.stride[axis] + 1;
        }
        let windows = shape[0].max(1).saturating_mul(shape[1]).saturating_mul(shape[2]);
        if windows > LIMIT {
            return Err(invalid(format!("has {windows} windows, and the limit is {LIMIT}")));
        }
        shape[self.channel_axis..].rotate_right(1);
        Ok(shape)
    }

    fn channels_last<T>(&self, axes: &mut [T]) {
        axes[self.channel_axis..].rotate_left(1);
    }

    /// The product that has a row for each window, and a column for each filter.
    pub(crate) fn problem<'a>(
        &self,
        mut images: RawTensor<'a>,
        mut filters: RawTensor<'a>,
        mut out: RawTensor<'a>,
        epilogue: &EpilogueSpec<'a>,
        precision: Precision,
    ) -> Result<Problem<'a>, Error> {
        let shapes = [&images, &filters].map(RawTensor::shape);
        let shape = self.output_shape(&shapes[0], &shapes[1])?;
        let invalid = |why: String| refusal(&shapes[0], &shapes[1], &why);
        check_output(&out, &shape).map_err(invalid)?;
        let mut epilogue = epilogue.checked(&shape, self.channel_axis, precision)?;
        for tensor in [&mut images, &mut filters, &mut out].into_iter().chain(&mut epilogue.addend)
        {
            self.channels_last(&mut tensor.axes);
        }
        let (size, count) =
            ([filters.axes[1].0, filters.axes[2].0], [out.axes[1].0, out.axes[2].0]);
        let terms = size[0] * size[1] * filters.axes[3].0;

        // Rows run on through all the images, or as far as strides allow. What is left is batches.
        let merges = |batch_axes: usize| {
            let mut tensors = [&out].into_iter().chain(&epilogue.addend);
            tensors.all(|tensor| merged(&tensor.axes[batch_axes..3]).is_some())
        };
        let batch_axes = (0..2).find(|&batch_axes| merges(batch_axes)).unwrap_or(2);
        for tensor in [&mut out].into_iter().chain(&mut epilogue.addend) {
            let rows = merged(&tensor.axes[batch_axes..3]).expect("these axes merge");
            tensor.axes.drain(batch_axes..3);
            tensor.axes.insert(batch_axes, rows);
        }

        // Terms go in the order that loads the images in vectors, or else that the filters have.
        let by_planes = Windows::whole(size, false);
        let channels_last =
            !contiguity(&images, 1).0 || merged(&by_planes.axes(&filters)[1]).is_none();
        let whole = Windows::whole(size, channels_last);
        let (Self { stride, padding, dilation, .. }, batch_step) = (*self, out.axes[batch_axes].0);
        let windows = Windows { count, stride, padding, dilation, batch_step, ..whole };
        let (lhs, mut rhs) =
            (Source::unfolded(images, windows, batch_axes), Source::unfolded(filters, whole, 0));
        rhs.transpose();
        let problem = Problem::new([lhs, rhs], out, epilogue, terms).map_err(invalid)?;
        Ok(Problem { pixels: Some((count[0] * count[1]) as u32), ..problem })
    }
}
