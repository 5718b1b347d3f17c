//! Pure operations, on scalars where the shapes allow and otherwise on vectors.

use super::shape::{Shape, Step};
use super::text::list;
use super::{Emitted, FULL, Generator, unsupported};
use cubecl_ir::Elem::{self, *};
use cubecl_ir::{BinaryOp, CompareOp, Op, UnaryOp, Value};

/// The type of one register of `elem`s.
fn register(elem: Elem) -> String {
    format!("{elem}{}", if elem.bits() == 64 { 'h' } else { 'v' })
}

/// The vector whose each register is `of` the operands' registers, which it gets as their suffix.
pub(super) fn by_register(elem: Elem, of: impl Fn(&str) -> String) -> String {
    match elem.bits() {
        64 => format!("(({elem}v){{{}, {}}})", of(".lo"), of(".hi")),
        _ => format!("({})", of("")),
    }
}

/// A call to one of the prelude's functions of registers.
fn call(name: &str, elem: Elem, operands: &[&str]) -> String {
    by_register(elem, |part| {
        format!(
            "{name}_{}({})",
            register(elem),
            list(operands.iter().map(|x| format!("{x}{part}")))
        )
    })
}

fn symbol(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    let symbols = [(Add, "+"), (Sub, "-"), (Mul, "*"), (Div, "/"), (Rem, "%")];
    let bitwise = [(And, "&"), (Or, "|"), (Xor, "^"), (Shl, "<<"), (Shr, ">>")];
    symbols.into_iter().chain(bitwise).find(|&(one, _)| one == op).map(|(_, symbol)| symbol)
}

fn relation(op: CompareOp) -> &'static str {
    match op {
        CompareOp::Eq => "==",
        CompareOp::Ne => "!=",
        CompareOp::Lt => "<",
        CompareOp::Le => "<=",
    }
}

/// `op` on a scalar, unless the prelude has it only for vectors.
fn scalar_unary(op: UnaryOp, elem: Elem, a: &str) -> Option<String> {
    use UnaryOp::*;
    let name = match (op, elem) {
        (_, F16) => return None,
        (Neg, _) => return Some(format!("-{a}")),
        (Not, Bool) => return Some(format!("!{a}")),
        (Not, _) => return Some(format!("~{a}")),
        (CountOnes, _) => "popcount",
        (LeadingZeros, _) => return Some(format!("{a} ? __builtin_clz({a}) : 32")),
        (TrailingZeros, _) => return Some(format!("{a} ? __builtin_ctz({a}) : 32")),
        (ReverseBits, _) => return Some(format!("reverse_bits({a})")),
        (_, F32) | (Abs | Floor | Ceil | Trunc | RoundEven | Sqrt, _) => return None,
        (Ln, _) => "log",
        (Ln1p, _) => "log1p",
        // The rest have Rust's names in C.
        _ => &format!("{op:?}").to_lowercase(),
    };
    Some(format!("__builtin_{name}({a})"))
}

/// The same, of two.
pub(super) fn scalar_binary(op: BinaryOp, elem: Elem, a: &str, b: &str) -> Option<String> {
    use BinaryOp::*;
    Some(match (op, elem) {
        (_, F16) | (Min | Max, F32 | F64) => return None,
        (Min, _) => format!("{a} < {b} ? {a} : {b}"),
        (Max, _) => format!("{a} > {b} ? {a} : {b}"),
        (MulHi, U32) => format!("(u64){a} * {b} >> 32"),
        (MulHi, _) => format!("(unsigned __int128){a} * {b} >> 64"),
        (Rem, F64) => format!("__builtin_fmod({a}, {b})"),
        (Pow | Atan2 | Hypot, F64) => {
            format!("__builtin_{}({a}, {b})", format!("{op:?}").to_lowercase())
        }
        (Rem, F32) => return None,
        _ => format!("{a} {} {b}", symbol(op)?),
    })
}

