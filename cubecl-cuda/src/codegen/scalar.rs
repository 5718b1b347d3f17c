//! Expressions on scalars. Every operand that these functions take needs no parentheses.

use super::packing::every_lane;
use super::text::list;
use super::{Emitted, Generator, unsupported};
use cubecl_ir::Elem::{self, *};
use cubecl_ir::{BinaryOp, CompareOp, Const, UnaryOp, Value};

/// An expression with exactly the constant's type and bits.
pub(crate) fn literal(constant: Const) -> String {
    let (elem, bits) = (constant.elem(), constant.bits());
    let (int, float) = (constant.to_int(), constant.to_float());
    let text = match elem {
        Bool => (bits != 0).to_string(),
        E4M3 | E5M2 => format!("{elem}({bits:#04x})"),
        F16 | BF16 => format!("{elem}({bits:#06x})"),
        F32 | TF32 => {
            let narrow = float as f32;
            let decimal = format!("{narrow:?}");
            // A compiler may read the digits as a double first, and so round twice.
            let survives = decimal.parse().is_ok_and(|wide: f64| wide as f32 == narrow);
            match survives && (narrow.is_normal() || narrow == 0.0) {
                true => decimal + "f",
                false => format!("__uint_as_float({bits:#010x}u)"),
            }
        }
        F64 if float.is_normal() || float == 0.0 => format!("{float:?}"),
        F64 => format!("__longlong_as_double({bits:#018x}ull)"),
        // C++ has no negative literals, and the least value's magnitude does not fit its type.
        I32 | I64 if constant == Const::min_value(elem) => format!("{elem}({bits:#x}u)"),
        I32 => int.to_string(),
        U32 => format!("{int}u"),
        I64 => format!("{int}ll"),
        U64 => format!("{int}ull"),
        I8 | I16 | U8 | U16 => format!("{elem}({int})"),
        // NVRTC refuses this name, and quotes it.
        _ => format!("the_backend_has_no_{elem}_constants"),
    };
    if text.starts_with('-') { format!("({text})") } else { text }
}

/// The bits of `a` as another type of the same size.
pub(crate) fn bitcast(from: Elem, to: Elem, a: &str) -> String {
    match (from, to) {
        _ if from == to => a.into(),
        (F32, U32) => format!("__float_as_uint({a})"),
        (F32, _) => format!("__float_as_int({a})"),
        (U32, F32) => format!("__uint_as_float({a})"),
        (_, F32) => format!("__int_as_float({a})"),
        (F64, _) => format!("{to}(__double_as_longlong({a}))"),
        (_, F64) => format!("__longlong_as_double({a})"),
        _ => format!("{to}({a})"),
    }
}

/// The letter that binds a value of this type to a register in inline PTX.
pub(crate) fn constraint(elem: Elem) -> char {
    match elem {
        F32 => 'f',
        F64 => 'd',
        F16 | BF16 | U16 => 'h',
        I64 | U64 => 'l',
        _ => 'r',
    }
}

/// A call to C's function of that name for `elem`.
fn math(name: &str, elem: Elem, arguments: &str) -> String {
    format!("{name}{}({arguments})", if elem == F32 { "f" } else { "" })
}

fn math_name(op: UnaryOp) -> Option<&'static str> {
    use UnaryOp::*;
    Some(match op {
        Abs => "fabs",
        Floor => "floor",
        Ceil => "ceil",
        Trunc => "trunc",
        Round => "round",
        RoundEven => "rint",
        Sqrt => "sqrt",
        Cbrt => "cbrt",
        Exp => "exp",
        Exp2 => "exp2",
        ExpM1 => "expm1",
        Ln => "log",
        Log2 => "log2",
        Log10 => "log10",
        Ln1p => "log1p",
        Sin => "sin",
        Cos => "cos",
        Tan => "tan",
        Asin => "asin",
        Acos => "acos",
        Atan => "atan",
        Sinh => "sinh",
        Cosh => "cosh",
        Tanh => "tanh",
        Asinh => "asinh",
        Acosh => "acosh",
        Atanh => "atanh",
        Erf => "erf",
        Neg | Not | CountOnes | LeadingZeros | TrailingZeros | ReverseBits => return None,
    })
}

