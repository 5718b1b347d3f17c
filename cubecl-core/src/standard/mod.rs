//! Expansions for the standard library's types and methods, written in the kernel language. The
//! originals are Rust's own, so only the expansions are compiled.

mod compare;
mod convert;
mod float;
mod integer;
mod iterator;
mod missing;
mod option;
mod ordered;
pub(crate) mod overload;
mod slice;
mod sources;

/// The traits that lead to the expansions.
pub(crate) mod expansions {
    pub use super::convert::{ArrayExpansion as _, IntegerConversions as _, SliceConversions as _};
    pub use super::float::FloatScalarExpansions as _;
    pub use super::integer::{ByteExpansions as _, IntScalarExpansions as _};
    pub use super::iterator::{
        BorrowingExpansions as _, InclusiveRangeExpansions as _, IteratorExpansions as _,
        RangeExpansions as _, ResumingExpansions as _, ResumingRangeExpansions as _,
    };
    pub use super::missing::methods::*;
    pub use super::option::{
        BoolExpansions as _, BorrowedOptionExpansions as _, NestedOptionExpansions as _,
        OptionExpansions as _, OrderingExpansions as _, ResultExpansions as _,
    };
    pub use super::ordered::OrderedSliceExpansions as _;
    pub use super::overload::*;
    pub use super::slice::{
        ArrayExpansions as _, ComparedSliceExpansions as _, SliceExpansions as _,
    };
}

/// A type of each name that the standard prelude has a function of, on which its expansion hangs.
pub(crate) mod prelude {
    use crate::trace::{Comptime, CubeType, Scope};

    #[doc(hidden)]
    #[allow(non_camel_case_types)]
    pub enum size_of {}

    impl size_of {
        #[doc(hidden)]
        pub fn __expand<T: CubeType>(scope: &Scope) -> Option<Comptime<usize>> {
            super::functions::size_of::__expand::<T>(scope)
        }
    }
}

/// What a call of `core::mem::swap` and its like goes to.
#[allow(missing_docs, clippy::manual_swap)]
pub mod functions {
    use super::overload::PartialOrdExpansion;
    use crate::array::ArrayExpand;
    use crate::intrinsic;
    use crate::prelude::*;

    pub use crate::sync::fence;

    pub mod iter {
        pub use crate::standard::sources::*;
    }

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

    /// That of the type in the launch, if that chooses it.
    #[cube]
    pub fn size_of<T: CubeType>() -> comptime_type!(usize) {
        intrinsic!(std::mem::size_of::<T>(), |scope| {
            let lanes = <T::ExpandType as __cube::Expanded>::footprint(&scope.chosen)
                .and_then(|item| item.lanes);
            let name = std::any::type_name::<T>();
            if lanes.is_none()
                && ["::stand_in::Chosen", "::stand_in::LaunchSize"]
                    .iter()
                    .any(|part| name.contains(part))
            {
                scope.error("a kernel cannot take the `size_of` a type that holds one which the launch chooses");
            }
            lanes.map_or(std::mem::size_of::<T>(), |(elem, width)| elem.size() * width)
        })
    }

    /// Compiles only if both are the same function.
    pub fn same<F>(_: &F, _: &F) {}

    /// Where an iterator's `sum` or `product` starts.
    #[cube]
    pub fn number<T: Numeric>(value: f32) -> T {
        T::cast_from(value)
    }

    #[cube]
    fn is_less<T: PartialOrdExpansion>(a: &T, b: &T) -> bool {
        intrinsic!(|scope| T::compare(__cube::Comparison::Lt, a.referent(), b.referent(), scope)?)
    }

    #[cube]
    pub fn min<T: PartialOrdExpansion>(a: T, b: T) -> T {
        if is_less::<T>(&b, &a) { b } else { a }
    }

    #[cube]
    pub fn max<T: PartialOrdExpansion>(a: T, b: T) -> T {
        if is_less::<T>(&b, &a) { a } else { b }
    }
}
