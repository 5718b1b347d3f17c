//! Operations on scalars.

use super::writer::ids;
use super::{Generator, Refusal};
use cubecl_ir::{BinaryOp, CompareOp, Elem, UnaryOp, Value};
use rspirv::spirv::{
    Capability, Decoration, GlslStd450Op as Glsl, Op as Spv, PackedVectorFormat, Word,
};

/// The one of three instructions that suits a number type.
pub(crate) fn by_kind<T>(elem: Elem, float: T, signed: T, unsigned: T) -> T {
    match elem {
        _ if elem.is_float() => float,
        _ if elem.is_signed() => signed,
        _ => unsigned,
    }
}

impl Generator<'_> {
    pub(super) fn unary(&mut self, op: UnaryOp, a: Value) -> Result<Word, Refusal> {
        use UnaryOp::*;
        let elem = self.kernel[a].elem;
        let function = match (op, elem) {
            (Neg, _) if elem.is_float() => return self.float_op(Spv::FNegate, elem, &[a]),
            (Neg, _) => return self.apply(Spv::SNegate, elem, &[a]),
            (Not, Elem::Bool) => return self.apply(Spv::LogicalNot, elem, &[a]),
            (Not, _) => return self.apply(Spv::Not, elem, &[a]),
            (CountOnes, Elem::U32) => return self.apply(Spv::BitCount, elem, &[a]),
            (ReverseBits, Elem::U32) => return self.apply(Spv::BitReverse, elem, &[a]),
            // Both searches give all ones when no bit is set, which comes out as 32.
            (LeadingZeros, Elem::U32) => {
                let operands = [self.out.constant(31u32)?, self.call(Glsl::FindUMsb, elem, &[a])?];
                return self.scalar_op(Spv::ISub, elem, &operands);
            }
            (TrailingZeros, Elem::U32) => {
                let operands = [self.call(Glsl::FindILsb, elem, &[a])?, self.out.constant(32u32)?];
                let ty = self.out.scalar(elem)?;
                return Ok(self.out.call(Glsl::UMin, ty, &operands));
            }
            (Abs, _) if elem.is_float() => Glsl::FAbs,
            (Floor, _) => Glsl::Floor,
            (Ceil, _) => Glsl::Ceil,
            (Trunc, _) => Glsl::Trunc,
            (RoundEven, _) => Glsl::RoundEven,
            (Sqrt, _) => Glsl::Sqrt,
            (Exp, Elem::F32) => Glsl::Exp,
            (Exp2, Elem::F32) => Glsl::Exp2,
            (Log2, Elem::F32) => Glsl::Log2,
            (Sin, Elem::F32) => Glsl::Sin,
            (Cos, Elem::F32) => Glsl::Cos,
            _ => return Err(Refusal::of(format_args!("{op:?} on {elem}"))),
        };
        self.call(function, elem, &[a])
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Result<Word, Refusal> {
        use BinaryOp::*;
        let elem = self.kernel[a].elem;
        let instruction = match (op, elem) {
            (And, Elem::Bool) => Spv::LogicalAnd,
            (Or, Elem::Bool) => Spv::LogicalOr,
            (Xor, Elem::Bool) => Spv::LogicalNotEqual,
            (Add, _) => by_kind(elem, Spv::FAdd, Spv::IAdd, Spv::IAdd),
            (Sub, _) => by_kind(elem, Spv::FSub, Spv::ISub, Spv::ISub),
            (Mul, _) => by_kind(elem, Spv::FMul, Spv::IMul, Spv::IMul),
            (Div, _) => by_kind(elem, Spv::FDiv, Spv::SDiv, Spv::UDiv),
            (Rem, Elem::U32 | Elem::U64) => Spv::UMod,
            (And, _) => Spv::BitwiseAnd,
            (Or, _) => Spv::BitwiseOr,
            (Xor, _) => Spv::BitwiseXor,
            (Shl, _) => Spv::ShiftLeftLogical,
            (Shr, _) if elem.is_signed() => Spv::ShiftRightArithmetic,
            (Shr, _) => Spv::ShiftRightLogical,
            (Min, _) => {
                return self.call(by_kind(elem, Glsl::NMin, Glsl::SMin, Glsl::UMin), elem, &[a, b]);
            }
            (Max, _) => {
                return self.call(by_kind(elem, Glsl::NMax, Glsl::SMax, Glsl::UMax), elem, &[a, b]);
            }
            (MulHi, Elem::U32 | Elem::U64) => {
                let half = self.out.scalar(elem)?;
                let halves = self.out.declare(Spv::TypeStruct, None, ids([half, half]));
                let operands = ids(self.operands(&[a, b])?);
                let product = self.out.value(Spv::UMulExtended, halves, operands);
                return self.extract(product, 1, elem);
            }
            _ => return Err(Refusal::of(format_args!("{op:?} on {elem}"))),
        };
        match elem.is_float() {
            true => self.float_op(instruction, elem, &[a, b]),
            false => self.apply(instruction, elem, &[a, b]),
        }
    }

    /// Float arithmetic that the driver is free to fuse and reorder.
    pub(super) fn fast_binary(
        &mut self,
        op: BinaryOp,
        a: Value,
        b: Value,
    ) -> Result<Word, Refusal> {
        let instruction = match op {
            BinaryOp::Add => Spv::FAdd,
            BinaryOp::Sub => Spv::FSub,
            BinaryOp::Mul => Spv::FMul,
            BinaryOp::Div => Spv::FDiv,
            _ => return Err(Refusal::of(format_args!("an approximate {op:?}"))),
        };
        self.apply(instruction, Elem::F32, &[a, b])
    }

    pub(super) fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Result<Word, Refusal> {
        use CompareOp::*;
        let elem = self.kernel[a].elem;
        let instruction = match (op, elem) {
            (Eq, Elem::Bool) => Spv::LogicalEqual,
            (Ne, Elem::Bool) => Spv::LogicalNotEqual,
            (_, Elem::Bool) => return Err(Refusal::of(format_args!("{op:?} on bool"))),
            (Eq, _) => by_kind(elem, Spv::FOrdEqual, Spv::IEqual, Spv::IEqual),
            (Ne, _) => by_kind(elem, Spv::FUnordNotEqual, Spv::INotEqual, Spv::INotEqual),
            (Lt, _) => by_kind(elem, Spv::FOrdLessThan, Spv::SLessThan, Spv::ULessThan),
            (Le, _) => {
                by_kind(elem, Spv::FOrdLessThanEqual, Spv::SLessThanEqual, Spv::ULessThanEqual)
            }
        };
        self.apply(instruction, Elem::Bool, &[a, b])
    }

    pub(super) fn fma(&mut self, operands: [Value; 3], elem: Elem) -> Result<Word, Refusal> {
        if self.target.fuses.contains(elem) {
            self.out.require(Capability::FMAKHR);
            return self.float_op(Spv::FmaKHR, elem, &operands);
        }
        let id = self.call(Glsl::Fma, elem, &operands)?;
        self.out.decorate(id, Decoration::NoContraction, None);
        Ok(id)
    }

    /// The instructions that accumulate saturate, so the sum is apart.
    pub(super) fn dp4a(&mut self, [a, b, c]: [Value; 3], elem: Elem) -> Result<Word, Refusal> {
        self.out.require(Capability::DotProduct);
        self.out.require(Capability::DotProductInput4x8BitPacked);
        let (mut operands, ty) = (ids(self.operands(&[a, b])?), self.out.scalar(elem)?);
        operands.push(PackedVectorFormat::PackedVectorFormat4x8Bit.into());
        let instruction = if elem.is_signed() { Spv::SDot } else { Spv::UDot };
        let terms = [self.out.value(instruction, ty, operands), self.operand(c)?];
        self.scalar_op(Spv::IAdd, elem, &terms)
    }

    pub(super) fn cast(&mut self, a: Value, to: Elem) -> Result<Word, Refusal> {
        let from = self.kernel[a].elem;
        let instruction = match (from, to) {
            _ if from == to => Spv::CopyObject,
            (Elem::Bool, _) | (_, Elem::Bool) => {
                return Err(Refusal::of(format_args!("a cast from {from} to {to}")));
            }
            // A driver would otherwise drop the rounding of a float that is widened again.
            _ if from.is_float() && to.is_float() => return self.float_op(Spv::FConvert, to, &[a]),
            _ if from.is_float() => by_kind(to, Spv::FConvert, Spv::ConvertFToS, Spv::ConvertFToU),
            _ if to.is_float() && from.is_signed() => Spv::ConvertSToF,
            _ if to.is_float() => Spv::ConvertUToF,
            _ if from.bits() == to.bits() => Spv::Bitcast,
            _ if from.is_signed() => Spv::SConvert,
            // An unsigned conversion can only give an unsigned type.
            _ if to.is_signed() => {
                let resized = self.apply(Spv::UConvert, to.unsigned(), &[a])?;
                return self.scalar_op(Spv::Bitcast, to, &[resized]);
            }
            _ => Spv::UConvert,
        };
        self.apply(instruction, to, &[a])
    }

    /// Float arithmetic that the driver may neither fuse nor reorder.
    fn float_op(&mut self, op: Spv, elem: Elem, operands: &[Value]) -> Result<Word, Refusal> {
        let id = self.apply(op, elem, operands)?;
        self.out.decorate(id, Decoration::NoContraction, None);
        Ok(id)
    }

    fn call(&mut self, function: Glsl, elem: Elem, arguments: &[Value]) -> Result<Word, Refusal> {
        let (ty, arguments) = (self.out.scalar(elem)?, self.operands(arguments)?);
        Ok(self.out.call(function, ty, &arguments))
    }
}