impl Generator<'_> {
    pub(super) fn unary(&mut self, op: UnaryOp, elem: Elem, a: &str) -> Emitted<String> {
        use UnaryOp::*;
        Ok(match (op, elem) {
            (Neg, F16 | BF16) => format!("{a} ^ 0x8000"),
            (Neg, I32 | I64) => format!("{elem}(-{}({a}))", elem.unsigned()),
            (Neg, F32 | F64 | U32 | U64) => format!("-{a}"),
            (Not, Bool) => format!("!{a}"),
            (Not, I32 | I64 | U32 | U64) => format!("~{a}"),
            (CountOnes, U32) => format!("__popc({a})"),
            (LeadingZeros, U32) => format!("__clz({a})"),
            (TrailingZeros, U32) => format!("__clz(__brev({a}))"),
            (ReverseBits, U32) => format!("__brev({a})"),
            (_, F32 | F64) if let Some(name) = math_name(op) => math(name, elem, a),
            _ => return unsupported(format_args!("{op:?} on {elem}")),
        })
    }

    pub(super) fn binary(&mut self, op: BinaryOp, elem: Elem, a: &str, b: &str) -> Emitted<String> {
        use BinaryOp::*;
        let infix = |symbol| format!("{a} {symbol} {b}");
        // Signed overflow is undefined in C++, and unsigned arithmetic has the same bits.
        let wrapping = |symbol| match elem.is_signed() {
            true => format!("{elem}({0}({a}) {symbol} {0}({b}))", elem.unsigned()),
            false => infix(symbol),
        };
        let call = |name| math(name, elem, &format!("{a}, {b}"));
        let float = matches!(elem, F32 | F64);
        let int = matches!(elem, I32 | I64 | U32 | U64);
        Ok(match (op, elem) {
            (_, F16 | BF16) => self.half_binary(op, elem, 1, a, b)?,
            (Add, _) if int || float => wrapping("+"),
            (Sub, _) if int || float => wrapping("-"),
            (Mul, _) if int || float => wrapping("*"),
            (Div, _) if int || float => infix("/"),
            (Rem, _) if int => infix("%"),
            (MulHi, U32) => format!("__umulhi({a}, {b})"),
            (MulHi, U64) => format!("__umul64hi({a}, {b})"),
            (Min, _) if int => format!("min({a}, {b})"),
            (Max, _) if int => format!("max({a}, {b})"),
            (And, _) if int || elem == Bool => infix("&"),
            (Or, _) if int || elem == Bool => infix("|"),
            (Xor, _) if int || elem == Bool => infix("^"),
            (Shl, _) if int => wrapping("<<"),
            (Shr, _) if int => infix(">>"),
            (Rem, _) if float => call("fmod"),
            (Min, _) if float => call("fmin"),
            (Max, _) if float => call("fmax"),
            (Pow, _) if float => call("pow"),
            (Atan2, _) if float => call("atan2"),
            (Hypot, _) if float => call("hypot"),
            _ => return unsupported(format_args!("{op:?} on {elem}")),
        })
    }

    /// Flushing subnormals makes each of these one machine instruction.
    pub(super) fn fast_unary(&mut self, op: UnaryOp, a: &str) -> Emitted<String> {
        let name = match op {
            UnaryOp::Exp2 => "ex2",
            UnaryOp::Log2 => "lg2",
            UnaryOp::Sin => "sin",
            UnaryOp::Cos => "cos",
            UnaryOp::Sqrt => "sqrt",
            _ => return unsupported(format_args!("an approximate {op:?}")),
        };
        Ok(self.ptx(&format!("{name}.approx.ftz.f32"), F32, F32, &[a]))
    }

    /// `a` over the approximate square root of `radicand`, which NVRTC cannot see through.
    pub(super) fn over_root(&mut self, a: &str, radicand: &str) -> String {
        format!("{a} * {}", self.ptx("rsqrt.approx.ftz.f32", F32, F32, &[radicand]))
    }

    /// NVRTC fuses all of a kernel or none of it, so the legaliser has fused what may be.
    pub(super) fn fast_binary(&mut self, op: BinaryOp, a: &str, b: &str) -> Emitted<String> {
        match op {
            BinaryOp::Div => Ok(self.ptx("div.approx.ftz.f32", F32, F32, &[a, b])),
            _ => self.binary(op, F32, a, b),
        }
    }

    pub(super) fn compare(
        &mut self,
        op: CompareOp,
        elem: Elem,
        a: &str,
        b: &str,
    ) -> Emitted<String> {
        let symbol = match op {
            CompareOp::Eq => "==",
            CompareOp::Ne => "!=",
            CompareOp::Lt => "<",
            CompareOp::Le => "<=",
        };
        let wide = if matches!(elem, F16 | BF16) { F32 } else { elem };
        Ok(format!("{} {symbol} {}", self.cast(elem, wide, a)?, self.cast(elem, wide, b)?))
    }

    pub(super) fn fma(&mut self, elem: Elem, [a, b, c]: &[String; 3]) -> Emitted<String> {
        match elem {
            F32 | F64 => Ok(math("fma", elem, &format!("{a}, {b}, {c}"))),
            _ => self.half_fma(elem, 1, [a, b, c]),
        }
    }

    /// Of one 16-bit float, or of the two `lanes` of words.
    pub(super) fn half_binary(
        &mut self,
        op: BinaryOp,
        elem: Elem,
        lanes: u32,
        a: &str,
        b: &str,
    ) -> Emitted<String> {
        use BinaryOp::{Add, Mul, Sub};
        let bf16 = |value| match Const::from_float(BF16, value) {
            constant if lanes == 1 => literal(constant),
            constant => format!("{:#x}u", constant.bits() as u32 * every_lane(BF16)),
        };
        match (op, elem) {
            (Add, F16) => Ok(self.half_ptx("add", F16, lanes, &[a, b])),
            (Sub, F16) => Ok(self.half_ptx("sub", F16, lanes, &[a, b])),
            (Mul, F16) => Ok(self.half_ptx("mul", F16, lanes, &[a, b])),
            // sm_80 has only the fused form. These constants make it exact, signed zeros included.
            (Add, BF16) => self.half_fma(BF16, lanes, [a, &bf16(1.0), b]),
            (Sub, BF16) => self.half_fma(BF16, lanes, [b, &bf16(-1.0), a]),
            (Mul, BF16) => self.half_fma(BF16, lanes, [a, b, &bf16(-0.0)]),
            _ => unsupported(format_args!("{op:?} on {elem}")),
        }
    }

    pub(super) fn half_fma(
        &mut self,
        elem: Elem,
        lanes: u32,
        operands: [&str; 3],
    ) -> Emitted<String> {
        match elem == F16 || elem == BF16 && self.arch.has_bf16() {
            true => Ok(self.half_ptx("fma", elem, lanes, &operands)),
            false => unsupported(format_args!("{elem} arithmetic on {}", self.arch)),
        }
    }

    /// An explicit rounding mode forbids fusing.
    fn half_ptx(&mut self, name: &str, elem: Elem, lanes: u32, operands: &[&str]) -> String {
        let (suffix, register) = if lanes == 1 { ("", elem) } else { ("x2", U32) };
        self.ptx(&format!("{name}.rn.{elem}{suffix}"), register, register, operands)
    }

    /// The word that has two `f32`s as 16-bit floats, where the chip [converts pairs](crate::arch::Arch::converts_pairs).
    pub(super) fn cast_pair(&mut self, to: Elem, [low, high]: [&str; 2]) -> String {
        self.ptx(&format!("cvt.rn.{to}x2.f32"), U32, F32, &[high, low])
    }

    /// `a as to`. A `tf32` is its bits, in a `u32`.
    pub(super) fn cast(&mut self, from: Elem, to: Elem, a: &str) -> Emitted<String> {
        let native = |elem| !matches!(elem, E4M3 | E5M2 | F16 | BF16 | TF32);
        Ok(match (from, to) {
            _ if from == to => a.into(),
            _ if native(from) && native(to) => format!("{to}({a})"),
            (F16, F32) => self.ptx("cvt.f32.f16", F32, F16, &[a]),
            (BF16, F32) => format!("__uint_as_float(u32({a}) << 16)"),
            (F32, F16) => self.ptx("cvt.rn.f16.f32", F16, F32, &[a]),
            (F32, BF16) if self.arch.has_bf16() => self.ptx("cvt.rn.bf16.f32", BF16, F32, &[a]),
            // These convert only pairs, of which the low half is used.
            (E4M3 | E5M2, F32) => {
                let pair = self.ptx(&format!("cvt.rn.f16x2.{from}x2"), U32, U16, &[a]);
                self.cast(F16, F32, &format!("f16({pair})"))?
            }
            (F32, E4M3 | E5M2) => {
                let instruction = format!("cvt.rn.satfinite.{to}x2.f32");
                format!("{to}({})", self.ptx(&instruction, U16, F32, &["0.0f", a]))
            }
            (F32, TF32) => self.ptx("cvt.rna.tf32.f32", U32, F32, &[a]),
            _ => return unsupported(format_args!("a cast from {from} to {to} on {}", self.arch)),
        })
    }

    /// An integer sum or difference in inline PTX, which hides it from NVRTC but not from ptxas.
    pub(super) fn opaque_sum(&mut self, op: BinaryOp, elem: Elem, a: &str, b: &str) -> String {
        let name = if op == BinaryOp::Add { "add" } else { "sub" };
        let sign = if elem.is_signed() { 's' } else { 'u' };
        self.ptx(&format!("{name}.{sign}{}", elem.bits()), elem, elem, &[a, b])
    }

    /// `a | b` as one instruction, if that puts a field of a word under a float's exponent. With two constants,
    /// ptxas would make two. Any other bits stay in NVRTC's sight, since they may be an address's.
    pub(super) fn masked_into(&mut self, a: Value, b: Value) -> Option<String> {
        let [word, mask] = *self.masked.get(&a)?;
        self.kernel[b].constant.filter(|bits| bits.elem() == U32 && bits.bits() >= 1 << 29)?;
        let body = "u32 d;
            asm(\"lop3.b32 %0, %1, %2, %3, 0xea;\" : \"=r\"(d) : \"r\"(a), \"r\"(b), \"r\"(c));
            return d;";
        self.prelude.function(U32, "and_or", "u32 a, u32 b, u32 c", body);
        Some(format!("and_or({})", [word, mask, b].map(|value| self.operand(value)).join(", ")))
    }

    pub(super) fn dp4a(&mut self, elem: Elem, [a, b, c]: &[String; 3]) -> String {
        let instruction = if elem.is_signed() { "dp4a.s32.s32" } else { "dp4a.u32.u32" };
        self.ptx(instruction, elem, elem, &[a, b, c])
    }

    /// A call to a function that is one pure PTX instruction, and is named after it.
    fn ptx(&mut self, instruction: &str, result: Elem, input: Elem, operands: &[&str]) -> String {
        let name = instruction.replace('.', "_");
        if !self.prelude.has(&name) {
            let names = &["a", "b", "c"][..operands.len()];
            let params = list(names.iter().map(|name| format!("{input} {name}")));
            let places = list((0..=names.len()).map(|place| format!("%{place}")));
            let inputs = list(names.iter().map(|x| format!("\"{}\"({x})", constraint(input))));
            let body = format!(
                "{result} d;
                asm(\"{instruction} {places};\" : \"={}\"(d) : {inputs});
                return d;",
                constraint(result)
            );
            self.prelude.function(result, &name, &params, &body);
        }
        format!("{name}({})", operands.join(", "))
    }
}
