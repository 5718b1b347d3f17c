//! Views as a kernel's parameters.

use super::key::LayoutKey;
use crate::__cube::{BufferKey, KernelLauncher, Ref, Runtime, Scope};
use crate::Binding;
use crate::handle::axes;
use crate::prelude::*;
use crate::view::{
    BufferDescription, Coordinates, Coords1d, Layout, LinearLayout, RawTensor, TensorHandle,
    TensorLayout, View, ViewLayoutLaunchArg, ViewMut,
};
use crate::{BufferSlice, BufferSliceMut};
use std::marker::PhantomData;

/// The launch argument for a [`View`] or a [`ViewMut`] with a layout of the caller's choice. The
/// kernel is compiled for each type of layout, and each value of that layout's comptime fields.
///
/// Its `buffer` is a `&TensorHandle`, a `&Buffer` or a `BufferSlice`, or for a `ViewMut` their
/// mutable forms. The layout's position zero is the buffer's first element.
#[derive(Debug)]
pub struct ViewLaunch<B, L> {
    buffer: B,
    layout: L,
}

impl<B> ViewLaunch<B, ()> {
    /// Sees `buffer` through `layout`, which is any [`Argument`] for an `L`: the layout itself if it
    /// holds only values, or a `NameLaunch` of your own layout or of one that wraps others.
    ///
    /// Such a layout knows nothing of a tensor's strides, so a tensor must be contiguous.
    pub fn new<L>(
        buffer: B,
        layout: impl Argument<L>,
    ) -> ViewLaunch<B, impl LayoutArgument<L::Coordinates>>
    where
        L: Layout<SourceCoordinates = Coords1d> + LaunchArg + 'static,
    {
        ViewLaunch { buffer, layout: Given(layout, PhantomData::<fn() -> L>) }
    }

    /// Sees `buffer` through an `L` that is fitted to it. The library's own take `()` as `options`.
    pub fn fitted<L>(
        buffer: B,
        options: impl OptionsOf<L>,
    ) -> ViewLaunch<B, impl LayoutArgument<L::Coordinates>>
    where
        L: Layout<SourceCoordinates = Coords1d> + 'static,
    {
        ViewLaunch { buffer, layout: Fitted(options, PhantomData::<fn() -> L>) }
    }
}

/// The `Options` of a [`ViewLayoutLaunchArg`], which spares a caller from naming their type.
#[diagnostic::on_unimplemented(message = "a `{L}` cannot be fitted with the options `{Self}`")]
pub trait OptionsOf<L: Layout> {
    fn register<'a>(
        self,
        buffer: BufferDescription,
        launcher: &mut KernelLauncher<'a>,
    ) -> Option<LayoutKey<L::Coordinates>>
    where
        Self: 'a;
}

impl<L, Options> OptionsOf<L> for Options
where
    L: ViewLayoutLaunchArg<Options, SourceCoordinates = Coords1d> + 'static,
{
    fn register<'a>(
        self,
        buffer: BufferDescription,
        launcher: &mut KernelLauncher<'a>,
    ) -> Option<LayoutKey<L::Coordinates>>
    where
        Self: 'a,
    {
        let layout = L::fit(self, buffer).map_err(|error| launcher.error(error)).ok()?;
        Some(LayoutKey::register::<L>(layout, launcher))
    }
}

/// The part of a view's argument that makes its layout.
pub trait LayoutArgument<C> {
    /// Whether the layout is made from the buffer's shape and strides.
    const IS_FITTED: bool = true;

    /// Adds the layout to the launch, or fails the launch.
    fn register_layout<'a>(
        self,
        buffer: BufferDescription,
        launcher: &mut KernelLauncher<'a>,
    ) -> Option<LayoutKey<C>>
    where
        Self: 'a;
}

struct Given<A, L>(A, PhantomData<fn() -> L>);

impl<A: Argument<L>, L> LayoutArgument<L::Coordinates> for Given<A, L>
where
    L: Layout<SourceCoordinates = Coords1d> + LaunchArg + 'static,
{
    const IS_FITTED: bool = false;

    fn register_layout<'a>(
        self,
        _: BufferDescription,
        launcher: &mut KernelLauncher<'a>,
    ) -> Option<LayoutKey<L::Coordinates>>
    where
        Self: 'a,
    {
        Some(LayoutKey::register::<L>(self.0, launcher))
    }
}

struct Fitted<Options, L>(Options, PhantomData<fn() -> L>);

impl<Options: OptionsOf<L>, L: Layout> LayoutArgument<L::Coordinates> for Fitted<Options, L> {
    fn register_layout<'a>(
        self,
        buffer: BufferDescription,
        launcher: &mut KernelLauncher<'a>,
    ) -> Option<LayoutKey<L::Coordinates>>
    where
        Self: 'a,
    {
        self.0.register(buffer, launcher)
    }
}

/// The layout that a tensor has when none is named: linear for a `Coords1d`, else by its axes.
pub(crate) struct Natural;

impl<C: Coordinates> LayoutArgument<C> for Natural {
    fn register_layout<'a>(
        self,
        buffer: BufferDescription,
        launcher: &mut KernelLauncher<'a>,
    ) -> Option<LayoutKey<C>>
    where
        Self: 'a,
    {
        let mut key = None;
        match (&mut key as &mut dyn std::any::Any).downcast_mut() {
            Some(linear) if matches!(buffer.runs().as_deref(), Ok([(_, 1)])) => {
                *linear = Some(LayoutKey::whole());
            }
            Some(linear) => *linear = OptionsOf::<LinearLayout>::register((), buffer, launcher),
            None => key = OptionsOf::<TensorLayout<C>>::register((), buffer, launcher),
        }
        key
    }
}

