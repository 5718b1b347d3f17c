//! What calls have in common, and the one copy that stands for them.

use crate::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A call of fewer instructions would spend more on the loop than it saved.
const MIN_INSTS: usize = 8;
/// A caller's longer array is not copied, so only the calls that use that very one are alike.
const MAX_COPIED: u32 = 64;

/// An array that is no longer may be in registers, if constants index it.
const MAX_IN_REGISTERS: u32 = 256;

/// Why some instructions are taken as a call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The function is `#[inline(never)]`.
    Marked,
    /// They are iterations of a long unrolled loop. Nobody asked, so nothing may leave its register:
    /// batches are alike only if they differ in nothing but constants.
    Batch,
}

/// A slot or a memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Storage {
    Slot(Slot),
    Memory(MemoryId),
}

impl Storage {
    /// What `op` accesses, and whether it may write to that.
    fn of(op: &Op) -> Option<(Self, bool)> {
        match *op {
            Op::Get(slot) | Op::Set(slot, _) => Some((Self::Slot(slot), matches!(op, Op::Set(..)))),
            _ => Some((Self::Memory(op.memory()?), !matches!(op, Op::Load(_)))),
        }
    }

    /// Makes `op` access this instead.
    fn put_in(self, op: &mut Op) {
        match (self, op) {
            (Self::Slot(new), Op::Get(slot) | Op::Set(slot, _)) => *slot = new,
            (Self::Memory(new), op) => op.memory_mut().into_iter().for_each(|memory| *memory = new),
            _ => {}
        }
    }

    /// Its scalars' type and number, if it is a unit's own.
    fn layout(self, kernel: &Kernel) -> Option<(Elem, u32)> {
        match self {
            Self::Slot(slot) => Some((kernel[slot].elem, 1)),
            Self::Memory(id) => match kernel[id].space {
                Space::Local(len) => Some((kernel[id].elem, len)),
                _ => None,
            },
        }
    }

    /// A new one of the same type.
    fn twin(self, kernel: &mut Kernel) -> Self {
        match self {
            Self::Slot(slot) => Self::Slot(kernel.new_slot(kernel[slot].elem)),
            Self::Memory(id) => Self::Memory(kernel.new_memory(kernel[id].space, kernel[id].elem)),
        }
    }

    fn copy_to(self, to: Self, b: &mut Builder) {
        match (self, to) {
            (Self::Slot(from), Self::Slot(to)) => {
                let value = b.get(from);
                b.set(to, value);
            }
            (Self::Memory(from), Self::Memory(to))
                if let Space::Local(len) = b.kernel[from].space =>
            {
                for at in 0..len {
                    let source =
                        Access { memory: from, index: b.int(b.kernel.index, at), guard: None };
                    let scalar = b.load(source, 1).first;
                    b.push(Op::Store(Access { memory: to, ..source }, vec![scalar]));
                }
            }
            _ => {}
        }
    }
}

/// Where each slot and memory was used before any call was merged, by the order of [`Inst::visit`].
pub(super) struct Uses {
    positions: FxHashMap<InstId, usize>,
    /// Without and with a write, the first access and the last.
    extents: FxHashMap<(Storage, bool), [usize; 2]>,
}

impl Uses {
    pub(super) fn of(kernel: &Kernel) -> Self {
        let (mut positions, mut extents) = (FxHashMap::default(), FxHashMap::default());
        Inst::visit(&kernel.body, &mut |inst| {
            let at = positions.len();
            positions.insert(inst.id, at);
            if let Some(access) = Storage::of(&inst.op) {
                extents.entry(access).or_insert([at; 2])[1] = at;
            }
        });
        Self { positions, extents }
    }

    /// Whether anything outside `call` may read `storage`, and whether it may write to it.
    fn outside(&self, storage: Storage, call: &Range<usize>) -> [bool; 2] {
        let extents = [false, true].map(|writes| self.extents.get(&(storage, writes)));
        // Only a function's copy of a caller's variable is unknown.
        let is_unknown = extents == [None; 2];
        extents.map(|extent| {
            extent.map_or(is_unknown, |ends| !ends.iter().all(|at| call.contains(at)))
        })
    }
}

/// What two calls must agree in, to be one function.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    /// With its own values, labels and storage numbered in order, and the others' values left out.
    insts: Region,
    elems: Vec<Elem>,
    /// For each storage, its type and length, or else which it must be.
    storage: Vec<Result<(Elem, u32), Storage>>,
    /// The inputs that may not differ.
    fixed: Vec<Value>,
}

