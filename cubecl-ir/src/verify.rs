//! Checks the rules that every kernel keeps, so that passes can index freely.
//!
//! - Every name is in its table, and each binding has one memory.
//! - No two instructions have the same id.
//! - A value is defined once, and is used only where that definition is in scope.
//! - A label is used once. A `Break` is inside its target, and ends its region.
//! - Operands and results have the types that each operation documents.
//! - Nothing writes to a read-only buffer.

mod legal;
mod types;

pub(crate) use legal::verify_legal;

use crate::*;

/// How deeply regions may nest, before legalising and after. Everything that walks a kernel
/// recurses, and this many levels fit a debug build's 2 MiB stack.
pub const MAX_DEPTH: usize = 168;

/// A broken rule.
type Check<T = ()> = Result<T, &'static str>;

fn require(holds: bool, rule: &'static str) -> Check {
    if holds { Ok(()) } else { Err(rule) }
}

fn invalid(kernel: &Kernel, inst: &Inst, rule: &str) -> LegalizeError {
    LegalizeError::Invalid(format!("{rule}, in `{}` from {}", kernel.line(inst), inst.location))
}

/// Refuses a region that nests more than `limit` levels, without going deeper itself.
pub(crate) fn check_depth(body: &[Inst], limit: usize) -> Result<(), LegalizeError> {
    fn too_deep(region: &[Inst], room: usize) -> Option<Location> {
        region.iter().find_map(|inst| {
            let within = |nested: &Region| match room {
                0 => Some(inst.location),
                _ => too_deep(nested, room - 1),
            };
            inst.op.regions().find_map(within)
        })
    }
    too_deep(body, limit).map_or(Ok(()), |at| {
        let reason = format!("branches and loops nest deeper than the limit of {limit}, at {at}");
        Err(LegalizeError::Unsupported(reason))
    })
}

pub(crate) fn verify(kernel: &Kernel) -> Result<(), LegalizeError> {
    check_depth(&kernel.body, MAX_DEPTH)?;
    declarations(kernel).map_err(|rule| LegalizeError::Invalid(rule.into()))?;
    let state = |value: &Variable| if value.constant.is_some() { State::Open } else { State::New };
    let values = kernel.values.iter().map(state).collect();
    let [labels, insts] = [kernel.labels, kernel.insts].map(|len| vec![State::New; len as usize]);
    Scopes { kernel, values, labels, insts }.region(&kernel.body)
}

fn declarations(kernel: &Kernel) -> Check {
    require(matches!(kernel.index, Elem::U32 | Elem::U64), "the index type is not u32 or u64")?;
    let mut bindings = Vec::new();
    for memory in &kernel.memories {
        if let Space::Global { binding, .. } = memory.space {
            bindings.push(binding);
        }
    }
    bindings.sort_unstable();
    require(bindings.into_iter().eq(0..kernel.bindings), "a binding does not have one memory")?;
    let variables = kernel.values.iter().chain(&kernel.slots).map(|variable| variable.elem);
    let mut elems = variables.chain(kernel.memories.iter().map(|memory| memory.elem));
    require(elems.all(|elem| elem != Elem::TF32), "only a matrix may hold tf32")
}

/// How far the walk is through the scope of a value or a label.
#[derive(Clone, Copy, PartialEq)]
enum State {
    New,
    Open,
    Closed,
}

struct Scopes<'a> {
    kernel: &'a Kernel,
    values: Vec<State>,
    labels: Vec<State>,
    insts: Vec<State>,
}

impl Scopes<'_> {
    fn region(&mut self, region: &[Inst]) -> Result<(), LegalizeError> {
        for (position, inst) in region.iter().enumerate() {
            self.inst(inst, position + 1 == region.len())
                .map_err(|rule| invalid(self.kernel, inst, rule))?;
            for nested in inst.op.regions() {
                self.region(nested)?;
            }
            if let Some(label) = inst.op.label() {
                self.labels[label.index()] = State::Closed;
                inst.results
                    .iter()
                    .for_each(|counter| self.values[counter.index()] = State::Closed);
            }
        }
        for value in region.iter().flat_map(|inst| inst.results.iter()) {
            self.values[value.index()] = State::Closed;
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst, last: bool) -> Check {
        let mut visible = true;
        inst.op.for_each_operand(|v| visible &= self.values.get(v.index()) == Some(&State::Open));
        require(visible, "an operand is not in scope")?;
        let open = |state: Option<&mut State>, rule| {
            state
                .filter(|state| **state == State::New)
                .map(|state| *state = State::Open)
                .ok_or(rule)
        };
        open(self.insts.get_mut(inst.id.index()), "the instruction's id is not a new one")?;
        for value in inst.results.iter() {
            open(self.values.get_mut(value.index()), "a result is not a new value")?;
        }
        match inst.op {
            Op::Loop(label, _) | Op::For(label, ..) | Op::Block(label, _) => {
                open(self.labels.get_mut(label.index()), "the label is not a new one")?;
            }
            Op::Break(label) => {
                let inside = self.labels.get(label.index()) == Some(&State::Open);
                require(inside, "the break is outside its target")?;
                require(last, "the break does not end its region")?;
            }
            _ => {}
        }
        types::check(self.kernel, inst)
    }
}
