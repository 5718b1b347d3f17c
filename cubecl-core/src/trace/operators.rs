//! Arithmetic operators and casts. One whose operands are all comptime gives a comptime value.
//!
//! Numbers have one `impl` for all their types, so that rustc can choose it before it knows a literal's.

use super::{CubeType, Expand, Expanded, Lanes, Pass, Place, Ref, Scope, assign};
use crate::prelude::{CubePrimitive, Scalar, Size, Vector};
use crate::recipes;
use cubecl_ir::{BinaryOp, UnaryOp, eval};
use std::marker::PhantomData;

/// A type for each operator, named after its trait.
#[allow(missing_docs)]
pub mod op {
    use super::{BinaryOp, PhantomData, UnaryOp};

    /// An operator whose operands have one type, if they are numbers.
    pub struct Arithmetic<O>(PhantomData<O>);
    /// One whose right operand is any integer.
    pub struct Shift<O>(PhantomData<O>);

    pub trait Operator<Op> {
        const OP: Op;
    }

    macro_rules! operators {
        ($($name:ident = $family:ident<$op:ident>),*) => {
            mod each {$(
                pub struct $op;

                impl super::Operator<super::BinaryOp> for $op {
                    const OP: super::BinaryOp = super::BinaryOp::$op;
                }
            )*}
            $(pub type $name = $family<each::$op>;)*
        };
    }

    operators!(
        Add = Arithmetic<Add>, Sub = Arithmetic<Sub>, Mul = Arithmetic<Mul>, Div = Arithmetic<Div>,
        Rem = Arithmetic<Rem>, BitAnd = Arithmetic<And>, BitOr = Arithmetic<Or>,
        BitXor = Arithmetic<Xor>, Shl = Shift<Shl>, Shr = Shift<Shr>
    );

    pub struct Neg;
    pub struct Not;

    impl Operator<UnaryOp> for Neg {
        const OP: UnaryOp = UnaryOp::Neg;
    }

    impl Operator<UnaryOp> for Not {
        const OP: UnaryOp = UnaryOp::Not;
    }
}

use op::{Arithmetic, Operator, Shift};

/// An operand that is passed by value, and whether it is comptime.
pub struct Owned<const KNOWN: bool>;

/// An operand that is a runtime reference.
pub struct Borrowed;

/// A comptime operand.
pub struct Known<T>(pub(crate) T);

/// A runtime operand, or what it refers to.
pub struct Computed<T: CubeType + ?Sized, By = Owned<false>>(
    pub T::ExpandType,
    pub PhantomData<By>,
);

/// An operand's use in arithmetic, a cast or an index.
pub struct Computes;

/// What an operator takes. Expanded types are not `Clone`, so one `impl` covers every comptime value.
#[diagnostic::on_unimplemented(message = "a kernel has no operators for this type")]
pub trait Operand<Use = Computes> {
    /// [`Known`] or [`Computed`].
    type Form;

    /// Converts.
    fn form(self, scope: &Scope) -> Self::Form;
}

impl<T: Clone> Operand for T {
    type Form = Known<T>;

    fn form(self, _: &Scope) -> Known<T> {
        Known(self)
    }
}

/// Makes a type's expanded form an operand.
#[doc(hidden)]
#[macro_export]
macro_rules! expanded_operand {
    ([$($generics:tt)*] $ty:ty => $expand:ty $(where $($bounds:tt)*)?) => {
        impl<$($generics)* __Use> $crate::__cube::Operand<__Use> for $expand $(where $($bounds)*)? {
            type Form = $crate::__cube::Computed<$ty>;

            fn form(self, _: &$crate::__cube::Scope) -> Self::Form {
                $crate::__cube::Computed(self, ::core::marker::PhantomData)
            }
        }
    };
}

expanded_operand!([T: CubePrimitive,] T => Expand<T>);

impl<T: CubeType + ?Sized, Use, const MUT: bool> Operand<Use> for Ref<'_, T, MUT> {
    type Form = Computed<T, Borrowed>;

    fn form(self, _: &Scope) -> Self::Form {
        Computed(self.referent(), PhantomData)
    }
}

