//! What a layout can know of its buffer at launch.

use crate::handle::axes::{self, Axes, PerAxis};
use crate::prelude::*;
use crate::view::{Coordinates, Layout, RawTensor};
use crate::{Elem, Error};

/// A layout whose launch argument also sees its buffer's shape, strides and element type.
///
/// [`ViewLaunch::fitted`](crate::view::ViewLaunch::fitted) launches one with a buffer, and
/// [`ConcreteLayout`](crate::view::ConcreteLayout) without. `Options` is what else the caller gives.
pub trait ViewLayoutLaunchArg<Options = ()>: Layout + LaunchArg + Sized {
    /// The layout's argument for `buffer`, such as the `NameLaunch` that `CubeLaunch` derives. Its
    /// comptime fields specialise the kernel. An error fails the launch.
    fn fit(options: Options, buffer: BufferDescription) -> Result<impl Argument<Self>, Error>;
}

/// A tensor's shape, strides and type of item, without its elements. A `Buffer` has one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BufferDescription {
    shape: PerAxis,
    strides: PerAxis,
    elem: Elem,
    vector_size: usize,
}

impl BufferDescription {
    /// Describes a tensor of scalars.
    pub fn new(shape: &[usize], strides: &[usize], elem: Elem) -> Result<Self, Error> {
        axes::check(shape, strides, usize::MAX - 1)?;
        Ok(Self { shape: shape.into(), strides: strides.into(), elem, vector_size: 1 })
    }

    pub(crate) fn of(tensor: &RawTensor<'_>, vector_size: usize) -> Self {
        let (shape, strides) = tensor.axes.iter().copied().unzip();
        Self { shape, strides, elem: tensor.binding.elem, vector_size }
    }

    /// The same tensor, as a slice of vectors holds it.
    pub fn with_vector_size(self, vector_size: usize) -> Result<Self, Error> {
        match vector_size {
            1..=16 => Ok(Self { vector_size, ..self }),
            _ => Err(self.refusal(&format!("cannot have vectors of {vector_size}, only 1 to 16"))),
        }
    }

    /// The length of each axis, in scalars.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The scalars from one position on each axis to the next.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The type of each scalar.
    pub fn elem(&self) -> Elem {
        self.elem
    }

    /// The scalars in each of the slice's items.
    pub fn vector_size(&self) -> usize {
        self.vector_size
    }

    fn axes(&self) -> Axes {
        axes::zip(&self.shape, &self.strides)
    }

    /// The scalars from the first to past the last.
    pub(crate) fn extent(&self) -> usize {
        axes::extent(&self.axes())
    }

    pub(crate) fn may_overlap(&self) -> bool {
        axes::may_overlap(&self.axes())
    }

    /// An error that says of the tensor that it `is` something.
    pub(crate) fn refusal(&self, is: &str) -> Error {
        let Self { shape, strides, .. } = self;
        Error::InvalidArgument(format!(
            "the tensor of shape {shape:?} and strides {strides:?} {is}"
        ))
    }

    /// The lengths and strides, in items, of the fewest axes that walk the tensor in row-major
    /// order. The innermost is first, and there is at least one.
    pub(crate) fn runs(&self) -> Result<Axes, Error> {
        let mut runs = axes::runs(&self.axes());
        self.divide_into_vectors(&mut runs, 0)?;
        Ok(runs)
    }

    /// Each axis's stride in items, where vectors run along the axis `along`.
    pub(crate) fn item_strides(&self, along: usize) -> Result<PerAxis, Error> {
        let mut axes = self.axes();
        if self.shape.contains(&0) {
            return Ok(PerAxis::from_elem(1, axes.len()));
        }
        self.divide_into_vectors(&mut axes, along)?;
        Ok(axes.iter().map(|axis| axis.1).collect())
    }

    fn divide_into_vectors(&self, axes: &mut Axes, along: usize) -> Result<(), Error> {
        let width = self.vector_size;
        if width == 1 {
            return Ok(());
        }
        let divides = |(axis, &(len, stride)): (usize, &(usize, usize))| match axis == along {
            true => stride == 1 && len % width == 0,
            false => len == 1 || stride % width == 0,
        };
        if axes.is_empty() || !axes.iter().enumerate().all(divides) {
            return Err(self.refusal(&format!("does not divide into vectors of {width}")));
        }
        for (axis, (len, stride)) in axes.iter_mut().enumerate() {
            *(if axis == along { len } else { stride }) /= width;
        }
        Ok(())
    }

    /// Fails unless a `C` can hold the shape.
    pub(crate) fn check_coordinates<C: Coordinates>(&self) -> Result<(), Error> {
        let name = std::any::type_name::<C>();
        if let Some(rank) = C::RANK.filter(|&rank| rank != self.shape.len()) {
            return Err(self.refusal(&format!("does not have the {rank} axes of a `{name}`")));
        }
        // Asking the type allocates, and each holds an `i32`.
        let is_held =
            || C::from_axes(self.shape.iter().copied().collect()).axes().iter().eq(&self.shape);
        match self.shape.iter().all(|&len| len <= i32::MAX as usize) || is_held() {
            true => Ok(()),
            false => Err(self.refusal(&format!("has an axis too long for a `{name}`"))),
        }
    }
}
