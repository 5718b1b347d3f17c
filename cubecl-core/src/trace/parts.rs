//! How a value is put together from scalars: those of an item in memory, or zeros.

use super::{Address, Cell, Expand, Expanded, Place, Scope};
use crate::prelude::CubePrimitive;
use crate::primitive::elem_among;
use cubecl_ir::{BinaryOp, Const, Elem};

/// What a value takes up as an item of a slice.
///
/// A *record* is an item of several parts, laid out as C does. Its memory is an array of one type,
/// the *grain*: that of its parts if they agree, and else an integer that divides each.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub(crate) size: usize,
    align: usize,
    /// A bit for each of the first 64 bytes that no part takes up.
    pub(crate) padding: u64,
    /// `None` if it has no parts.
    grain: Option<Elem>,
    /// The type and number of lanes of an item that is not a record.
    pub(crate) lanes: Option<(Elem, usize)>,
    /// Whether a shared reference can write to it.
    pub(crate) atomic: bool,
    /// Whether it needs a memory of its own kind, and so cannot be in a record.
    alone: bool,
}

/// The type that stands for `elem` in a record.
pub(crate) fn in_record(elem: Elem) -> Elem {
    if elem == Elem::Bool { Elem::U32 } else { elem }
}

impl Footprint {
    pub(crate) fn of<T: CubePrimitive>(chosen: &[Elem]) -> Self {
        let elem = elem_among::<T>(chosen).storage();
        let (grain, lanes) = (in_record(elem), Some((elem, T::width())));
        let (size, align) = (grain.size() * T::width(), grain.size());
        Self { size, align, padding: 0, grain: Some(grain), lanes, atomic: false, alone: false }
    }

    pub(crate) fn of_atomic<T: CubePrimitive>(chosen: &[Elem]) -> Self {
        Self { atomic: true, ..Self::of::<T>(chosen) }
    }

    pub(crate) fn of_barrier() -> Self {
        Self { alone: true, ..Self::of_atomic::<u64>(&[]) }
    }

    /// That of `fields` in order, aligned to at least `align`.
    pub fn of_record(fields: &[Option<Self>], align: usize) -> Option<Self> {
        let mut record = Self {
            size: 0,
            align,
            padding: 0,
            grain: None,
            lanes: None,
            atomic: false,
            alone: false,
        };
        record.atomic = fields.iter().flatten().any(|field| field.atomic);
        // An atomic cannot be split.
        let widest = if record.atomic { Elem::U64 } else { Elem::U32 };
        for field in fields {
            let field = field.filter(|field| !field.alone)?;
            record.pad_to(field.align);
            record.padding |= field.padding.unbounded_shl(record.size.min(64) as u32);
            record.size += field.size;
            record.align = record.align.max(field.align);
            record.grain = record.grain.into_iter().chain(field.grain).reduce(|a, b| {
                let smallest = [a, b, widest].into_iter().min_by_key(|elem| elem.size());
                smallest.filter(|_| a != b).map_or(a, Elem::unsigned)
            });
        }
        record.pad_to(record.align);
        Some(record)
    }

    fn pad_to(&mut self, align: usize) {
        let end = self.size.next_multiple_of(align);
        self.padding |= (self.size..end.min(64)).fold(0, |bits, byte| bits | 1 << byte);
        self.size = end;
    }

    pub(crate) fn repeated(self, times: usize) -> Option<Self> {
        Some(Self {
            size: self.size.checked_mul(times)?,
            padding: 0,
            ..Self::of_record(&[Some(self)], 1)?
        })
    }

    /// The type of a memory of such items, and how many of its scalars one takes.
    pub(crate) fn storage(self) -> (Elem, usize) {
        let grain = self.grain.unwrap_or(Elem::U32);
        self.lanes.unwrap_or((grain, self.size / grain.size()))
    }
}

/// Gives a value its parts, in order.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub(crate) scope: &'a Scope,
    /// The item, or `None` for zeros.
    item: Option<Address>,
    /// The next part's distance from the item in bytes, if that is a record or lies in one.
    offset: Option<usize>,
    /// The item's [`Footprint::padding`].
    padding: u64,
}

impl<'a> Parts<'a> {
    /// The value whose every part is zero, if the type has one.
    pub(crate) fn blank<E: Expanded>(scope: &Scope) -> Option<E> {
        E::assemble(&mut Parts { scope, item: None, offset: None, padding: 0 })
    }

    pub(crate) fn of_item(item: Address, in_record: bool, padding: u64, scope: &'a Scope) -> Self {
        Self { scope, item: Some(item), offset: in_record.then_some(0), padding }
    }

    /// A record's next field.
    pub fn field<E: Expanded>(&mut self) -> Option<E> {
        let footprint = E::footprint(&self.scope.chosen)?;
        let offset = self.offset.unwrap_or(0).next_multiple_of(footprint.align);
        self.offset = Some(offset + footprint.size);
        E::assemble(&mut Self { offset: Some(offset), ..*self })
    }

    /// Where the next part is, unless it is to be zero.
    pub(crate) fn address(&self) -> Option<Address> {
        let (item, Some(offset)) = (self.item?, self.offset) else { return self.item };
        let index = self.scope.build(|b| {
            let scalars = offset / b.kernel[item.memory].elem.size();
            let (start, scalars) = (item.index.get(b), b.int(self.scope.index, scalars as i64));
            b.binary(BinaryOp::Add, start, scalars)
        });
        Some(Address { index: Cell::Value(index), ..item })
    }

    pub(crate) fn primitive<T: CubePrimitive>(&self) -> Expand<T> {
        let (elem, width) = (self.scope.elem::<T>(), T::width());
        let Some(address) = self.address() else {
            return Expand::new(vec![self.scope.build(|b| b.constant(Const::zero(elem))); width]);
        };
        let packed = self.offset.map(|_| elem);
        let end = self.offset.map_or(0, |offset| offset + in_record(elem).size() * width);
        let unused = self.padding.unbounded_shr(end.min(64) as u32).trailing_ones();
        let padding = unused.min((end.next_multiple_of(4) - end) as u32) as u8;
        Expand::at(Place::Memory(Address { width: width as u32, packed, padding, ..address }))
    }
}
