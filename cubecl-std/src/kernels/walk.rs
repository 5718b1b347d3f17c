//! Deals the elements of tensors of one shape to units, from their strides.
//!
//! Axes are taken in the order in which the first tensor lies in memory. A *column* is a position on
//! the fastest, and a *row* one on the next. A unit takes a few *items*, which are vectors of columns.

mod grid;

pub(crate) use grid::{Grid, Spot, Steps};

use super::lines::{PerAxis, distance, invalid};
use crate::RawTensor;
use cubecl_core::Error;
use cubecl_core::prelude::*;
use grid::{GridLaunch, StepsLaunch};
use smallvec::SmallVec;

const UNITS: u32 = 128;

/// The items of a unit that has several.
const ITEMS: usize = 4;

/// What a kernel is specialised on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub width: usize,
    pub items: usize,
    /// Whether a row ends inside a vector.
    ragged: bool,
    /// Whether a cube takes a rectangle, in which a unit's items are consecutive rows. A tensor that
    /// lies the other way is then read in whole sectors too.
    patches: bool,
}

/// How a unit's elements lie in one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Each item is a vector in memory.
    Along,
    /// Each lane's items are.
    Down,
    /// An item's lanes are one element.
    Repeated,
    Scalars,
}

/// A length, and each tensor's stride.
type Axis = (usize, PerAxis);

pub(crate) struct Walk {
    pub pattern: Pattern,
    /// With the fastest first.
    axes: SmallVec<[Axis; 6]>,
    /// Where each tensor starts in its buffer.
    offsets: PerAxis,
    dim: [u32; 2],
}

