//! The types that each operation takes and gives.

use super::{Check, require};
use crate::Elem::{Bool, I32, U32};
use crate::*;

const WRONG_OPERAND: &str = "an operand has the wrong type";

/// Checks an instruction whose operands and results are known to be in the table of values.
pub(super) fn check(kernel: &Kernel, inst: &Inst) -> Check {
    let typer = Typer(kernel);
    let expected = typer.result(inst)?;
    let count = match inst.op {
        Op::Load(_) | Op::Ptx(_) => inst.results.count,
        Op::Plane(PlaneOp::Ballot(_)) => 4,
        _ => expected.is_some().into(),
    };
    require(inst.results.count == count, "the number of results is wrong")?;
    let right = inst.results.iter().all(|value| Some(kernel[value].elem) == expected);
    require(right, "a result has the wrong type")
}

struct Typer<'a>(&'a Kernel);

impl Typer<'_> {
    fn all(&self, values: &[Value], elem: Elem) -> Check<Elem> {
        require(values.iter().all(|&value| self.0[value].elem == elem), WRONG_OPERAND)?;
        Ok(elem)
    }

    fn slot(&self, slot: Slot) -> Check<Elem> {
        Ok(self.0.slots.get(slot.index()).ok_or("the slot is not declared")?.elem)
    }

    fn memory(&self, id: MemoryId, written: bool, private: bool) -> Check<Elem> {
        let memory = self.0.memories.get(id.index()).ok_or("the memory is not declared")?;
        let read_only = matches!(memory.space, Space::Global { writable: false, .. });
        require(!(written && (read_only || memory.contents.is_some())), "the memory is read-only")?;
        require(private || !matches!(memory.space, Space::Local(_)), "the memory is local")?;
        Ok(memory.elem)
    }

    /// The type of the instruction's results, if it has any.
    fn result(&self, inst: &Inst) -> Check<Option<Elem>> {
        let elem = |value: Value| self.0[value].elem;
        let declared = || inst.results.iter().next().map(elem).ok_or("the result is missing");
        let nothing = |_| None;
        if let Some(access) = inst.op.access() {
            self.all(&[access.index], self.0.index)?;
            self.all(access.guard.as_slice(), Bool)?;
            require((1..=16).contains(&inst.width()), "the width is not from 1 to 16")?;
        }
        Ok(Some(match inst.op {
            Op::Builtin(_) => U32,
            Op::Param(word) => {
                require(word < self.0.param_words, "the word is not declared")?;
                U32
            }
            Op::Unary(op, a) => {
                require(unary_takes(op, elem(a)), WRONG_OPERAND)?;
                if op.counts_bits() { U32 } else { elem(a) }
            }
            Op::Binary(op, a, b) => {
                require(binary_takes(op, elem(a)), WRONG_OPERAND)?;
                let shift = matches!(op, BinaryOp::Shl | BinaryOp::Shr);
                self.all(&[b], if shift { U32 } else { elem(a) })?;
                elem(a)
            }
            Op::FastUnary(op, a) => {
                require(elem(a).is_float() && unary_takes(op, elem(a)), WRONG_OPERAND)?;
                elem(a)
            }
            Op::FastBinary(op, a, b) => {
                require(elem(a).is_float() && binary_takes(op, elem(a)), WRONG_OPERAND)?;
                self.all(&[b], elem(a))?
            }
            Op::Compare(_, a, b) => self.all(&[b], elem(a)).and(Ok(Bool))?,
            Op::Fma(a, b, c) => {
                require(elem(a).is_float(), WRONG_OPERAND)?;
                self.all(&[b, c], elem(a))?
            }
            Op::Dp4a(a, b, c) => {
                require(matches!(elem(a), I32 | U32), WRONG_OPERAND)?;
                self.all(&[b, c], elem(a))?
            }
            Op::Ptx(ref ptx) => {
                let mut types = ptx.inputs.iter().map(|&input| elem(input)).chain([declared()?]);
                require(types.all(Ptx::takes), WRONG_OPERAND)?;
                declared()?
            }
            Op::Select(c, a, b) => self.all(&[c], Bool).and(self.all(&[b], elem(a)))?,
            Op::Cast(_) => declared()?,
            Op::Bitcast(a) => {
                require(declared()?.bits() == elem(a).bits(), "the widths differ")?;
                declared()?
            }
            Op::Get(slot) => self.slot(slot)?,
            Op::Set(slot, value) => return self.all(&[value], self.slot(slot)?).map(nothing),
            Op::Load(access) => self.memory(access.memory, false, true)?,
            Op::Store(access, ref values) => {
                return self.all(values, self.memory(access.memory, true, true)?).map(nothing);
            }
            Op::Atomic(op, access) => return self.atomic(op, access),
            Op::Plane(op) => self.plane(op)?,
            Op::Matrix(op) => return self.matrix(op, declared()),
            Op::Pipeline(ref op) => return self.pipeline(op),
            Op::Assert(condition, site, bounds) => {
                require(bounds.iter().flatten().all(|&v| elem(v).is_int()), WRONG_OPERAND)?;
                require(site.index() < self.0.faults.len(), "the fault site is not declared")?;
                return self.all(&[condition], Bool).map(nothing);
            }
            Op::Print(site, _) => {
                require(site.index() < self.0.prints.len(), "the print is not declared")?;
                return Ok(None);
            }
            Op::If(condition, ..) => return self.all(&[condition], Bool).map(nothing),
            Op::For(_, start, end, _) => {
                require(elem(start).is_int(), WRONG_OPERAND)?;
                self.all(&[end], elem(start))?
            }
            Op::Barrier(_) | Op::Fence(_) | Op::Loop(..) | Op::Block(..) | Op::Break(_) => {
                return Ok(None);
            }
        }))
    }

    fn atomic(&self, op: AtomicOp, access: Access) -> Check<Option<Elem>> {
        use BinaryOp::*;
        let elem = self.memory(access.memory, op != AtomicOp::Load, false)?;
        match op {
            AtomicOp::Load => Ok(Some(elem)),
            AtomicOp::Store(value) => self.all(&[value], elem).and(Ok(None)),
            AtomicOp::Swap(value) => self.all(&[value], elem).map(Some),
            AtomicOp::Update(op, value) => {
                let exists = matches!(op, Add | Min | Max | And | Or | Xor);
                require(exists && binary_takes(op, elem), "there is no such atomic")?;
                self.all(&[value], elem).map(Some)
            }
            AtomicOp::CompareSwap { expected, new } => self.all(&[expected, new], elem).map(Some),
        }
    }

    fn plane(&self, op: PlaneOp) -> Check<Elem> {
        match op {
            PlaneOp::Reduce(_, value) => Ok(self.0[value].elem),
            PlaneOp::InclusiveScan(how, value) | PlaneOp::ExclusiveScan(how, value) => {
                let exists = matches!(how, Reduction::Sum | Reduction::Product);
                require(exists, "there is no such scan").and(Ok(self.0[value].elem))
            }
            PlaneOp::All(value) | PlaneOp::Any(value) => self.all(&[value], Bool),
            PlaneOp::Ballot(value) => self.all(&[value], Bool).and(Ok(U32)),
            PlaneOp::Elect => Ok(Bool),
            PlaneOp::Shuffle { value, lane } => self.all(&[lane], U32).and(Ok(self.0[value].elem)),
        }
    }

    fn pipeline(&self, op: &PipelineOp) -> Check<Option<Elem>> {
        use Step::*;
        let accumulator = op
            .accumulator
            .and_then(|id| self.0.matrices.get(id.index()))
            .map(|accumulator| accumulator.elem);
        let accumulator = accumulator.ok_or("the accumulator is not declared");
        let rank = |map: u32| {
            let map =
                self.0.tensor_maps.get(map as usize).ok_or("the tensor map is not declared")?;
            Ok(map.tile.len())
        };
        let (places, operands, elem) = match op.step {
            Copy(_) => (2, 1, Bool),
            InitBarrier | ArriveExpecting | ArriveInCube | WaitPhase => (1, 1, U32),
            Arrive => (1, 0, U32),
            TryPhase => (1, 2, U32),
            Stop => (0, 1, Bool),
            TmaLoad { map, .. } => (2, rank(map)?, Elem::I32),
            TmaStore(map) => (1, rank(map)?, Elem::I32),
            SetAccumulator(_) => (0, 1, accumulator?),
            Wgmma { input, .. } => {
                let is_left = |id: MatrixId| {
                    let matrix = self.0.matrices.get(id.index());
                    matrix.is_some_and(|lhs| (lhs.ident, lhs.elem) == (MatrixIdent::A, input))
                };
                require(op.lhs.is_none_or(is_left), "a matrix has the wrong role")?;
                (if op.lhs.is_some() { 1 } else { 2 }, 1, accumulator.and(Ok(Bool))?)
            }
            GetAccumulator(_) | WgmmaFence | WgmmaCommit | WgmmaWait(_) => (0, 0, accumulator?),
            _ => (0, 0, U32),
        };
        let counts = (op.places.len(), op.operands.len());
        require(counts == (places, operands), "the number of operands is wrong")?;
        for &(memory, position) in &op.places {
            self.memory(memory, false, false).and(self.all(&[position], self.0.index))?;
        }
        self.all(&op.operands, elem).map(|elem| match op.step {
            GetAccumulator(_) => Some(elem),
            TryPhase => Some(Bool),
            _ => None,
        })
    }

    fn matrix(&self, op: MatrixOp, result: Check<Elem>) -> Check<Option<Elem>> {
        use MatrixIdent::*;
        let kernel = self.0;
        let declared = op.matrices().iter().all(|id| id.index() < kernel.matrices.len());
        require(declared, "a matrix is not declared")?;
        let stores = |id: MatrixId, elem: Elem| {
            let storage = kernel[id].elem.storage();
            let right = elem == storage || (storage, elem) == (Elem::BF16, Elem::U16);
            require(right, "the type is not the matrix's storage type")
        };
        let roles = |roles: &[(MatrixId, MatrixIdent)]| {
            let shape = kernel[roles[0].0].shape;
            let right = roles.iter().all(|&(id, role)| kernel[id].ident == role);
            require(right, "a matrix has the wrong role")?;
            require(roles.iter().all(|&(id, _)| kernel[id].shape == shape), "the shapes differ")
        };
        let checked = match op {
            MatrixOp::Len(_) => return Ok(Some(U32)),
            MatrixOp::Get(id, index) => {
                return self.all(&[index], U32).and(stores(id, result?)).and(result.map(Some));
            }
            MatrixOp::Set(id, index, value) => {
                self.all(&[index], U32).and(stores(id, kernel[value].elem))
            }
            MatrixOp::Copy { from, to } => {
                roles(&[(from, kernel[to].ident), (to, kernel[from].ident)])?;
                require(kernel[from].elem == kernel[to].elem, WRONG_OPERAND)
            }
            MatrixOp::Fill(id, value) => stores(id, kernel[value].elem),
            MatrixOp::Load(id, at) | MatrixOp::Store(id, at) => {
                let written = matches!(op, MatrixOp::Store(..));
                if written {
                    roles(&[(id, Accumulator)])?;
                }
                self.all(&[at.offset], kernel.index).and(self.all(&[at.stride], U32))?;
                stores(id, self.memory(at.memory, written, false)?)
            }
            MatrixOp::Cast { from, to } => {
                roles(&[(from, Accumulator), (to, kernel[to].ident)])?;
                let sides = [from, to].map(|id| kernel[id].rows_and_columns());
                require(sides[0] == sides[1], "the shapes differ")?;
                let (from, to) = (kernel[from].elem, kernel[to].elem);
                require(from == to || from.is_float() && to.is_float(), WRONG_OPERAND)
            }
            MatrixOp::ReduceRows { from, to, .. } => {
                roles(&[(from, Accumulator), (to, Accumulator)])?;
                require(kernel[from].elem == kernel[to].elem, WRONG_OPERAND)
            }
            // A `bf16` may be emulated, and then has no conversion from an integer.
            MatrixOp::Positions { to, .. } => require(kernel[to].elem != Elem::BF16, WRONG_OPERAND),
            MatrixOp::MulAdd { a, b, c, d } => {
                roles(&[(a, A), (b, B), (c, Accumulator), (d, Accumulator)])?;
                let paired = kernel[a].elem == kernel[b].elem && kernel[c].elem == kernel[d].elem;
                require(paired, WRONG_OPERAND)
            }
        };
        checked.and(Ok(None))
    }
}

fn unary_takes(op: UnaryOp, elem: Elem) -> bool {
    use UnaryOp::*;
    match op {
        Neg | Abs => elem != Bool,
        Not => !elem.is_float(),
        CountOnes | LeadingZeros | TrailingZeros | ReverseBits => elem.is_int(),
        _ => elem.is_float(),
    }
}

fn binary_takes(op: BinaryOp, elem: Elem) -> bool {
    use BinaryOp::*;
    match op {
        Min | Max => true,
        Add | Sub | Mul | Div | Rem => elem != Bool,
        And | Or | Xor => !elem.is_float(),
        MulHi | Shl | Shr => elem.is_int(),
        Pow | Atan2 | Hypot => elem.is_float(),
    }
}
