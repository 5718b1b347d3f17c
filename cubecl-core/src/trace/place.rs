//! Where a scalar or a vector is.

use super::{IntoExpand, Pass, Scope, Traced, Walk};
use crate::prelude::{CubePrimitive, Scalar};
use cubecl_ir::{Access, Builder, MemoryId, Op, Slot, Value};
use smallvec::SmallVec;
use std::marker::PhantomData;

/// A scalar's one value, or a vector's several.
pub type Lanes = SmallVec<[Value; 4]>;

/// One scalar, which can change if it is in a slot.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Value(Value),
    Slot(Slot),
}

impl Cell {
    pub fn get(self, b: &mut Builder) -> Value {
        match self {
            Cell::Value(value) => value,
            Cell::Slot(slot) => b.get(slot),
        }
    }
}

/// One item of a slice.
#[derive(Clone, Copy, PartialEq)]
pub struct Address {
    pub memory: MemoryId,
    pub width: u32,
    pub index: Cell,
    /// Whether the index was in range.
    pub valid: Cell,
}

impl Address {
    pub fn access(self, b: &mut Builder) -> Access {
        let (index, valid) = (self.index.get(b), self.valid.get(b));
        let always = b.kernel[valid].constant == Some(true.into());
        Access { memory: self.memory, index, guard: (!always).then_some(valid) }
    }
}

#[derive(Clone, PartialEq)]
pub enum Place {
    Cells(SmallVec<[Cell; 4]>),
    Memory(Address),
}

impl Place {
    pub fn load(&self, b: &mut Builder) -> Lanes {
        match self {
            Place::Cells(cells) => cells.iter().map(|cell| cell.get(b)).collect(),
            Place::Memory(address) => {
                let access = address.access(b);
                b.load(access, address.width).iter().collect()
            }
        }
    }

    pub fn store(&self, lanes: Lanes, scope: &Scope) {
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
            Place::Memory(address) => scope.build(|b| {
                let access = address.access(b);
                b.push(Op::Store(access, lanes.to_vec()));
            }),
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

crate::expands_to!(@from [T: CubePrimitive] T => Expand<T>);

impl<T: Scalar> IntoExpand for T {
    type Expand = Expand<T>;

    fn into_expand(self, scope: &Scope) -> Expand<T> {
        Expand::new([scope.constant(self.lane(0), scope.elem::<T>())])
    }
}

impl<T: Scalar> Pass<T> for T {
    fn pass(self, scope: &Scope) -> Expand<T> {
        self.into_expand(scope)
    }
}
