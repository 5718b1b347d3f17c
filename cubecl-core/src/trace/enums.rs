//! Runtime enums: a tag, beside a place for each field of every variant.

use super::{
    Action, Comparison, CubeType, Expand, Expanded, Footprint, IntoExpand, Parts, Pass, Scope,
    Traced, Walk,
};
use crate::prelude::Scalar;
use crate::recipes;
use cubecl_ir::eval;
use std::marker::PhantomData;

/// The expanded form of the enum `E`, whose fields are the list `P`.
pub struct EnumExpand<E, P> {
    /// The variant's position.
    pub(super) tag: Expand<u32>,
    pub(super) payloads: P,
    source: PhantomData<fn() -> E>,
}

/// A field and those after it. One of another variant than the value's is zero, or is missing if no
/// path to here has that variant.
pub struct Payloads<X, Rest>(pub Option<X>, pub Rest);

impl<X, Rest: Default> Default for Payloads<X, Rest> {
    fn default() -> Self {
        Self(None, Rest::default())
    }
}

impl<E, P: Default> EnumExpand<E, P> {
    /// The variant at position `tag`, with the fields that `fill` gives it.
    pub fn new(tag: u32, fill: impl FnOnce(&mut P), scope: &Scope) -> Self {
        let mut payloads = P::default();
        fill(&mut payloads);
        Self { tag: tag.into_expand(scope), payloads, source: PhantomData }
    }
}

/// `Some(value)`.
pub fn some<V: IntoExpand<Expand = X>, X: Expanded<Source: Sized>>(
    value: V,
    scope: &Scope,
) -> EnumExpand<Option<X::Source>, Payloads<X, ()>> {
    let value = value.into_expand(scope);
    EnumExpand::new(1, |payloads: &mut Payloads<X, ()>| payloads.0 = Some(value), scope)
}

impl<E, P: Traced> Traced for EnumExpand<E, P> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        let (tag, payloads) =
            (self.tag.walk(&other.tag, walk), self.payloads.walk(&other.payloads, walk));
        Self { tag, payloads, source: PhantomData }
    }
}

impl<X: Expanded, Rest: Traced> Traced for Payloads<X, Rest> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(payload(self.0.as_ref(), other.0.as_ref(), walk), self.1.walk(&other.1, walk))
    }
}

fn payload<X: Expanded>(this: Option<&X>, other: Option<&X>, walk: &mut Walk<'_>) -> Option<X> {
    let (scope, lacks_one) = (walk.scope, this.is_some() != other.is_some());
    scope.partial_merges.update(|count| count + usize::from(lacks_one && walk.assigns()));
    match (this, other, walk.owned_action()) {
        (Some(this), Some(other), _) => Some(this.walk(other, walk)),
        (Some(this), None, Some(Action::Assign)) => Some(match Parts::blank(scope) {
            Some(zeros) => this.walk(&zeros, walk),
            None => Action::Alias.of(this, scope),
        }),
        (Some(this), None, _) => Some(Action::Alias.of(this, scope)),
        // A variable needs room for every variant before a loop or a branch assigns one.
        (None, _, Some(Action::Allocate | Action::MakeMutable)) => {
            Parts::blank(scope).map(|zeros: X| zeros.walk(&zeros, walk))
        }
        (None, Some(other), Some(Action::Assign)) if walk.fork.is_some() => {
            walk.fork.map(|fork| fork.allocate(other, scope))
        }
        (None, Some(_), Some(Action::Assign)) => {
            scope.error(
                "a variable can be assigned a variant that holds a reference, a matrix or a list \
                 only if it started as that variant",
            );
            None
        }
        // A reference that is merged may come to refer to a value that has the variant.
        (None, None, None) if walk.fork.is_some() && !walk.assigns() => {
            Parts::blank(scope).map(|zeros: X| zeros.walk(&zeros, walk))
        }
        (None, Some(_), None) if walk.assigns() => {
            walk.refuse(super::REFERENCES);
            None
        }
        (None, ..) => None,
    }
}

impl<E, P: Expanded> Expanded for EnumExpand<E, P> {
    type Source = E;

