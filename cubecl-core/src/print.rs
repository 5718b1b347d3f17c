//! What the expansion of `print!` and its kin calls.

use crate::prelude::{CubePrimitive, CubeType};
use crate::trace::{Expand, Ref, Scope};
use cubecl_ir::{Op, Piece, PrintId, PrintSite, Printed, Value};
use std::any::TypeId;

/// One print, which is put together piece by piece.
pub struct Printer<'a> {
    scope: &'a Scope,
    site: PrintSite,
    operands: Vec<Value>,
}

/// Formats a value, given the width and the precision that other arguments supply.
type Format<T> = fn(&T, [usize; 2]) -> String;

impl<'a> Printer<'a> {
    /// Starts one.
    pub fn new(to_stderr: bool, scope: &'a Scope) -> Self {
        Self { scope, site: PrintSite { to_stderr, pieces: Vec::new() }, operands: Vec::new() }
    }

    /// Adds literal text.
    pub fn text(mut self, text: &str) -> Self {
        self.site.pieces.push(Piece::Text(text.into()));
        self
    }

    /// Adds a placeholder.
    pub fn value<V: Printable>(
        self,
        value: &V,
        sizes: [usize; 2],
        format: Format<V::Shown>,
    ) -> Self {
        if sizes.iter().any(|&size| size > u16::MAX.into()) {
            self.scope.error(format_args!("a width or a precision is at most {}", u16::MAX));
            return self;
        }
        value.add_to(self, sizes, format)
    }

    /// Emits it.
    pub fn finish(self) {
        self.scope.build(|b| {
            b.push(Op::Print(PrintId(b.kernel.prints.len() as u32), self.operands));
            b.kernel.prints.push(self.site);
        });
    }
}

/// An expansion's value that a placeholder can take.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot print this value",
    note = "it prints numbers, `bool`s, vectors and comptime values: print each part of this one"
)]
pub trait Printable {
    /// What the host formats.
    type Shown;

    /// Makes it the next piece.
    fn add_to<'a>(
        &self,
        to: Printer<'a>,
        sizes: [usize; 2],
        format: Format<Self::Shown>,
    ) -> Printer<'a>;
}

impl<T: Clone> Printable for T {
    type Shown = T;

    fn add_to<'a>(&self, to: Printer<'a>, sizes: [usize; 2], format: Format<T>) -> Printer<'a> {
        to.text(&format(self, sizes))
    }
}

impl<T: CubePrimitive> Printable for Expand<T> {
    type Shown = Printed;

    fn add_to<'a>(
        &self,
        mut to: Printer<'a>,
        sizes: [usize; 2],
        format: Format<Printed>,
    ) -> Printer<'a> {
        let lanes = (TypeId::of::<T>() != TypeId::of::<T::Scalar>()).then(T::width);
        to.site.pieces.push(Piece::Value { elem: to.scope.elem::<T>(), lanes, sizes, format });
        to.operands.extend(self.lanes(to.scope));
        to
    }
}

impl<T: CubeType<ExpandType: Printable> + ?Sized, const MUT: bool> Printable for Ref<'_, T, MUT> {
    type Shown = <T::ExpandType as Printable>::Shown;

    fn add_to<'a>(
        &self,
        to: Printer<'a>,
        sizes: [usize; 2],
        format: Format<Self::Shown>,
    ) -> Printer<'a> {
        <T::ExpandType as Printable>::add_to(self, to, sizes, format)
    }
}