/// The fewest axes that walk all of the `tensors` together.
fn shared_axes(tensors: &[&RawTensor<'_>]) -> SmallVec<[Axis; 6]> {
    let lead = &tensors[0].axes;
    let mut order: PerAxis = (0..lead.len()).rev().filter(|&at| lead[at].0 != 1).collect();
    order.sort_by_key(|&at| distance(lead[at]));
    let mut axes = SmallVec::<[Axis; 6]>::new();
    for at in order {
        let strides: PerAxis = tensors.iter().map(|tensor| tensor.axes[at].1).collect();
        let continues = |(len, inner): &Axis| {
            inner.iter().zip(&strides).all(|(inner, &outer)| inner.checked_mul(*len) == Some(outer))
        };
        match axes.last_mut() {
            Some(inner) if continues(inner) => inner.0 *= lead[at].0,
            _ => axes.push((lead[at].0, strides)),
        }
    }
    if axes.is_empty() {
        axes.push((1, PerAxis::from_elem(1, tensors.len())));
    }
    axes
}

impl Walk {
    /// Over `tensors` that are not empty, by vectors of up to `widest` lanes.
    pub(crate) fn new(client: &Client, tensors: &[&RawTensor<'_>], widest: usize) -> Self {
        let offsets = tensors.iter().map(|tensor| tensor.binding.offset).collect();
        let pattern = Pattern { width: 1, items: 1, ragged: false, patches: false };
        let mut walk = Self { pattern, axes: shared_axes(tensors), offsets, dim: [UNITS, 1] };
        let (columns, turned) = (walk.axes[0].0, walk.turned_axis());
        if let Some(axis) = turned {
            walk.axes[1..=axis].rotate_right(1);
        }
        if client.capabilities().costs.simd_planes {
            // A plane's units take consecutive scalars, and only a patch lets the compiler see that.
            let patches = walk.axes.len() > 1 && columns >= 16;
            // Those of a tensor that lies the other way then come in whole cache lines.
            let items = if patches && turned.is_some() { 4 * ITEMS } else { 1 };
            walk.pattern = Pattern { items, patches, ..pattern };
            if patches {
                walk.dim = [if turned.is_some() || columns < 256 { 16 } else { UNITS }, 1];
            }
            return walk;
        }
        let moving = tensors.iter().zip(&walk.axes[0].1).filter(|(_, stride)| **stride != 0);
        let largest = moving.map(|(tensor, _)| tensor.binding.elem.size()).max().unwrap_or(1);
        let widest = widest.min(16 / largest).min(columns);
        let fits = |&width: &usize| width <= widest && walk.holds_vectors(0, 0, width);
        let (width, patches) = ([8, 4, 2].into_iter().find(fits).unwrap_or(1), turned.is_some());
        // Narrow loads fill the memory's pipeline only if a unit has several in flight.
        let items = if patches || width * largest < 8 { ITEMS } else { 1 };
        walk.pattern = Pattern { width, items, ragged: !columns.is_multiple_of(width), patches };
        if patches {
            let across = (32 / width as u32).max(8);
            walk.dim = [across, UNITS / across];
        }
        walk
    }

    /// An axis along which a tensor is contiguous, where the first tensor is not, if both are long
    /// enough for patches.
    fn turned_axis(&self) -> Option<usize> {
        let (columns, across) = &self.axes[0];
        let is_turned = |(len, strides): &Axis| {
            *len >= 8 && strides.iter().zip(across).any(|(&down, &across)| down == 1 && across > 1)
        };
        self.axes.iter().position(is_turned).filter(|_| *columns >= 8)
    }

    /// Whether the `nth` tensor has aligned vectors of `width` along `axis`.
    fn holds_vectors(&self, nth: usize, axis: usize, width: usize) -> bool {
        let fits = |(at, (_, strides)): (usize, &Axis)| match at == axis {
            true => strides[nth] == 1,
            false => strides[nth].is_multiple_of(width),
        };
        self.offsets[nth].is_multiple_of(width) && self.axes.iter().enumerate().all(fits)
    }

    fn access(&self, nth: usize) -> Access {
        let Pattern { width, items, patches, .. } = self.pattern;
        let has_blocks = patches && items >= ITEMS && self.axes[1].0.is_multiple_of(ITEMS);
        match self.axes[0].1[nth] {
            0 => Access::Repeated,
            _ if self.holds_vectors(nth, 0, width) => Access::Along,
            _ if has_blocks && self.holds_vectors(nth, 1, ITEMS) => Access::Down,
            _ => Access::Scalars,
        }
    }

    fn steps_by(&self, nth: usize, access: Access) -> impl Argument<&'static Steps> + use<> {
        let strides: PerAxis = self.axes.iter().map(|(_, strides)| strides[nth]).collect();
        StepsLaunch::new(strides, access)
    }

    /// The argument for the `nth` tensor.
    pub(crate) fn steps(&self, nth: usize) -> impl Argument<&'static Steps> + use<> {
        self.steps_by(nth, self.access(nth))
    }

    /// The same, for one in which each element is further by a multiple of `stride`, that the tensor
    /// `indices` gives.
    pub(crate) fn indexed_steps(
        &self,
        nth: usize,
        (indices, stride): (usize, usize),
    ) -> impl Argument<&'static Steps> + use<> {
        let width = self.pattern.width;
        let moves_whole = width == 1 || self.access(indices) == Access::Repeated;
        let access = match self.access(nth) {
            Access::Along if moves_whole && stride.is_multiple_of(width) => Access::Along,
            Access::Repeated if moves_whole => Access::Repeated,
            _ => Access::Scalars,
        };
        self.steps_by(nth, access)
    }

    /// How many vectors, or patches, each axis has.
    fn counts(&self) -> PerAxis {
        let Pattern { width, items, patches, .. } = self.pattern;
        let [across, down] = self.dim.map(|units| units as usize);
        let sides = if patches { [width * across, items * down] } else { [width, 1] };
        let sides = sides.into_iter().chain(std::iter::repeat(1));
        self.axes.iter().zip(sides).map(|((len, _), side)| len.div_ceil(side)).collect()
    }

    pub(crate) fn grid(&self) -> impl Argument<&'static Grid> + use<> {
        let mut counts = self.counts();
        let count: usize = counts.iter().product();
        counts.pop();
        let rows = self.axes.get(1).map_or(1, |(len, _)| *len);
        GridLaunch::new(count, counts, rows, self.axes[0].0, self.pattern)
    }

    pub(crate) fn cube_count(&self) -> CubeCount {
        let each = if self.pattern.patches { 1 } else { UNITS as usize * self.pattern.items };
        let cubes = self.counts().iter().product::<usize>().div_ceil(each);
        CubeCount::covering(cubes, CubeDim::new_single())
    }

    pub(crate) fn cube_dim(&self) -> CubeDim {
        CubeDim::new_2d(self.dim[0], self.dim[1])
    }
}

/// The shape to which all of `shapes` broadcast by NumPy's rule, if there is one.
pub(crate) fn common_shape(shapes: &[&[usize]]) -> Option<PerAxis> {
    let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let mut common = PerAxis::from_elem(1, rank);
    for shape in shapes {
        for (common, &len) in common.iter_mut().rev().zip(shape.iter().rev()) {
            match *common {
                1 => *common = len,
                _ if len == 1 || len == *common => {}
                _ => return None,
            }
        }
    }
    Some(common)
}

/// `tensor` repeated to fill `shape`. An error calls it by its `role`.
pub(crate) fn broadcast<'a>(
    (kernel, role): (&str, &str),
    tensor: &RawTensor<'a>,
    shape: &[usize],
) -> Result<RawTensor<'a>, Error> {
    let own = tensor.shape();
    if common_shape(&[&own, shape]).is_none_or(|common| common[..] != *shape) {
        return invalid(kernel, format_args!("{role} of {own:?} cannot be broadcast to {shape:?}"));
    }
    let new_axes = std::iter::repeat_n(&(1, 0), shape.len() - own.len());
    let stretched = |(&(len, stride), &wanted)| (wanted, if len == 1 { 0 } else { stride });
    let axes = new_axes.chain(&tensor.axes).zip(shape).map(stretched).collect();
    Ok(RawTensor { binding: tensor.binding, axes })
}