/// The vector `a as to`.
pub(super) fn convert(from: Elem, to: Elem, a: &str) -> String {
    match (from.bits(), to.bits()) {
        _ if from == to => a.into(),
        _ if from == F16 => format!("extend_f16({a})"),
        _ if to == F16 => format!("to_f16({a})"),
        (..32, _) => format!("(({to}v)extend_{from}({a}))"),
        (_, bits @ ..32) => format!("(({to}v)to_i{bits}v((i32v){a}))"),
        (32, 64) => format!("WIDEN({from}, {to}, {a})"),
        (64, 32) => format!("NARROW({from}, {to}, {a})"),
        _ => {
            by_register(to, |part| format!("__builtin_convertvector({a}{part}, {})", register(to)))
        }
    }
}

pub(super) fn compare(op: CompareOp, elem: Elem, a: &str, b: &str) -> String {
    let of = |part| format!("{a}{part} {} {b}{part}", relation(op));
    match elem {
        F16 => compare(op, F32, &convert(F16, F32, a), &convert(F16, F32, b)),
        _ if elem.bits() == 64 => format!("JOIN({}, {})", of(".lo"), of(".hi")),
        _ => format!("((boolv)({}))", of("")),
    }
}

impl Generator<'_> {
    pub(super) fn arithmetic(&mut self, op: &Op, result: Value) -> Emitted {
        let op = &match *op {
            Op::FastUnary(op, a) => Op::Unary(op, a),
            Op::FastBinary(op, a, b) => Op::Binary(op, a, b),
            ref other => other.clone(),
        };
        let (elem, shape) = (self.elem(result), self.shapes.value(result));
        let expression = match (shape, self.on_scalars(op, elem)) {
            (Shape::Varying, _) => self.on_vectors(op, elem)?,
            (_, Some(scalar)) => scalar,
            (_, None) => format!("lane_{elem}({}, 0)", self.on_vectors(op, elem)?),
        };
        self.define(result, &expression);
        match shape.step() {
            Some(Step::Variable) => self.define_step(result, &self.step_of(op)?),
            None if elem == Bool => {
                let mask = self.hoisted.get(&result).cloned().or_else(|| self.mask_of(op));
                let mut is_agreed = true;
                op.for_each_operand(|one| {
                    is_agreed &= self.is_uniform(one) || self.unanimous.contains(&one)
                });
                if mask.is_some() && (is_agreed || self.hoisted.contains_key(&result)) {
                    self.unanimous.insert(result);
                }
                mask.into_iter().for_each(|mask| self.define_mask(result, &mask));
            }
            _ => {}
        }
        Ok(())
    }

    fn on_scalars(&self, op: &Op, to: Elem) -> Option<String> {
        let x = |value| self.scalar(value);
        Some(match *op {
            Op::Unary(op, a) => scalar_unary(op, self.elem(a), &x(a))?,
            Op::Binary(op, a, b) => scalar_binary(op, to, &x(a), &x(b))?,
            Op::Compare(op, a, b) if self.elem(a) != F16 => {
                format!("{} {} {}", x(a), relation(op), x(b))
            }
            Op::Fma(a, b, c) if to != F16 => {
                let suffix = if to == F32 { "f" } else { "" };
                format!("__builtin_fma{suffix}({}, {}, {})", x(a), x(b), x(c))
            }
            Op::Select(test, a, b) => format!("{} ? {} : {}", x(test), x(a), x(b)),
            Op::Cast(a) if to != F16 && self.elem(a) != F16 => format!("({to}){}", x(a)),
            Op::Bitcast(a) => format!("BITCAST({}, {to}, {})", self.elem(a), x(a)),
            _ => return None,
        })
    }

    fn step_of(&self, op: &Op) -> Emitted<String> {
        use BinaryOp::{Add, Mul, Shl, Sub};
        Ok(match *op {
            Op::Binary(Add, a, b) => format!("{} + {}", self.step(a), self.step(b)),
            Op::Binary(Sub, a, b) => format!("{} - {}", self.step(a), self.step(b)),
            Op::Binary(Mul, a, b) if self.is_uniform(a) => {
                format!("{} * {}", self.scalar(a), self.step(b))
            }
            Op::Binary(Mul, a, b) => format!("{} * {}", self.step(a), self.scalar(b)),
            Op::Binary(Shl, a, b) => format!("{} << {}", self.step(a), self.scalar(b)),
            Op::Select(test, a, b) => {
                format!("{} ? {} : {}", self.scalar(test), self.step(a), self.step(b))
            }
            Op::Cast(a) | Op::Bitcast(a) => self.step(a),
            _ => return unsupported(format_args!("the step of {op:?}")),
        })
    }

    /// The type in which the prelude compares two ramps, and its arguments for each.
    pub(super) fn ramps(&mut self, a: Value, b: Value) -> (Elem, [String; 2]) {
        let (elem, bits) = (self.elem(a), self.elem(a).unsigned());
        let wider = if bits == U32 { "u64, WHOLE" } else { "unsigned __int128, BY_HALVES" };
        self.instances.insert(format!("RAMPS({bits}, {wider})"));
        // Flipping the sign's bit gives signed numbers the order of unsigned ones.
        let flip = if elem.is_signed() {
            format!(" ^ {:#x}u", 1_u64 << (elem.bits() - 1))
        } else {
            String::new()
        };
        (bits, [a, b].map(|x| format!("{}{flip}, {}", self.scalar(x), self.step(x))))
    }

    /// The mask of a comparison of ramps, or of logic on such masks.
    fn mask_of(&mut self, op: &Op) -> Option<String> {
        let has_mask = |value| self.is_uniform(value) || self.masks.contains(&value);
        let is_ramp = |value| self.shapes.value(value) != Shape::Varying;
        Some(match *op {
            Op::Unary(_, a) if has_mask(a) => format!("{FULL} ^ {}", self.bits(a)),
            Op::Binary(op, a, b) if has_mask(a) && has_mask(b) => {
                format!("{} {} {}", self.bits(a), symbol(op)?, self.bits(b))
            }
            Op::Select(test, a, b) if [test, a, b].into_iter().all(has_mask) => {
                format!("BLEND(u32, {}, {}, {})", self.bits(test), self.bits(a), self.bits(b))
            }
            Op::Compare(op, a, b) if is_ramp(a) && is_ramp(b) && !self.is_compact => {
                // A ramp is likeliest to be below a bound that is not constant, and that is tested first.
                let is_bound = self.is_uniform(a) && self.kernel[a].constant.is_none();
                let (gap, (bits, [a, b])) = (u32::from(op == CompareOp::Lt), self.ramps(a, b));
                match op {
                    CompareOp::Eq => format!("equal_{bits}({a}, {b})"),
                    CompareOp::Ne => format!("{FULL} ^ equal_{bits}({a}, {b})"),
                    _ if is_bound => format!("{FULL} ^ less_{bits}({b}, {a}, {})", 1 - gap),
                    _ => format!("less_{bits}({a}, {b}, {gap})"),
                }
            }
            _ => return None,
        })
    }

    fn on_vectors(&mut self, op: &Op, to: Elem) -> Emitted<String> {
        let x = |value| self.vector(value);
        Ok(match *op {
            Op::Unary(op, a) => self.unary(op, self.elem(a), &x(a))?,
            Op::Binary(op, a, b) => match self.with_uniform_operand(op, a, b) {
                Some(cheaper) => cheaper,
                None if matches!(op, BinaryOp::Shl | BinaryOp::Shr) => {
                    self.binary(op, to, &x(a), &convert(U32, to, &x(b)))?
                }
                None => self.binary(op, to, &x(a), &x(b))?,
            },
            Op::Compare(op, a, b) => compare(op, self.elem(a), &x(a), &x(b)),
            Op::Fma(a, b, c) if to != F16 && !self.is_uniform(c) => {
                call("add_product", to, &[&x(a), &x(b), &x(c)])
            }
            Op::Fma(a, b, c) => call("fma", to, &[&x(a), &x(b), &x(c)]),
            Op::Select(test, a, b) if self.is_uniform(test) => {
                format!("{} ? {} : {}", self.scalar(test), x(a), x(b))
            }
            Op::Select(test, a, b) if self.unanimous.contains(&test) => {
                format!("{} ? {} : {}", self.bits(test), x(a), x(b))
            }
            Op::Select(test, a, b) if self.masks.contains(&test) => {
                self.blend(to, &self.bits(test), &x(a), &x(b))
            }
            Op::Select(test, a, b) => format!("select_{to}({}, {}, {})", x(test), x(a), x(b)),
            Op::Cast(a) => convert(self.elem(a), to, &x(a)),
            Op::Bitcast(a) => by_register(to, |part| format!("({}){}{part}", register(to), x(a))),
            _ => return unsupported("an operation that was not legalised"),
        })
    }

    fn with_uniform_operand(&self, op: BinaryOp, a: Value, b: Value) -> Option<String> {
        use BinaryOp::*;
        let (elem, constant, a) = (self.elem(a), self.kernel[b].constant, self.vector(a));
        let infix =
            |symbol| by_register(elem, |part| format!("{a}{part} {symbol} {}", self.scalar(b)));
        match op {
            Shl | Shr if self.is_uniform(b) => symbol(op).map(infix),
            // The compiler multiplies by a reciprocal.
            Div | Rem if elem.is_int() && constant.is_some() => symbol(op).map(infix),
            Min | Max if elem.is_float() && !constant?.to_float().is_nan() => Some(call(
                if op == Min { "at_most" } else { "at_least" },
                elem,
                &[&a, &self.vector(b)],
            )),
            _ => None,
        }
    }

    fn unary(&mut self, op: UnaryOp, elem: Elem, a: &str) -> Emitted<String> {
        use UnaryOp::*;
        let name = format!("{op:?}").to_lowercase();
        Ok(match (op, elem) {
            (Neg, F16) => format!("{a} ^ 0x8000"),
            (Neg, _) => by_register(elem, |part| format!("-{a}{part}")),
            (Not, _) => by_register(elem, |part| format!("~{a}{part}")),
            (RoundEven, _) => call("round_even", elem, &[a]),
            (Abs | Floor | Ceil | Trunc | Sqrt, _) | (Exp | Exp2 | Log2, F32) => {
                call(&name, elem, &[a])
            }
            _ => self.per_lane(&name, elem, scalar_unary(op, elem, "a"), a, a)?,
        })
    }

    pub(super) fn binary(&mut self, op: BinaryOp, elem: Elem, a: &str, b: &str) -> Emitted<String> {
        use BinaryOp::*;
        let name = format!("{op:?}").to_lowercase();
        let through = |this: &mut Self, op, wide| -> Emitted<String> {
            let wide_result =
                this.binary(op, wide, &convert(elem, wide, a), &convert(elem, wide, b))?;
            Ok(convert(wide, elem, &format!("({wide_result})")))
        };
        Ok(match (op, elem, symbol(op)) {
            // An `f32` has over twice a half's digits, so rounding twice is rounding once.
            (_, F16, _) => through(self, op, F32)?,
            // An `f64` quotient of such integers never rounds to a whole number that it is not.
            (Div, I32 | U32, _) => through(self, op, F64)?,
            (Rem, U32, _) => format!("({a} - {} * {b})", through(self, Div, F64)?),
            (Min | Max, ..) => call(&name, elem, &[a, b]),
            (MulHi, U32, _) => call("mul_hi", elem, &[a, b]),
            // A unit that is not there may have any divisor, and the processor would trap.
            (Div | Rem, I64 | U64, Some(symbol)) => {
                let negated = if elem == I64 { "b == -1 ? -a : " } else { "" };
                self.per_lane(&name, elem, Some(format!("{negated}b ? a {symbol} b : 0")), a, b)?
            }
            (Rem, ..) | (_, _, None) => {
                self.per_lane(&name, elem, scalar_binary(op, elem, "a", "b"), a, b)?
            }
            (_, _, Some(symbol)) => {
                by_register(elem, |part| format!("{a}{part} {symbol} {b}{part}"))
            }
        })
    }

    fn per_lane(
        &mut self,
        name: &str,
        elem: Elem,
        scalar: Option<String>,
        a: &str,
        b: &str,
    ) -> Emitted<String> {
        let Some(scalar) = scalar else { return unsupported(format_args!("{name} on {elem}")) };
        self.instances.insert(format!("PER_LANE(each_{name}_{elem}, {elem}, ({scalar}))"));
        Ok(format!("each_{name}_{elem}({a}, {b})"))
    }
}