/// The operator `O`, of this and an `R`, which are passed as `A` and `B` say.
#[diagnostic::on_unimplemented(
    message = "a kernel does not have this operator for a `{Self}` and a `{R}`",
    label = "its `impl` needs `#[cube]`",
    note = "wrap an operation on comptime values of other types in `comptime!`"
)]
pub trait Operation<O, R: CubeType, A, B>: CubeType + Sized {
    /// The result of runtime operands.
    type Traced;

    /// Applies it, unless control does not come back.
    fn trace(a: Self::ExpandType, b: R::ExpandType, scope: &Scope) -> Option<Self::Traced>;
}

/// The same, of comptime operands. For `-` and `!`, `R` is `()`.
#[diagnostic::on_unimplemented(
    message = "a kernel does not have this operator for a `{Self}`",
    label = "its `impl` needs `#[cube]`",
    note = "wrap an operation on comptime values of other types in `comptime!`"
)]
pub trait KnownOperation<O, R> {
    /// The result.
    type Output;

    /// Applies it.
    fn compute(self, other: R, scope: &Scope) -> Self::Output;
}

/// `op` of each pair of lanes, where a scalar stands for all of its side's.
fn on_lanes(op: BinaryOp, a: &Place, b: &Place, scope: &Scope) -> Lanes {
    let (a, b) = (a.load(scope), b.load(scope));
    let pairs = (0..a.len().max(b.len())).map(|lane| (a[lane % a.len()], b[lane % b.len()]));
    scope.build(|b| pairs.map(|(x, y)| recipes::binary(b, op, x, y)).collect())
}

/// Joins two conditions of a pattern.
pub fn join(op: BinaryOp, a: impl Pass<bool>, b: impl Pass<bool>, scope: &Scope) -> Expand<bool> {
    Expand::new(on_lanes(op, &a.pass(scope).0, &b.pass(scope).0, scope))
}

macro_rules! operations {
    ($([$($generics:tt)*] $op:ty: $a:ty, $b:ty, $by_a:ty, $by_b:ty => $output:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<O: Operator<BinaryOp>, $($generics)*> Operation<$op, $b, $by_a, $by_b> for $a {
            type Traced = Expand<$output>;

            fn trace(
                a: Self::ExpandType,
                b: <$b as CubeType>::ExpandType,
                scope: &Scope,
            ) -> Option<Self::Traced> {
                Some(Expand::new(on_lanes(O::OP, &a.0, &b.0, scope)))
            }
        }
    )*};
}

operations! {
    [T: CubePrimitive, A, B] Arithmetic<O>: T, T, A, B => T;
    [T: Scalar, N: Size, A, B] Arithmetic<O>: Vector<T, N>, T, A, B => Vector<T, N>;
    [T: Scalar, N: Size, A, B] Arithmetic<O>: T, Vector<T, N>, A, B => Vector<T, N>;
    [T: CubePrimitive, U: CubePrimitive, A, B] Shift<O>: T, U, A, B => T;
    // A comptime reference, such as an item of a constant table.
    [T: Scalar, B] Arithmetic<O>: &T, T, Owned<true>, B => T;
    [T: Scalar, A] Arithmetic<O>: T, &T, A, Owned<true> => T;
}

/// Through the builder, so that dividing by zero faults only if the kernel gets here.
fn fold<T: Scalar, U: Scalar>(op: BinaryOp, x: &T, y: &U, scope: &Scope) -> T {
    let (x, y) = (x.lane(0), y.lane(0));
    let result = scope.build(|b| {
        let (x, y) = (b.constant(x), b.constant(y));
        let result = recipes::binary(b, op, x, y);
        b.kernel[result].constant
    });
    T::from_lanes(|_| result.unwrap_or(x))
}

