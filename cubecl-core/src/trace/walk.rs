//! Reading, assigning and naming any value, as one traversal of its parts.

use super::{Address, Cell, CubeType, Expanded, IntoExpand, Pass, Place, Scope};
use cubecl_ir::{Builder, Const, MemoryId, Op, Region};

const CONTAINERS: &str = "buffers or arrays: choose among slices of them, such as `&mut a[..]`";
pub(crate) const LAYOUTS: &str = "layouts, such as a slice of numbers and a part of a struct";
pub(super) const REFERENCES: &str =
    "references of this kind: choose among their values, or declare it by an `if`";

/// Any value in an expansion.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot use a `{Self}`",
    note = "a runtime value needs `CubeType`, and a comptime one `Clone`"
)]
pub trait Traced: Sized {
    /// Rebuilds `self` by giving `walk` each part, beside the same part of `other`.
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self;
}

impl<T: Clone> Traced for T {
    fn walk(&self, _: &Self, _: &mut Walk<'_>) -> Self {
        self.clone()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Makes another handle to the same place.
    Alias,
    /// Takes the current value.
    Read,
    /// Moves a fresh value into new slots.
    Allocate,
    /// Gives slots to the parts of a place that have none.
    MakeMutable,
    /// Stores `other` in `self`.
    Assign,
    Name(&'static str),
}

/// One traversal.
pub struct Walk<'a> {
    pub(crate) scope: &'a Scope,
    action: Action,
    /// While naming, the names of what this part is a field of, outermost first.
    owners: &'a [&'static str],
    /// References between the whole value and this part. A value owns its parts at 0, and where
    /// its references point at 1.
    references: u32,
    /// Whether this is a whole array, to which one reference leads. Only its memory can then change.
    is_whole: bool,
    /// The fork whose ways are being merged. The result then replaces the target of an assignment,
    /// which may therefore gain parts.
    pub(super) fork: Option<Fork>,
}

impl Action {
    pub(crate) fn on<T: Traced>(self, value: &T, other: &T, scope: &Scope) -> T {
        value.walk(
            other,
            &mut Walk {
                scope,
                action: self,
                owners: &[],
                references: 0,
                is_whole: false,
                fork: None,
            },
        )
    }

    pub(crate) fn of<T: Traced>(self, value: &T, scope: &Scope) -> T {
        self.on(value, value, scope)
    }
}

/// Where several ways to one result begin. What is computed after it may be out of scope where they meet.
#[derive(Clone, Copy)]
pub(super) struct Fork {
    values: usize,
    partial_merges: usize,
}

impl Fork {
    pub(crate) fn here(scope: &Scope) -> Self {
        Self {
            values: scope.build(|b| b.kernel.values.len()),
            partial_merges: scope.partial_merges.get(),
        }
    }

    /// What zeroes the slots of `result`, if some way may not set them all. In a loop they would otherwise be
    /// carried from one iteration to the next.
    pub(crate) fn clearing<R: Traced>(self, result: Option<&R>, scope: &Scope) -> Region {
        let Some(result) = result.filter(|_| scope.partial_merges.get() > self.partial_merges)
        else {
            return Region::new();
        };
        scope.build(Builder::open);
        Action::Read.of(result, scope);
        scope.build(|b| {
            let reads = b.close();
            b.region(|b| {
                for inst in reads {
                    if let Op::Get(slot) = inst.op {
                        let zero = b.constant(Const::zero(b.kernel[slot].elem));
                        b.set(slot, zero);
                    }
                }
            })
        })
    }

    /// Moves the first way's `value` into new slots.
    pub(crate) fn allocate<R: Traced>(self, value: &R, scope: &Scope) -> R {
        let action = Action::Allocate;
        value.walk(
            value,
            &mut Walk {
                scope,
                action,
                owners: &[],
                references: 0,
                is_whole: false,
                fork: Some(self),
            },
        )
    }

    /// Puts one way's `value` into the slots of the common result.
    pub(crate) fn merge<R: Traced>(self, result: &mut Option<R>, value: R, scope: &Scope) {
        let mut walk = Walk {
            scope,
            action: Action::Assign,
            owners: &[],
            references: 0,
            is_whole: false,
            fork: Some(self),
        };
        *result = Some(match result {
            Some(slots) => slots.walk(&value, &mut walk),
            None => self.allocate(&value, scope),
        });
    }
}

