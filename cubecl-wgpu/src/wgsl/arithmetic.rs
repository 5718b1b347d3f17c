//! Operations that compute one scalar from others.

use super::emitter::{Emitter, Expr};
use cubecl_ir::{BinaryOp, CompareOp, Const, Elem, Op, UnaryOp, Value};
use cubecl_runtime::Error;
use naga::{BinaryOperator as Operator, Expression, MathFunction, UnaryOperator};

impl Emitter<'_> {
    /// Evaluates `op`, whose result has type `elem`.
    pub(crate) fn arithmetic(&mut self, op: &Op, elem: Elem) -> Result<Expr, Error> {
        let operands = self.operands(op, elem)?;
        let result = self.apply(op, elem, &operands)?;
        self.strict_result(op, elem, result)
    }

    fn apply(&mut self, op: &Op, elem: Elem, operands: &[Expr]) -> Result<Expr, Error> {
        let kernel = self.kernel;
        match (op, operands) {
            (&(Op::Unary(op, a) | Op::FastUnary(op, a)), &[x]) => self.unary(op, kernel[a].elem, x),
            (&(Op::Binary(op, ..) | Op::FastBinary(op, ..)), &[x, y]) => {
                self.binary(op, elem, x, y)
            }
            (&Op::Compare(op, a, b), &[x, _]) if a == b && kernel[a].elem.is_float() => {
                let is_nan = self.is_nan(kernel[a].elem, x)?;
                Ok(match op {
                    CompareOp::Ne => is_nan,
                    CompareOp::Eq | CompareOp::Le => self.prefix(UnaryOperator::LogicalNot, is_nan),
                    CompareOp::Lt => self.compare(op, kernel[a].elem, x, x),
                })
            }
            (&Op::Compare(op, a, _), &[x, y]) => Ok(self.compare(op, kernel[a].elem, x, y)),
            (Op::Fma(..), _) => Ok(self.math(MathFunction::Fma, operands)),
            (Op::Dp4a(..), &[x, y, sum]) => {
                let dot = match elem {
                    Elem::I32 => {
                        let words =
                            [self.bitcast(x, Elem::U32, 1)?, self.bitcast(y, Elem::U32, 1)?];
                        self.math(MathFunction::Dot4I8Packed, &words)
                    }
                    _ => self.math(MathFunction::Dot4U8Packed, &[x, y]),
                };
                Ok(self.operator(Operator::Add, dot, sum))
            }
            (Op::Select(..), &[condition, x, y]) => Ok(self.select(condition, x, y)),
            (&Op::Cast(a), &[x]) => self.cast(x, kernel[a].elem, elem),
            (Op::Bitcast(_), &[x]) => self.bitcast(x, elem, 1),
            _ => Err(self.lacks(format_args!("{op:?}"))),
        }
    }

    /// The operands, hidden where they would otherwise form a constant expression. A float constant
    /// that a driver would simplify wrongly is hidden too: a zero, a divisor, or an `fma`'s one.
    fn operands(&mut self, op: &Op, elem: Elem) -> Result<Vec<Expr>, Error> {
        use BinaryOp::{Add, Div, Mul, Sub};
        let mut values = Vec::new();
        op.for_each_operand(|value| values.push(value));
        let kernel = self.kernel;
        let all_constant = values.iter().all(|&value| kernel[value].constant.is_some());
        let invites_folding = |constant: Const| match op {
            _ if !constant.elem().is_float() => false,
            Op::Binary(Div, ..) => true,
            Op::Binary(Add | Sub | Mul, ..) | Op::Select(..) => constant.to_float() == 0.0,
            Op::Fma(..) => [0.0, 1.0].contains(&constant.to_float().abs()),
            _ => false,
        };
        let operand = |(position, value): (usize, Value)| match kernel[value].constant {
            Some(constant) if all_constant || invites_folding(constant) => self.opaque(constant),
            _ => self.strict_operand(op, elem, position, value),
        };
        values.into_iter().enumerate().map(operand).collect()
    }

    fn math(&mut self, fun: MathFunction, args: &[Expr]) -> Expr {
        let (arg1, arg2) = (args.get(1).copied(), args.get(2).copied());
        self.emit(Expression::Math { fun, arg: args[0], arg1, arg2, arg3: None })
    }

    fn prefix(&mut self, op: UnaryOperator, expr: Expr) -> Expr {
        self.emit(Expression::Unary { op, expr })
    }

    fn unary(&mut self, op: UnaryOp, elem: Elem, x: Expr) -> Result<Expr, Error> {
        let function = match op {
            UnaryOp::Neg if elem == elem.unsigned() => {
                let zero = self.int(elem, 0)?;
                return Ok(self.operator(Operator::Subtract, zero, x));
            }
            UnaryOp::Neg => return Ok(self.prefix(UnaryOperator::Negate, x)),
            UnaryOp::Not if elem.is_int() => return Ok(self.prefix(UnaryOperator::BitwiseNot, x)),
            UnaryOp::Not => return Ok(self.prefix(UnaryOperator::LogicalNot, x)),
            UnaryOp::Abs => MathFunction::Abs,
            UnaryOp::CountOnes => MathFunction::CountOneBits,
            UnaryOp::LeadingZeros => MathFunction::CountLeadingZeros,
            UnaryOp::TrailingZeros => MathFunction::CountTrailingZeros,
            UnaryOp::ReverseBits => MathFunction::ReverseBits,
            UnaryOp::Floor => MathFunction::Floor,
            UnaryOp::Ceil => MathFunction::Ceil,
            UnaryOp::Trunc => MathFunction::Trunc,
            UnaryOp::RoundEven => MathFunction::Round,
            UnaryOp::Sqrt => MathFunction::Sqrt,
            UnaryOp::Exp if elem == Elem::F32 => MathFunction::Exp,
            UnaryOp::Exp2 if elem == Elem::F32 => MathFunction::Exp2,
            UnaryOp::Log2 if elem == Elem::F32 => MathFunction::Log2,
            UnaryOp::Sin if elem == Elem::F32 => MathFunction::Sin,
            UnaryOp::Cos if elem == Elem::F32 => MathFunction::Cos,
            _ => return Err(self.lacks(format_args!("exact `{op:?}` of {elem}"))),
        };
        Ok(self.math(function, &[x]))
    }

    pub(crate) fn binary(
        &mut self,
        op: BinaryOp,
        elem: Elem,
        x: Expr,
        y: Expr,
    ) -> Result<Expr, Error> {
        let operator = match op {
            BinaryOp::Add => Operator::Add,
            BinaryOp::Sub => Operator::Subtract,
            BinaryOp::Mul => Operator::Multiply,
            BinaryOp::Div => Operator::Divide,
            BinaryOp::Rem if elem == elem.unsigned() => Operator::Modulo,
            BinaryOp::And => Operator::And,
            BinaryOp::Or => Operator::InclusiveOr,
            BinaryOp::Xor => Operator::ExclusiveOr,
            BinaryOp::Shl => Operator::ShiftLeft,
            BinaryOp::Shr => Operator::ShiftRight,
            BinaryOp::MulHi if elem == elem.unsigned() => return self.mul_hi(elem, x, y),
            BinaryOp::Min if elem.is_int() => return Ok(self.math(MathFunction::Min, &[x, y])),
            BinaryOp::Max if elem.is_int() => return Ok(self.math(MathFunction::Max, &[x, y])),
            BinaryOp::Min => return self.float_extreme(Operator::Less, elem, x, y),
            BinaryOp::Max => return self.float_extreme(Operator::Greater, elem, x, y),
            _ => return Err(self.lacks(format_args!("exact `{op:?}` of {elem}"))),
        };
        Ok(self.operator(operator, x, y))
    }

    fn compare(&mut self, op: CompareOp, elem: Elem, x: Expr, y: Expr) -> Expr {
        let operator = match op {
            CompareOp::Eq => Operator::Equal,
            // naga turns `!=` into SPIR-V's ordered comparison, which is false of a NaN.
            CompareOp::Ne if elem.is_float() => {
                let equal = self.operator(Operator::Equal, x, y);
                return self.prefix(UnaryOperator::LogicalNot, equal);
            }
            CompareOp::Ne => Operator::NotEqual,
            CompareOp::Lt => Operator::Less,
            CompareOp::Le => Operator::LessEqual,
        };
        self.operator(operator, x, y)
    }

    /// Tests the bits, since wgpu lets a driver assume that `x == x` always holds.
    fn is_nan(&mut self, elem: Elem, x: Expr) -> Result<Expr, Error> {
        let (x, word, infinity) = match elem {
            Elem::F64 => (x, Elem::U64, f64::INFINITY.to_bits()),
            Elem::F32 => (x, Elem::U32, f32::INFINITY.to_bits().into()),
            _ => (self.convert(x, Elem::F32)?, Elem::U32, f32::INFINITY.to_bits().into()),
        };
        let (bits, mask) =
            (self.bitcast(x, word, 1)?, self.int(word, (1 << (word.bits() - 1)) - 1)?);
        let magnitude = self.operator(Operator::And, bits, mask);
        let infinity = self.int(word, infinity.into())?;
        Ok(self.operator(Operator::Greater, magnitude, infinity))
    }

    /// WGSL's `min` and `max` may return either operand when one is a NaN.
    fn float_extreme(
        &mut self,
        beats: Operator,
        elem: Elem,
        x: Expr,
        y: Expr,
    ) -> Result<Expr, Error> {
        let (y_wins, x_is_nan) = (self.operator(beats, y, x), self.is_nan(elem, x)?);
        let take_y = self.operator(Operator::InclusiveOr, y_wins, x_is_nan);
        Ok(self.select(take_y, y, x))
    }

    /// Long multiplication in half-words, where no partial sum overflows.
    fn mul_hi(&mut self, elem: Elem, x: Expr, y: Expr) -> Result<Expr, Error> {
        let half = self.int(Elem::U32, (elem.bits() / 2).into())?;
        let mask = self.int(elem, (1 << (elem.bits() / 2)) - 1)?;
        let low = |emitter: &mut Self, word| emitter.operator(Operator::And, word, mask);
        let high = |emitter: &mut Self, word| emitter.operator(Operator::ShiftRight, word, half);
        let mul_add = |emitter: &mut Self, a, b, carry| {
            let product = emitter.operator(Operator::Multiply, a, b);
            emitter.operator(Operator::Add, product, carry)
        };
        let [x_low, x_high, y_low, y_high] =
            [low(self, x), high(self, x), low(self, y), high(self, y)];
        let bottom = self.operator(Operator::Multiply, x_low, y_low);
        let carry = high(self, bottom);
        let first_middle = mul_add(self, x_high, y_low, carry);
        let carry = low(self, first_middle);
        let second_middle = mul_add(self, x_low, y_high, carry);
        let carries = [high(self, first_middle), high(self, second_middle)];
        let top = mul_add(self, x_high, y_high, carries[0]);
        Ok(self.operator(Operator::Add, top, carries[1]))
    }

    fn cast(&mut self, x: Expr, from: Elem, to: Elem) -> Result<Expr, Error> {
        let changes_sign = from.is_int() && to.is_int() && from.is_signed() != to.is_signed();
        if !changes_sign {
            return self.convert(x, to);
        }
        // naga's SPIR-V extends by the sign of the result's type, and Rust by the operand's.
        let resized = Elem::VALUES.iter().copied().find(|elem| {
            elem.is_int() && elem.bits() == to.bits() && elem.is_signed() == from.is_signed()
        });
        let x = match resized {
            Some(resized) if resized != from => self.convert(x, resized)?,
            _ => x,
        };
        self.bitcast(x, to, 1)
    }
}
