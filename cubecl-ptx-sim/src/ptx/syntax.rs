//! A PTX module as it is written.

use crate::number::{Class, Format, Type};

#[derive(Default)]
pub struct Source<'a> {
    pub version: (u32, u32),
    pub target: Target,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Clone, Copy, Default)]
pub struct Target {
    pub sm: u32,
    /// The `a` of `sm_90a`: more instructions, for that chip alone.
    pub exclusive: bool,
}

pub struct Function<'a> {
    pub name: &'a str,
    pub is_entry: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub bounds: Bounds,
    pub body: Vec<Item<'a>>,
}

/// What a kernel's directives demand of its launches.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    pub max_block: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    pub needs_cluster: bool,
    pub min_resident_blocks: Option<u32>,
    pub max_registers: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Register,
    Parameter,
    Local,
    Shared,
    /// Constant variables too.
    Global,
}

pub struct Variable<'a> {
    pub name: &'a str,
    pub storage: Storage,
    pub ty: Type,
    pub alignment: u32,
    /// Zero for an array without a length, which is how dynamic shared memory is declared.
    pub bytes: u32,
    /// The `8` of `%r<8>`, which declares `%r0` to `%r7`.
    pub family: Option<u32>,
    pub initializer: Vec<Operand<'a>>,
}

pub enum Item<'a> {
    Variable(Variable<'a>),
    Label(&'a str),
    BranchTable(&'a str, Vec<&'a str>),
    Statement(Statement<'a>),
    Scope(Vec<Item<'a>>),
}

pub struct Statement<'a> {
    /// The predicate, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    /// With its modifiers, as in `add.s32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
    pub text: &'a str,
    pub line: u32,
}

pub enum Operand<'a> {
    /// A register, variable or label, and a byte offset.
    Name(&'a str, u64),
    Literal(Literal),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Both(&'a str, &'a str),
    /// `{a, b}` or `(a, b)`
    List(Vec<Operand<'a>>),
    /// `[base]` or `[map, {x, y}]`
    Address(Vec<Operand<'a>>),
}

#[derive(Clone, Copy)]
pub enum Literal {
    Integer(u64),
    Single(u32),
    Double(f64),
}

impl Literal {
    /// The bits that this literal stands for where a `ty` is expected.
    pub fn bits(self, ty: Type) -> u64 {
        match (self, ty.class) {
            (Self::Integer(value), _) if ty == Type::PRED => u64::from(value != 0),
            (Self::Integer(value), Class::Float(format)) => format.nearest(value as i64 as f64),
            (Self::Integer(value), _) => value,
            (Self::Single(bits), Class::Float(Format::F64)) => {
                f64::from(f32::from_bits(bits)).to_bits()
            }
            (Self::Single(bits), _) => bits.into(),
            (Self::Double(value), Class::Float(format)) => format.nearest(value),
            (Self::Double(value), _) => value.to_bits(),
        }
    }
}
