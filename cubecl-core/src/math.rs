//! The methods of numbers and vectors. Each is one line of a table, which gives both the method
//! that generic code calls on the host and its expansion.

use crate::prelude::{__cube, CubePrimitive, CubeType, Scalar, cube};
use crate::trace::{Comparison, Expand, Tuple2};
use crate::{intrinsic, recipes};
use cubecl_ir::BinaryOp::{self, *};
use cubecl_ir::UnaryOp::{self, *};
use cubecl_ir::{Builder, Const, Elem, Kernel, Op, Value};

type Recipe<const N: usize> = fn(&mut Builder, [Value; N]) -> Value;

/// Runs `recipe` on each lane's constants, which a builder folds.
fn on_host<R: CubePrimitive, const N: usize>(
    operands: impl Fn(usize) -> [Const; N],
    recipe: impl Fn(&mut Builder, [Value; N]) -> Value,
) -> R {
    R::from_lanes(|lane| {
        let mut b = Builder::new(Kernel::new("", [1; 3], Elem::U64));
        let operands = operands(lane).map(|constant| b.constant(constant));
        let result = recipe(&mut b, operands);
        let kernel = b.finish();
        if let Some(Op::Assert(_, site, _)) = kernel.body.first().map(|inst| &inst.op) {
            panic!("{}", kernel[*site].cause);
        }
        kernel[result].constant.expect("a recipe folds on constants")
    })
}

fn unary(op: UnaryOp) -> impl Fn(&mut Builder, [Value; 1]) -> Value {
    move |b, [x]| b.unary(op, x)
}

fn binary(op: BinaryOp) -> impl Fn(&mut Builder, [Value; 2]) -> Value {
    move |b, [x, y]| recipes::binary(b, op, x, y)
}

fn saturating(op: BinaryOp) -> impl Fn(&mut Builder, [Value; 2]) -> Value {
    move |b, operands| recipes::saturating(b, op, operands)
}

fn to_infinity(op: Comparison) -> impl Fn(&mut Builder, [Value; 1]) -> Value {
    move |b, [x]| recipes::compare_to_infinity(b, x, op)
}

