//! Building structs and variants, and taking them apart.
//!
//! Syntax cannot tell a struct from an imported variant, nor a comptime value from a runtime one.
//! So an expansion names a variant or a field twice: by a hash, which a `CubeType`'s derive answers to,
//! and by a closure over the original type, which is run only for a comptime value.

use super::{
    Action, Comptime, CubeType, EnumExpand, Equal, Expand, Expanded, IntoExpand, Payloads, Ref,
    Returned, Runtime, Scope, Traced, Walk, read,
};
use std::marker::PhantomData;

/// The hash of a variant's or a field's name.
pub struct Name<const HASH: u64>;

/// A field in a literal that is never evaluated.
pub fn unevaluated<T>() -> T {
    unreachable!("a literal's closure only gives its type")
}

/// A struct, under any name, or an enum's variant.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot hold a `{Self}` at run time",
    note = "derive `CubeType` for it, or build it inside `comptime!`"
)]
pub trait Construct<const VARIANT: u64, Fields>: Sized {
    /// The expanded form.
    type Built;

    /// Builds it from a list of its fields, sorted by name.
    fn construct(fields: Fields, scope: &Scope) -> Self::Built;
}

/// A literal of the type that `_literal` would give.
pub fn literal<const VARIANT: u64, T: Construct<VARIANT, Fields>, Fields>(
    _: Name<VARIANT>,
    _literal: impl FnOnce() -> T,
    fields: Fields,
    scope: &Scope,
) -> T::Built {
    T::construct(fields, scope)
}

/// A struct, for code that is written by hand.
pub fn record<T: Construct<0, Fields>, Fields>(fields: Fields, scope: &Scope) -> T::Built {
    T::construct(fields, scope)
}

/// An enum that has this variant.
#[diagnostic::on_unimplemented(message = "a kernel cannot match a variant that `use` has renamed")]
pub trait HasVariant<const VARIANT: u64> {
    /// Its position.
    const TAG: u32;
}

/// An enum whose variant has this field.
#[diagnostic::on_unimplemented(message = "a kernel cannot match a variant that `use` has renamed")]
pub trait HasField<const VARIANT: u64, const FIELD: u64> {
    /// Its position among the payloads: `()` for the first, and a [`Next`] for each after it.
    type Position;
}

/// The position after `P`.
pub struct Next<P>(PhantomData<P>);

/// A list of payloads that reaches `Position`.
pub trait Nth<Position> {
    /// The field's expanded form.
    type Item: Traced;

    /// The field, if it is there.
    fn nth(&self) -> Option<&Self::Item>;
}

impl<X: Traced, Rest> Nth<()> for Payloads<X, Rest> {
    type Item = X;

    fn nth(&self) -> Option<&X> {
        self.0.as_ref()
    }
}

impl<X, Rest: Nth<P>, P> Nth<Next<P>> for Payloads<X, Rest> {
    type Item = Rest::Item;

    fn nth(&self) -> Option<&Rest::Item> {
        self.1.nth()
    }
}

/// An expanded value that a pattern of this name can match.
pub trait Variant<const VARIANT: u64> {
    /// Whether it does, its fields aside.
    fn test(&self, scope: &Scope) -> Expand<bool> {
        true.into_expand(scope)
    }
}

/// An expanded value that has this field, whose form is `X`.
pub trait Field<const VARIANT: u64, const FIELD: u64, X> {
    /// The field, unless no path to here has its variant.
    fn field(&self) -> Option<&X>;
}

impl<const V: u64, E: HasVariant<V>, P> Variant<V> for EnumExpand<E, P> {
    fn test(&self, scope: &Scope) -> Expand<bool> {
        self.tag.equal(&E::TAG.into_expand(scope), scope)
    }
}

impl<const V: u64, const F: u64, E, P, X> Field<V, F, X> for EnumExpand<E, P>
where
    E: HasField<V, F>,
    P: Nth<E::Position, Item = X>,
{
    fn field(&self) -> Option<&X> {
        self.payloads.nth()
    }
}

impl<const V: u64, T, const MUT: bool> Variant<V> for Ref<'_, T, MUT>
where
    T: CubeType<ExpandType: Variant<V>>,
{
    fn test(&self, scope: &Scope) -> Expand<bool> {
        T::ExpandType::test(self, scope)
    }
}

impl<const V: u64, const F: u64, X, T, const MUT: bool> Field<V, F, X> for Ref<'_, T, MUT>
where
    T: CubeType<ExpandType: Field<V, F, X>>,
{
    fn field(&self) -> Option<&X> {
        T::ExpandType::field(self)
    }
}

/// An expanded value that a constant of type `C` can match.
pub trait Matches<C> {
    /// Whether it does.
    fn matches(&self, constant: C, scope: &Scope) -> Expand<bool>;
}

impl<C: CubeType<ExpandType = X>, X: Equal> Matches<C> for X {
    fn matches(&self, constant: C, scope: &Scope) -> Expand<bool> {
        self.equal(&constant.lift(scope), scope)
    }
}

