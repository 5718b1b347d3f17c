//! Tuples. An expansion's own kind can mix comptime and runtime parts, and is not `Clone`.

use super::{
    Computed, CubeType, Equal, Expand, Expanded, Footprint, IntoExpand, Operand, Parts, Pass,
    Scope, Traced, Walk, all,
};

macro_rules! tuples {
    ($($tuple:ident($($at:tt $V:ident $T:ident),*);)*) => {$(
        /// A tuple in an expansion.
        pub struct $tuple<$($V),*>($(pub $V),*);

        impl<$($T: CubeType),*> CubeType for ($($T,)*) {
            type ExpandType = $tuple<$($T::ExpandType),*>;

            fn hand_cloned(seen: &mut super::SeenTypes) -> Option<&'static str> {
                None$(.or_else(|| $T::hand_cloned(seen)))*
            }

            fn lift(&self, scope: &Scope) -> Self::ExpandType {
                $tuple($(self.$at.lift(scope)),*)
            }
        }

        impl<$($V: IntoExpand<Expand: Expanded<Source: Sized>>),*> IntoExpand for ($($V,)*) {
            type Expand = $tuple<$($V::Expand),*>;

            fn into_expand(self, scope: &Scope) -> Self::Expand {
                $tuple($(self.$at.into_expand(scope)),*)
            }
        }

        impl<$($V: Expanded<Source: Sized>),*> Expanded for $tuple<$($V),*> {
            type Source = ($($V::Source,)*);

            fn footprint(chosen: &[crate::Elem]) -> Option<Footprint> {
                Footprint::of_record(&[$($V::footprint(chosen)),*], 1)
            }

            fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
                Some(Self($(parts.field::<$V>()?),*))
            }
        }

        impl<$($V: Traced),*> Traced for $tuple<$($V),*> {
            fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
                Self($(self.$at.walk(&other.$at, walk)),*)
            }
        }

        impl<$($V: IntoExpand<Expand: Expanded<Source: Sized>>),*> IntoExpand for $tuple<$($V),*> {
            type Expand = $tuple<$($V::Expand),*>;

            fn into_expand(self, scope: &Scope) -> Self::Expand {
                $tuple($(self.$at.into_expand(scope)),*)
            }
        }

        impl<Use, $($V, $T),*> Operand<Use> for $tuple<$($V),*>
        where
            $($V: IntoExpand<Expand: Expanded<Source = $T>>, $T: CubeType<ExpandType = $V::Expand>),*
        {
            type Form = Computed<($($T,)*)>;

            fn form(self, scope: &Scope) -> Self::Form {
                Computed($tuple($(self.$at.into_expand(scope)),*), std::marker::PhantomData)
            }
        }

        impl<$($V: Equal),*> Equal for $tuple<$($V),*> {
            fn equal(&self, other: &Self, scope: &Scope) -> Expand<bool> {
                all([$(self.$at.equal(&other.$at, scope)),*], scope)
            }
        }

        impl<$($V: Pass<$T>, $T: CubeType),*> Pass<($($T,)*)> for $tuple<$($V),*> {
            fn pass(self, scope: &Scope) -> $tuple<$($T::ExpandType),*> {
                $tuple($(self.$at.pass(scope)),*)
            }
        }

        impl<$($V: Pass<$T>, $T: CubeType),*> Pass<($($T,)*)> for ($($V,)*) {
            fn pass(self, scope: &Scope) -> $tuple<$($T::ExpandType),*> {
                $tuple($(self.$at.pass(scope)),*)
            }
        }
    )*};
}

tuples! {
    Tuple1(0 V0 T0);
    Tuple2(0 V0 T0, 1 V1 T1);
    Tuple3(0 V0 T0, 1 V1 T1, 2 V2 T2);
    Tuple4(0 V0 T0, 1 V1 T1, 2 V2 T2, 3 V3 T3);
    Tuple5(0 V0 T0, 1 V1 T1, 2 V2 T2, 3 V3 T3, 4 V4 T4);
    Tuple6(0 V0 T0, 1 V1 T1, 2 V2 T2, 3 V3 T3, 4 V4 T4, 5 V5 T5);
    Tuple7(0 V0 T0, 1 V1 T1, 2 V2 T2, 3 V3 T3, 4 V4 T4, 5 V5 T5, 6 V6 T6);
    Tuple8(0 V0 T0, 1 V1 T1, 2 V2 T2, 3 V3 T3, 4 V4 T4, 5 V5 T5, 6 V6 T6, 7 V7 T7);
}
