//! Floating-point formats, and rounding into them.

use super::Exact;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    E4m3,
    E5m2,
    F16,
    Bf16,
    /// Stored as an `f32` whose low 13 bits do not count.
    Tf32,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    fn shrinks(self, negative: bool) -> bool {
        self == Self::Zero || self == if negative { Self::Up } else { Self::Down }
    }
}

impl Format {
    pub const fn bits(self) -> u32 {
        match self {
            Self::E4m3 | Self::E5m2 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::Tf32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    /// The widths of the exponent and of the fraction.
    fn fields(self) -> (i32, i32) {
        match self {
            Self::E4m3 => (4, 3),
            Self::E5m2 => (5, 2),
            Self::F16 => (5, 10),
            Self::Bf16 => (8, 7),
            Self::Tf32 => (8, 10),
            Self::F32 => (8, 23),
            Self::F64 => (11, 52),
        }
    }

    fn min_exponent(self) -> i32 {
        2 - (1 << (self.fields().0 - 1))
    }

    pub fn min_normal(self) -> f64 {
        power_of_two(self.min_exponent())
    }

    pub fn max_finite(self) -> f64 {
        match self {
            // It has no infinity, and spends the top exponent on numbers.
            Self::E4m3 => 448.0,
            _ => (2.0 - power_of_two(-self.fields().1)) * power_of_two(1 - self.min_exponent()),
        }
    }

    #[inline]
    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            _ => self.decode_narrow(bits as u32).into(),
        }
    }

    /// Exact for every format of 32 bits or fewer.
    #[inline]
    pub fn decode_narrow(self, bits: u32) -> f32 {
        let half = |bits: u32| half::f16::from_bits(bits as u16).to_f32_const();
        match self {
            Self::E4m3 if bits & 0x7f == 0x7f => f32::NAN,
            Self::E4m3 => half((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0,
            Self::E5m2 => half(bits << 8),
            Self::F16 => half(bits),
            Self::Bf16 => f32::from_bits(bits << 16),
            Self::Tf32 => f32::from_bits(bits & !0x1fff),
            Self::F32 | Self::F64 => f32::from_bits(bits),
        }
    }

    /// Turns a subnormal into a zero of the same sign.
    pub fn flush(self, bits: u64) -> u64 {
        if self.decode(bits).abs() < self.min_normal() { bits & self.sign_bit() } else { bits }
    }

    pub fn nearest(self, value: f64) -> u64 {
        self.round(value.into(), Rounding::Nearest)
    }

    pub fn round(self, exact: Exact, rounding: Rounding) -> u64 {
        let Exact { mut nearest, error } = exact;
        if self == Self::F64 {
            let steps = match rounding {
                Rounding::Nearest | Rounding::NearestAway => false,
                Rounding::Zero => error * nearest.signum() < 0.0,
                Rounding::Down => error < 0.0,
                Rounding::Up => error > 0.0,
            };
            return if steps { exact.other_neighbour() } else { nearest }.to_bits();
        }
        if nearest.is_nan() {
            return self.sign_bit() - 1;
        }
        // Rounding to odd first keeps the second rounding from seeing a false tie.
        if error != 0.0 && nearest.to_bits() & 1 == 0 {
            nearest = exact.other_neighbour();
        }
        if self == Self::F32 && rounding == Rounding::Nearest {
            return (nearest as f32).to_bits().into();
        }
        self.narrow(nearest, rounding)
    }

    fn narrow(self, value: f64, rounding: Rounding) -> u64 {
        let (exponent_bits, fraction_bits) = self.fields();
        let infinity = match self {
            Self::E4m3 => 0x7f,
            _ => ((1 << exponent_bits) - 1) << fraction_bits,
        };
        let negative = value.is_sign_negative();
        let magnitude = if value.is_infinite() {
            infinity
        } else {
            let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(self.min_exponent());
            let steps = rounding.to_integer(value * power_of_two(fraction_bits - exponent));
            // The leading one in `steps` carries into the exponent field.
            let binade = ((exponent - self.min_exponent()) as u64) << fraction_bits;
            (binade + steps.abs() as u64).min(infinity - u64::from(rounding.shrinks(negative)))
        };
        let padding = self.bits() as i32 - 1 - exponent_bits - fraction_bits;
        magnitude << padding | if negative { self.sign_bit() } else { 0 }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