impl<C, T: CubeType<ExpandType: Matches<C>>, const MUT: bool> Matches<C> for Ref<'_, T, MUT> {
    fn matches(&self, constant: C, scope: &Scope) -> Expand<bool> {
        T::ExpandType::matches(self, constant, scope)
    }
}

/// What an expansion asks of a comptime value. [`RuntimeValue`] has the same methods, and rustc picks.
pub trait ComptimeValue: Clone {
    /// Whether it is this variant.
    fn __is<N>(&self, _: N, test: impl FnOnce(Self) -> bool, scope: &Scope) -> Expand<bool> {
        test(self.clone()).into_expand(scope)
    }

    /// Whether it is this constant.
    fn __equals<C>(&self, _: C, test: impl FnOnce(Self) -> bool, scope: &Scope) -> Expand<bool> {
        test(self.clone()).into_expand(scope)
    }

    /// A field of the variant that it is.
    fn __field<N, X>(&self, _: N, field: impl FnOnce(Self) -> Option<X>, _: &Scope) -> Option<X> {
        field(self.clone())
    }

    /// `value` as a field of this one's type.
    fn __like(&self, value: Self, _: &Scope) -> Self {
        value
    }

    /// The form in which one alternative of a pattern hands it on.
    fn __alternative(&self, _: &Scope) -> Comptime<Self> {
        Comptime(self.clone())
    }
}

impl<T: Clone> ComptimeValue for T {}

/// What an expansion asks of a runtime value: see [`ComptimeValue`].
#[allow(missing_docs)]
pub trait RuntimeValue: Expanded<Source: CubeType<ExpandType = Self> + Sized> {
    fn __is<const V: u64>(
        &self,
        _: Name<V>,
        _: impl FnOnce(Self::Source) -> bool,
        scope: &Scope,
    ) -> Expand<bool>
    where
        Self: Variant<V>,
    {
        self.test(scope)
    }

    fn __equals<C>(
        &self,
        constant: C,
        _: impl FnOnce(Self::Source) -> bool,
        scope: &Scope,
    ) -> Expand<bool>
    where
        Self: Matches<C>,
    {
        self.matches(constant, scope)
    }

    fn __field<const V: u64, const F: u64, X: Traced, R>(
        &self,
        _: (Name<V>, Name<F>),
        _: impl FnOnce(Self::Source) -> Option<R>,
        scope: &Scope,
    ) -> Option<X>
    where
        Self: Field<V, F, X>,
    {
        Field::field(self).map(|field| alias(field, scope))
    }

    fn __like(&self, value: impl super::Pass<Self::Source>, scope: &Scope) -> Self {
        value.pass(scope)
    }

    fn __alternative(&self, scope: &Scope) -> Runtime<Self::Source> {
        Runtime(read(self, scope))
    }
}

impl<E: Expanded<Source: CubeType<ExpandType = E> + Sized>> RuntimeValue for E {}

impl<'a, T: CubeType + 'a, const MUT: bool> Ref<'a, T, MUT> {
    /// Matching through a reference borrows each field.
    pub fn __field<const V: u64, const F: u64, X, R>(
        &self,
        _: (Name<V>, Name<F>),
        _: impl FnOnce(&'a T) -> Option<R>,
        scope: &Scope,
    ) -> Option<Ref<'a, X::Source, MUT>>
    where
        Self: Field<V, F, X>,
        X: Expanded<Source: CubeType<ExpandType = X>>,
    {
        Field::field(self).map(|field| Ref::to(field, scope))
    }
}

/// A copy of what a shared reference points to, which cannot change while that lives. Unlike a
/// reference to a variable, it can come from either of two alternatives.
pub struct Copied<'a, T: CubeType>(T::ExpandType, PhantomData<&'a ()>);

impl<'a, T: CubeType + Clone> Ref<'a, T, false> {
    /// See [`ComptimeValue::__alternative`].
    pub fn __alternative(&self, scope: &Scope) -> Copied<'a, T> {
        Copied(read(&**self, scope), PhantomData)
    }
}

impl<T: CubeType> Traced for Copied<'_, T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(self.0.walk(&other.0, walk), PhantomData)
    }
}

impl<'a, T: CubeType> Returned for Copied<'a, T> {
    type Value = Ref<'a, T, false>;

    fn __value(self) -> Self::Value {
        Ref::new(self.0)
    }
}

/// Another handle to `place`.
pub fn alias<T: Traced>(place: &T, scope: &Scope) -> T {
    Action::Alias.of(place, scope)
}

/// A constant variant, which a variable keeps as it is if it is `Clone`.
pub struct Held<T>(pub T);

impl<T: Clone> Held<T> {
    /// The comptime value.
    pub fn __held(self, _: &Scope) -> T {
        self.0
    }
}

/// A [`Held`] that is not `Clone`.
pub trait HeldAtRunTime<T: CubeType> {
    /// The runtime value.
    fn __held(self, scope: &Scope) -> T::ExpandType;
}

impl<T: CubeType> HeldAtRunTime<T> for Held<T> {
    fn __held(self, scope: &Scope) -> T::ExpandType {
        self.0.lift(scope)
    }
}
