//! Translates a kernel in legal form to SPIR-V 1.5, or 1.6 if it uses `SPV_NV_cooperative_matrix2`.
//! It needs no device.
//!
//! Buffer `n` is storage buffer `n` of descriptor set 0. The parameter words are push constants
//! or, if they do not fit, one more storage buffer after the others. The address of each buffer that
//! is reached by one takes two more words, low first.

mod arithmetic;
mod matrix;
mod matrix2;
mod memory;
mod plane;
mod position;
#[cfg(test)]
mod tests;
mod writer;

use cubecl_ir::{
    Barrier, Builtin, Elem, ElemSet, Inst, Kernel, Label, Op, PlaneWidths, Slot, Value,
};
use cubecl_runtime::Error;
use rspirv::dr::Operand;
use rspirv::spirv::{self, Capability, ExecutionMode, Op as Spv, StorageClass, Word};
use writer::{Writer, ids};

/// What the generated code depends on, beyond the capabilities that the legaliser sees.
#[derive(Clone, Debug, Default)]
pub(crate) struct Target {
    /// Words that fit in push constants.
    pub push_words: u32,
    /// Units in a cube along X.
    pub max_units_x: u32,
    /// The planes' widths, if a pipeline can demand that every plane is full.
    pub full_planes: Option<PlaneWidths>,
    /// The best promise that a plane's units meet again after a branch.
    pub reconvergence: Option<Reconvergence>,
    /// Whether a plane's units always run in step, so that its barrier need only order memory.
    pub planes_in_step: bool,
    /// Whether a buffer may pass 2 GiB. The device then has 64-bit integers.
    pub huge_buffers: bool,
    /// The bindings that are reached by address, which needs 64-bit integers.
    pub addressed: Vec<u32>,
    /// The floats with a multiply-add that is sure to be fused. Mesa splits GLSL's on AMD's older
    /// chips, which halves their speed.
    pub fuses: ElemSet,
    /// The floats that can be made to keep signed zeros, infinities and NaNs.
    pub keeps_specials: ElemSet,
    /// The floats that can be made to keep denormals.
    pub keeps_denormals: ElemSet,
    /// The floats that can be made to round to nearest, ties to even.
    pub rounds_to_even: ElemSet,
}

/// Without one of these, a plane that has diverged need not meet again before the whole cube does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reconvergence {
    /// Units that enter a branch or a loop together leave it together.
    Maximal,
    /// The same, if they are the whole plane.
    UniformControlFlow,
}

/// A module, and what its pipeline must provide.
pub(crate) struct Shader {
    /// The module.
    pub words: Vec<u32>,
    /// How many parameter words it takes.
    pub param_words: u32,
    /// Whether the parameter words come in a buffer, rather than in push constants.
    pub params_in_buffer: bool,
    /// Whether the result depends on the plane's width.
    pub uses_planes: bool,
    /// Whether every plane must be full.
    pub full_planes: bool,
}

/// Translates `kernel`.
pub(crate) fn generate(kernel: &Kernel, target: &Target) -> Result<Shader, Error> {
    Generator::new(kernel, target)
        .and_then(Generator::run)
        .map_err(|Refusal(reason)| Error::unsupported(&kernel.name, reason))
}

/// Why a kernel has no translation.
struct Refusal(String);

impl Refusal {
    fn of(what: impl std::fmt::Display) -> Self {
        Self(format!("Vulkan's SPIR-V cannot express {what}"))
    }
}

/// What must be known of the whole body before any of it is translated.
#[derive(Default)]
struct Usage {
    planes: bool,
    matrices: bool,
    /// Matrices and fences require the Vulkan memory model. Other kernels keep to GLSL's, which every
    /// device has.
    memory_model: bool,
    shares_buffers: bool,
}

impl Usage {
    fn of(kernel: &Kernel) -> Self {
        let mut usage = Self::default();
        Inst::visit(&kernel.body, &mut |inst| match inst.op {
            Op::Matrix(_) => {
                (usage.planes, usage.matrices, usage.memory_model) = (true, true, true)
            }
            Op::Plane(_)
            | Op::Barrier(Barrier::Plane)
            | Op::Builtin(Builtin::PlaneDim | Builtin::PlanePos | Builtin::UnitPosPlane) => {
                usage.planes = true;
            }
            Op::Barrier(Barrier::Storage) => usage.shares_buffers = true,
            Op::Fence(_) => (usage.shares_buffers, usage.memory_model) = (true, true),
            _ => {}
        });
        usage
    }
}

struct Generator<'a> {
    kernel: &'a Kernel,
    target: &'a Target,
    usage: Usage,
    numbering: position::Numbering,
    out: Writer,
    /// These hold the id of each entry of the kernel's tables, from its first use.
    values: Vec<Option<Word>>,
    slots: Vec<Option<Word>>,
    memories: Vec<Option<Word>>,
    matrices: Vec<Option<Word>>,
    params: Option<Word>,
    /// The innermost loop, and the block after it.
    exit: Option<(Label, Word)>,
}

