//! Copies of a tensor, in row-major order.

use super::{RawTensor, TensorHandle, axes, transposing};
use crate::Binding;
use crate::prelude::*;
use crate::view::{Coords1d, View};
use crate::{Elem, Error};

impl<T: Element> TensorHandle<T> {
    /// The same elements as the whole of a buffer, in row-major order. They are copied unless they
    /// already are that.
    pub fn into_contiguous(self, client: &Client) -> Result<Self, Error> {
        match self.is_contiguous() && axes::extent(&self.axes()) == self.buffer.len() {
            true => Ok(self.with(self.shape.clone(), axes::row_major(&self.shape))),
            false => self.cast(client),
        }
    }

    /// Queues a copy into a new row-major tensor, converting each element as `as` does.
    pub fn cast<U: Element>(&self, client: &Client) -> Result<TensorHandle<U>, Error> {
        // SAFETY: the copy writes every element, or the tensor is dropped with the error.
        let mut out = unsafe { TensorHandle::uninit(client, &self.shape)? };
        copy(client, self.raw(), out.raw_mut().binding).map(|()| out)
    }
}

fn copy(client: &Client, from: RawTensor<'_>, to: Binding<'_>) -> Result<(), Error> {
    if let Some(queued) = transposing::copy(client, &from, to) {
        return queued;
    }
    let (input, output) = (from.binding.elem, to.elem);
    let width = from.max_vector_size(16 / input.size().max(output.size()));
    let dim = CubeDim::new_1d(128);
    let count = CubeCount::covering(to.len / width, dim);
    convert::launch(client, count, dim, width, from, to, input, output)
}

#[cube(launch)]
fn convert<I: Numeric, O: Numeric, N: Size>(
    from: View<'_, Vector<I, N>, Coords1d>,
    to: &mut [Vector<O, N>],
    #[define(I)] _input: Elem,
    #[define(O)] _output: Elem,
) {
    if ABSOLUTE_POS < to.len() {
        to[ABSOLUTE_POS] = Vector::cast_from(from.read(ABSOLUTE_POS));
    }
}
