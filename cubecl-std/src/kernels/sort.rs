//! Sorts and top-k, by the digits of keys. No cube waits for another.
//!
//! The kernels take lines that follow one another in memory, so other tensors are copied. They move
//! elements as unsigned integers, which keeps every bit and needs no type of the device.

mod heap;
mod key;
mod network;
mod radix;
mod screen;
mod select;
mod serial;

use super::fold::widened;
use super::lines::{
    PerAxis, Workspace, check_apart, check_axis, check_output, filled, invalid, merged, row_major,
};
use super::map::copy_raw;
use super::plan::simd_lanes;
use crate::{RawTensor, TensorHandle};
use cubecl_core::prelude::*;
use cubecl_core::{Binding, Elem, Error};
use key::SortKey;

/// Which way keys are sorted. Every NaN counts as the greatest key, and -0 as equal to 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SortOrder {
    /// The least comes first.
    Ascending,
    /// The greatest comes first.
    Descending,
}

/// Each line of `keys` along `axis`, sorted. Equal keys keep their order.
pub fn sort<K: Element>(
    client: &Client,
    keys: &TensorHandle<K>,
    axis: usize,
    order: SortOrder,
) -> Result<TensorHandle<K>, Error> {
    filled(client, keys.shape(), |out| sort_into(client, keys, axis, order, out))
}

/// [`sort`] into `out`, which has the keys' shape.
pub fn sort_into<K: Element>(
    client: &Client,
    keys: &TensorHandle<K>,
    axis: usize,
    order: SortOrder,
    out: &mut TensorHandle<K>,
) -> Result<(), Error> {
    run(client, "sort", (keys.raw(), None), (axis, order, None), (out.raw_mut(), None))
}

/// [`sort`], and the `values`, which have the keys' shape, in the order of their keys.
pub fn sort_pairs<K: Element, V: Element>(
    client: &Client,
    (keys, values): (&TensorHandle<K>, &TensorHandle<V>),
    axis: usize,
    order: SortOrder,
) -> Result<(TensorHandle<K>, TensorHandle<V>), Error> {
    both_filled(client, keys.shape(), |out| {
        sort_pairs_into(client, (keys, values), axis, order, out)
    })
}

/// [`sort_pairs`] into `out`, whose tensors have the keys' shape.
pub fn sort_pairs_into<K: Element, V: Element>(
    client: &Client,
    (keys, values): (&TensorHandle<K>, &TensorHandle<V>),
    axis: usize,
    order: SortOrder,
    out: (&mut TensorHandle<K>, &mut TensorHandle<V>),
) -> Result<(), Error> {
    let out = (out.0.raw_mut(), Some(out.1.raw_mut()));
    run(client, "sort", (keys.raw(), Some(values.raw())), (axis, order, None), out)
}

/// The `k` greatest elements of each line along `axis`, from the greatest down, and their positions.
///
/// It is the start of a [`sort`] in descending order, so a NaN comes first, and equal elements in order.
pub fn top_k<E: Element>(
    client: &Client,
    input: &TensorHandle<E>,
    axis: usize,
    k: usize,
) -> Result<(TensorHandle<E>, TensorHandle<u32>), Error> {
    let shape = kept_shape(TOP_K, input.shape(), axis, Some(k))?;
    both_filled(client, &shape, |out| top_k_into(client, input, axis, k, out))
}

/// [`top_k`] into `out`, whose tensors have the input's shape, but `k` on `axis`.
pub fn top_k_into<E: Element>(
    client: &Client,
    input: &TensorHandle<E>,
    axis: usize,
    k: usize,
    out: (&mut TensorHandle<E>, &mut TensorHandle<u32>),
) -> Result<(), Error> {
    let out = (out.0.raw_mut(), Some(out.1.raw_mut()));
    run(client, TOP_K, (input.raw(), None), (axis, SortOrder::Descending, Some(k)), out)
}

const TOP_K: &str = "top-k";

fn both_filled<K: Element, V: Element>(
    client: &Client,
    shape: &[usize],
    fill: impl FnOnce((&mut TensorHandle<K>, &mut TensorHandle<V>)) -> Result<(), Error>,
) -> Result<(TensorHandle<K>, TensorHandle<V>), Error> {
    // SAFETY: the tensor is written in full, or dropped with the error.
    let mut values = unsafe { TensorHandle::uninit(client, shape)? };
    Ok((filled(client, shape, |keys| fill((keys, &mut values)))?, values))
}

/// The shape of a result that keeps `k` of each line, or else all.
fn kept_shape(
    name: &str,
    shape: &[usize],
    axis: usize,
    k: Option<usize>,
) -> Result<PerAxis, Error> {
    check_axis(name, shape, axis)?;
    let (mut kept, along) =
        (PerAxis::from(shape), format_args!("axis {axis} of the shape {shape:?}"));
    kept[axis] = k.unwrap_or(shape[axis]);
    if u32::try_from(shape[axis]).is_err() {
        invalid(name, format_args!("{along} has more elements than a `u32` can count"))
    } else if kept[axis] > shape[axis] {
        invalid(name, format_args!("{along} has fewer than {} elements", kept[axis]))
    } else {
        Ok(kept)
    }
}

/// Keys, and perhaps their values.
type Pairs<T> = (T, Option<T>);