macro_rules! known_operations {
    ($([$($generics:tt)*] $op:ty: $a:ty, $b:ty => $right:ty;)*) => {$(
        impl<O: Operator<BinaryOp>, T: Scalar, $($generics)*> KnownOperation<$op, $b> for $a {
            type Output = T;

            fn compute(self, other: $b, scope: &Scope) -> T {
                fold::<T, $right>(O::OP, &self, &other, scope)
            }
        }
    )*};
}

known_operations! {
    [] Arithmetic<O>: T, T => T;
    [] Arithmetic<O>: &T, T => T;
    [] Arithmetic<O>: T, &T => T;
    [U: Scalar] Shift<O>: T, U => U;
}

/// An operand's form, as a runtime value.
pub trait Lift {
    /// Its type.
    type Source: CubeType + ?Sized;
    /// How it is passed.
    type By;

    /// Converts.
    fn lift(self, scope: &Scope) -> <Self::Source as CubeType>::ExpandType;
}

impl<T: CubeType> Lift for Known<T> {
    type Source = T;
    type By = Owned<true>;

    fn lift(self, scope: &Scope) -> T::ExpandType {
        self.0.lift(scope)
    }
}

impl<T: CubeType + ?Sized, By> Lift for Computed<T, By> {
    type Source = T;
    type By = By;

    fn lift(self, _: &Scope) -> T::ExpandType {
        self.0
    }
}

/// The forms of a binary operator's operands.
#[diagnostic::on_unimplemented(
    message = "a kernel does not have this operator for these operands",
    label = "its `impl` needs `#[cube]`"
)]
pub trait Apply<O, B> {
    /// The result.
    type Output;

    /// Applies the operator.
    fn apply(self, other: B, scope: &Scope) -> Option<Self::Output>;
}

impl<O, T: KnownOperation<O, U>, U> Apply<O, Known<U>> for Known<T> {
    type Output = T::Output;

    fn apply(self, other: Known<U>, scope: &Scope) -> Option<T::Output> {
        Some(self.0.compute(other.0, scope))
    }
}

macro_rules! forms {
    ($([$($generics:tt)*] $a:ty, $b:ty, $by_a:ty, $by_b:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<O, T: Operation<O, U, $by_a, $by_b>, U: CubeType, $($generics)*> Apply<O, $b> for $a {
            type Output = T::Traced;

            fn apply(self, other: $b, scope: &Scope) -> Option<T::Traced> {
                T::trace(Lift::lift(self, scope), Lift::lift(other, scope), scope)
            }
        }
    )*};
}

forms! {
    [B] Known<T>, Computed<U, B>, Owned<true>, B;
    [A] Computed<T, A>, Known<U>, A, Owned<true>;
    [A, B] Computed<T, A>, Computed<U, B>, A, B;
}

/// `a op b`.
pub fn binary<O, A: Operand, B: Operand>(
    a: A,
    b: B,
    scope: &Scope,
) -> Option<<A::Form as Apply<O, B::Form>>::Output>
where
    A::Form: Apply<O, B::Form>,
{
    a.form(scope).apply(b.form(scope), scope)
}

/// The assigning form of the operator `O`, with an `R` that is passed as `B` says.
#[diagnostic::on_unimplemented(
    message = "a kernel does not have this operator for a `{Self}` and a `{R}`",
    label = "its `impl` needs `#[cube]`"
)]
pub trait Assignment<O, R: CubeType, B>: CubeType {
    /// Applies it, unless control does not come back.
    fn update(place: &Self::ExpandType, value: R::ExpandType, scope: &Scope) -> Option<()>;
}

#[diagnostic::do_not_recommend]
impl<O, T, R: CubeType, B> Assignment<O, R, B> for T
where
    T: CubePrimitive + Operation<O, R, Owned<false>, B, Traced = Expand<T>>,
{
    fn update(place: &Expand<T>, value: R::ExpandType, scope: &Scope) -> Option<()> {
        assign(place, T::trace(Expand::at(place.0.clone()), value, scope)?, scope);
        Some(())
    }
}

