//! Slots and selects, which keep 8- and 16-bit scalars in the 32-bit words they were loaded as.
//!
//! Unpacking a loaded word makes the unit wait for the load, which defeats a prefetch. So a narrow
//! value may be a lane of a word, and slots that receive the lanes of one word share one word.
//! Each operation still moves one lane, by masking, so that any grouping is correct. Where all the
//! lanes go the same way, the C++ compiler cancels the masks and moves the word.

use super::Generator;
use super::pairs::Pairs;
use super::text::{Code, emit};
use cubecl_ir::{Elem, Inst, Kernel, Op, Slot, Space, Value};
use std::collections::HashMap;

/// How many iterations of a loop a lane is followed through. Each takes a walk over the kernel.
const MAX_ROUNDS: u32 = 8;

/// A part of a `u32`, counted from the low end. The word's other bits are arbitrary.
pub(crate) struct Lane {
    pub word: String,
    pub index: u32,
}

/// Where a packed slot is kept.
#[derive(Clone, Copy)]
struct SlotLane {
    /// The slot that names the word.
    word: Slot,
    index: u32,
}

/// Which slots and values are lanes of words.
#[derive(Default)]
pub(crate) struct Packing {
    slots: HashMap<Slot, SlotLane>,
    values: HashMap<Value, Lane>,
}

/// The word that a value would be a lane of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// A load or a pair, named by its first lane.
    Value(Value),
    Slot(Slot),
}

/// How many scalars of an access share each word, if it moves narrow scalars as whole words.
pub(crate) fn lanes_per_word(space: Space, elem: Elem, width: usize) -> Option<usize> {
    let lanes = 4 / elem.size();
    (lanes > 1 && width >= lanes && !matches!(space, Space::Local(_))).then_some(lanes)
}

impl Packing {
    pub(crate) fn of(kernel: &Kernel, pairs: &Pairs<'_>) -> Self {
        let mut packing = Self::default();
        // A loop may read a slot above the write that packs it.
        for _ in 0..MAX_ROUNDS {
            if !packing.group_slots(kernel, pairs) {
                break;
            }
        }
        packing
    }

    /// Follows lanes from loads and pairs into slots, and says whether another slot was packed.
    fn group_slots(&mut self, kernel: &Kernel, pairs: &Pairs<'_>) -> bool {
        let known = self.slots.len();
        let mut origins = HashMap::new();
        // For each origin, the word that its lanes are going to, and a bit for each lane taken.
        let mut filling = HashMap::new();
        Inst::visit(&kernel.body, &mut |inst @ Inst { op, results, .. }| match *op {
            _ if let Some((low, index)) = pairs.lane(inst) => {
                origins.insert(results.first, (Origin::Value(low), index));
            }
            Op::Load(access) => {
                let memory = &kernel[access.memory];
                let lanes = lanes_per_word(memory.space, memory.elem, results.count as usize);
                let Some(lanes) = lanes else { return };
                for (value, index) in results.iter().zip((0..lanes as u32).cycle()) {
                    origins.insert(value, (Origin::Value(Value(value.0 - index)), index));
                }
            }
            Op::Select(_, a, b) => {
                if let Some(&origin) = origins.get(&a).or(origins.get(&b)) {
                    origins.insert(results.first, origin);
                }
            }
            Op::Get(slot) => {
                if let Some(&SlotLane { word, index }) = self.slots.get(&slot) {
                    origins.insert(results.first, (Origin::Slot(word), index));
                }
            }
            Op::Set(slot, value) if !self.slots.contains_key(&slot) => {
                let Some(&(origin, index)) = origins.get(&value) else { return };
                let (word, taken) = filling.entry(origin).or_insert((slot, 0));
                if *taken & 1 << index != 0 {
                    (*word, *taken) = (slot, 0);
                }
                *taken |= 1 << index;
                self.slots.insert(slot, SlotLane { word: *word, index });
            }
            _ => {}
        });
        self.slots.len() > known
    }

    pub(crate) fn lane(&self, value: Value) -> Option<&Lane> {
        self.values.get(&value)
    }

    pub(crate) fn place(&mut self, value: Value, word: String, index: u32) {
        self.values.insert(value, Lane { word, index });
    }
}

