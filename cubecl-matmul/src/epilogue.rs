//! A program's own last step of a product, whose type is forgotten so that rustc compiles the
//! kernels once for all of them.

use cubecl_core::prelude::__cube::{
    KernelLauncher, LaunchElem, Recording, Runtime, Scope, Traced, Walk, read,
};
use cubecl_core::prelude::*;
use cubecl_core::{Error, intrinsic};
use std::any::{Any, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

/// The last thing that is done to each element of a product, in the launch that stores it.
///
/// Implement it for a struct that derives `CubeLaunch`, whose fields are its arguments, and give it
/// to [`Matmul::epilogue`](crate::Matmul::epilogue).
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

/// Any epilogue, taking an `F` and giving an `O`.
pub struct VirtualEpilogue<F, O>(PhantomData<(F, O)>);

#[cube]
impl<F: Numeric, O: Numeric> VirtualEpilogue<F, O> {
    pub fn apply(&self, value: F, at: Position) -> O {
        intrinsic!(|scope| {
            match scope.guest("an epilogue", || self.0(Runtime(value), Runtime(at), scope)) {
                Some(result) => result.0,
                // It always panics, and the unit must still reach the product's barriers.
                None => zero::__expand::<O>(scope)?.0,
            }
        })
    }
}

#[cube]
fn zero<O: Numeric>() -> O {
    O::from_int(0)
}

#[cube]
fn apply_cast<E: Epilogue, F: Numeric, O: Numeric>(epilogue: E, value: F, at: Position) -> O {
    O::cast_from(epilogue.apply(E::Value::cast_from(value), at.0, at.1, at.2))
}

type Twin<F, O> = dyn Fn(Runtime<F>, Runtime<Position>, &Scope) -> Option<Runtime<O>>;

pub struct VirtualEpilogueExpand<F: Numeric, O: Numeric>(Rc<Twin<F, O>>);

cubecl_core::expands_to!(
    [F: Numeric, O: Numeric] VirtualEpilogue<F, O> => VirtualEpilogueExpand<F, O>
);

impl<F: Numeric, O: Numeric> Traced for VirtualEpilogueExpand<F, O> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        walk.fixed("epilogues", &Rc::as_ptr(&self.0), &Rc::as_ptr(&other.0));
        Self(self.0.clone())
    }
}

/// An epilogue's type, with what its arguments specialise the kernel on.
struct Specialised<E: LaunchArg>(E::Key);

/// That, as a trait object.
trait Definition<F: Numeric, O: Numeric>: Any + Send + Sync {
    fn define(&self, scope: &Scope) -> Rc<Twin<F, O>>;
    fn equals(&self, other: &dyn Any) -> bool;
    fn hash(&self, state: &mut dyn Hasher);
}

impl<E: Epilogue + 'static, F: Numeric, O: Numeric> Definition<F, O> for Specialised<E> {
    fn define(&self, scope: &Scope) -> Rc<Twin<F, O>> {
        let arguments = Runtime::<E>(E::define(&self.0, scope));
        Rc::new(move |value, at, scope| {
            apply_cast::__expand::<E, F, O>(read(&arguments, scope), value, at, scope)
        })
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| self.0 == other.0)
    }

    fn hash(&self, mut state: &mut dyn Hasher) {
        (self.type_id(), &self.0).hash(&mut state);
    }
}

#[derive(Clone)]
pub struct EpilogueKey<F: Numeric, O: Numeric>(Arc<dyn Definition<F, O>>);

impl<F: Numeric, O: Numeric> PartialEq for EpilogueKey<F, O> {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl<F: Numeric, O: Numeric> Eq for EpilogueKey<F, O> {}

impl<F: Numeric, O: Numeric> Hash for EpilogueKey<F, O> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Definition::hash(&*self.0, state);
    }
}

impl<F: Numeric, O: Numeric> LaunchArg for VirtualEpilogue<F, O> {
    type Key = EpilogueKey<F, O>;

    fn define(key: &Self::Key, scope: &Scope) -> Self::ExpandType {
        VirtualEpilogueExpand(key.0.define(scope))
    }
}

/// The type that a fusion computes in, which is the first that each kernel's launch decides.
pub type Value = LaunchElem<0>;
/// The output's type, which is the second.
pub type Stored = LaunchElem<1>;

/// An epilogue with its arguments, for any number of launches.
pub struct RecordedEpilogue<'a> {
    name: &'static str,
    key: EpilogueKey<Value, Stored>,
    data: Recording<'a>,
}

impl<'a> RecordedEpilogue<'a> {
    pub fn new<E: Epilogue + 'static>(arguments: impl Argument<E> + 'a) -> Result<Self, Error> {
        let name = type_name::<E>();
        let (key, data) = KernelLauncher::record(name, |launcher| arguments.register(launcher))?;
        Ok(Self { name, key: EpilogueKey(Arc::new(Specialised::<E>(key))), data })
    }
}

impl Argument<VirtualEpilogue<Value, Stored>> for &RecordedEpilogue<'_> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> EpilogueKey<Value, Stored>
    where
        Self: 'a,
    {
        launcher.replay(&self.data);
        self.key.clone()
    }
}

impl fmt::Debug for RecordedEpilogue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
