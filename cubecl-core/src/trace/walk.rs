//! Reading, assigning and naming any value, as one traversal of its parts.

use super::{Address, Cell, CubeType, Expanded, IntoExpand, Pass, Place, Scope};
use cubecl_ir::MemoryId;

const REFERENCES: &str = "references: choose among their values, as `.copied().unwrap_or(0)` does";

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
    /// The fork whose ways are being merged. The result then replaces the target of an assignment,
    /// which may therefore gain parts.
    pub(super) fork: Option<Fork>,
}

impl Action {
    pub(crate) fn on<T: Traced>(self, value: &T, other: &T, scope: &Scope) -> T {
        value.walk(other, &mut Walk { scope, action: self, owners: &[], references: 0, fork: None })
    }

    pub(crate) fn of<T: Traced>(self, value: &T, scope: &Scope) -> T {
        self.on(value, value, scope)
    }
}

/// Where several ways to one result begin. What is computed after it may be out of scope where they meet.
#[derive(Clone, Copy)]
pub(super) struct Fork {
    values: usize,
}

impl Fork {
    pub(crate) fn here(scope: &Scope) -> Self {
        Self { values: scope.build(|b| b.kernel.values.len()) }
    }

    /// Moves the first way's `value` into new slots.
    pub(crate) fn allocate<R: Traced>(self, value: &R, scope: &Scope) -> R {
        let action = Action::Allocate;
        value.walk(value, &mut Walk { scope, action, owners: &[], references: 0, fork: Some(self) })
    }

    /// Puts one way's `value` into the slots of the common result.
    pub(crate) fn merge<R: Traced>(self, result: &mut Option<R>, value: R, scope: &Scope) {
        let mut walk =
            Walk { scope, action: Action::Assign, owners: &[], references: 0, fork: Some(self) };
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
            self.scope.error(format_args!("one variable or result cannot hold different {what}"));
        }
        value.clone()
    }

    /// What a reference points to.
    pub(crate) fn referent<T: Traced>(&mut self, value: &T, other: &T) -> T {
        value.walk(other, &mut Walk { references: self.references + 1, ..*self })
    }

    /// A part that is never copied or changed with its owner.
    pub(crate) fn pinned<T: Traced>(&mut self, value: &T, other: &T) -> T {
        value.walk(other, &mut Walk { references: self.references + 2, ..*self })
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

    pub(crate) fn memory(&mut self, memory: MemoryId, other: MemoryId) -> MemoryId {
        self.scope.build(|b| {
            let memory = &mut b.kernel[memory];
            if memory.name.is_none() {
                memory.name = self.name();
                memory.owners = self.owners.into();
            }
        });
        self.fixed("buffers or arrays", &memory, &other)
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
        Address {
            memory: self.memory(address.memory, other.memory),
            index: self.pointer(address.index, other.index),
            valid: self.pointer(address.valid, other.valid),
            ..*address
        }
    }

    pub(super) fn place(&mut self, place: &Place, other: &Place) -> Place {
        match (place, other, self.owned_action()) {
            (_, _, Some(Action::Assign)) => {
                place.store(self.scope.build(|b| other.load(b)), self.scope);
                place.clone()
            }
            (Place::Memory(_), _, Some(Action::Read)) => {
                let lanes = self.scope.build(|b| place.load(b));
                Place::Cells(lanes.into_iter().map(Cell::Value).collect())
            }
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