impl Walk<'_> {
    /// A struct's runtime field.
    pub fn field<T: Traced>(&mut self, name: &'static str, value: &T, other: &T) -> T {
        match self.action {
            Action::Name(owner) if !name.is_empty() => {
                let owners = &[self.owners, &[owner]].concat();
                value.walk(other, &mut Walk { action: Action::Name(name), owners, ..*self })
            }
            _ => value.walk(other, &mut Walk { ..*self }),
        }
    }

    /// A part that is known while compiling.
    pub fn comptime<T: Clone + PartialEq>(&mut self, value: &T, other: &T) -> T {
        self.fixed("comptime values", value, other)
    }

    /// A part that no assignment can change, as the device has no way to hold it.
    pub fn fixed<T: Clone + PartialEq>(&mut self, what: &str, value: &T, other: &T) -> T {
        if self.action == Action::Assign && value != other {
            self.refuse(what);
        }
        value.clone()
    }

    /// Fails an assignment of two things that differ in `what`.
    pub(super) fn refuse(&self, what: &str) {
        self.scope.error(format_args!("one variable or result cannot hold different {what}"));
    }

    pub(super) fn assigns(&self) -> bool {
        self.action == Action::Assign
    }

    /// What a reference points to.
    pub(crate) fn referent<T: Traced>(&mut self, value: &T, other: &T) -> T {
        value.walk(other, &mut Walk { references: self.references + 1, is_whole: false, ..*self })
    }

    /// A part that is never copied or changed with its owner.
    pub(crate) fn pinned<T: Traced>(&mut self, value: &T, other: &T) -> T {
        value.walk(other, &mut Walk { references: self.references + 2, ..*self })
    }

    /// [`pinned`](Self::pinned), but that a reference to it may move to its like in another memory.
    pub(crate) fn whole<T: Traced>(&mut self, value: &T, other: &T) -> T {
        let is_whole = self.is_whole || self.references == 1;
        value.walk(other, &mut Walk { references: self.references + 2, is_whole, ..*self })
    }

    /// Whether another value may come to stand in this one's place.
    pub(crate) fn is_merging(&self) -> bool {
        self.action == Action::Assign || self.fork.is_some()
    }

    /// What happens to a part that the whole value owns, if this is one.
    pub(crate) fn owned_action(&self) -> Option<Action> {
        (self.references == 0).then_some(self.action)
    }

    /// The name that is being given.
    pub(crate) fn name(&self) -> Option<&'static str> {
        match self.action {
            Action::Name(name) => Some(name),
            _ => None,
        }
    }

    /// A memory, with the number of the one that is chosen in its place, which this returns.
    pub(crate) fn memory(
        &mut self,
        (memory, chosen): (MemoryId, Cell),
        other: (MemoryId, Cell),
    ) -> Cell {
        let elems = self.scope.build(|b| {
            let memory = &mut b.kernel[memory];
            if memory.name.is_none() {
                memory.name = self.name();
                memory.owners = self.owners.into();
            }
            (memory.elem, b.kernel[other.0].elem)
        });
        if self.references != 1 && !self.is_whole {
            self.fixed(CONTAINERS, &memory, &other.0);
            return self.pointer(chosen, other.1);
        }
        if self.action == Action::Assign && memory != other.0 {
            self.fixed(LAYOUTS, &elems.0, &elems.1);
            self.scope.choices.borrow_mut().alternatives.push((memory, other.0));
        }
        Walk { references: 1, ..*self }.pointer(chosen, other.1)
    }

    /// A scalar that says where a reference points.
    pub(crate) fn pointer(&mut self, cell: Cell, other: Cell) -> Cell {
        match (self.references, self.action) {
            (_, Action::Name(_) | Action::MakeMutable) | (0, _) => cell,
            (1, _) => self.cell(cell, other),
            _ => self.borrowed(cell, other),
        }
    }

    /// A scalar behind a reference. It stays where it is, unless a merge would leave it out of scope.
    fn borrowed(&mut self, cell: Cell, other: Cell) -> Cell {
        match (self.action, self.fork, cell) {
            (Action::Allocate, Some(fork), Cell::Value(value))
                if value.index() >= fork.values
                    && self.scope.build(|b| b.kernel[value].constant.is_none()) =>
            {
                self.cell(cell, cell)
            }
            _ => self.fixed(REFERENCES, &cell, &other),
        }
    }

    pub(crate) fn address(&mut self, address: &Address, other: &Address) -> Address {
        self.fixed(LAYOUTS, &address.packed, &other.packed);
        let chosen = self.memory((address.memory, address.chosen), (other.memory, other.chosen));
        let (index, valid) =
            (self.pointer(address.index, other.index), self.pointer(address.valid, other.valid));
        // A reference whose index is in a slot may move to a field that another follows.
        let padding = if matches!(index, Cell::Slot(_)) { 0 } else { address.padding };
        Address { chosen, index, valid, padding, ..*address }
    }

    pub(super) fn place(&mut self, place: &Place, other: &Place) -> Place {
        match (place, other, self.owned_action()) {
            (_, _, Some(Action::Assign)) => {
                place.store(other.load(self.scope), self.scope);
                place.clone()
            }
            (Place::Memory(_) | Place::OneOf(..), _, Some(Action::Read)) => {
                Place::Cells(place.load(self.scope).into_iter().map(Cell::Value).collect())
            }
            (Place::OneOf(chosen, places), ..) => self.one_of(*chosen, places, other),
            // Later ways may refer to other places.
            (_, _, None)
                if self.references == 1
                    && self.fork.is_some()
                    && self.action == Action::Allocate =>
            {
                let first = Cell::Value(self.scope.build(|b| b.constant(0u32)));
                self.one_of(first, std::slice::from_ref(place), other)
            }
            _ => self.single(place, other),
        }
    }

    /// A reference to one of several `places`. Merging adds the `other`'s to them.
    fn one_of(&mut self, chosen: Cell, places: &[Place], other: &Place) -> Place {
        if self.action != Action::Assign {
            let mut places = Vec::from_iter(places.iter().map(|place| self.single(place, place)));
            return match self.action == Action::Read && places.len() == 1 {
                true => places.remove(0),
                false => Place::OneOf(self.pointer(chosen, chosen), places),
            };
        }
        let (mut places, first) =
            (places.to_vec(), Cell::Value(self.scope.build(|b| b.constant(0u32))));
        let (which, others) = match other {
            Place::OneOf(which, others) => (*which, &others[..]),
            single => (first, std::slice::from_ref(single)),
        };
        let positions = Vec::from_iter(others.iter().map(|other| {
            let is_like = |place: &Place| match (place, other) {
                (Place::Memory(a), Place::Memory(b)) => {
                    let elems =
                        self.scope.build(|builder| [a, b].map(|at| builder.kernel[at.memory].elem));
                    others.len() == 1 && a.packed == b.packed && elems[0] == elems[1]
                }
                _ => place == other,
            };
            let position = places.iter().position(is_like);
            match position {
                Some(position) => drop(self.single(&places[position], other)),
                None if self.fork.is_some() && self.references == 1 => {
                    places.push(Walk { action: Action::Allocate, ..*self }.single(other, other));
                }
                None => self.refuse(REFERENCES),
            }
            self.scope.build(|b| b.constant(position.unwrap_or(places.len() - 1) as u32))
        }));
        let position = self.scope.build(|b| {
            let which = which.get(b);
            crate::recipes::pick(b, &positions, which)
        });
        Place::OneOf(self.pointer(chosen, Cell::Value(position)), places)
    }

    /// A place that keeps its kind.
    fn single(&mut self, place: &Place, other: &Place) -> Place {
        match (place, other, self.owned_action()) {
            (Place::OneOf(chosen, places), ..) => self.one_of(*chosen, places, other),
            (Place::Memory(address), Place::Memory(other), _) => {
                Place::Memory(self.address(address, other))
            }
            (Place::Cells(cells), _, Some(_)) => {
                Place::Cells(cells.iter().map(|&cell| self.cell(cell, cell)).collect())
            }
            (Place::Cells(cells), Place::Cells(others), None) => {
                Place::Cells(cells.iter().zip(others).map(|(&a, &b)| self.borrowed(a, b)).collect())
            }
            _ => self.fixed(REFERENCES, place, other),
        }
    }

    fn cell(&mut self, cell: Cell, other: Cell) -> Cell {
        if self.action == Action::Assign {
            let value = self.scope.build(|b| other.get(b));
            Place::Cells([cell].into_iter().collect())
                .store([value].into_iter().collect(), self.scope);
        }
        self.scope.build(|b| match (self.action, cell) {
            (Action::Read, _) => Cell::Value(cell.get(b)),
            (Action::Allocate, _) | (Action::MakeMutable, Cell::Value(_)) => {
                let value = cell.get(b);
                let slot = b.kernel.new_slot(b.elem(value));
                b.set(slot, value);
                Cell::Slot(slot)
            }
            (Action::Name(name), _) => {
                let variable = match cell {
                    Cell::Value(value) => &mut b.kernel[value],
                    Cell::Slot(slot) => &mut b.kernel[slot],
                };
                variable.name.get_or_insert(name);
                cell
            }
            _ => cell,
        })
    }
}

/// The value that `place` holds now.
pub fn read<T: Traced>(place: &T, scope: &Scope) -> T {
    Action::Read.of(place, scope)
}

/// `place = value`.
pub fn assign<E: Expanded>(place: &E, value: impl Pass<E::Source>, scope: &Scope)
where
    E::Source: CubeType<ExpandType = E>,
{
    Action::Assign.on(place, &value.pass(scope), scope);
}

/// `let name = value`.
pub fn named<T: Traced>(value: T, name: &'static str, scope: &Scope) -> T {
    Action::Name(name).of(&value, scope);
    value
}

/// `let mut name = value`.
pub fn variable<V: IntoExpand>(value: V, name: &'static str, scope: &Scope) -> V::Expand {
    named(Action::Allocate.of(&value.into_expand(scope), scope), name, scope)
}
