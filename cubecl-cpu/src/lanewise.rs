//! Tight loops for the common operations on up to 32 bits. Each agrees with `cubecl_ir::eval`.

use crate::program::Scalar;
use cubecl_ir::Elem::{self, *};
use cubecl_ir::{BinaryOp, CompareOp, UnaryOp};
use half::{bf16, f16};

/// Fills a row from up to three others of its length.
pub(crate) type Loop = fn(&mut [u32], [&[u32]; 3]);

/// A [`Loop`] that views each operand's word as a type, and stores the word of `$body`.
macro_rules! each {
    (|$a:ident: $ta:ty| $body:expr) => {
        each!(|$a: $ta, _b: u32, _c: u32| $body)
    };
    (|$a:ident: $ta:ty, $b:ident: $tb:ty| $body:expr) => {
        each!(|$a: $ta, $b: $tb, _c: u32| $body)
    };
    (|$a:ident: $ta:ty, $b:ident: $tb:ty, $c:ident: $tc:ty| $body:expr) => {
        |results: &mut [u32], operands: [&[u32]; 3]| {
            map(results, operands, |$a: $ta, $b: $tb, $c: $tc| $body)
        }
    };
}

#[inline(always)]
fn map<A: Word, B: Word, C: Word, R: Word>(
    results: &mut [u32],
    [a, b, c]: [&[u32]; 3],
    f: impl Fn(A, B, C) -> R,
) {
    for (((result, &a), &b), &c) in results.iter_mut().zip(a).zip(b).zip(c) {
        *result = f(A::from_word(a), B::from_word(b), C::from_word(c)).to_word();
    }
}

/// A type that one word of a register holds.
trait Word {
    fn from_word(word: u32) -> Self;
    fn to_word(self) -> u32;
}

macro_rules! words {
    ($($ty:ty: |$word:ident| $from:expr, |$value:ident| $to:expr;)*) => {$(
        impl Word for $ty {
            #[inline(always)]
            fn from_word($word: u32) -> Self {
                $from
            }

            #[inline(always)]
            fn to_word(self) -> u32 {
                let $value = self;
                $to
            }
        }
    )*};
}

words! {
    u32: |word| word, |value| value;
    i32: |word| word as i32, |value| value as u32;
    f32: |word| f32::from_bits(word), |value| value.to_bits();
    bool: |word| word != 0, |value| value.into();
    f16: |word| f16::from_bits(word as u16), |value| value.to_bits().into();
    bf16: |word| bf16::from_bits(word as u16), |value| value.to_bits().into();
}

pub(crate) const COPY: Loop = |results, [a, ..]| results.copy_from_slice(a);
pub(crate) const SELECT: Loop =
    each!(|condition: bool, a: u32, b: u32| if condition { a } else { b });

/// The loop for `op` on operands of type `from` with a result of type `to`, if it has one.
pub(crate) fn find(op: Scalar, from: Elem, to: Elem) -> Option<Loop> {
    match op {
        _ if from.size() > 4 || to.size() > 4 => None,
        Scalar::Unary(op) => unary(op, from),
        Scalar::Binary(op) => binary(op, from),
        Scalar::Compare(op) => compare(op, from),
        Scalar::Dp4a => None,
        Scalar::Fma => (from == F32).then(fma),
        Scalar::Cast => cast(from, to),
    }
}

fn unary(op: UnaryOp, elem: Elem) -> Option<Loop> {
    use UnaryOp::*;
    Some(match (op, elem) {
        (Not, Bool) => each!(|a: bool| !a),
        (Not, I32 | U32) => each!(|a: u32| !a),
        (Neg, I32 | U32) => each!(|a: u32| a.wrapping_neg()),
        (Neg, F32) => each!(|a: f32| -a),
        (Abs, F32) => each!(|a: f32| a.abs()),
        (Sqrt, F32) => each!(|a: f32| a.sqrt()),
        _ => return None,
    })
}