/// A slot or a memory that a call uses.
struct Variable {
    storage: Storage,
    is_argument: bool,
    is_result: bool,
}

#[derive(Default)]
pub(super) struct Call {
    pub shape: Shape,
    /// Those that it defines, in order.
    pub values: Vec<Value>,
    /// Each operand that it does not define, in order.
    inputs: Vec<Value>,
    variables: Vec<Variable>,
}

impl Call {
    /// The call that is made of `insts`, unless it is too short or may end its unit.
    pub(super) fn of(insts: &[Inst], kind: Kind, kernel: &Kernel, uses: &Uses) -> Option<Self> {
        let (mut all, mut written) = (Vec::new(), FxHashSet::default());
        Inst::visit(insts, &mut |inst| {
            all.push(inst.id);
            written.extend(Storage::of(&inst.op).filter(|access| access.1).map(|access| access.0));
        });
        let extent = *uses.positions.get(all.first()?)?..uses.positions.get(all.last()?)? + 1;
        let (mut call, mut insts, mut leaves) = (Self::default(), insts.to_vec(), false);
        let (mut values, mut labels, mut numbers) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        Inst::visit_mut(&mut insts, &mut |inst| {
            if kind == Kind::Batch {
                inst.op.for_each_operand(|operand| {
                    let is_input = !values.contains_key(&operand);
                    if is_input
                        && (kernel[operand].constant.is_none()
                            || picks_register(&inst.op, operand, kernel))
                    {
                        call.shape.fixed.push(operand);
                    }
                });
            }
            inst.op.for_each_operand_mut(|operand| {
                call.shape.elems.push(kernel[*operand].elem);
                call.inputs.extend((!values.contains_key(operand)).then_some(*operand));
                *operand = values.get(operand).copied().unwrap_or(Value(u32::MAX));
            });
            for result in inst.results.iter() {
                call.shape.elems.push(kernel[result].elem);
                values.insert(result, Value(call.values.len() as u32));
                call.values.push(result);
            }
            (inst.id, inst.results.first, inst.location) =
                (InstId(0), Value(0), Location::default());
            let next = Label(labels.len() as u32);
            match &mut inst.op {
                Op::Loop(label, _) | Op::For(label, ..) | Op::Block(label, _) => {
                    labels.insert(std::mem::replace(label, next), next);
                }
                Op::Break(label) => match labels.get(label) {
                    Some(own) => *label = *own,
                    None => leaves = true,
                },
                _ => {}
            }
            let Some((storage, _)) = Storage::of(&inst.op) else { return };
            let number = *numbers.entry(storage).or_insert_with(|| {
                let [is_read, is_written] = uses.outside(storage, &extent);
                let most = match kind {
                    _ if !is_read && !is_written => u32::MAX,
                    Kind::Marked => MAX_COPIED,
                    Kind::Batch => 0,
                };
                let layout = storage.layout(kernel).filter(|&(_, len)| len <= most);
                let is_result = written.contains(&storage) && (is_read || is_written);
                let [is_argument, is_result] =
                    [is_written, is_result].map(|is| is && layout.is_some());
                call.shape.storage.push(layout.ok_or(storage));
                call.variables.push(Variable { storage, is_argument, is_result });
                call.variables.len() as u32 - 1
            });
            match storage {
                Storage::Slot(_) => Storage::Slot(Slot(number)).put_in(&mut inst.op),
                Storage::Memory(_) => Storage::Memory(MemoryId(number)).put_in(&mut inst.op),
            }
        });
        call.shape.insts = insts;
        (all.len() >= MIN_INSTS && !leaves).then_some(call)
    }
}

/// Whether `operand` is the index by which `op` accesses an array that may be in registers.
fn picks_register(op: &Op, operand: Value, kernel: &Kernel) -> bool {
    op.access().is_some_and(|Access { memory, index, .. }| {
        index == operand && matches!(kernel[memory].space, Space::Local(..=MAX_IN_REGISTERS))
    })
}

