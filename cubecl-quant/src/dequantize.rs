//! Expanding a tensor, or some of its rows.

use crate::tensor::invalid;
use crate::{PART_LEN, QuantizedTensor, QuantizedView};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error, RawTensor, TensorHandle};

const UNITS: u32 = 64;

/// A unit expands one part. Row `r` of `out` is the row that `indices` has there, counting through all matrices, or
/// without those the same row.
#[cube(launch)]
fn dequantize<E: Numeric>(
    tensor: &QuantizedView,
    indices: Option<&Tensor<u32>>,
    out: &mut Tensor<E>,
    #[define(E)] _elem: Elem,
) {
    let ((matrices, rows, len), format) = (tensor.shape(), tensor.format());
    let (part, own) = (ABSOLUTE_POS_X, CUBE_POS_Y);
    if part >= len / PART_LEN {
        return;
    }
    let (matrix, row) = match indices {
        Some(indices) => {
            let index = indices[own as usize * indices.stride(0)];
            assert!(rows > 0 && index / rows.max(1) < matrices, "an index is past the last row");
            (index / rows.max(1), index % rows.max(1))
        }
        None => (CUBE_POS_Z, own),
    };
    let weights = tensor.block(matrix, row, part / comptime!(format.parts())).weights(part);
    let first = CUBE_POS_Z as usize * out.stride(0) + own as usize * out.stride(1);
    for (nth, &weight) in weights.iter().enumerate() {
        let at = first + ((part * PART_LEN) as usize + nth) * out.stride(2);
        out[at] = E::cast_from(weight);
    }
}

impl QuantizedTensor {
    /// Queues the weights' expansion, into a new row-major tensor. They are worked out in `f32`, and then cast.
    pub fn dequantize<E: Element>(&self, client: &Client) -> Result<TensorHandle<E>, Error> {
        let mut out = TensorHandle::zeros(client, self.shape())?;
        self.dequantize_into(client, &mut out)?;
        Ok(out)
    }

    /// [`dequantize`](Self::dequantize), into `out`, which has the tensor's shape and any strides.
    pub fn dequantize_into<E: Element>(
        &self,
        client: &Client,
        out: &mut TensorHandle<E>,
    ) -> Result<(), Error> {
        self.expand(client, None, self.shape(), out.raw_mut())
    }

    /// Queues the expansion of the rows that `indices` name, as an embedding does, into a new `[indices, len]`. Rows
    /// are counted through all matrices, and an index past the last is an [`Error::Fault`].
    pub fn gather<E: Element>(
        &self,
        client: &Client,
        indices: &TensorHandle<u32>,
    ) -> Result<TensorHandle<E>, Error> {
        let mut out = TensorHandle::zeros(client, &self.gathered_shape(indices)?)?;
        self.gather_into(client, indices, &mut out)?;
        Ok(out)
    }

    /// [`gather`](Self::gather), into `out`, which has any strides.
    pub fn gather_into<E: Element>(
        &self,
        client: &Client,
        indices: &TensorHandle<u32>,
        out: &mut TensorHandle<E>,
    ) -> Result<(), Error> {
        self.expand(client, Some(indices), &self.gathered_shape(indices)?, out.raw_mut())
    }

    fn gathered_shape(&self, indices: &TensorHandle<u32>) -> Result<[usize; 2], Error> {
        self.refuse_transposed("have its rows gathered")?;
        match *indices.shape() {
            [count] if count <= i32::MAX as usize => {
                Ok([count, self.shape()[self.shape().len() - 1]])
            }
            ref shape => {
                invalid(format!("indices have one axis, of under 2^31, and these have {shape:?}"))
            }
        }
    }

    fn expand(
        &self,
        client: &Client,
        indices: Option<&TensorHandle<u32>>,
        shape: &[usize],
        mut out: RawTensor<'_>,
    ) -> Result<(), Error> {
        if out.shape()[..] != *shape {
            return invalid(format!(
                "the weights have the shape {shape:?}, and the output has {:?}",
                out.shape()
            ));
        }
        out.axes.insert_many(0, (shape.len()..3).map(|_| (1, 0)));
        if self.is_transposed() {
            out.axes.swap(1, 2);
        }
        let ([matrices, rows, len], elem) =
            ([0, 1, 2].map(|axis| out.axes[axis].0 as u32), out.binding.elem);
        let count = CubeCount::new_3d((len / PART_LEN).div_ceil(UNITS), rows, matrices);
        dequantize::launch(client, count, CubeDim::new_1d(UNITS), self.view(), indices, out, elem)
    }
}
