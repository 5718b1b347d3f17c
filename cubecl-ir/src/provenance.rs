//! Follows values through variables and memory, as a driver's compiler may.

use crate::dependence::reachable;
use crate::{Elem, Inst, Kernel, MemoryId, Op, Slot, Value};
use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Value(Value),
    Slot(Slot),
    Memory(MemoryId),
}

/// The values that may be what a source made, perhaps by way of operations that pass an operand on. Each test
/// takes a pure operation and its result's type.
pub fn made_by(
    kernel: &Kernel,
    is_source: impl Fn(&Op, Elem) -> bool,
    passes_on: impl Fn(&Op, Elem) -> bool,
) -> HashSet<Value> {
    let (mut sources, mut edges) = (Vec::new(), Vec::new());
    Inst::visit(&kernel.body, &mut |Inst { op, results, .. }| {
        let values = results.iter().map(Place::Value);
        match *op {
            Op::Set(slot, value) => edges.push((Place::Value(value), Place::Slot(slot))),
            Op::Get(slot) => edges.extend(values.map(|value| (Place::Slot(slot), value))),
            Op::Load(at) => edges.extend(values.map(|value| (Place::Memory(at.memory), value))),
            Op::Store(at, ref stored) => {
                edges.extend(stored.iter().map(|&v| (Place::Value(v), Place::Memory(at.memory))));
            }
            _ if !op.is_pure() => {}
            _ if is_source(op, kernel[results.first].elem) => sources.extend(values),
            _ if passes_on(op, kernel[results.first].elem) => {
                op.for_each_operand(|v| edges.push((Place::Value(v), Place::Value(results.first))));
            }
            _ => {}
        }
    });
    let value = |place| if let Place::Value(value) = place { Some(value) } else { None };
    reachable(sources, edges.into_iter()).into_iter().filter_map(value).collect()
}