/// Memory of `T` that a view can read, and if `MUT` write.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a buffer for this view of `{T}`",
    note = "a `View` takes `&buffer` or `&tensor`, and a `ViewMut` takes `&mut` of one"
)]
pub trait ViewBuffer<T, const MUT: bool> {
    fn into_raw<'a>(self) -> RawTensor<'a>
    where
        Self: 'a;
}

fn line(binding: Binding<'_>) -> RawTensor<'_> {
    RawTensor { binding, axes: axes::zip(&[binding.len], &[1]) }
}

/// A buffer's key, and its layout's unless the launch has failed.
type ViewKey<C> = (BufferKey, Option<LayoutKey<C>>);

fn register<'a, E: CubePrimitive, C, L: LayoutArgument<C> + 'a>(
    mut tensor: RawTensor<'a>,
    mutable: bool,
    layout: L,
    launcher: &mut KernelLauncher<'a>,
) -> ViewKey<C> {
    if mutable {
        tensor.require_writable(launcher);
    }
    if !L::IS_FITTED {
        tensor.refuse_strides("the layout of `ViewLaunch::new`", launcher);
    }
    let description = BufferDescription::of(&tensor, E::width());
    tensor.binding.len = tensor.binding.len.min(description.extent());
    let buffer = BufferKey::register::<E>(tensor.binding, mutable, launcher);
    (buffer, layout.register_layout(description, launcher))
}

macro_rules! parameters {
    ($($view:ident, $slice:ty, $mutable:tt: $($parameter:ty = $wrap:expr),*;)*) => {$($(
        impl<E: CubePrimitive, C: CubeType + 'static> LaunchArg for $parameter {
            type Key = ViewKey<C>;

            fn define((buffer, layout): &ViewKey<C>, scope: &Scope) -> Self::ExpandType {
                let buffer = <$slice>::define(buffer, scope);
                let layout = layout.as_ref().expect("a launch that has failed is not traced");
                let layout = layout.define(Runtime(buffer.__len(scope)), scope);
                let fields = (Runtime(buffer), (Runtime(layout), ()));
                $wrap(__cube::record::<$view<'_, E, C>, _>(fields, scope))
            }
        }

        impl<E, C, B, L> Argument<$parameter> for ViewLaunch<B, L>
        where
            E: CubePrimitive,
            C: CubeType + 'static,
            B: ViewBuffer<E::Scalar, $mutable>,
            L: LayoutArgument<C>,
        {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> ViewKey<C>
            where
                Self: 'a,
            {
                register::<E, C, _>(self.buffer.into_raw(), $mutable, self.layout, launcher)
            }
        }
    )*)*};
}

parameters! {
    View, &[E], false: View<'_, E, C> = std::convert::identity, &View<'_, E, C> = Ref::new;
    ViewMut, &mut [E], true:
        ViewMut<'_, E, C> = std::convert::identity, &mut ViewMut<'_, E, C> = Ref::new;
}

macro_rules! buffers {
    ($($mutable:tt [$($bound:tt)*] $buffer:ty => |$this:ident| $raw:expr;)*) => {$(
        impl<T: $($bound)*> ViewBuffer<T, $mutable> for $buffer {
            fn into_raw<'a>(self) -> RawTensor<'a>
            where
                Self: 'a,
            {
                let $this = self;
                $raw
            }
        }

        buffers!(@natural $mutable [$($bound)*] $buffer);
    )*};
    (@natural false $bound:tt $buffer:ty) => {
        buffers!(@argument false $bound $buffer, View<'_, E, C>);
        buffers!(@argument false $bound $buffer, &View<'_, E, C>);
    };
    (@natural true $bound:tt $buffer:ty) => {
        buffers!(@argument true $bound $buffer, ViewMut<'_, E, C>);
        buffers!(@argument true $bound $buffer, &mut ViewMut<'_, E, C>);
    };
    (@argument $mutable:tt [$($bound:tt)*] $buffer:ty, $parameter:ty) => {
        impl<T: $($bound)*, E: CubePrimitive<Scalar = T>, C: Coordinates> Argument<$parameter>
            for $buffer
        {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> ViewKey<C>
            where
                Self: 'a,
            {
                register::<E, C, _>(ViewBuffer::<T, $mutable>::into_raw(self), $mutable, Natural, launcher)
            }
        }
    };
}

buffers! {
    false [Element] &Buffer<T> => |buffer| line(buffer.binding());
    false [Element] BufferSlice<'_, T> => |slice| line(slice.binding());
    false [Element] &TensorHandle<T> => |tensor| tensor.raw();
    false [Sized] RawTensor<'_> => |tensor| tensor;
    false [Element] BufferSliceMut<'_, T> => |slice| line(slice.binding());
    false [Element] &BufferSliceMut<'_, T> => |slice| line(BufferSlice::from(slice).binding());
    true [Element] &mut BufferSliceMut<'_, T> => |slice| line(BufferSliceMut::from(slice).binding());
    true [Element] &mut Buffer<T> => |buffer| line(buffer.binding_mut());
    true [Element] BufferSliceMut<'_, T> => |slice| line(slice.binding());
    true [Element] &mut TensorHandle<T> => |tensor| tensor.raw_mut();
    true [Sized] RawTensor<'_> => |tensor| tensor;
}
