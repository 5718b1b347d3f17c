//! The types of random functions.

use cubecl_ir::Elem::{self, *};
use std::fmt;

pub const INTEGERS: [Elem; 8] = [U8, I8, U16, I16, U32, I32, U64, I64];

/// A type. Each but a slice is `Copy`.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Scalar(Elem),
    Array(Elem, usize),
    /// With the length that it is known to have.
    Slice(Elem, usize),
    Tuple(&'static [Type; 2]),
    /// One of the prelude's.
    Struct(&'static str, &'static [(&'static str, Type)]),
    Optional(Elem),
    /// The prelude's enum.
    Shape,
}

use Type::*;

pub const BOOL: Type = Scalar(Bool);
pub const WORD: Type = Scalar(U32);
pub const PAIR: Type = Struct("Pair", &[("low", Scalar(U8)), ("high", Scalar(I32))]);
const NEST: Type = Struct("Nest", &[("pair", PAIR), ("items", Array(I16, 3)), ("flag", BOOL)]);

/// They are few, because rustc compiles generic code again for each.
pub const COMPOUNDS: [Type; 7] = [
    Shape,
    Shape,
    PAIR,
    NEST,
    Tuple(&[WORD, BOOL]),
    Tuple(&[Scalar(I8), Tuple(&[Scalar(U64), WORD])]),
    Tuple(&[Array(U32, 2), PAIR]),
];

/// `Shape::Rect`, which is written as a struct is.
pub const RECT: Type = Struct("Shape::Rect", &[("wide", WORD), ("pair", PAIR)]);

impl Type {
    /// The name and type of each field.
    pub fn fields(self) -> Vec<(&'static str, Type)> {
        match self {
            Tuple(&[first, second]) => vec![("0", first), ("1", second)],
            Struct(_, fields) => fields.to_vec(),
            _ => Vec::new(),
        }
    }

    /// A literal or a pattern of a tuple or a struct, from one for each field.
    pub fn assemble(self, mut part: impl FnMut(Type) -> String) -> String {
        let parts = self.fields().into_iter().map(|(name, ty)| match self {
            Struct(..) => format!("{name}: {}", part(ty)),
            _ => part(ty),
        });
        let parts = parts.collect::<Vec<_>>().join(", ");
        match self {
            Struct(name, _) => format!("({name} {{ {parts} }})"),
            _ => format!("({parts})"),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar(elem) => write!(f, "{elem}"),
            Array(elem, len) => write!(f, "[{elem}; {len}]"),
            Slice(elem, _) => write!(f, "[{elem}]"),
            Tuple([first, second]) => write!(f, "({first}, {second})"),
            Struct(name, _) => write!(f, "{name}"),
            Optional(elem) => write!(f, "Option<{elem}>"),
            Shape => write!(f, "Shape"),
        }
    }
}
