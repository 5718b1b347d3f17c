//! Runs one unit of a kernel, and panics at what legal form leaves undefined.

use crate::*;

pub(crate) struct Machine<'a> {
    kernel: &'a Kernel,
    is_legal: bool,
    is_careless: bool,
    values: Vec<Const>,
    slots: Vec<Const>,
    memories: Vec<Vec<u8>>,
    fault: Option<u32>,
    fuel: u32,
    /// The iterations that are left before every loop ends in its first, as on an old lavapipe.
    allowance: u32,
}

/// The unit's position along x.
pub(crate) const UNIT: u32 = 5;
/// The iterations that a careless machine gives all loops together.
pub(crate) const LOOP_CAP: u32 = 65_535;

/// Runs a kernel on `buffers`, and returns the site of its first fault.
pub(crate) fn run(kernel: &Kernel, is_legal: bool, buffers: &mut Vec<Vec<u8>>) -> Option<u32> {
    run_as(kernel, is_legal, false, buffers)
}

/// [`run`]. A careless machine takes the liberties that drivers with no maths library take.
pub(crate) fn run_as(
    kernel: &Kernel,
    is_legal: bool,
    is_careless: bool,
    buffers: &mut Vec<Vec<u8>>,
) -> Option<u32> {
    let start = |v: &Variable| v.constant.unwrap_or(Const::zero(v.elem));
    let contents = |memory: &Memory| match memory.space {
        Space::Global { binding, .. } => {
            buffers.get(binding as usize).cloned().unwrap_or(vec![0; 16])
        }
        Space::Shared(len) | Space::Local(len) => vec![0; len as usize * memory.elem.size()],
    };
    let mut machine = Machine {
        kernel,
        is_legal,
        is_careless,
        values: kernel.values.iter().map(start).collect(),
        slots: kernel.slots.iter().map(start).collect(),
        memories: kernel.memories.iter().map(contents).collect(),
        fault: None,
        fuel: 100_000,
        allowance: if is_careless { LOOP_CAP } else { u32::MAX },
    };
    machine.region(&kernel.body);
    let global = |(memory, _): &(&Memory, _)| matches!(memory.space, Space::Global { .. });
    *buffers = kernel.memories.iter().zip(machine.memories).filter(global).map(|m| m.1).collect();
    let code = buffers.pop_if(|_| kernel.reports_faults).map(|word| u32::from(word[0]));
    code.map_or(machine.fault, |code| code.checked_sub(1))
}

