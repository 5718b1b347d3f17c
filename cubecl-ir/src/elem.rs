//! Scalar types.

use std::fmt;

/// A scalar type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is the Rust type of its name")]
#[non_exhaustive]
pub enum Elem {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    /// An `f32` of which a matrix product uses ten bits of mantissa. Only a matrix has this type.
    TF32,
    F32,
    F64,
    I128,
    U128,
    E4M3,
    E5M2,
}

use Elem::*;

impl Elem {
    /// Every type that a value can have, once 128-bit integers have been lowered.
    #[doc(hidden)]
    pub const VALUES: &[Elem] =
        &[Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, E4M3, E5M2];

    /// The width in bits: 1 for `bool`.
    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Bool => 1,
            I8 | U8 | E4M3 | E5M2 => 8,
            I16 | U16 | F16 | BF16 => 16,
            I32 | U32 | TF32 | F32 => 32,
            I64 | U64 | F64 => 64,
            I128 | U128 => 128,
        }
    }

    /// The size in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, E4M3 | E5M2 | F16 | BF16 | TF32 | F32 | F64)
    }

    /// Whether this is `e4m3` or `e5m2`.
    #[inline]
    pub const fn is_fp8(self) -> bool {
        matches!(self, E4M3 | E5M2)
    }

    /// Whether this is a signed integer.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64 | I128)
    }

    /// Whether this is an integer, signed or not.
    #[inline]
    pub const fn is_int(self) -> bool {
        !self.is_float() && !matches!(self, Bool)
    }

    /// The unsigned integer of the same size.
    #[doc(hidden)]
    pub const fn unsigned(self) -> Elem {
        match self.size() {
            1 => U8,
            2 => U16,
            4 => U32,
            8 => U64,
            _ => U128,
        }
    }

    /// The type that memory holds for a matrix of this type.
    pub const fn storage(self) -> Elem {
        match self {
            TF32 => F32,
            other => other,
        }
    }

    /// The type's name in Rust.
    pub const fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            I8 => "i8",
            I16 => "i16",
            I32 => "i32",
            I64 => "i64",
            U8 => "u8",
            U16 => "u16",
            U32 => "u32",
            U64 => "u64",
            F16 => "f16",
            BF16 => "bf16",
            TF32 => "tf32",
            F32 => "f32",
            F64 => "f64",
            I128 => "i128",
            U128 => "u128",
            E4M3 => "e4m3",
            E5M2 => "e5m2",
        }
    }
}

impl fmt::Display for Elem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of scalar types.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ElemSet(u32);

impl ElemSet {
    /// Whether `elem` is in the set.
    pub const fn contains(self, elem: Elem) -> bool {
        self.0 & (1 << elem as u32) != 0
    }

    /// Adds `elem` if `present`, and removes it otherwise.
    pub fn set(&mut self, elem: Elem, present: bool) {
        self.0 = self.0 & !(1 << elem as u32) | u32::from(present) << elem as u32;
    }

    /// The set's members.
    pub fn iter(self) -> impl Iterator<Item = Elem> {
        Elem::VALUES
            .iter()
            .copied()
            .chain([TF32, I128, U128])
            .filter(move |&elem| self.contains(elem))
    }
}

impl FromIterator<Elem> for ElemSet {
    fn from_iter<I: IntoIterator<Item = Elem>>(elems: I) -> Self {
        Self(elems.into_iter().fold(0, |set, elem| set | 1 << elem as u32))
    }
}

impl fmt::Debug for ElemSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[test]
fn a_set_lists_all_that_it_contains() {
    assert_eq!(format!("{:?}", ElemSet::from_iter([TF32, U8, E5M2])), "{U8, E5M2, TF32}");
}
