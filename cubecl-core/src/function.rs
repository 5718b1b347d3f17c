//! A caller's function as a comptime value, so that rustc compiles a kernel once for all of them.

use crate::intrinsic;
use crate::prelude::*;
use crate::trace::{Runtime, Scope};
use std::any::{TypeId, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};

/// A type that stands for a `#[cube]` function from `I` to `O`.
#[cube]
pub trait Function<I: CubeType, O: CubeType>: 'static {
    /// The function.
    fn call(input: I) -> O;
}

/// Any [`Function`] from `I` to `O`, to give a kernel as a `#[comptime]` argument. [`call_virtual`] calls it.
pub struct VirtualFunction<I: CubeType, O: CubeType> {
    id: TypeId,
    name: fn() -> &'static str,
    on_host: fn(I) -> O,
    expand: fn(Runtime<I>, &Scope) -> Option<Runtime<O>>,
}

impl<I: CubeType, O: CubeType> VirtualFunction<I, O> {
    /// Forgets the type `F`.
    pub const fn new<F: Function<I, O>>() -> Self {
        let expand = F::_call_inside_a_cube_impl;
        Self { id: TypeId::of::<F>(), name: type_name::<F>, on_host: F::call, expand }
    }
}

/// Calls a `function`, which is inlined. Its indices are checked, as under `launch`. Any of the units may call it, so
/// barriers, plane operations and `terminate!` are refused in it.
#[cube]
pub fn call_virtual<I: CubeType + 'static, O: CubeType + 'static>(
    #[comptime] function: VirtualFunction<I, O>,
    input: I,
) -> O {
    intrinsic!((function.on_host)(input), |scope| {
        let name = (function.name)();
        let result = scope.guest(name, || (function.expand)(Runtime(input), scope));
        if result.is_none() {
            scope.error(format_args!("{name} never returns"));
        }
        result?.0
    })
}

impl<I: CubeType, O: CubeType> Clone for VirtualFunction<I, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I: CubeType, O: CubeType> Copy for VirtualFunction<I, O> {}

impl<I: CubeType, O: CubeType> PartialEq for VirtualFunction<I, O> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<I: CubeType, O: CubeType> Eq for VirtualFunction<I, O> {}

impl<I: CubeType, O: CubeType> Hash for VirtualFunction<I, O> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl<I: CubeType, O: CubeType> fmt::Debug for VirtualFunction<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str((self.name)())
    }
}
