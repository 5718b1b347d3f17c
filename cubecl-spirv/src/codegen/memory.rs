//! Parameters, memories, atomics, barriers and fences.
//!
//! A barrier or a fence orders only the accesses that are marked as seen by other units. Under the Vulkan
//! memory model each such access is `NonPrivatePointer`, and the barrier itself makes writes
//! available and visible. Under GLSL's, shared memory needs no mark and a buffer is `Coherent`.

use super::writer::ids;
use super::{Generator, Refusal};
use cubecl_ir::{Access, AtomicOp, Barrier, BinaryOp, Elem, Fence, Kernel, MemoryId, Space, Value};
use rspirv::dr::Operand;
use rspirv::spirv::{
    Capability, Decoration, MemoryAccess, MemorySemantics, Op as Spv, Scope, StorageClass, Word,
};

fn storage_class(space: Space) -> StorageClass {
    match space {
        Space::Global { .. } => StorageClass::StorageBuffer,
        Space::Shared(_) => StorageClass::Workgroup,
        Space::Local(_) => StorageClass::Function,
    }
}

impl Generator<'_> {
    pub(super) fn param_words(&self) -> u32 {
        self.kernel.param_words + 2 * self.target.addressed.len() as u32
    }

    pub(super) fn params_in_buffer(&self) -> bool {
        self.param_words() > self.target.push_words
    }

    pub(super) fn param(&mut self, word: u32) -> Result<Word, Refusal> {
        let in_buffer = self.params_in_buffer();
        let class =
            if in_buffer { StorageClass::StorageBuffer } else { StorageClass::PushConstant };
        let ty = self.out.scalar(Elem::U32)?;
        let params = match self.params {
            Some(params) => params,
            None => {
                let len = self.out.constant(self.param_words())?;
                let block = self.out.host_block(ty, 4, Some(len));
                let params = self.out.variable(class, block, "params");
                if in_buffer {
                    self.bind(params, self.kernel.bindings, false);
                }
                *self.params.insert(params)
            }
        };
        let path = ids([params, self.out.constant(0u32)?, self.out.constant(word)?]);
        let pointer = self.out.pointer(class, ty);
        let pointer = self.out.value(Spv::AccessChain, pointer, path);
        self.scalar_op(Spv::Load, Elem::U32, &[pointer])
    }

    fn bind(&mut self, variable: Word, binding: u32, writable: bool) {
        self.out.decorate(variable, Decoration::DescriptorSet, Some(0));
        self.out.decorate(variable, Decoration::Binding, Some(binding));
        let promise = if writable { Decoration::Restrict } else { Decoration::NonWritable };
        self.out.decorate(variable, promise, None);
        if self.is_coherent(writable) {
            self.out.decorate(variable, Decoration::Coherent, None);
        }
    }

    fn is_coherent(&self, writable: bool) -> bool {
        writable && self.usage.shares_buffers && !self.usage.memory_model
    }

    /// The first of the two parameter words that hold a memory's address, if it is reached by that.
    pub(super) fn address_word(&self, id: MemoryId) -> Option<u32> {
        let Space::Global { binding, .. } = self.kernel[id].space else { return None };
        let position = self.target.addressed.iter().position(|&other| other == binding)?;
        Some(self.kernel.param_words + 2 * position as u32)
    }

    /// The variable of a memory whose items have the type `item`, or its type if it has an address.
    fn memory(&mut self, id: MemoryId, item: Word) -> Result<Word, Refusal> {
        if let Some(variable) = self.memories[id.index()] {
            return Ok(variable);
        }
        let memory = &self.kernel[id];
        let item_bytes = self.item_bytes(id);
        let ty = match memory.space {
            Space::Global { writable, .. } => {
                match memory.elem.bits() {
                    8 => self.out.require(Capability::StorageBuffer8BitAccess),
                    16 => self.out.require(Capability::StorageBuffer16BitAccess),
                    _ => {}
                }
                let block = self.out.host_block(item, item_bytes, None);
                if self.address_word(id).is_some() {
                    if self.is_coherent(writable) {
                        self.out.decorate_member(block, Decoration::Coherent);
                    }
                    return Ok(*self.memories[id.index()].insert(block));
                }
                block
            }
            Space::Shared(scalars) | Space::Local(scalars) => {
                let mut items = scalars / memory.width;
                if let Space::Shared(_) = memory.space {
                    // Shared memory takes no alignment, so each array keeps the next one aligned.
                    items = items.next_multiple_of(16u32.div_ceil(item_bytes));
                }
                let len = self.out.constant(items)?;
                self.out.declare(Spv::TypeArray, None, ids([item, len]))
            }
        };
        let name = Kernel::identifier(memory.name, id);
        let variable = self.out.variable(storage_class(memory.space), ty, name);
        if let Space::Global { binding, writable } = memory.space {
            self.bind(variable, binding, writable);
        }
        Ok(*self.memories[id.index()].insert(variable))
    }

    /// A pointer to the item at `index`, which has the kernel's index type.
    pub(super) fn item_pointer(&mut self, id: MemoryId, mut index: Word) -> Result<Word, Refusal> {
        let memory = &self.kernel[id];
        let item = self.item_type(id)?;
        let mut path = vec![self.memory(id, item)?];
        if let Some(word) = self.address_word(id) {
            return self.addressed_item(id, [path[0], item], word, index);
        }
        if let Space::Global { .. } = memory.space {
            path.push(self.out.constant(0u32)?);
            // SPIR-V reads an index as signed, and only single bytes can number 2^31 or more.
            let single_bytes = memory.elem.size() == 1 && memory.width == 1;
            if single_bytes && self.target.huge_buffers && self.kernel.index == Elem::U32 {
                index = self.scalar_op(Spv::UConvert, Elem::U64, &[index])?;
            }
        }
        path.push(index);
        let pointer = self.out.pointer(storage_class(memory.space), item);
        Ok(self.out.value(Spv::AccessChain, pointer, ids(path)))
    }

    /// The offset is added as an integer, since a driver may compute an access chain's in 32 bits.
    fn addressed_item(
        &mut self,
        id: MemoryId,
        [block, item]: [Word; 2],
        word: u32,
        mut index: Word,
    ) -> Result<Word, Refusal> {
        self.out.require(Capability::PhysicalStorageBufferAddresses);
        let (halves, pair) =
            (ids([self.param(word)?, self.param(word + 1)?]), self.out.vector(Elem::U32, 2)?);
        let halves = self.out.value(Spv::CompositeConstruct, pair, halves);
        let start = self.scalar_op(Spv::Bitcast, Elem::U64, &[halves])?;
        if self.kernel.index == Elem::U32 {
            index = self.scalar_op(Spv::UConvert, Elem::U64, &[index])?;
        }
        let size = self.out.constant(u64::from(self.item_bytes(id)))?;
        let offset = self.scalar_op(Spv::IMul, Elem::U64, &[index, size])?;
        let address = self.scalar_op(Spv::IAdd, Elem::U64, &[start, offset])?;
        let [to_block, to_item] =
            [block, item].map(|ty| self.out.pointer(StorageClass::PhysicalStorageBuffer, ty));
        let (rest, zero) = (
            self.out.value(Spv::ConvertUToPtr, to_block, ids([address])),
            self.out.constant(0u32)?,
        );
        Ok(self.out.value(Spv::AccessChain, to_item, ids([rest, zero, zero])))
    }

    /// A vector has at most four members, so eight halves are four words.
    pub(super) fn item_type(&mut self, id: MemoryId) -> Result<Word, Refusal> {
        match &self.kernel[id] {
            memory if memory.width == 8 => self.out.vector(Elem::U32, 4),
            memory => self.out.vector(memory.elem, memory.width),
        }
    }

    fn item_bytes(&self, id: MemoryId) -> u32 {
        self.kernel[id].elem.size() as u32 * self.kernel[id].width
    }

    fn address(&mut self, access: Access, width: u32) -> Result<Word, Refusal> {
        if access.guard.is_some() {
            return Err(Refusal::of("a guarded access"));
        }
        if width != self.kernel[access.memory].width {
            return Err(Refusal::of("accesses of several widths to one memory"));
        }
        let index = self.operand(access.index)?;
        self.item_pointer(access.memory, index)
    }

    /// The last operands of a load or a store: whether barriers must order it, and its alignment.
    pub(super) fn sharing(&self, memory: MemoryId) -> Vec<Operand> {
        let seen_by_others = match self.kernel[memory].space {
            Space::Global { writable, .. } => writable && self.usage.shares_buffers,
            Space::Shared(_) => true,
            Space::Local(_) => false,
        };
        let alignment =
            self.address_word(memory).map(|_| 1 << self.item_bytes(memory).trailing_zeros().min(4));
        let mut flags = MemoryAccess::empty();
        flags.set(MemoryAccess::NON_PRIVATE_POINTER, seen_by_others && self.usage.memory_model);
        flags.set(MemoryAccess::ALIGNED, alignment.is_some());
        let flags = (!flags.is_empty()).then(|| flags.into());
        flags.into_iter().chain(alignment.map(Operand::LiteralBit32)).collect()
    }

    pub(super) fn load(&mut self, access: Access, width: u32) -> Result<Word, Refusal> {
        let mut operands = ids([self.address(access, width)?]);
        operands.extend(self.sharing(access.memory));
        let ty = self.item_type(access.memory)?;
        Ok(self.out.value(Spv::Load, ty, operands))
    }

    /// One `lane` of an `item` of eight halves.
    pub(super) fn unpack(&mut self, item: Word, lane: u32, elem: Elem) -> Result<Word, Refusal> {
        let (word, ty) = (self.extract(item, lane / 2, Elem::U32)?, self.out.vector(elem, 2)?);
        let pair = self.out.value(Spv::Bitcast, ty, ids([word]));
        self.extract(pair, lane % 2, elem)
    }

    pub(super) fn store(&mut self, access: Access, values: &[Value]) -> Result<(), Refusal> {
        let width = values.len() as u32;
        let pointer = self.address(access, width)?;
        let mut lanes = self.operands(values)?;
        if width == 8 {
            let ty = self.out.vector(self.kernel[access.memory].elem, 2)?;
            let word = |pair: &[Word]| {
                let pair = self.out.value(Spv::CompositeConstruct, ty, ids(pair.to_vec()));
                self.scalar_op(Spv::Bitcast, Elem::U32, &[pair])
            };
            lanes = lanes.chunks(2).map(word).collect::<Result<_, _>>()?;
        }
        let item = match lanes[..] {
            [scalar] => scalar,
            _ => {
                let ty = self.item_type(access.memory)?;
                self.out.value(Spv::CompositeConstruct, ty, ids(lanes))
            }
        };
        let mut operands = ids([pointer, item]);
        operands.extend(self.sharing(access.memory));
        self.out.effect(Spv::Store, operands);
        Ok(())
    }

    /// The pointer, scope and semantics that every relaxed atomic starts with.
    fn atomic_operands(&mut self, access: Access) -> Result<[Word; 3], Refusal> {
        let memory = &self.kernel[access.memory];
        if memory.elem.bits() == 64 {
            self.out.require(Capability::Int64Atomics);
        }
        let scope = match memory.space {
            Space::Global { .. } if self.usage.memory_model => Scope::QueueFamily,
            Space::Global { .. } => Scope::Device,
            Space::Shared(_) => Scope::Workgroup,
            Space::Local(_) => return Err(Refusal::of("an atomic in local memory")),
        };
        Ok([self.address(access, 1)?, self.out.constant(scope as u32)?, self.out.constant(0u32)?])
    }

    pub(super) fn atomic_store(&mut self, access: Access, value: Value) -> Result<(), Refusal> {
        let mut operands = ids(self.atomic_operands(access)?);
        operands.push(Operand::IdRef(self.operand(value)?));
        self.out.effect(Spv::AtomicStore, operands);
        Ok(())
    }

    pub(super) fn atomic(&mut self, op: AtomicOp, access: Access) -> Result<Word, Refusal> {
        let elem = self.kernel[access.memory].elem;
        let refusal = || Refusal::of(format_args!("the atomic {op:?} on {elem}"));
        let mut operands = self.atomic_operands(access)?.to_vec();
        let (instruction, values) = match op {
            AtomicOp::Load => (Spv::AtomicLoad, vec![]),
            AtomicOp::Swap(value) => (Spv::AtomicExchange, vec![value]),
            AtomicOp::Update(BinaryOp::Add, value) if elem == Elem::F32 => {
                self.out.require(Capability::AtomicFloat32AddEXT);
                (Spv::AtomicFAddEXT, vec![value])
            }
            AtomicOp::Update(update, value) if elem.is_int() => {
                let instruction = match update {
                    BinaryOp::Add => Spv::AtomicIAdd,
                    BinaryOp::Min if elem.is_signed() => Spv::AtomicSMin,
                    BinaryOp::Min => Spv::AtomicUMin,
                    BinaryOp::Max if elem.is_signed() => Spv::AtomicSMax,
                    BinaryOp::Max => Spv::AtomicUMax,
                    BinaryOp::And => Spv::AtomicAnd,
                    BinaryOp::Or => Spv::AtomicOr,
                    BinaryOp::Xor => Spv::AtomicXor,
                    _ => return Err(refusal()),
                };
                (instruction, vec![value])
            }
            AtomicOp::CompareSwap { expected, new } if elem.is_int() => {
                let relaxed_on_failure = self.out.constant(0u32)?;
                operands.push(relaxed_on_failure);
                (Spv::AtomicCompareExchange, vec![new, expected])
            }
            _ => return Err(refusal()),
        };
        operands.extend(self.operands(&values)?);
        self.scalar_op(instruction, elem, &operands)
    }

    /// A release makes available what a barrier has shown the unit, too, and an acquire makes visible
    /// what a later barrier passes on.
    pub(super) fn fence(&mut self, fence: Fence) -> Result<(), Refusal> {
        use MemorySemantics as Is;
        let ordering = match fence {
            Fence::Acquire => Is::ACQUIRE | Is::MAKE_VISIBLE,
            Fence::Release => Is::RELEASE | Is::MAKE_AVAILABLE,
            Fence::AcqRel => Is::ACQUIRE_RELEASE | Is::MAKE_AVAILABLE | Is::MAKE_VISIBLE,
            Fence::SeqCst => return Err(Refusal::of("`SeqCst`")),
        };
        let semantics = ordering | Is::UNIFORM_MEMORY | Is::WORKGROUP_MEMORY;
        let scope = self.out.constant(Scope::QueueFamily as u32)?;
        let semantics = self.out.constant(semantics.bits())?;
        self.out.effect(Spv::MemoryBarrier, ids([scope, semantics]));
        Ok(())
    }

    pub(super) fn barrier(&mut self, barrier: Barrier) -> Result<(), Refusal> {
        let mut semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        if barrier == Barrier::Storage {
            semantics |= MemorySemantics::UNIFORM_MEMORY;
        }
        if self.usage.memory_model {
            semantics |= MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
        }
        let scope = if barrier == Barrier::Plane {
            self.out.require(Capability::GroupNonUniform);
            Scope::Subgroup
        } else {
            Scope::Workgroup
        };
        let scope = self.out.constant(scope as u32)?;
        let semantics = self.out.constant(semantics.bits())?;
        match barrier == Barrier::Plane && self.target.planes_in_step {
            true => self.out.effect(Spv::MemoryBarrier, ids([scope, semantics])),
            false => self.out.effect(Spv::ControlBarrier, ids([scope, scope, semantics])),
        }
        Ok(())
    }
}
