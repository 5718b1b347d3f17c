//! A caller's function in a library's kernel. Programs use this as `cubecl::tile` or `cubecl::matmul`.
//!
//! The function's type is erased at launch, so rustc compiles the kernel once for all of them.

use crate::launch::{KernelLauncher, Recording};
use crate::prelude::*;
use crate::trace::{Expand, Runtime, Scope, Traced, Walk, read};
use crate::{Error, intrinsic};
use cubecl_ir::{Const, Value};
use std::any::{Any, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

/// The last thing that is done to each element of a product, in the launch that stores it.
///
/// Implement it for a struct that derives `CubeLaunch`, whose fields are its arguments. Give it to
/// `Matmul::epilogue`, or to a kernel's [`VirtualEpilogue`].
#[cube]
pub trait Epilogue: LaunchArg + Sized {
    /// What it computes in. The element is cast to this, and the result to the output's type.
    type Value: Numeric;

    /// What is stored for `value`. `batch` counts the output's matrices in row-major order.
    ///
    /// It is called once for each element, with its own copy of `self`, by any unit and in any
    /// order. So barriers, plane operations and `terminate!` are refused. Its indices are checked,
    /// as under `launch`.
    fn apply(self, value: Self::Value, batch: usize, row: usize, column: usize) -> Self::Value;
}

/// A batch, a row and a column.
type Position = (usize, usize, usize);

/// A kernel's parameter for any [`Epilogue`]. Its argument is a `&`[`VirtualEpilogueLaunch`].
pub struct VirtualEpilogue(());

#[cube]
impl VirtualEpilogue {
    /// Passes `value` through the epilogue, `at` a batch, a row and a column.
    pub fn apply<F: Numeric, O: Numeric>(&self, value: F, at: (usize, usize, usize)) -> O {
        intrinsic!(|scope| {
            let result =
                scope.guest("an epilogue", || self.0(value.value(scope), Runtime(at), scope));
            let elem = scope.elem::<O>();
            // If it always panics, the unit must still reach the kernel's barriers.
            scope.set_reachable(true);
            Expand::<O>::new([scope.build(|b| match result {
                Some(result) => b.cast(result, elem),
                None => b.constant(Const::zero(elem)),
            })])
        })
    }
}

#[cube]
fn apply_at<E: Epilogue>(epilogue: E, value: E::Value, at: Position) -> E::Value {
    epilogue.apply(value, at.0, at.1, at.2)
}

/// Traces a call, on a number of any type.
type Expansion = dyn Fn(Value, Runtime<Position>, &Scope) -> Option<Value>;

/// The expanded form of a [`VirtualEpilogue`].
pub struct VirtualEpilogueExpand(Rc<Expansion>);

crate::expands_to!([] VirtualEpilogue => VirtualEpilogueExpand);

impl Traced for VirtualEpilogueExpand {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        walk.fixed("epilogues", &Rc::as_ptr(&self.0), &Rc::as_ptr(&other.0));
        Self(self.0.clone())
    }
}

/// An epilogue's type, with what its arguments specialise the kernel on.
struct Specialised<E: LaunchArg>(E::Key);

/// That, as a trait object.
trait Definition: Any + Send + Sync {
    fn define(&self, scope: &Scope) -> Rc<Expansion>;
    fn equals(&self, other: &dyn Any) -> bool;
    fn hash(&self, state: &mut dyn Hasher);
}

impl<E: Epilogue + 'static> Definition for Specialised<E> {
    fn define(&self, scope: &Scope) -> Rc<Expansion> {
        let arguments = Runtime::<E>(E::define(&self.0, scope));
        Rc::new(move |value, at, scope| {
            let value = Expand::new([scope.build(|b| b.cast(value, scope.elem::<E::Value>()))]);
            let result =
                apply_at::__expand::<E>(read(&arguments, scope), Runtime(value), at, scope);
            Some(result?.0.value(scope))
        })
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| self.0 == other.0)
    }

    fn hash(&self, mut state: &mut dyn Hasher) {
        (self.type_id(), &self.0).hash(&mut state);
    }
}

/// What a kernel is specialised on, of an epilogue.
#[derive(Clone)]
pub struct EpilogueKey(Arc<dyn Definition>);

impl PartialEq for EpilogueKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl Eq for EpilogueKey {}

impl Hash for EpilogueKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Definition::hash(&*self.0, state);
    }
}

impl LaunchArg for VirtualEpilogue {
    type Key = EpilogueKey;

    fn define(key: &Self::Key, scope: &Scope) -> Self::ExpandType {
        VirtualEpilogueExpand(key.0.define(scope))
    }
}

/// An [`Epilogue`] with its arguments, for any number of launches.
pub struct VirtualEpilogueLaunch<'a> {
    name: &'static str,
    key: EpilogueKey,
    data: Recording<'a>,
}

impl<'a> VirtualEpilogueLaunch<'a> {
    /// Checks and keeps the `arguments` of an `E`. For a struct `Name` they are `NameLaunch::new(..)`.
    pub fn new<E: Epilogue + 'static>(arguments: impl Argument<E> + 'a) -> Result<Self, Error> {
        let name = type_name::<E>();
        let (key, data) = KernelLauncher::record(name, |launcher| arguments.register(launcher))?;
        Ok(Self { name, key: EpilogueKey(Arc::new(Specialised::<E>(key))), data })
    }
}

impl Argument<VirtualEpilogue> for &VirtualEpilogueLaunch<'_> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> EpilogueKey
    where
        Self: 'a,
    {
        launcher.replay(&self.data);
        self.key.clone()
    }
}

impl fmt::Debug for VirtualEpilogueLaunch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