macro_rules! methods {
    ($(#[$trait_doc:meta])* $trait:ident $expansions:ident {
        $($(#[$doc:meta])* $name:ident($($arg:ident: $ty:ty),*) -> $output:ty = $recipe:expr;)*
    }) => {
        $(#[$trait_doc])*
        pub trait $trait: CubePrimitive {$(
            #[doc = concat!("`", stringify!($name), "` of each lane.")]
            $(#[$doc])*
            fn $name(self $(, $arg: $ty)*) -> $output {
                use crate::primitive::sealed::Lanes;
                on_host(|lane| [Lanes::lane(self, lane) $(, $arg.lane(lane))*], $recipe)
            }
        )*}

        /// Their expansions.
        #[cube(__expansions_only)]
        pub trait $expansions: CubePrimitive {$(
            fn $name(self $(, $arg: $ty)*) -> $output {
                intrinsic!(|scope| {
                    scope.map::<$output, _>([self.lanes(scope) $(, $arg.lanes(scope))*], $recipe)
                })
            }
        )*}

        impl<T: CubePrimitive> $expansions for T {}
    };
}

methods! {
    /// What `Ord` has too. It is not in the prelude, where it would make `a.min(b)` ambiguous.
    Ordered OrderedExpansions {
        min(other: Self) -> Self = binary(Min);
        max(other: Self) -> Self = binary(Max);
        clamp(min: Self, max: Self) -> Self = recipes::clamp;
    }
}

methods! {
    /// The methods of every number and vector of numbers, which mean what Rust's do.
    NumberMath NumberExpansions {
        abs() -> Self = recipes::abs;
        signum() -> Self = recipes::signum;
        div_euclid(divisor: Self) -> Self = recipes::div_euclid;
        rem_euclid(divisor: Self) -> Self = recipes::rem_euclid;
    }
}

methods! {
    /// The methods of integers and their vectors, which mean what Rust's do.
    IntMath IntExpansions {
        count_ones() -> Self::Count = unary(CountOnes);
        leading_zeros() -> Self::Count = unary(LeadingZeros);
        trailing_zeros() -> Self::Count = unary(TrailingZeros);
        ilog2() -> Self::Count = recipes::ilog2;
        is_power_of_two() -> Self::Mask = recipes::is_power_of_two;
        next_power_of_two() -> Self = recipes::next_power_of_two;
        reverse_bits() -> Self = unary(ReverseBits);
        rotate_left(amount: u32) -> Self = |b, operands| recipes::rotate(b, operands, Shl, Shr);
        rotate_right(amount: u32) -> Self = |b, operands| recipes::rotate(b, operands, Shr, Shl);
        wrapping_add(other: Self) -> Self = binary(Add);
        wrapping_sub(other: Self) -> Self = binary(Sub);
        wrapping_mul(other: Self) -> Self = binary(Mul);
        wrapping_neg() -> Self = recipes::wrapping_neg;
        wrapping_shl(amount: u32) -> Self = binary(Shl);
        wrapping_shr(amount: u32) -> Self = binary(Shr);
        saturating_add(other: Self) -> Self = saturating(Add);
        saturating_sub(other: Self) -> Self = saturating(Sub);
        saturating_mul(other: Self) -> Self = saturating(Mul);
        /// It is the high half of the full product.
        mul_hi(other: Self) -> Self = binary(MulHi);
        div_ceil(divisor: Self) -> Self = recipes::div_ceil;
        next_multiple_of(factor: Self) -> Self = recipes::next_multiple_of;
        is_multiple_of(factor: Self) -> Self::Mask = recipes::is_multiple_of;
        pow(exponent: u32) -> Self = recipes::pow;
    }
}

methods! {
    /// The methods of floats and their vectors, which mean what Rust's do.
    FloatMath FloatExpansions {
        floor() -> Self = unary(Floor);
        ceil() -> Self = unary(Ceil);
        trunc() -> Self = unary(Trunc);
        round() -> Self = unary(Round);
        round_ties_even() -> Self = unary(RoundEven);
        fract() -> Self = recipes::fract;
        recip() -> Self = recipes::recip;
        sqrt() -> Self = unary(Sqrt);
        /// It is `sqrt` and then `recip`, and one instruction under fast math.
        #[doc(alias = "inverse_sqrt")]
        rsqrt() -> Self = recipes::rsqrt;
        cbrt() -> Self = unary(Cbrt);
        exp() -> Self = unary(Exp);
        exp2() -> Self = unary(Exp2);
        exp_m1() -> Self = unary(ExpM1);
        ln() -> Self = unary(Ln);
        log2() -> Self = unary(Log2);
        log10() -> Self = unary(Log10);
        ln_1p() -> Self = unary(Ln1p);
        sin() -> Self = unary(Sin);
        cos() -> Self = unary(Cos);
        tan() -> Self = unary(Tan);
        asin() -> Self = unary(Asin);
        acos() -> Self = unary(Acos);
        atan() -> Self = unary(Atan);
        sinh() -> Self = unary(Sinh);
        cosh() -> Self = unary(Cosh);
        tanh() -> Self = unary(Tanh);
        asinh() -> Self = unary(Asinh);
        acosh() -> Self = unary(Acosh);
        atanh() -> Self = unary(Atanh);
        /// It is the error function.
        erf() -> Self = unary(Erf);
        atan2(x: Self) -> Self = binary(Atan2);
        hypot(other: Self) -> Self = binary(Hypot);
        powf(exponent: Self) -> Self = binary(Pow);
        powi(exponent: i32) -> Self = recipes::powi;
        mul_add(factor: Self, term: Self) -> Self = |b, [x, y, z]| b.fma(x, y, z);
        copysign(sign: Self) -> Self = recipes::copysign;
        is_nan() -> Self::Mask = to_infinity(Comparison::Gt);
        is_infinite() -> Self::Mask = to_infinity(Comparison::Eq);
        is_finite() -> Self::Mask = to_infinity(Comparison::Lt);
        is_sign_negative() -> Self::Mask = recipes::is_sign_negative;
    }
}

/// Expansions for the methods that only concrete types have.
#[cube(__expansions_only)]
pub trait ScalarExpansions: Scalar {
    fn to_bits(self) -> Self::Bits {
        Self::Bits::reinterpret(self)
    }

    fn from_bits(bits: Self::Bits) -> Self {
        Self::reinterpret(bits)
    }

    fn from_f32(value: f32) -> Self {
        Self::cast_from(value)
    }

    fn to_f32(self) -> f32 {
        f32::cast_from(self)
    }

    fn abs_diff(self, other: Self) -> Self::Bits {
        intrinsic!(|scope| {
            scope.map::<Self::Bits, 2>([self.lanes(scope), other.lanes(scope)], recipes::abs_diff)
        })
    }

    fn overflowing_add(self, other: Self) -> (Self, bool) {
        intrinsic!(|scope| overflowing(Add, self, other, scope))
    }

    fn overflowing_sub(self, other: Self) -> (Self, bool) {
        intrinsic!(|scope| overflowing(Sub, self, other, scope))
    }

    fn overflowing_mul(self, other: Self) -> (Self, bool) {
        intrinsic!(|scope| overflowing(Mul, self, other, scope))
    }
}

impl<T: Scalar> ScalarExpansions for T {}

fn overflowing<T: Scalar>(
    op: BinaryOp,
    x: Expand<T>,
    y: Expand<T>,
    scope: &__cube::Scope,
) -> <(T, bool) as CubeType>::ExpandType {
    let operands = [x.lanes(scope), y.lanes(scope)];
    let result = scope.map(operands.clone(), binary(op));
    Tuple2(result, scope.map(operands, |b, operands| recipes::overflows(b, op, operands)))
}

/// Every trait whose expansions a function's expansion may call without the user importing it.
pub(crate) mod expansions {
    pub use super::{
        FloatExpansions as _, IntExpansions as _, NumberExpansions as _, OrderedExpansions as _,
        ScalarExpansions as _,
    };
}

/// `then` if `condition` holds, else `otherwise`. Both are evaluated, and nothing branches.
#[cube]
pub fn select<T: CubePrimitive>(condition: bool, then: T, otherwise: T) -> T {
    intrinsic!(if condition { then } else { otherwise }, |scope| {
        let operands = [condition.lanes(scope), then.lanes(scope), otherwise.lanes(scope)];
        scope.map::<T, 3>(operands, |b, [condition, x, y]| b.select(condition, x, y))
    })
}

/// `a * b + c`. For floats it is the device's fused multiply-add; only fast math fuses others.
#[cube]
pub fn fma<T: NumberMath>(a: T, b: T, c: T) -> T {
    intrinsic!(on_host(|lane| [a, b, c].map(|x| x.lane(lane)), MULTIPLY_ADD), |scope| {
        scope.map::<T, 3>([a, b, c].map(|x| x.lanes(scope)), MULTIPLY_ADD)
    })
}

const MULTIPLY_ADD: Recipe<3> = |b, [x, y, z]| {
    if b.elem(x).is_float() {
        return b.fma(x, y, z);
    }
    let product = b.binary(Mul, x, y);
    b.binary(Add, product, z)
};
