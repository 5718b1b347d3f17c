//! Floating-point arithmetic, in every format and rounding.

use super::Decoder;
use crate::fault::{Result, bail, ensure};
use crate::kernel::Action;
use crate::number::{Exact, Format, Rounding, Type};

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("rn", Rounding::Nearest),
    ("rna", Rounding::NearestAway),
    ("rz", Rounding::Zero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];

/// How an instruction reads its operands and writes its result.
#[derive(Clone, Copy, PartialEq)]
pub struct Mode {
    pub format: Format,
    pub rounding: Rounding,
    pub flushes: bool,
    /// Clamps to 0..=1.
    pub saturates: bool,
    pub relu: bool,
}

impl Mode {
    pub fn plain(format: Format) -> Self {
        Self { format, rounding: Rounding::Nearest, flushes: false, saturates: false, relu: false }
    }

    pub fn decode(d: &mut Decoder, format: Format) -> Self {
        let rounding = d.choice(ROUNDINGS).unwrap_or(Rounding::Nearest);
        Self {
            format,
            rounding,
            flushes: d.flag("ftz"),
            saturates: d.flag("sat"),
            relu: d.flag("relu"),
        }
    }

    fn flush(self, bits: u64) -> u64 {
        if self.flushes { self.format.flush(bits) } else { bits }
    }

    #[inline]
    pub fn read(self, bits: u64) -> f64 {
        self.format.decode(self.flush(bits))
    }

    pub fn write(self, exact: Exact) -> u64 {
        let bits = self.flush(self.format.round(exact, self.rounding));
        if !self.saturates && !self.relu {
            return bits;
        }
        match self.format.decode(bits) {
            value if value <= 0.0 || self.saturates && value.is_nan() => 0,
            value if value > 1.0 && self.saturates => self.format.nearest(1.0),
            _ => bits,
        }
    }

    fn compute<const N: usize>(
        self,
        d: &mut Decoder,
        ty: Type,
        f: impl Fn([f64; N]) -> Exact + Send + Sync + 'static,
    ) -> Result<Action> {
        d.compute(ty, move |x| ty.each_half(x, |x| self.write(f(x.map(|bits| self.read(bits))))))
    }

    /// Terms that cancel give -0 when rounding down, which is +0 of the negated terms.
    fn add(self, sum: impl Fn(f64) -> Exact) -> Exact {
        match sum(1.0) {
            exact
                if exact.nearest == 0.0
                    && exact.error == 0.0
                    && self.rounding == Rounding::Down =>
            {
                (-sum(-1.0).nearest).into()
            }
            exact => exact,
        }
    }
}

fn float_type(d: &mut Decoder) -> Result<(Type, Format)> {
    let ty = d.ty()?;
    match ty.format() {
        Some(format @ (Format::F16 | Format::Bf16 | Format::F32 | Format::F64)) => Ok((ty, format)),
        _ => bail!(InvalidPtx, "unknown instruction: `{}` does not take this type", d.name),
    }
}

/// Ampere has only a few bf16 instructions; Hopper has them all.
pub fn require_format(d: &Decoder, format: Format) -> Result<()> {
    match (format, d.name) {
        (Format::Bf16, "fma" | "abs" | "neg" | "min" | "max") | (Format::F16, "min" | "max") => {
            d.require(80)
        }
        (Format::Bf16, _) => d.require(90),
        _ => Ok(()),
    }
}

pub fn arithmetic(d: &mut Decoder) -> Result<Action> {
    let (ty, format) = float_type(d)?;
    require_format(d, format)?;
    let mode = Mode::decode(d, format);
    let divides = matches!(d.name, "div" | "rcp" | "sqrt");
    ensure!(!divides || format.bits() >= 32, InvalidPtx, "`{}` takes f32 or f64", d.name);
    let approximates = divides && d.any_of(&["approx", "full"]) == Some("approx");
    if approximates && d.name == "div" {
        // It multiplies by a reciprocal, which is zero for the largest divisors.
        let limit = 1.0 / format.min_normal();
        return mode.compute(d, ty, move |[a, b]| {
            if b.abs() > limit { a * (0.0 / b) } else { a / b }.into()
        });
    }
    if mode == Mode::plain(Format::F32) {
        return native_f32(d);
    }
    match d.name {
        "add" => mode.compute(d, ty, move |[a, b]| mode.add(|sign| Exact::sum(sign * a, sign * b))),
        "sub" => {
            mode.compute(d, ty, move |[a, b]| mode.add(|sign| Exact::sum(sign * a, -sign * b)))
        }
        "mul" => mode.compute(d, ty, |[a, b]| Exact::fused(a, b, -0.0)),
        "div" => mode.compute(d, ty, |[a, b]| Exact::quotient(a, b)),
        "rcp" => mode.compute(d, ty, |[a]| Exact::quotient(1.0, a)),
        "sqrt" => mode.compute(d, ty, |[a]| Exact::root(a)),
        _ => mode
            .compute(d, ty, move |[a, b, c]| mode.add(|sign| Exact::fused(sign * a, b, sign * c))),
    }
}

