//! A launch's argument for a slice.

use crate::Allocation;
use cubecl_ir::Elem;
use std::fmt;

/// A range of a buffer, whose type is a value. It is the argument for a slice whose element type the
/// launch chooses.
///
/// A kernel may write only to one that came from a mutable borrow. A launch refuses a buffer that it
/// would both write and use through another argument.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub(crate) allocation: &'a Allocation,
    pub(crate) writable: bool,
    /// The elements' type.
    pub elem: Elem,
    /// Elements before the range, in the whole buffer.
    pub offset: usize,
    /// Elements in the range.
    pub len: usize,
}

impl<'a> Binding<'a> {
    /// Another range of the same buffer, which may see its bytes as another type. A launch refuses
    /// one that reaches past the buffer.
    pub fn with(self, elem: Elem, offset: usize, len: usize) -> Self {
        Self { elem, offset, len, ..self }
    }

    /// Whether a kernel may write to it.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Whether both are ranges of one buffer.
    pub fn shares_buffer(&self, other: &Binding<'_>) -> bool {
        std::ptr::eq(self.allocation, other.allocation)
    }

    #[doc(hidden)]
    pub fn allocation(&self) -> &'a Allocation {
        self.allocation
    }

    /// Whether the range exists, which one made by hand need not.
    #[doc(hidden)]
    pub fn is_within_allocation(&self) -> bool {
        (self.offset as u128 + self.len as u128) * self.elem.size() as u128
            <= self.allocation.data_bytes().into()
    }
}

impl fmt::Debug for Binding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}..{}]", self.elem, self.offset, self.offset + self.len)
    }
}
