//! A launch's argument for a slice.

use crate::Allocation;
use cubecl_ir::Elem;
use std::fmt;
use std::ops::Range;

/// A range of a buffer, whose type is a value. It is the argument for a slice whose element type the
/// launch chooses.
///
/// A kernel may write only to one that came from a mutable borrow. A launch refuses one that it
/// would write to if that overlaps another argument.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub(crate) allocation: &'a Allocation,
    pub(crate) writable: bool,
    /// Where in the buffer the bytes end that the range covers and that a kernel is to leave alone.
    pub(crate) unused_bytes: u64,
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
        Self { elem, offset, len, unused_bytes: 0, ..self }
    }

    /// The range with up to `elements` more at its start, for a kernel that is told how many and keeps to
    /// the range itself. Another argument may overlap what is added.
    pub fn stretched_back(self, elements: usize) -> Self {
        let (added, unused_bytes) =
            (elements.min(self.offset), self.bytes().start.max(self.unused_bytes));
        Self {
            offset: self.offset - added,
            len: self.len.saturating_add(added),
            unused_bytes,
            ..self
        }
    }

    /// Whether a kernel may write to it.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Whether both are ranges of one buffer.
    pub fn shares_buffer(&self, other: &Binding<'_>) -> bool {
        std::ptr::eq(self.allocation, other.allocation)
    }

    /// Whether both have some byte of one buffer.
    pub fn overlaps(&self, other: &Binding<'_>) -> bool {
        let (own, others) = (self.bytes(), other.bytes());
        let start = own.start.max(others.start).max(self.unused_bytes).max(other.unused_bytes);
        self.shares_buffer(other) && start < own.end.min(others.end)
    }

    /// Where it is in its buffer.
    #[doc(hidden)]
    pub fn bytes(&self) -> Range<u64> {
        let bytes = |elements: usize| (elements as u64).saturating_mul(self.elem.size() as u64);
        bytes(self.offset)..bytes(self.offset.saturating_add(self.len))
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