/// The common case, which the host computes directly.
fn native_f32(d: &mut Decoder) -> Result<Action> {
    fn compute<const N: usize>(
        d: &mut Decoder,
        f: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
    ) -> Result<Action> {
        d.compute(Type::F32, move |x: [u64; N]| {
            let result = f(std::array::from_fn(|at| f32::from_bits(x[at] as u32)));
            if result.is_nan() { 0x7fff_ffff } else { result.to_bits() }.into()
        })
    }
    match d.name {
        "add" => compute(d, |[a, b]| a + b),
        "sub" => compute(d, |[a, b]| a - b),
        "mul" => compute(d, |[a, b]| a * b),
        "div" => compute(d, |[a, b]| a / b),
        "rcp" => compute(d, |[a]| a.recip()),
        "sqrt" => compute(d, |[a]| a.sqrt()),
        _ => compute(d, |[a, b, c]| a.mul_add(b, c)),
    }
}

/// The chip's tables are not public, so these are rounded from the true values.
pub fn approximate(d: &mut Decoder) -> Result<Action> {
    let (ty, format) = float_type(d)?;
    require_format(d, format)?;
    d.one_of(&["approx"])?;
    let f: fn(f64) -> f64 = match d.name {
        "rsqrt" => |x| x.sqrt().recip(),
        "sin" => libm::sin,
        "cos" => libm::cos,
        "lg2" => libm::log2,
        "ex2" => libm::exp2,
        _ => libm::tanh,
    };
    let mode = Mode { flushes: d.flag("ftz"), ..Mode::plain(format) };
    mode.compute(d, ty, move |[a]| f(a).into())
}

/// `abs`, `neg` and `copysign`.
pub fn sign(d: &mut Decoder) -> Result<Action> {
    let (ty, format) = float_type(d)?;
    require_format(d, format)?;
    let mode = Mode { flushes: d.flag("ftz"), ..Mode::plain(format) };
    let sign = format.sign_bit();
    match d.name {
        "abs" => d.compute(ty, move |x| ty.each_half(x, |[a]| mode.flush(a) & !sign)),
        "neg" => d.compute(ty, move |x| ty.each_half(x, |[a]| mode.flush(a) ^ sign)),
        _ => d.compute(ty, move |[from, to]| from & sign | to & !sign),
    }
}

/// The lesser or greater of two floats. A NaN loses, and -0 is less than +0.
pub fn pick(a: f64, b: f64, greater: bool) -> f64 {
    if b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_gt() == greater { a } else { b }
}

pub fn extreme(d: &mut Decoder) -> Result<Action> {
    let (ty, format) = float_type(d)?;
    require_format(d, format)?;
    let mode = Mode { flushes: d.flag("ftz"), ..Mode::plain(format) };
    let (greater, keeps_nan) = (d.name == "max", d.flag("NaN"));
    if keeps_nan {
        d.require(80)?;
    }
    mode.compute(d, ty, move |[a, b]| {
        if keeps_nan && (a.is_nan() || b.is_nan()) { f64::NAN } else { pick(a, b, greater) }.into()
    })
}

pub fn test(d: &mut Decoder) -> Result<Action> {
    let (ty, format) = float_type(d)?;
    let classes = ["finite", "infinite", "number", "notanumber", "normal", "subnormal"];
    let holds: fn(f64, f64) -> bool = match d.one_of(&classes)? {
        "finite" => |x, _| x.is_finite(),
        "infinite" => |x, _| x.is_infinite(),
        "number" => |x, _| !x.is_nan(),
        "notanumber" => |x, _| x.is_nan(),
        // PTX counts zero as normal.
        "normal" => |x, least| x == 0.0 || x.is_finite() && x >= least,
        _ => |x, least| x != 0.0 && x < least,
    };
    d.compute(ty, move |[a]| holds(format.decode(a).abs(), format.min_normal()).into())
}
