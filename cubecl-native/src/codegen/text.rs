//! Lines of C, and the variables that they declare.

use super::shape::Shape;
use cubecl_ir::{Const, Elem};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt;

/// Appends a formatted line to a [`Body`].
macro_rules! emit {
    ($body:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $body.lines.push(line)
    }};
}
pub(super) use emit;

#[derive(Clone, Copy)]
pub(super) struct Type {
    elem: Elem,
    is_vector: bool,
}

impl Type {
    pub(super) const MASK: Self = Self::scalar(Elem::U32);

    pub(super) const fn scalar(elem: Elem) -> Self {
        Self { elem, is_vector: false }
    }

    pub(super) const fn vector(elem: Elem) -> Self {
        Self { elem, is_vector: true }
    }

    pub(super) fn of(elem: Elem, shape: Shape) -> Self {
        Self { elem, is_vector: shape == Shape::Varying }
    }

    /// A power of two.
    pub(super) fn bytes(self, lanes: u32) -> usize {
        match (self.is_vector, self.elem) {
            (true, Elem::Bool) => 4 * lanes as usize,
            (true, elem) => elem.size() * lanes as usize,
            (false, elem) => elem.size(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.elem, if self.is_vector { "v" } else { "" })
    }
}

/// What one plane runs.
#[derive(Default)]
pub(super) struct Body {
    pub lines: Vec<String>,
    pub variables: Vec<(String, Type)>,
    /// The first lines of the loops around the next line, outermost first.
    pub loops: Vec<usize>,
    /// The variable that a line declares, with no other effect.
    declared: FxHashMap<usize, String>,
    names: u32,
}

impl Body {
    /// A fresh name. Those of the IR end in a letter and a number, so it is none of them.
    pub(super) fn fresh(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}_{}", self.names)
    }

    /// Adds a line that may be written later.
    pub(super) fn reserve(&mut self) -> usize {
        self.lines.push(String::new());
        self.lines.len() - 1
    }

    pub(super) fn note_variable(&mut self, name: &str, kind: Type) {
        self.variables.push((name.into(), kind));
    }

    pub(super) fn declare(&mut self, kind: Type, name: &str, expression: &str) {
        self.note_variable(name, kind);
        self.declared.insert(self.lines.len(), name.into());
        emit!(self, "{kind} {name} = {expression};");
    }

    /// Declares a variable that stands for nothing in the IR.
    pub(super) fn temporary(&mut self, kind: Type, stem: &str, expression: &str) -> String {
        let name = self.fresh(stem);
        self.declare(kind, &name, expression);
        name
    }

    pub(super) fn variable_bytes(&self, lanes: u32) -> usize {
        self.variables.iter().map(|(_, kind)| kind.bytes(lanes).max(8)).sum()
    }

    /// Blanks the declarations that nothing uses, such as the vector of a `bool` whose mask serves. The
    /// compiler would inline their functions first.
    pub(super) fn drop_unused(&mut self) {
        let mut used = FxHashSet::<String>::default();
        for (at, line) in self.lines.iter_mut().enumerate().rev() {
            match self.declared.remove(&at) {
                Some(name) if !used.contains(&name) => line.clear(),
                _ => used.extend(words(line).map(String::from)),
            }
        }
    }

    pub(super) fn take_lines(&mut self) -> Vec<String> {
        self.drop_unused();
        std::mem::take(&mut self.lines)
    }
}

/// The identifiers and numbers in a line.
pub(super) fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The inside of a function, indented by its braces.
pub(super) fn indented(lines: &[String]) -> String {
    let (mut text, mut depth) = (String::new(), 1);
    for line in lines.iter().flat_map(|line| line.lines()) {
        depth -= usize::from(line.starts_with('}'));
        text.extend(std::iter::repeat_n("    ", depth).chain([line, "\n"]));
        depth += usize::from(line.ends_with('{'));
    }
    text
}

/// The items, with commas between them.
pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

/// An expression with exactly the constant's type and bits, which needs no parentheses.
pub(super) fn literal(constant: Const) -> String {
    let (elem, bits, float) = (constant.elem(), constant.bits(), constant.to_float());
    match elem {
        Elem::U32 => format!("{bits}u"),
        Elem::U64 => format!("{bits}ull"),
        // Every `f32` is an `f64`, whose shortest digits read back exactly.
        Elem::F32 | Elem::F64 if float.is_finite() => format!("(({elem}){float:?})"),
        Elem::F32 | Elem::F64 => format!("BITCAST({}, {elem}, {bits:#x}u)", elem.unsigned()),
        _ => format!("(({elem}){bits}u)"),
    }
}