impl<'a> Generator<'a> {
    fn new(kernel: &'a Kernel, target: &'a Target) -> Result<Self, Refusal> {
        let usage = Usage::of(kernel);
        Ok(Self {
            kernel,
            target,
            numbering: position::Numbering::choose(kernel, target, &usage)?,
            usage,
            out: Writer::new(),
            values: vec![None; kernel.values.len()],
            slots: vec![None; kernel.slots.len()],
            memories: vec![None; kernel.memories.len()],
            matrices: vec![None; kernel.matrices.len()],
            params: None,
            exit: None,
        })
    }

    fn run(mut self) -> Result<Shader, Refusal> {
        self.region(&self.kernel.body)?;
        self.out.effect(Spv::Return, vec![]);
        self.out.mode(ExecutionMode::LocalSize, &self.numbering.local_size(self.kernel));
        self.float_controls();
        match self.target.reconvergence.filter(|_| self.usage.planes) {
            Some(Reconvergence::Maximal) => self.out.extended_mode(
                "SPV_KHR_maximal_reconvergence",
                ExecutionMode::MaximallyReconvergesKHR,
            ),
            Some(Reconvergence::UniformControlFlow) => self.out.extended_mode(
                "SPV_KHR_subgroup_uniform_control_flow",
                ExecutionMode::SubgroupUniformControlFlowKHR,
            ),
            None => {}
        }
        let model = if self.usage.memory_model {
            self.out.require(Capability::VulkanMemoryModel);
            spirv::MemoryModel::Vulkan
        } else {
            spirv::MemoryModel::GLSL450
        };
        Ok(Shader {
            param_words: self.param_words(),
            params_in_buffer: self.params_in_buffer(),
            uses_planes: self.usage.planes,
            full_planes: matches!(self.numbering, position::Numbering::ByPlane(_)),
            words: self.out.finish(&self.kernel.entry_point(), model),
        })
    }

    /// Sets every width that the target offers, used or not: a device may need them to agree.
    fn float_controls(&mut self) {
        use {Capability as Needs, ExecutionMode as Mode};
        if !self.out.has_floats() {
            return;
        }
        let Target { keeps_specials, keeps_denormals, rounds_to_even, .. } = *self.target;
        for (floats, capability, mode) in [
            (keeps_specials, Needs::SignedZeroInfNanPreserve, Mode::SignedZeroInfNanPreserve),
            (keeps_denormals, Needs::DenormPreserve, Mode::DenormPreserve),
            (rounds_to_even, Needs::RoundingModeRTE, Mode::RoundingModeRTE),
        ] {
            for float in floats.iter() {
                self.out.require(capability);
                self.out.mode(mode, &[float.bits()]);
            }
        }
    }

    /// Translates a region, and says whether control reaches its end.
    fn region(&mut self, region: &[Inst]) -> Result<bool, Refusal> {
        for inst in region {
            match &inst.op {
                Op::If(condition, then, otherwise) => self.branch(*condition, then, otherwise)?,
                Op::Loop(label, body) => self.repeat(*label, body)?,
                Op::Break(label) => {
                    let exit = self.exit.filter(|(innermost, _)| innermost == label);
                    let (_, after) = exit.ok_or_else(|| Refusal::of("a break past a loop"))?;
                    self.out.jump(after);
                    return Ok(false);
                }
                _ => self.instruction(inst)?,
            }
        }
        Ok(true)
    }

    /// Translates a region as the blocks from `start`, and goes on to `next`.
    fn blocks(&mut self, start: Word, region: &[Inst], next: Word) -> Result<(), Refusal> {
        self.out.block(start);
        if self.region(region)? {
            self.out.jump(next);
        }
        Ok(())
    }

    fn branch(&mut self, test: Value, then: &[Inst], otherwise: &[Inst]) -> Result<(), Refusal> {
        let test = self.operand(test)?;
        let [taken, after] = [self.out.id(), self.out.id()];
        let skipped = if otherwise.is_empty() { after } else { self.out.id() };
        self.out.fork(test, [taken, skipped], after);
        self.blocks(taken, then, after)?;
        if !otherwise.is_empty() {
            self.blocks(skipped, otherwise, after)?;
        }
        self.out.block(after);
        Ok(())
    }

    fn repeat(&mut self, label: Label, body: &[Inst]) -> Result<(), Refusal> {
        let [header, start, again, after] = [(); 4].map(|()| self.out.id());
        self.out.jump(header);
        self.out.block(header);
        let mut merge = ids([after, again]);
        merge.push(self.loop_control(body).into());
        self.out.effect(Spv::LoopMerge, merge);
        self.out.jump(start);
        let outer = self.exit.replace((label, after));
        self.blocks(start, body, again)?;
        self.exit = outer;
        self.blocks(again, &[], header)?;
        self.out.block(after);
        Ok(())
    }

