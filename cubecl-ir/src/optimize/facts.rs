//! What is known at one point of a kernel, and is forgotten on leaving the region that showed it.

use crate::*;
use rustc_hash::FxHashMap;

/// What CSE compares instructions by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Computation {
    pub op: Op,
    pub elem: Elem,
    pub results: u32,
}

impl Computation {
    pub(crate) fn scalar(op: Op, elem: Elem) -> Self {
        Self { op, elem, results: 1 }
    }
}

/// What is known of one value.
#[derive(Clone, Copy)]
pub(super) struct Known {
    /// The most that an unsigned integer can be.
    pub bound: u64,
    /// The least that it can be.
    pub least: u64,
    /// How many of an integer's lowest bits are zero.
    pub trailing_zeros: u32,
    /// For a `For`'s counter, the end that it is less than.
    pub end: Option<Value>,
    /// What a `bool` is.
    pub truth: Option<bool>,
    /// Whether the unit has already faulted if this `bool` is false.
    pub asserted: bool,
}

impl Known {
    const NOTHING: Self = Self {
        bound: u64::MAX,
        least: 0,
        trailing_zeros: 0,
        end: None,
        truth: None,
        asserted: false,
    };
}

enum Undo {
    Value(Value, Known),
    Slot(Slot, Option<Value>),
    Computed(Computation, Option<Value>),
}

pub(super) struct Facts {
    values: Vec<Known>,
    slots: Vec<Option<Value>>,
    computed: FxHashMap<Computation, Value>,
    trail: Vec<Undo>,
}

impl Facts {
    /// Starts from what each slot holds.
    pub(crate) fn new(slots: Vec<Option<Value>>) -> Self {
        Self { values: Vec::new(), slots, computed: FxHashMap::default(), trail: Vec::new() }
    }

    /// A point that [`Facts::forget_since`] can go back to.
    pub(crate) fn mark(&self) -> usize {
        self.trail.len()
    }

    pub(crate) fn forget_since(&mut self, mark: usize) {
        for undo in self.trail.drain(mark..).rev() {
            match undo {
                Undo::Value(value, known) => self.values[value.index()] = known,
                Undo::Slot(slot, value) => self.slots[slot.index()] = value,
                Undo::Computed(key, Some(value)) => drop(self.computed.insert(key, value)),
                Undo::Computed(key, None) => drop(self.computed.remove(&key)),
            }
        }
    }

    pub(crate) fn of(&self, value: Value) -> Known {
        self.values.get(value.index()).copied().unwrap_or(Known::NOTHING)
    }

    /// Gives access to what is known of `value`, in order to add to it.
    pub(crate) fn learn(&mut self, value: Value) -> &mut Known {
        self.values.resize(self.values.len().max(value.index() + 1), Known::NOTHING);
        self.trail.push(Undo::Value(value, self.values[value.index()]));
        &mut self.values[value.index()]
    }

    pub(crate) fn slot(&self, slot: Slot) -> Option<Value> {
        self.slots[slot.index()]
    }

    pub(crate) fn set_slot(&mut self, slot: Slot, value: Option<Value>) {
        let old = std::mem::replace(&mut self.slots[slot.index()], value);
        if old != value {
            self.trail.push(Undo::Slot(slot, old));
        }
    }

    /// Forgets what is in each slot that `region` may write.
    pub(crate) fn forget_writes(&mut self, region: &[Inst]) {
        Inst::visit(region, &mut |inst| {
            if let Op::Set(slot, _) = inst.op {
                self.set_slot(slot, None);
            }
        });
    }

    /// The first result of a computation that has been done.
    pub(crate) fn computed(&self, computation: &Computation) -> Option<Value> {
        self.computed.get(computation).copied()
    }

    /// Notes a computation's first result, and returns the one that it had.
    pub(crate) fn set_computed(&mut self, computation: Computation, value: Value) -> Option<Value> {
        let old = self.computed.insert(computation.clone(), value);
        self.trail.push(Undo::Computed(computation, old));
        old
    }
}
