//! Where a scalar or a vector is.

use super::parts::in_record;
use super::{Footprint, IntoExpand, Parts, Pass, Scope, Traced, Walk};
use crate::prelude::{CubePrimitive, Scalar};
use crate::recipes;
use cubecl_ir::{Access, BinaryOp, Builder, Elem, MemoryId, Op, Slot, Value};
use smallvec::SmallVec;
use std::marker::PhantomData;

/// A scalar's one value, or a vector's several.
pub(crate) type Lanes = SmallVec<[Value; 4]>;

/// One scalar, which can change if it is in a slot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cell {
    Value(Value),
    Slot(Slot),
}

impl Cell {
    pub(crate) fn get(self, b: &mut Builder) -> Value {
        match self {
            Cell::Value(value) => value,
            Cell::Slot(slot) => b.get(slot),
        }
    }
}

/// One item of a slice.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Address {
    pub memory: MemoryId,
    pub width: u32,
    pub index: Cell,
    /// Whether the index was in range.
    pub valid: Cell,
    /// The lanes' type, for a part of a record. The index then counts the memory's scalars.
    pub packed: Option<Elem>,
}

impl Address {
    pub(crate) fn access(self, b: &mut Builder) -> Access {
        let (index, valid) = (self.index.get(b), self.valid.get(b));
        let always = b.kernel[valid].constant == Some(true.into());
        Access { memory: self.memory, index, guard: (!always).then_some(valid) }
    }

    /// An access to each scalar of a part of a record, which need not be aligned as a whole.
    fn pieces(self, elem: Elem, b: &mut Builder) -> Vec<Access> {
        let first = self.access(b);
        let bytes = in_record(elem).size() * self.width as usize;
        let pieces = (0..bytes / b.kernel[self.memory].elem.size()).map(|piece| {
            let piece = b.int(b.elem(first.index), piece as i64);
            Access { index: b.binary(BinaryOp::Add, first.index, piece), ..first }
        });
        pieces.collect()
    }

    fn load(self, b: &mut Builder) -> Lanes {
        let Some(elem) = self.packed else {
            let access = self.access(b);
            return b.load(access, self.width).iter().collect();
        };
        let pieces = self.pieces(elem, b).into_iter();
        let pieces: Lanes = pieces.flat_map(|piece| b.load(piece, 1).iter()).collect();
        let lanes = recipes::reinterpret(b, &pieces, in_record(elem));
        lanes.into_iter().map(|lane| b.cast(lane, elem)).collect()
    }

    fn store(self, lanes: Lanes, b: &mut Builder) {
        let Some(elem) = self.packed else {
            let access = self.access(b);
            return b.push(Op::Store(access, lanes.to_vec()));
        };
        let lanes: Lanes = lanes.into_iter().map(|lane| b.cast(lane, in_record(elem))).collect();
        let values = recipes::reinterpret(b, &lanes, b.kernel[self.memory].elem);
        for (piece, value) in self.pieces(elem, b).into_iter().zip(values) {
            b.push(Op::Store(piece, vec![value]));
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Place {
    Cells(SmallVec<[Cell; 4]>),
    Memory(Address),
}

impl Place {
    pub(crate) fn load(&self, b: &mut Builder) -> Lanes {
        match self {
            Place::Cells(cells) => cells.iter().map(|cell| cell.get(b)).collect(),
            Place::Memory(address) => address.load(b),
        }
    }

    pub(crate) fn store(&self, lanes: Lanes, scope: &Scope) {
        match self {
            Place::Cells(cells) => {
                for (cell, lane) in cells.iter().zip(lanes) {
                    match *cell {
                        Cell::Slot(slot) => scope.build(|b| b.set(slot, lane)),
                        Cell::Value(_) => {
                            scope.error("this temporary needs a `let mut` of its own")
                        }
                    }
                }
            }
            Place::Memory(address) => scope.build(|b| address.store(lanes, b)),
        }
    }
}

/// The expanded form of a scalar or a vector.
pub struct Expand<T>(pub(crate) Place, PhantomData<T>);

impl<T> Expand<T> {
    pub(crate) fn new(lanes: impl IntoIterator<Item = Value>) -> Self {
        Self::at(Place::Cells(lanes.into_iter().map(Cell::Value).collect()))
    }

    pub(crate) fn at(place: Place) -> Self {
        Self(place, PhantomData)
    }

    pub(crate) fn lanes(&self, scope: &Scope) -> Lanes {
        scope.build(|b| self.0.load(b))
    }

    /// A scalar's value.
    pub(crate) fn value(&self, scope: &Scope) -> Value {
        self.lanes(scope)[0]
    }
}

impl<T> Traced for Expand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self::at(walk.place(&self.0, &other.0))
    }
}

crate::expands_to!(@from [T: CubePrimitive] T => Expand<T>, {
    fn footprint(chosen: &[crate::Elem]) -> Option<Footprint> {
        Some(Footprint::of::<T>(chosen))
    }

    fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
        Some(parts.primitive())
    }
});

impl<T: CubePrimitive> Expand<T> {
    pub(crate) fn constant(value: T, scope: &Scope) -> Self {
        Self::new((0..T::width()).map(|lane| scope.constant(value.lane(lane), scope.elem::<T>())))
    }
}

impl<T: Scalar> IntoExpand for T {
    type Expand = Expand<T>;

    fn into_expand(self, scope: &Scope) -> Expand<T> {
        Expand::constant(self, scope)
    }
}

impl<T: Scalar> Pass<T> for T {
    fn pass(self, scope: &Scope) -> Expand<T> {
        self.into_expand(scope)
    }
}
