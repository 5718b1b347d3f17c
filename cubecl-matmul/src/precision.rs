//! The types that a product goes through.

use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;

/// The types that a product goes through.
///
/// `f32`, `f16` and `bf16` keep their own type and sum in `f32`. `tf32` takes and gives `f32`, and
/// lets tensor cores keep only the operands' first ten bits of mantissa, rounded or cut as the plan
/// has it. `i8` sums in `i32` and gives that. A tuple of four types names each one in order:
/// `(f16, f16, f32, f32)` multiplies `f16` into `f32`. No other type can implement it.
pub trait MatmulPrecision: sealed::Sealed + 'static {
    /// The operands' elements.
    type Input: Numeric;
    /// What they are converted to for multiplying.
    type Stage: Numeric;
    /// What their products are added in.
    type Accumulator: Numeric;
    /// The result's elements.
    type Output: Numeric;
}

mod sealed {
    pub trait Sealed {}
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
    [] i8 = i8, i8, i32, i32;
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
