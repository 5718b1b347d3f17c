//! Where a scalar or a vector is.

use super::parts::in_record;
use super::{Footprint, IntoExpand, Parts, Pass, Scope, Traced, Walk};
use crate::prelude::{CubePrimitive, Scalar};
use crate::recipes;
use cubecl_ir::{Access, BinaryOp, Builder, Const, Elem, Memory, MemoryId, Op, Slot, Space, Value};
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
    /// The number of the memory that it is really in, if a reference has been given several.
    pub chosen: Cell,
    pub width: u32,
    pub index: Cell,
    /// Whether the index was in range.
    pub valid: Cell,
    /// The lanes' type, for a part of a record. The index then counts the memory's scalars.
    pub packed: Option<Elem>,
    /// The bytes of padding after such a part, up to the end of its word. A store zeroes them, so that it
    /// can be one of a whole word.
    pub padding: u8,
}

impl Address {
    pub(crate) fn access(self, b: &mut Builder) -> Access {
        let (index, valid) = (self.index.get(b), self.valid.get(b));
        let always = b.kernel[valid].constant == Some(true.into());
        Access { memory: self.memory, index, guard: (!always).then_some(valid) }
    }

    /// An access to each scalar of a part of a record, and of `padding` bytes after it. The optimiser
    /// merges those that are aligned.
    fn pieces(self, elem: Elem, padding: u8, b: &mut Builder) -> Vec<Access> {
        let first = self.access(b);
        let bytes = in_record(elem).size() * self.width as usize + usize::from(padding);
        let pieces = (0..bytes / b.kernel[self.memory].elem.size()).map(|piece| {
            let piece = b.int(b.elem(first.index), piece as i64);
            Access { index: b.binary(BinaryOp::Add, first.index, piece), ..first }
        });
        pieces.collect()
    }

    /// Runs `build`, whose accesses are to this item, and notes them if the memory is chosen as the kernel runs.
    pub(crate) fn accessed<R>(self, scope: &Scope, build: impl FnOnce(&mut Builder) -> R) -> R {
        scope.build(|b| {
            let chosen = self.chosen.get(b);
            if b.kernel[chosen].constant == Some(self.memory.0.into()) {
                return build(b);
            }
            b.open();
            let (result, insts) = (build(b), b.close());
            scope.choices.borrow_mut().accesses.extend(insts.iter().map(|inst| (inst.id, chosen)));
            b.extend(insts);
            result
        })
    }

    /// The address of one of a vector's lanes.
    fn lane(self, lane: Value, valid: Value, scope: &Scope) -> Self {
        scope.build(|b| {
            let (index, lane, earlier) =
                (self.index.get(b), b.cast(lane, scope.index), self.valid.get(b));
            let grain = b.kernel[self.memory].elem.size();
            let (first, offset) = match self.packed {
                Some(elem) => (
                    index,
                    recipes::with(b, BinaryOp::Mul, lane, (in_record(elem).size() / grain) as i64),
                ),
                None => (recipes::with(b, BinaryOp::Mul, index, self.width.into()), lane),
            };
            let [index, valid] =
                [b.binary(BinaryOp::Add, first, offset), b.binary(BinaryOp::And, earlier, valid)]
                    .map(Cell::Value);
            Self { index, valid, width: 1, padding: 0, ..self }
        })
    }

    fn load(self, b: &mut Builder) -> Lanes {
        let Some(elem) = self.packed else {
            let access = self.access(b);
            return b.load(access, self.width).iter().collect();
        };
        let pieces = self.pieces(elem, 0, b).into_iter();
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
        let Memory { elem: grain, space, .. } = b.kernel[self.memory];
        let zeros = std::iter::repeat(b.constant(Const::zero(grain)));
        let values = recipes::reinterpret(b, &lanes, grain).into_iter().chain(zeros);
        let pads = !matches!(space, Space::Local(_));
        for (piece, value) in
            self.pieces(elem, if pads { self.padding } else { 0 }, b).into_iter().zip(values)
        {
            b.push(Op::Store(piece, vec![value]));
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Place {
    Cells(SmallVec<[Cell; 4]>),
    Memory(Address),
    /// The one at a `u32` position, which a reference chooses as the kernel runs.
    OneOf(Cell, Vec<Place>),
}

/// Runs `access` on the place that is `chosen`.
fn on_chosen(chosen: Cell, places: &[Place], scope: &Scope, mut access: impl FnMut(&Place)) {
    for (place, position) in places.iter().zip(0u32..) {
        let is_chosen = || {
            let (chosen, position) = scope.build(|b| (chosen.get(b), b.constant(position)));
            scope.compare(cubecl_ir::CompareOp::Eq, chosen, position)
        };
        super::branch(scope, is_chosen, |is_chosen| {
            if is_chosen {
                access(place)
            }
        });
    }
}

impl Place {
    pub(crate) fn load(&self, scope: &Scope) -> Lanes {
        match self {
            Place::Cells(cells) => scope.build(|b| cells.iter().map(|cell| cell.get(b)).collect()),
            Place::Memory(address) => address.accessed(scope, |b| address.load(b)),
            Place::OneOf(chosen, places) => {
                let (elem, width) = scope.build(|b| places[0].shape(b));
                let slots = scope
                    .build(|b| (0..width).map(|_| Cell::Slot(b.kernel.new_slot(elem))).collect());
                let result = Place::Cells(slots);
                on_chosen(*chosen, places, scope, |place| result.store(place.load(scope), scope));
                result.load(scope)
            }
        }
    }

    /// The type of its lanes, and how many there are.
    fn shape(&self, b: &Builder) -> (Elem, usize) {
        match self {
            Place::Cells(cells) => match cells[0] {
                Cell::Value(value) => (b.elem(value), cells.len()),
                Cell::Slot(slot) => (b.kernel[slot].elem, cells.len()),
            },
            Place::Memory(at) => (at.packed.unwrap_or(b.kernel[at.memory].elem), at.width as usize),
            Place::OneOf(_, places) => places[0].shape(b),
        }
    }

    /// One of a vector's lanes, whose position is in range if it is `valid`.
    pub(crate) fn lane(&self, lane: Value, valid: Value, scope: &Scope) -> Self {
        match self {
            Place::Cells(cells) => {
                let places = cells.iter().map(|&cell| Place::Cells([cell].into_iter().collect()));
                let known = scope.build(|b| b.kernel[lane].constant);
                known.and_then(|lane| places.clone().nth(lane.bits() as usize)).unwrap_or_else(
                    || {
                        Place::OneOf(
                            Cell::Value(scope.build(|b| b.cast(lane, Elem::U32))),
                            places.collect(),
                        )
                    },
                )
            }
            Place::Memory(address) => Place::Memory(address.lane(lane, valid, scope)),
            Place::OneOf(chosen, places) => Place::OneOf(
                *chosen,
                places.iter().map(|place| place.lane(lane, valid, scope)).collect(),
            ),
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
            Place::Memory(address) => address.accessed(scope, |b| address.store(lanes, b)),
            Place::OneOf(chosen, places) => {
                on_chosen(*chosen, places, scope, |place| place.store(lanes.clone(), scope));
            }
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
        self.0.load(scope)
    }

    /// A scalar's value.
    pub(crate) fn value(&self, scope: &Scope) -> Value {
        self.lanes(scope)[0]
    }

    /// Replaces a scalar's value.
    pub(crate) fn set(&self, value: Value, scope: &Scope) {
        self.0.store([value].into_iter().collect(), scope);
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