/// `place op= value`.
pub fn compound<O, P, B, R, By>(place: &P, value: B, scope: &Scope) -> Option<()>
where
    P: Expanded<Source: Assignment<O, R, By, ExpandType = P>>,
    B: Operand<Form: Lift<Source = R, By = By>>,
    R: CubeType,
{
    P::Source::update(place, Lift::lift(value.form(scope), scope), scope)
}

/// `-` or `!` of this, which is passed as `A` says.
#[diagnostic::on_unimplemented(
    message = "a kernel does not have this operator for a `{Self}`",
    label = "its `impl` needs `#[cube]`"
)]
pub trait Unary<O, A>: CubeType {
    /// The result.
    type Traced;

    /// Applies it, unless control does not come back.
    fn unary(a: Self::ExpandType, scope: &Scope) -> Option<Self::Traced>;
}

#[diagnostic::do_not_recommend]
impl<O: Operator<UnaryOp>, T: CubePrimitive, A> Unary<O, A> for T {
    type Traced = Expand<T>;

    fn unary(a: Expand<T>, scope: &Scope) -> Option<Expand<T>> {
        Some(scope.map([a.lanes(scope)], |b, [x]| b.unary(O::OP, x)))
    }
}

macro_rules! known_unary_operations {
    ($($op:ident)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Scalar> KnownOperation<op::$op, ()> for T {
            type Output = T;

            fn compute(self, (): (), _: &Scope) -> T {
                T::from_lanes(|_| eval::unary(UnaryOp::$op, self.lane(0)))
            }
        }
    )*};
}

known_unary_operations!(Neg Not);

impl<O, T: KnownOperation<O, ()>> Apply<O, ()> for Known<T> {
    type Output = T::Output;

    fn apply(self, (): (), scope: &Scope) -> Option<T::Output> {
        Some(self.0.compute((), scope))
    }
}

#[diagnostic::do_not_recommend]
impl<O, T: Unary<O, A>, A> Apply<O, ()> for Computed<T, A> {
    type Output = T::Traced;

    fn apply(self, (): (), scope: &Scope) -> Option<T::Traced> {
        T::unary(self.0, scope)
    }
}

/// `-a` or `!a`.
pub fn unary<O, A: Operand<Form: Apply<O, ()>>>(
    a: A,
    scope: &Scope,
) -> Option<<A::Form as Apply<O, ()>>::Output> {
    a.form(scope).apply((), scope)
}

/// A type that `as` takes.
#[diagnostic::on_unimplemented(
    message = "a kernel casts numbers, and `CubeType` enums without fields",
    note = "wrap a cast of another comptime value in `comptime!`"
)]
pub trait Castable: CubeType {
    /// `self as T`.
    fn cast<T: Scalar>(self) -> T;

    /// The same, of a runtime value.
    fn trace_cast<T: Scalar>(value: Self::ExpandType, scope: &Scope) -> Expand<T>;
}

impl<S: Scalar> Castable for S {
    fn cast<T: Scalar>(self) -> T {
        T::cast_from(self)
    }

    fn trace_cast<T: Scalar>(value: Expand<S>, scope: &Scope) -> Expand<T> {
        scope.map([value.lanes(scope)], |b, [x]| b.cast(x, scope.elem::<T>()))
    }
}

/// The form of an operand of `as`.
pub trait Cast {
    /// A `T` that is comptime if this is.
    type As<T>;

    /// `self as T`.
    fn cast<T: Scalar>(self, scope: &Scope) -> Self::As<T>;
}

impl<S: Castable> Cast for Known<S> {
    type As<T> = T;

    fn cast<T: Scalar>(self, _: &Scope) -> T {
        self.0.cast()
    }
}

impl<S: Castable> Cast for Computed<S> {
    type As<T> = Expand<T>;

    fn cast<T: Scalar>(self, scope: &Scope) -> Expand<T> {
        S::trace_cast(self.0, scope)
    }
}

/// `a as T`.
pub fn cast<T: Scalar, A: Operand<Form: Cast>>(a: A, scope: &Scope) -> <A::Form as Cast>::As<T> {
    a.form(scope).cast(scope)
}
