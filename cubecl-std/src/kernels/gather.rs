//! Reads and writes at positions along an axis that a tensor of indices gives.
//!
//! The tensor that is indexed is walked with a stride of 0 on that axis, and each index adds its own.

mod kernel;

use super::lines::{PerAxis, Workspace, check_axis, check_output, filled, invalid, row_major};
use super::walk::{Walk, broadcast, common_shape};
use crate::{RawTensor, TensorHandle};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};

/// The elements of `input` whose positions on `axis` are the `indices`, as NumPy's `take_along_axis`.
///
/// The indices have the input's rank, and on the other axes the two are broadcast against each other.
/// So indices of `[n, 1]` take `n` rows of a matrix. One that is not on the axis is a fault.
pub fn gather<E: Element, I: Element + Int>(
    client: &Client,
    input: &TensorHandle<E>,
    axis: usize,
    indices: &TensorHandle<I>,
) -> Result<TensorHandle<E>, Error> {
    let shape = picked_shape("gather", input.shape(), axis, indices.shape())?;
    filled(client, &shape, |out| gather_into(client, input, axis, indices, out))
}

/// [`gather`] into `out`, which has the result's shape.
pub fn gather_into<E: Element, I: Element + Int, O: Element>(
    client: &Client,
    input: &TensorHandle<E>,
    axis: usize,
    indices: &TensorHandle<I>,
    out: &mut TensorHandle<O>,
) -> Result<(), Error> {
    queue_gather(client, input.raw(), axis, indices.raw(), out.raw_mut())
}

/// Writes each of the `values` to `out`, at the position on `axis` that is its index. Of values with
/// the same position, the last is kept. Other elements stay as they are.
///
/// The indices have the rank of `out`. They and the values are broadcast to its shape, with their own
/// length on `axis`. An index that is not on the axis is a fault.
pub fn scatter_into<E: Element, I: Element + Int, O: Element>(
    client: &Client,
    values: &TensorHandle<E>,
    axis: usize,
    indices: &TensorHandle<I>,
    out: &mut TensorHandle<O>,
) -> Result<(), Error> {
    let scatter = Scatter::new("scatter", values.raw(), axis, indices.raw(), out.raw_mut())?;
    scatter.map_or(Ok(()), |scatter| scatter.replace(client))
}

/// [`scatter_into`], but each value is added to its element, atomically and in the type of `out`.
///
/// Floats with the same position are added in any order, so their sum may round differently each time.
pub fn scatter_add_into<E: Element, I: Element + Int, O: Element>(
    client: &Client,
    values: &TensorHandle<E>,
    axis: usize,
    indices: &TensorHandle<I>,
    out: &mut TensorHandle<O>,
) -> Result<(), Error> {
    let scatter = Scatter::new("scatter add", values.raw(), axis, indices.raw(), out.raw_mut())?;
    scatter.map_or(Ok(()), |scatter| scatter.add(client))
}

/// The shape of the elements that `indices` pick from a tensor of `shape`.
fn picked_shape(
    name: &str,
    shape: &[usize],
    axis: usize,
    indices: &[usize],
) -> Result<PerAxis, Error> {
    check_axis(name, shape, axis)?;
    let mut others = PerAxis::from(shape);
    others[axis] = 1;
    let along = format_args!("axis {axis} of the shape {shape:?}");
    match common_shape(&[&others, indices]).filter(|_| indices.len() == shape.len()) {
        Some(picked) if shape[axis] == 0 && !picked.contains(&0) => {
            invalid(name, format_args!("{along} has no elements to index"))
        }
        Some(picked) => Ok(picked),
        None => invalid(name, format_args!("indices of {indices:?} do not fit {along}")),
    }
}

/// `tensor` as it is walked over `shape`, and the length and stride that its `axis` had.
fn indexed<'a>(
    name: &str,
    mut tensor: RawTensor<'a>,
    axis: usize,
    shape: &[usize],
) -> Result<(RawTensor<'a>, (usize, usize)), Error> {
    let along = std::mem::replace(&mut tensor.axes[axis], (1, 0));
    Ok((broadcast((name, "a tensor"), &tensor, shape)?, along))
}

fn queue_gather(
    client: &Client,
    input: RawTensor<'_>,
    axis: usize,
    indices: RawTensor<'_>,
    out: RawTensor<'_>,
) -> Result<(), Error> {
    const NAME: &str = "gather";
    let shape = picked_shape(NAME, &input.shape(), axis, &indices.shape())?;
    check_output(NAME, &out, &shape)?;
    if shape.contains(&0) {
        return Ok(());
    }
    let indices = broadcast((NAME, "indices"), &indices, &shape)?;
    let (input, along) = indexed(NAME, input, axis, &shape)?;
    let walk = Walk::new(client, &[&out, &indices, &input], 8);
    kernel::gather::launch(
        client,
        walk.cube_count(),
        walk.cube_dim(),
        walk.pattern.width,
        walk.grid(),
        (indices.binding, walk.steps(1)),
        (input.binding, walk.indexed_steps(2, (1, along.1))),
        along,
        (out.binding, walk.steps(0)),
        indices.binding.elem,
        input.binding.elem,
        out.binding.elem,
    )
}