/// The scalar in a lane of `word`.
pub(crate) fn extract(elem: Elem, word: &str, index: u32) -> String {
    match index * elem.bits() {
        0 => format!("{elem}({word})"),
        shift => format!("{elem}({word} >> {shift})"),
    }
}

/// A word that has `scalar` in one lane and zero in the others.
pub(crate) fn deposit(elem: Elem, scalar: &str, index: u32) -> String {
    let bits = if elem.is_signed() { &format!("{}({scalar})", elem.unsigned()) } else { scalar };
    match index * elem.bits() {
        0 => format!("u32({bits})"),
        shift => format!("(u32({bits}) << {shift})"),
    }
}

/// The factor that copies a word's first lane to all of them.
pub(crate) fn every_lane(elem: Elem) -> u32 {
    u32::MAX / mask(elem, 0)
}

fn mask(elem: Elem, index: u32) -> u32 {
    u32::MAX >> (32 - elem.bits()) << (index * elem.bits())
}

impl Generator<'_> {
    /// A word that has `value` in lane `index`.
    fn in_lane(&self, value: Value, index: u32) -> String {
        let elem = self.elem(value);
        match (self.kernel[value].constant, self.packing.lane(value)) {
            (Some(constant), _) => format!("{:#x}u", constant.bits() as u32 * every_lane(elem)),
            (None, Some(lane)) if lane.index == index => lane.word.clone(),
            _ => deposit(elem, &self.operand(value), index),
        }
    }

    /// A word that has `value` in lane `index` and zero in the others.
    fn alone_in_lane(&self, value: Value, index: u32) -> String {
        let elem = self.elem(value);
        match self.packing.lane(value) {
            Some(lane) if lane.index == index => {
                format!("({} & {:#x}u)", lane.word, mask(elem, index))
            }
            _ => deposit(elem, &self.operand(value), index),
        }
    }

    /// The word whose lanes are `values`.
    pub(super) fn word(&self, values: &[Value]) -> String {
        let lanes = || values.iter().copied().zip(0..);
        let first = self.in_lane(values[0], 0);
        if lanes().all(|(value, index)| self.in_lane(value, index) == first) {
            return first;
        }
        let parts: Vec<_> = lanes().map(|(value, i)| self.alone_in_lane(value, i)).collect();
        parts.join(" | ")
    }

    pub(super) fn select(&mut self, result: Value, condition: Value, a: Value, b: Value) -> String {
        let lane = self.packing.lane(a).or(self.packing.lane(b)).map(|lane| lane.index);
        let [a, b] = [a, b].map(|v| lane.map_or_else(|| self.operand(v), |i| self.in_lane(v, i)));
        if let Some(index) = lane {
            self.packing.place(result, self.name(result), index);
        }
        format!("{} ? {a} : {b}", self.operand(condition))
    }

    pub(super) fn get(&mut self, result: Value, slot: Slot) -> String {
        let (variable, lane) = self.slot(slot);
        if let Some(index) = lane {
            self.packing.place(result, self.name(result), index);
        }
        variable
    }

    pub(super) fn set(&mut self, slot: Slot, value: Value) {
        let (variable, lane) = self.slot(slot);
        let contents = match lane {
            Some(index) => {
                let others = !mask(self.elem(value), index);
                format!("({variable} & {others:#x}u) | {}", self.alone_in_lane(value, index))
            }
            None => self.operand(value),
        };
        emit!(self.body, "{variable} = {contents};");
    }

    /// The variable that holds a slot, and the slot's lane if it is packed.
    fn slot(&mut self, slot: Slot) -> (String, Option<u32>) {
        let packed = self.packing.slots.get(&slot).map(|lane| (lane.word, lane.index));
        let owner = packed.map_or(slot, |(word, _)| word);
        self.slots.insert(owner);
        (Kernel::identifier(self.kernel[owner].name, owner), packed.map(|(_, index)| index))
    }

    pub(super) fn declare_slots(&self, code: &mut Code) {
        for &slot in &self.slots {
            let name = Kernel::identifier(self.kernel[slot].name, slot);
            match self.packing.slots.contains_key(&slot) {
                true => emit!(code, "u32 {name} = 0;"),
                false => emit!(code, "{} {name};", self.kernel[slot].elem),
            }
        }
    }
}