fn binary(op: BinaryOp, elem: Elem) -> Option<Loop> {
    use BinaryOp::*;
    Some(match (op, elem) {
        (And, _) => each!(|a: u32, b: u32| a & b),
        (Or, _) => each!(|a: u32, b: u32| a | b),
        (Xor, _) => each!(|a: u32, b: u32| a ^ b),
        (Add, I32 | U32) => each!(|a: u32, b: u32| a.wrapping_add(b)),
        (Sub, I32 | U32) => each!(|a: u32, b: u32| a.wrapping_sub(b)),
        (Mul, I32 | U32) => each!(|a: u32, b: u32| a.wrapping_mul(b)),
        (Shl, I32 | U32) => each!(|a: u32, b: u32| a.wrapping_shl(b)),
        (Shr, U32) => each!(|a: u32, b: u32| a.wrapping_shr(b)),
        (Shr, I32) => each!(|a: i32, b: u32| a.wrapping_shr(b)),
        (MulHi, U32) => each!(|a: u32, b: u32| a.carrying_mul(b, 0).1),
        (Div, U32) => each!(|a: u32, b: u32| a.checked_div(b).unwrap_or(0)),
        (Div, I32) => each!(|a: i32, b: i32| if b == 0 { 0 } else { a.wrapping_div(b) }),
        (Rem, U32) => each!(|a: u32, b: u32| a.checked_rem(b).unwrap_or(0)),
        (Min, U32) => each!(|a: u32, b: u32| a.min(b)),
        (Max, U32) => each!(|a: u32, b: u32| a.max(b)),
        (Min, I32) => each!(|a: i32, b: i32| a.min(b)),
        (Max, I32) => each!(|a: i32, b: i32| a.max(b)),
        (Add, F32) => each!(|a: f32, b: f32| a + b),
        (Sub, F32) => each!(|a: f32, b: f32| a - b),
        (Mul, F32) => each!(|a: f32, b: f32| a * b),
        (Div, F32) => each!(|a: f32, b: f32| a / b),
        _ => return None,
    })
}

fn compare(op: CompareOp, elem: Elem) -> Option<Loop> {
    use CompareOp::*;
    Some(match (op, elem) {
        (Eq, F32) => each!(|a: f32, b: f32| a == b),
        (Ne, F32) => each!(|a: f32, b: f32| a != b),
        (Lt, F32) => each!(|a: f32, b: f32| a < b),
        (Le, F32) => each!(|a: f32, b: f32| a <= b),
        _ if elem.is_float() => return None,
        (Eq, _) => each!(|a: u32, b: u32| a == b),
        (Ne, _) => each!(|a: u32, b: u32| a != b),
        (Lt, I32) => each!(|a: i32, b: i32| a < b),
        (Le, I32) => each!(|a: i32, b: i32| a <= b),
        _ if elem.is_signed() => return None,
        (Lt, _) => each!(|a: u32, b: u32| a < b),
        (Le, _) => each!(|a: u32, b: u32| a <= b),
    })
}

fn cast(from: Elem, to: Elem) -> Option<Loop> {
    Some(match (from, to) {
        (Bool | U8 | U16 | U32 | I32, U32 | I32) => COPY,
        (U32, F32) => each!(|a: u32| a as f32),
        (I32, F32) => each!(|a: i32| a as f32),
        (F32, U32) => each!(|a: f32| a as u32),
        (F32, I32) => each!(|a: f32| a as i32),
        (F16, F32) => each!(|a: f16| a.to_f32()),
        (BF16, F32) => each!(|a: bf16| a.to_f32()),
        (F32, F16) => each!(|a: f32| f16::from_f32(a)),
        (F32, BF16) => each!(|a: f32| bf16::from_f32(a)),
        _ => return None,
    })
}

fn fma() -> Loop {
    // Baseline x86-64 has no FMA instruction, so each lane would be a library call.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        #[target_feature(enable = "fma")]
        fn native(results: &mut [u32], operands: [&[u32]; 3]) {
            map(results, operands, f32::mul_add);
        }
        // SAFETY: the processor has the feature.
        return |results, operands| unsafe { native(results, operands) };
    }
    each!(|a: f32, b: f32, c: f32| a.mul_add(b, c))
}