/// The argument that each step has, computed from `step`, if they are integers that grow evenly.
fn progression(b: &mut Builder, step: Value, arguments: &[(u32, Value)]) -> Option<Value> {
    let elem = Some(b.elem(arguments[0].1)).filter(|elem| elem.is_int() && elem.bits() <= 64)?;
    let term =
        |&(step, value): &(u32, Value)| Some((u64::from(step), b.kernel[value].constant?.bits()));
    let terms: Vec<_> = arguments.iter().map(term).collect::<Option<_>>()?;
    let slope = terms[1].1.wrapping_sub(terms[0].1);
    let start = |&(step, term): &(u64, u64)| {
        Const::from_bits(elem, term.wrapping_sub(step.wrapping_mul(slope)))
    };
    terms.iter().all(|term| start(term) == start(&terms[0])).then(|| {
        let [start, slope] =
            [start(&terms[0]), Const::from_bits(elem, slope)].map(|one| b.constant(one));
        let step = b.cast(step, elem);
        let growth = b.binary(BinaryOp::Mul, step, slope);
        b.binary(BinaryOp::Add, growth, start)
    })
}

pub(super) struct Function {
    pub body: Region,
    /// Each with the position of an input that it stands for.
    parameters: Vec<(Slot, usize)>,
    /// Each with the position of its value.
    results: Vec<(Slot, usize)>,
    /// What stands for each of a call's variables.
    variables: Vec<Storage>,
}

impl Function {
    /// A copy of `insts`, the first of `calls`, which each come with their value of `step`. It
    /// cannot see the values that are `hidden`.
    pub(super) fn new(
        b: &mut Builder,
        insts: &[Inst],
        step: Value,
        calls: &[(u32, &Call)],
        hidden: &FxHashSet<Value>,
        is_result: impl Fn(usize) -> bool,
    ) -> Self {
        let (first, mut parameters, mut passed) = (calls[0].1, Vec::new(), FxHashMap::default());
        b.open();
        let inputs = Vec::from_iter(first.inputs.iter().enumerate().map(|(at, &input)| {
            let arguments =
                Vec::from_iter(calls.iter().map(|&(step, call)| (step, call.inputs[at])));
            if arguments.iter().all(|&(_, other)| other == input) && !hidden.contains(&input) {
                return input;
            }
            *passed.entry(arguments).or_insert_with_key(|arguments| {
                progression(b, step, arguments).unwrap_or_else(|| {
                    let slot = b.kernel.new_slot(b.elem(input));
                    parameters.push((slot, at));
                    b.get(slot)
                })
            })
        }));
        let variables = Vec::from_iter(first.variables.iter().enumerate().map(|(at, variable)| {
            let mut all = calls.iter().map(|(_, call)| &call.variables[at]);
            let is_copied = all.any(|other| other.is_argument || other.is_result);
            if is_copied { variable.storage.twin(&mut b.kernel) } else { variable.storage }
        }));
        let twins: FxHashMap<_, _> =
            first.variables.iter().map(|one| one.storage).zip(&variables).collect();
        let (mut body, mut values, mut inputs) =
            (insts.to_vec(), FxHashMap::default(), inputs.into_iter());
        Inst::visit_mut(&mut body, &mut |inst| {
            inst.op.for_each_operand_mut(|operand| {
                *operand =
                    values.get(operand).copied().or_else(|| inputs.next()).unwrap_or(*operand);
            });
            let start = Value(b.kernel.values.len() as u32);
            for old in inst.results.iter() {
                values.insert(old, Value(b.kernel.values.len() as u32));
                b.kernel.values.push(b.kernel[old].clone());
            }
            inst.results.first = if inst.results.count > 0 { start } else { inst.results.first };
            if let Some((storage, _)) = Storage::of(&inst.op) {
                twins[&storage].put_in(&mut inst.op);
            }
        });
        b.extend(body);
        let results =
            Vec::from_iter((0..first.values.len()).filter(|&at| is_result(at)).map(|at| {
                let value = values[&first.values[at]];
                let slot = b.kernel.new_slot(b.elem(value));
                b.set(slot, value);
                (slot, at)
            }));
        Self { body: b.close(), parameters, results, variables }
    }

    pub(super) fn pass_arguments(&self, b: &mut Builder, call: &Call) {
        self.parameters.iter().for_each(|&(slot, at)| b.set(slot, call.inputs[at]));
        let arguments =
            call.variables.iter().zip(&self.variables).filter(|(one, _)| one.is_argument);
        arguments.for_each(|(variable, &twin)| variable.storage.copy_to(twin, b));
    }

    pub(super) fn take_results(&self, b: &mut Builder, call: &Call) {
        for &(slot, at) in &self.results {
            b.push_defining(Op::Get(slot), Results::one(call.values[at]));
        }
        let results = call.variables.iter().zip(&self.variables).filter(|(one, _)| one.is_result);
        results.for_each(|(variable, twin)| twin.copy_to(variable.storage, b));
    }
}