    /// Translates an instruction that is not control flow.
    fn instruction(&mut self, inst: &Inst) -> Result<(), Refusal> {
        let Some(result) = inst.results.iter().next() else { return self.statement(&inst.op) };
        let elem = self.kernel[result].elem;
        let id = match inst.op {
            Op::Builtin(builtin) => self.builtin(builtin)?,
            Op::Param(word) => self.param(word)?,
            Op::Unary(op, a) | Op::FastUnary(op, a) => self.unary(op, a)?,
            Op::FastBinary(op, a, b) => self.fast_binary(op, a, b)?,
            Op::Binary(op, a, b) => self.binary(op, a, b)?,
            Op::Compare(op, a, b) => self.compare(op, a, b)?,
            Op::Fma(a, b, c) => self.fma([a, b, c], elem)?,
            Op::Dp4a(a, b, c) => self.dp4a([a, b, c], elem)?,
            Op::Select(condition, a, b) => self.apply(Spv::Select, elem, &[condition, a, b])?,
            Op::Cast(a) => self.cast(a, elem)?,
            Op::Bitcast(a) => self.apply(Spv::Bitcast, elem, &[a])?,
            Op::Get(slot) => {
                let slot = self.slot(slot)?;
                self.scalar_op(Spv::Load, elem, &[slot])?
            }
            Op::Load(access) => self.load(access, inst.results.count)?,
            Op::Atomic(op, access) => self.atomic(op, access)?,
            Op::Plane(op) => self.plane(op, elem)?,
            Op::Matrix(op) => self.matrix_query(op, elem)?,
            _ => return Err(Refusal::of(format_args!("a result of {:?}", inst.op))),
        };
        for (lane, value) in (0..).zip(inst.results.iter()) {
            let id = match inst.results.count {
                1 => id,
                8 => self.unpack(id, lane, elem)?,
                _ => self.extract(id, lane, elem)?,
            };
            self.values[value.index()] = Some(id);
            if let name @ Some(_) = self.kernel[value].name {
                self.out.name(id, Kernel::identifier(name, value));
            }
        }
        Ok(())
    }

    /// Translates an operation with no result.
    fn statement(&mut self, op: &Op) -> Result<(), Refusal> {
        match op {
            Op::Set(slot, value) => {
                let operands = ids([self.slot(*slot)?, self.operand(*value)?]);
                self.out.effect(Spv::Store, operands);
                Ok(())
            }
            Op::Store(access, values) => self.store(*access, values),
            Op::Atomic(cubecl_ir::AtomicOp::Store(value), access) => {
                self.atomic_store(*access, *value)
            }
            Op::Barrier(barrier) => self.barrier(*barrier),
            Op::Fence(fence) => self.fence(*fence),
            Op::Matrix(op) => self.matrix(*op),
            Op::For(..) => Err(Refusal::of("a counted loop")),
            Op::Block(..) => Err(Refusal::of("a labelled block")),
            _ => Err(Refusal::of(format_args!("{op:?}"))),
        }
    }

    fn operand(&mut self, value: Value) -> Result<Word, Refusal> {
        if let Some(id) = self.values[value.index()] {
            return Ok(id);
        }
        let constant = self.kernel[value].constant;
        let constant = constant.ok_or_else(|| Refusal(format!("{value} is never defined")))?;
        Ok(*self.values[value.index()].insert(self.out.constant(constant)?))
    }

    fn operands(&mut self, values: &[Value]) -> Result<Vec<Word>, Refusal> {
        values.iter().map(|&value| self.operand(value)).collect()
    }

    fn slot(&mut self, slot: Slot) -> Result<Word, Refusal> {
        if let Some(id) = self.slots[slot.index()] {
            return Ok(id);
        }
        let ty = self.out.scalar(self.kernel[slot].elem)?;
        let name = Kernel::identifier(self.kernel[slot].name, slot);
        Ok(*self.slots[slot.index()].insert(self.out.variable(StorageClass::Function, ty, name)))
    }

    /// An instruction on the kernel's values, whose result is an `elem`.
    fn apply(&mut self, op: Spv, elem: Elem, values: &[Value]) -> Result<Word, Refusal> {
        let operands = self.operands(values)?;
        self.scalar_op(op, elem, &operands)
    }

    /// An instruction on ids, whose result is an `elem`.
    fn scalar_op(&mut self, op: Spv, elem: Elem, operands: &[Word]) -> Result<Word, Refusal> {
        let ty = self.out.scalar(elem)?;
        Ok(self.out.value(op, ty, ids(operands.iter().copied())))
    }

    fn extract(&mut self, composite: Word, member: u32, elem: Elem) -> Result<Word, Refusal> {
        let ty = self.out.scalar(elem)?;
        let operands = vec![Operand::IdRef(composite), Operand::LiteralBit32(member)];
        Ok(self.out.value(Spv::CompositeExtract, ty, operands))
    }
}