/// A scatter's tensors, as they are walked.
struct Scatter<'a> {
    values: RawTensor<'a>,
    indices: RawTensor<'a>,
    out: RawTensor<'a>,
    axis: usize,
    /// The output's length and stride there.
    along: (usize, usize),
}

impl<'a> Scatter<'a> {
    /// Checks the arguments. There is none if there is nothing to write.
    fn new(
        name: &str,
        values: RawTensor<'a>,
        axis: usize,
        indices: RawTensor<'a>,
        out: RawTensor<'a>,
    ) -> Result<Option<Self>, Error> {
        let mut shape = out.shape();
        check_output(name, &out, &shape)?;
        let count = picked_shape(name, &shape, axis, &indices.shape())?[axis];
        shape[axis] = count;
        let values = broadcast((name, "values"), &values, &shape)?;
        let indices = broadcast((name, "indices"), &indices, &shape)?;
        let total = shape.iter().try_fold(1usize, |total, &len| total.checked_mul(len));
        if total.is_none() || u32::try_from(count).is_err() {
            return invalid(name, format_args!("values of {shape:?} are too many"));
        }
        let (out, along) = indexed(name, out, axis, &shape)?;
        Ok((total != Some(0)).then_some(Self { values, indices, out, axis, along }))
    }

    fn add(&self, client: &Client) -> Result<(), Error> {
        let Self { values, indices, out, along, .. } = self;
        // Atomics are scalars, and combine only if neighbouring units' are neighbours.
        let walk = Walk::new(client, &[values, indices, out], 1);
        kernel::scatter_add::launch(
            client,
            walk.cube_count(),
            walk.cube_dim(),
            walk.grid(),
            (indices.binding, walk.steps(1)),
            (values.binding, walk.steps(0)),
            (out.binding, walk.indexed_steps(2, (1, along.1))),
            *along,
            indices.binding.elem,
            values.binding.elem,
            out.binding.elem,
        )
    }

    /// Each place that is written first learns the last position that has its index, so that only
    /// one unit writes it. Lines that share their indices share those *claims*.
    fn replace(&self, client: &Client) -> Result<(), Error> {
        let (Self { values, indices, out, .. }, axis) = (self, self.axis);
        let shape = values.shape();
        let own_len = |(&(len, stride), at)| if stride == 0 && at != axis { 1 } else { len };
        let own_shape: PerAxis = indices.axes.iter().zip(0..).map(own_len).collect();
        let mut claimed = own_shape.clone();
        claimed[axis] = self.along.0;
        let is_contested = shape[axis] > 1;
        let len = if is_contested { claimed.iter().product() } else { 0 };
        // SAFETY: the first launch writes each claim that the others use.
        let workspace = unsafe { Workspace::new(client, len, Elem::U32)? };
        let claims = RawTensor { binding: workspace.binding(), axes: row_major(&claimed) };
        let (claims, (_, claim_stride)) = indexed("scatter", claims, axis, &shape)?;
        // An element's offset in this is its position on the axis.
        let axes = shape.iter().zip(0..).map(|(&len, at)| (len, usize::from(at == axis))).collect();
        let positions = RawTensor { axes, ..claims };

        if is_contested {
            let [indices, claims, positions] = [indices, &claims, &positions].map(|tensor| {
                let axes = tensor.axes.iter().zip(&own_shape).map(|(axis, &len)| (len, axis.1));
                RawTensor { binding: tensor.binding, axes: axes.collect() }
            });
            let walk = Walk::new(client, &[&indices, &claims, &positions], 1);
            for is_first in [true, false] {
                kernel::claim::launch(
                    client,
                    walk.cube_count(),
                    walk.cube_dim(),
                    walk.grid(),
                    (indices.binding, walk.steps(0)),
                    (claims.binding, walk.steps(1), walk.steps(2)),
                    (self.along.0, claim_stride),
                    is_first,
                    indices.binding.elem,
                )?;
            }
        }
        let walk = Walk::new(client, &[values, indices, out, &claims, &positions], 8);
        let claim_steps = walk.indexed_steps(3, (1, claim_stride));
        kernel::scatter::launch(
            client,
            walk.cube_count(),
            walk.cube_dim(),
            walk.pattern.width,
            walk.grid(),
            (indices.binding, walk.steps(1)),
            (values.binding, walk.steps(0)),
            is_contested.then(|| (claims.binding, claim_steps, walk.steps(4), claim_stride)),
            (out.binding, walk.indexed_steps(2, (1, self.along.1))),
            self.along,
            indices.binding.elem,
            values.binding.elem,
            out.binding.elem,
        )
    }
}