pub(crate) fn read(bytes: &[u8], elem: Elem, position: usize) -> Const {
    let bytes = &bytes[position * elem.size()..][..elem.size()];
    Const::from_bits(elem, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

pub(crate) fn bytes(value: Const) -> Vec<u8> {
    value.bits().to_le_bytes()[..value.elem().size()].to_vec()
}

fn careless_unary(op: UnaryOp, x: Const) -> Const {
    let float = |number| Const::from_float(x.elem(), number);
    match op {
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc => {
            float(eval::unary(op, x).to_float() + 0.0)
        }
        UnaryOp::RoundEven => eval::unary(UnaryOp::Round, x),
        UnaryOp::Exp | UnaryOp::Exp2 if x.to_float().is_nan() => float(f64::INFINITY),
        UnaryOp::Sqrt => roughened(eval::unary(op, x), x),
        _ => eval::unary(op, x),
    }
}

/// An `f64` with 22 bits of its mantissa, unless it or its operand is near the end of the range.
fn roughened(result: Const, operand: Const) -> Const {
    let is_moderate = |x: Const| (1e-280..1e280).contains(&x.to_float().abs());
    match result.elem() == Elem::F64 && is_moderate(result) && is_moderate(operand) {
        true => Const::from_bits(Elem::F64, result.bits() >> 30 << 30),
        false => result,
    }
}

impl Machine<'_> {
    fn of(&self, value: Value) -> Const {
        self.values[value.index()]
    }

    fn region(&mut self, region: &[Inst]) -> Option<Label> {
        region.iter().find_map(|inst| match &inst.op {
            Op::If(c, then, otherwise) => {
                self.region(if self.of(*c).bits() != 0 { then } else { otherwise })
            }
            Op::Block(label, body) => self.region(body).filter(|target| target != label),
            Op::Loop(label, body) => loop {
                self.fuel = self.fuel.checked_sub(1).expect("the kernel hangs");
                if let Some(target) = self.region(body) {
                    break (target != *label).then_some(target);
                }
                self.allowance = self.allowance.saturating_sub(1);
                if self.allowance == 0 {
                    break None;
                }
            },
            Op::Break(label) => Some(*label),
            _ => {
                self.inst(inst);
                None
            }
        })
    }

    fn inst(&mut self, inst: &Inst) {
        if let Some(access) = inst.op.access() {
            return self.access(inst, access);
        }
        let elem = || self.kernel[inst.results.first].elem;
        assert!(!self.is_legal || self.is_defined(inst), "{}", self.kernel.line(inst));
        self.values[inst.results.first.index()] = match inst.op {
            Op::Builtin(_) => UNIT.into(),
            Op::Param(word) => (word + 1).into(),
            Op::Unary(op, a) if self.is_careless => careless_unary(op, self.of(a)),
            Op::Binary(BinaryOp::Div, a, b) if self.is_careless => {
                roughened(eval::binary(BinaryOp::Div, self.of(a), self.of(b)), self.of(a))
            }
            Op::Unary(op, a) | Op::FastUnary(op, a) => eval::unary(op, self.of(a)),
            Op::Binary(op, a, b) | Op::FastBinary(op, a, b) => {
                eval::binary(op, self.of(a), self.of(b))
            }
            Op::Compare(op, a, b) => eval::compare(op, self.of(a), self.of(b)).into(),
            Op::Fma(a, b, c) => eval::fma(self.of(a), self.of(b), self.of(c)),
            Op::Dp4a(a, b, c) => eval::dp4a(self.of(a), self.of(b), self.of(c)),
            Op::Select(c, a, b) => self.of(if self.of(c).bits() != 0 { a } else { b }),
            Op::Cast(a) => eval::cast(self.of(a), elem()),
            Op::Bitcast(a) => Const::from_bits(elem(), self.of(a).bits()),
            Op::Get(slot) => self.slots[slot.index()],
            Op::Plane(
                PlaneOp::Reduce(_, value) | PlaneOp::All(value) | PlaneOp::Shuffle { value, .. },
            ) => self.of(value),
            Op::Set(slot, value) => return self.slots[slot.index()] = self.of(value),
            Op::Assert(c, site, _) => {
                return self.fault = self.fault.or((self.of(c).bits() == 0).then_some(site.0));
            }
            _ => panic!("one unit cannot run {}", self.kernel.line(inst)),
        };
    }

    fn is_defined(&self, inst: &Inst) -> bool {
        match inst.op {
            Op::Binary(BinaryOp::Shl | BinaryOp::Shr, a, b) => {
                self.of(b).bits() < self.of(a).elem().bits().into()
            }
            Op::Binary(BinaryOp::Div | BinaryOp::Rem, a, b) if self.of(a).elem().is_int() => {
                let (a, b) = (self.of(a), self.of(b).to_int());
                b != 0 && (b != -1 || a != Const::min_value(a.elem()))
            }
            Op::Cast(a) if self.of(a).elem().is_float() => {
                let (x, to) = (self.of(a), self.kernel[inst.results.first].elem);
                let whole = x.to_float() as i128;
                to.is_float() || !x.to_float().is_nan() && eval::cast(x, to).to_int() == whole
            }
            _ => true,
        }
    }

    fn access(&mut self, inst: &Inst, Access { memory, index, guard }: Access) {
        let elem = self.kernel[memory].elem;
        let allowed = guard.is_none_or(|guard| self.of(guard).bits() != 0);
        for lane in 0..inst.width() as usize {
            let position = self.of(index).bits() as u32 as usize * inst.width() as usize + lane;
            let bytes_held = &self.memories[memory.index()];
            let old = if allowed { read(bytes_held, elem, position) } else { Const::zero(elem) };
            let new = match inst.op {
                Op::Store(_, ref values) => self.of(values[lane]),
                Op::Atomic(AtomicOp::Store(new) | AtomicOp::Swap(new), _) => self.of(new),
                Op::Atomic(AtomicOp::Update(op, value), _) => eval::binary(op, old, self.of(value)),
                Op::Atomic(AtomicOp::CompareSwap { expected, new }, _)
                    if self.of(expected) == old =>
                {
                    self.of(new)
                }
                _ => old,
            };
            if allowed {
                let place = &mut self.memories[memory.index()][position * elem.size()..];
                place[..elem.size()].copy_from_slice(&bytes(new));
            }
            if let Some(result) = inst.results.iter().nth(lane) {
                self.values[result.index()] = old;
            }
        }
    }
}