    fn footprint(chosen: &[crate::Elem]) -> Option<Footprint> {
        Footprint::of_record(&[Some(Footprint::of::<u32>(chosen)), P::footprint(chosen)], 1)
    }

    fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
        Some(Self { tag: parts.field()?, payloads: parts.field()?, source: PhantomData })
    }
}

impl<X: Expanded, Rest: Expanded> Expanded for Payloads<X, Rest> {
    type Source = ();

    fn footprint(chosen: &[crate::Elem]) -> Option<Footprint> {
        Footprint::of_record(&[X::footprint(chosen), Rest::footprint(chosen)], 1)
    }

    fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
        Some(Self(Some(parts.field()?), parts.field()?))
    }
}

crate::expands_to!(@identity [E, P: Expanded] EnumExpand<E, P>);
crate::expands_to!(@identity [X: Expanded, Rest: Expanded] Payloads<X, Rest>);

impl<E: CubeType<ExpandType = Self>, P> Pass<E> for EnumExpand<E, P> {
    fn pass(self, _: &Scope) -> Self {
        self
    }
}

/// An enum whose variants have no fields.
#[diagnostic::on_unimplemented(message = "only an enum without fields can be cast")]
pub trait Fieldless: Sized {
    /// Each variant, and its discriminant.
    fn variants() -> Vec<(Self, i64)>;

    /// Whether each variant equals itself and no other.
    fn has_usual_equality() -> bool
    where
        Self: PartialEq,
    {
        let variants = Self::variants();
        variants.iter().all(|(a, x)| variants.iter().all(|(b, y)| (a == b) == (x == y)))
    }
}

crate::expanded_operand!([E: CubeType<ExpandType = Self>, P,] E => EnumExpand<E, P>);

impl<E: Fieldless, P> EnumExpand<E, P> {
    /// `self as T`.
    pub fn cast<T: Scalar>(self, scope: &Scope) -> Expand<T> {
        let (tag, elem) = (self.tag.value(scope), scope.elem::<T>());
        let numbers: Vec<_> = E::variants().into_iter().map(|(_, number)| number).collect();
        Expand::new([scope.build(|b| {
            if numbers.iter().copied().eq(0..numbers.len() as i64) {
                return b.cast(tag, elem);
            }
            let constant = |number: i64| b.constant(eval::cast(number.into(), elem));
            let numbers: Vec<_> = numbers.into_iter().map(constant).collect();
            recipes::pick(b, &numbers, tag)
        })])
    }

    /// `self == other`.
    pub fn equals(&self, other: &Self, scope: &Scope) -> Expand<bool>
    where
        E: PartialEq,
    {
        if !E::has_usual_equality() {
            scope.error("a kernel cannot run this enum's own `PartialEq`: use `match`");
        }
        let (a, b) = (self.tag.value(scope), other.tag.value(scope));
        Expand::new([scope.build(|builder| Comparison::Eq.of(builder, a, b))])
    }
}

/// Gives a [`Fieldless`] enum `as`, and `==` if it has a `PartialEq`, which need not be seen to be derived.
#[doc(hidden)]
#[macro_export]
macro_rules! fieldless {
    ($name:ty) => {
        impl __cube::Castable for $name {
            fn cast<T: __cube::Scalar>(self) -> T {
                __cube::Castable::cast(self as i64)
            }

            fn trace_cast<T: __cube::Scalar>(value: Self::ExpandType, scope: &__cube::Scope) -> __cube::Expand<T> {
                value.cast(scope)
            }
        }

        impl __cube::PartialEqExpansion for $name
        where
            for<'any> Self: ::core::cmp::PartialEq,
        {
            fn _eq_inside_a_cube_impl(
                a: __cube::Runtime<&Self>,
                b: __cube::Runtime<&Self>,
                scope: &__cube::Scope,
            ) -> ::core::option::Option<__cube::Runtime<bool>> {
                ::core::option::Option::Some(__cube::Runtime(a.0.equals(&b.0, scope)))
            }
        }

        $crate::compares!(PartialEq [] $name, $name, where for<'any> Self: ::core::cmp::PartialEq);
    };
}
