//! Expansions for the standard library's types and methods, written in the kernel language. The
//! originals are Rust's own, so only the expansions are compiled.

mod float;
mod integer;
mod option;
mod slice;

/// The traits that lead to the expansions.
pub(crate) mod expansions {
    pub use super::float::FloatScalarExpansions as _;
    pub use super::integer::{ByteExpansions as _, IntScalarExpansions as _};
    pub use super::option::{
        BoolExpansions as _, BorrowedOptionExpansions as _, NestedOptionExpansions as _,
        OptionExpansions as _, OrderingExpansions as _, ResultExpansions as _,
    };
    pub use super::slice::{
        ArrayExpansions as _, NumberSliceExpansions as _, SliceExpansions as _,
    };
}

/// What a call of `core::mem::swap` and its like goes to.
#[allow(missing_docs, clippy::manual_swap)]
pub mod functions {
    use crate::array::ArrayExpand;
    use crate::intrinsic;
    use crate::prelude::*;

    #[cube]
    pub fn replace<T: CubeType>(place: &mut T, value: T) -> T {
        intrinsic!(std::mem::replace(place, value), |scope| {
            let old = __cube::read(&*place, scope);
            __cube::assign(&*place, value, scope);
            old
        })
    }

    #[cube]
    pub fn swap<T: CubeType>(a: &mut T, b: &mut T) {
        intrinsic!(std::mem::swap(a, b), |scope| {
            let old = __cube::read(&*a, scope);
            __cube::assign(&*a, __cube::read(&*b, scope), scope);
            __cube::assign(&*b, old, scope);
        })
    }

    #[cube]
    pub fn take<T: CubeType + Default>(place: &mut T) -> T {
        replace::<T>(place, T::default())
    }

    #[cube]
    pub fn from_fn<T: CubeType, const N: usize>(item: impl FnMut(usize) -> T) -> [T; N] {
        intrinsic!(std::array::from_fn(item), |scope| {
            ArrayExpand::<T, [T; N]>::from_fn(N, scope, |at| {
                Some(item(__cube::Runtime(__cube::Expand::new([at])), scope)?.0)
            })
        })
    }

    /// Tells rustc the type of what an iterator's `reduce` holds so far.
    #[cube]
    pub fn like<T: CubeType>(held: Option<T>, _item: &T) -> Option<T> {
        held
    }

    /// Compiles only if both are the same function.
    pub fn same<F>(_: &F, _: &F) {}

    /// Where an iterator's `sum` or `product` starts.
    #[cube]
    pub fn number<T: Numeric>(value: f32) -> T {
        T::cast_from(value)
    }

    #[cube]
    pub fn min<T: Int>(a: T, b: T) -> T {
        select(b < a, b, a)
    }

    #[cube]
    pub fn max<T: Int>(a: T, b: T) -> T {
        select(b < a, a, b)
    }
}