/// If only `out` has values, they are the keys' positions.
fn run<'a>(
    client: &Client,
    name: &str,
    input: Pairs<RawTensor<'a>>,
    (axis, order, k): (usize, SortOrder, Option<usize>),
    out: Pairs<RawTensor<'a>>,
) -> Result<(), Error> {
    let shape = input.0.shape();
    let kept = kept_shape(name, &shape, axis, k)?;
    if let Some(found) = input.1.as_ref().map(RawTensor::shape).filter(|found| *found != shape) {
        return invalid(name, format_args!("keys of {shape:?} have values of {found:?}"));
    }
    for out in [&out.0].into_iter().chain(&out.1) {
        check_output(name, out, &kept)?;
        [&input.0].into_iter().chain(&input.1).try_for_each(|one| check_apart(name, one, out))?;
    }
    if kept.contains(&0) {
        return Ok(());
    }
    let (len, elem) = (shape[axis], input.0.binding.elem);
    let (lines, key) = (shape.iter().product::<usize>() / len, SortKey { elem, order });
    let sort = Sort { client, key, lines, len, kept: kept[axis], units: units(client, elem) };
    let [input, out] = [input, out].map(|(keys, values)| -> Result<_, Error> {
        let packed = |tensor| Packed::new(client, tensor, axis);
        Ok((packed(keys)?, values.map(packed).transpose()?))
    });
    let (input, out) = (input?, out?);
    [&input.0].into_iter().chain(&input.1).try_for_each(|one| one.load(client))?;
    let [from, to] =
        [&input, &out].map(|(keys, values)| (keys.binding(), values.as_ref().map(Packed::binding)));
    match (from, to) {
        ((_, None), (_, Some(_))) if sort.is_serial() => sort.by_heaps(from, to)?,
        ((keys, None), (best, Some(positions))) => sort.screen(keys, [best, positions])?,
        _ => sort.sort(from, to)?,
    }
    [&out.0].into_iter().chain(&out.1).try_for_each(|one| one.store(client))
}

/// The values of a digit, which is a byte.
const BINS: u32 = 256;

/// The units in a processor's plane, or else in a cube whose shared memory has room for its keys of `elem`.
fn units(client: &Client, elem: Elem) -> u32 {
    let device = client.capabilities();
    if let Some(lanes) = simd_lanes(device) {
        return lanes;
    }
    let room = device.max_shared_bytes.saturating_sub(4 * BINS);
    let most = room / radix::shared_bytes(widened(elem));
    1 << most.min(device.max_units).min(device.max_cube_dim[0]).clamp(1, BINS).ilog2()
}

/// A sort of lines that follow one another, of which the first elements are `kept`.
#[derive(Clone, Copy)]
struct Sort<'a> {
    client: &'a Client,
    key: SortKey,
    lines: usize,
    len: usize,
    kept: usize,
    units: u32,
}

impl Sort<'_> {
    /// `across` cubes for each line.
    fn cube_count(&self, across: usize) -> Result<CubeCount, Error> {
        match (u32::try_from(across), u32::try_from(self.lines)) {
            (Ok(across), Ok(lines)) => Ok(CubeCount::new_2d(across, lines)),
            _ => invalid("sort", format_args!("lines of {} elements are too many", self.len)),
        }
    }

    /// Room for lines of `len`, of the types of `like`.
    ///
    /// # Safety
    ///
    /// Every element must be written before it is read.
    unsafe fn workspaces(
        &self,
        len: usize,
        like: Pairs<Binding<'_>>,
    ) -> Result<Pairs<Workspace>, Error> {
        // SAFETY: the caller's.
        let new =
            |like: Binding<'_>| unsafe { Workspace::new(self.client, self.lines * len, like.elem) };
        Ok((new(like.0)?, like.1.map(new).transpose()?))
    }
}

fn bindings((keys, values): &Pairs<Workspace>) -> Pairs<Binding<'_>> {
    (keys.binding(), values.as_ref().map(Workspace::binding))
}

/// A tensor's bits, with its lines one after another: in its own memory, or else in a copy.
struct Packed<'a> {
    /// With the axis last.
    tensor: RawTensor<'a>,
    copy: Option<Workspace>,
}

impl<'a> Packed<'a> {
    fn new(client: &Client, tensor: RawTensor<'a>, axis: usize) -> Result<Self, Error> {
        let RawTensor { binding, mut axes } = tensor;
        let by_size = [Elem::U8, Elem::U16, Elem::U32, Elem::U64, Elem::U128];
        let bits = by_size[binding.elem.size().ilog2() as usize];
        axes[axis..].rotate_left(1);
        let count = axes.iter().map(|(len, _)| len).product();
        // SAFETY: an input's is loaded before it is sorted, and an output's sorted before it is stored.
        let new = || unsafe { Workspace::new(client, count, bits) };
        let copy = (merged(&axes)[..] != [(count, 1)]).then(new).transpose()?;
        let binding = binding.with(bits, binding.offset, binding.len);
        Ok(Self { tensor: RawTensor { binding, axes }, copy })
    }

    fn binding(&self) -> Binding<'_> {
        self.copy.as_ref().map_or(self.tensor.binding, Workspace::binding)
    }

    fn copied(&self) -> Option<RawTensor<'_>> {
        let binding = self.copy.as_ref()?.binding();
        Some(RawTensor { binding, axes: row_major(&self.tensor.shape()) })
    }

    fn load(&self, client: &Client) -> Result<(), Error> {
        self.copied().map_or(Ok(()), |copy| copy_raw(client, &self.tensor, &copy))
    }

    fn store(&self, client: &Client) -> Result<(), Error> {
        self.copied().map_or(Ok(()), |copy| copy_raw(client, &copy, &self.tensor))
    }
}
