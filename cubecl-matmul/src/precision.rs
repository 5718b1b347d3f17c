//! The types that a product goes through.

use crate::source::Right;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;
use cubecl_core::{Elem, TensorHandle};
use cubecl_quant::QuantizedTensor;

/// The types that a product goes through.
///
/// `f32`, `f16` and `bf16` keep their own type and sum in `f32`. `tf32` takes and gives `f32`, and
/// lets tensor cores keep only the operands' first ten bits of mantissa, rounded or cut as the plan
/// has it. `e4m3` and `e5m2` sum in `f32`, and `i8` and `u8` sum in `i32`, and give that. A tuple of four types names each one in order:
/// `(f16, f16, f32, f32)` multiplies `f16` into `f32`. No other type can implement it.
pub trait MatmulPrecision: sealed::Sealed + 'static {
    /// The left operand's elements, and the right one's unless that has a [type of its own](RightOperand).
    type Input: Numeric;
    /// What they are converted to for multiplying.
    type Stage: Numeric;
    /// What their products are added in.
    type Accumulator: Numeric;
    /// The result's elements.
    type Output: Numeric;
}

/// The second type of a [`Matmul`](crate::Matmul), which says what its right operand is: a tensor of a
/// precision's input, or [`Quantized`]. No other type can implement it.
///
/// `Matmul::<f32, f16>` multiplies `f32` by `f16`, and `Matmul::<f16, i8>` `f16` by `i8`. Elements are converted to the
/// first type's [stage](MatmulPrecision::Stage) as they are loaded. A stage of the left input's type must hold their every value, so
/// `u8` by `i8` is `Matmul::<(u8, i16, i32, i32), i8>`.
pub trait RightOperand: sealed::Operand<<Self as RightOperand>::Tensor> + 'static {
    /// The operand.
    type Tensor;
}

/// The [`RightOperand`] that is the [`transpose`](QuantizedTensor::transpose) of a [`QuantizedTensor`].
#[derive(Debug)]
pub enum Quantized {}

impl<P: MatmulPrecision<Input: Element>> RightOperand for P {
    type Tensor = TensorHandle<P::Input>;
}

impl RightOperand for Quantized {
    type Tensor = QuantizedTensor;
}

mod sealed {
    pub trait Sealed {}

    pub trait Operand<T> {
        fn erased(tensor: &T) -> super::Right<'_>;
    }
}

impl<P: MatmulPrecision<Input: Element>> sealed::Operand<TensorHandle<P::Input>> for P {
    fn erased(tensor: &TensorHandle<P::Input>) -> Right<'_> {
        Right::Plain(tensor.raw())
    }
}

impl sealed::Operand<QuantizedTensor> for Quantized {
    fn erased(tensor: &QuantizedTensor) -> Right<'_> {
        Right::Quantized(tensor)
    }
}

macro_rules! precisions {
    ($([$($generics:tt)*] $name:ty = $input:ty, $stage:ty, $accumulator:ty, $output:ty;)*) => {$(
        impl<$($generics)*> sealed::Sealed for $name {}

        impl<$($generics)*> MatmulPrecision for $name {
            type Input = $input;
            type Stage = $stage;
            type Accumulator = $accumulator;
            type Output = $output;
        }
    )*};
}

precisions! {
    [] f32 = f32, f32, f32, f32;
    [] tf32 = f32, tf32, f32, f32;
    [] f16 = f16, f16, f32, f16;
    [] bf16 = bf16, bf16, f32, bf16;
    [] e4m3 = e4m3, e4m3, f32, f32;
    [] e5m2 = e5m2, e5m2, f32, f32;
    [] i8 = i8, i8, i32, i32;
    [] u8 = u8, u8, i32, i32;
    [I: Numeric, S: Numeric, A: Numeric, O: Numeric] (I, S, A, O) = I, S, A, O;
}

/// A [`MatmulPrecision`] as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Precision {
    pub input: Elem,
    pub stage: Elem,
    pub accumulator: Elem,
    pub output: Elem,
}

impl Precision {
    pub fn of<P: MatmulPrecision>() -> Self {
        Self {
            input: elem_of::<P::Input>(),
            stage: elem_of::<P::Stage>(),
            accumulator: elem_of::<P::Accumulator>(),
            output: elem_of::<P::Output>(),
        }
    }
}

/// Whether every value of the `narrow` type is one of the `wide`.
pub(crate) fn holds(wide: Elem, narrow: Elem) -> bool {
    // The significant bits, and those of the exponent.
    let bits = |elem: Elem| match elem {
        Elem::E4M3 => (4, 4),
        Elem::E5M2 => (3, 5),
        Elem::F16 => (11, 5),
        Elem::BF16 => (8, 8),
        Elem::TF32 => (11, 8),
        Elem::F32 => (24, 8),
        Elem::F64 => (53, 11),
        _ => (elem.bits() - u32::from(elem.is_signed()), 0),
    };
    let has_sign = wide.is_float() || wide.is_signed() || !narrow.is_signed();
    has_sign && bits(wide).0 >= bits(narrow).0 && bits(wide).1 >= bits(narrow).1
}
