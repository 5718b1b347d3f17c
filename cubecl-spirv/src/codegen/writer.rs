//! Assembles a module with one entry point. Types, constants and capabilities are declared on
//! first use, and once.

use super::Refusal;
use cubecl_ir::{Const, Elem};
use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{self, Capability, Decoration, Op as Spv, StorageClass, Word};
use std::collections::HashMap;

/// Operands that are all ids.
pub(crate) fn ids(ids: impl IntoIterator<Item = Word>) -> Vec<Operand> {
    ids.into_iter().map(Operand::IdRef).collect()
}

pub(crate) struct Writer {
    builder: dr::Builder,
    entry: Word,
    declared: HashMap<(Spv, Option<Word>, Vec<Operand>), Word>,
    scalars: HashMap<Elem, Word>,
    builtins: HashMap<spirv::BuiltIn, Word>,
    capabilities: Vec<Capability>,
    functions: HashMap<String, Word>,
    glsl: Option<Word>,
    globals: Vec<Word>,
    locals: Vec<Instruction>,
    finished_blocks: Vec<dr::Block>,
    block: dr::Block,
}

/// Those of `SPV_NV_cooperative_matrix2`.
const MATRIX2: [Capability; 3] = [
    Capability::CooperativeMatrixConversionsNV,
    Capability::CooperativeMatrixReductionsNV,
    Capability::CooperativeMatrixPerElementOperationsNV,
];

fn new_block(label: Word) -> dr::Block {
    let label = Some(Instruction::new(Spv::Label, None, Some(label), vec![]));
    dr::Block { label, instructions: Vec::new() }
}

impl Writer {
    pub(crate) fn new() -> Self {
        let mut builder = dr::Builder::new();
        builder.set_version(1, 5);
        Self {
            entry: builder.id(),
            block: new_block(builder.id()),
            builder,
            declared: HashMap::new(),
            scalars: HashMap::new(),
            builtins: HashMap::new(),
            capabilities: vec![Capability::Shader],
            functions: HashMap::new(),
            glsl: None,
            globals: Vec::new(),
            locals: Vec::new(),
            finished_blocks: Vec::new(),
        }
    }

    pub(crate) fn finish(mut self, name: &str, model: spirv::MemoryModel) -> Vec<u32> {
        let void = self.declare(Spv::TypeVoid, None, vec![]);
        let signature = self.declare(Spv::TypeFunction, None, ids([void]));
        self.name(self.entry, name);
        let Self { mut builder, entry, finished_blocks: mut blocks, .. } = self;
        let addressing =
            match self.capabilities.contains(&Capability::PhysicalStorageBufferAddresses) {
                true => spirv::AddressingModel::PhysicalStorageBuffer64,
                false => spirv::AddressingModel::Logical,
            };
        if MATRIX2.iter().any(|capability| self.capabilities.contains(capability)) {
            builder.set_version(1, 6);
            builder.extension("SPV_NV_cooperative_matrix2");
        }
        for capability in self.capabilities {
            builder.capability(capability);
            match capability {
                Capability::CooperativeMatrixKHR => builder.extension("SPV_KHR_cooperative_matrix"),
                Capability::FMAKHR => builder.extension("SPV_KHR_fma"),
                Capability::DotProduct => builder.extension("SPV_KHR_integer_dot_product"),
                Capability::BFloat16TypeKHR => builder.extension("SPV_KHR_bfloat16"),
                Capability::AtomicFloat32AddEXT => {
                    builder.extension("SPV_EXT_shader_atomic_float_add");
                }
                _ => {}
            }
        }
        builder.memory_model(addressing, model);
        builder.entry_point(spirv::ExecutionModel::GLCompute, entry, name, self.globals);
        blocks.push(self.block);
        blocks[0].instructions.splice(..0, self.locals);
        let operands = vec![spirv::FunctionControl::NONE.into(), Operand::IdRef(signature)];
        builder.module_mut().functions.push(dr::Function {
            def: Some(Instruction::new(Spv::Function, Some(void), Some(entry), operands)),
            end: Some(Instruction::new(Spv::FunctionEnd, None, None, vec![])),
            parameters: Vec::new(),
            blocks,
        });
        builder.module().assemble()
    }

    /// The one function of this `name`, which is a single block. `body` makes its result from its
    /// parameters.
    pub(crate) fn function<const N: usize>(
        &mut self,
        name: String,
        (parameters, result): ([Word; N], Word),
        body: impl FnOnce(&mut Self, [Word; N]) -> Word,
    ) -> Word {
        if let Some(&id) = self.functions.get(&name) {
            return id;
        }
        let types = ids([result].into_iter().chain(parameters));
        let signature = self.declare(Spv::TypeFunction, None, types);
        let (id, label, arguments) = (self.id(), self.id(), parameters.map(|_| self.id()));
        let caller = std::mem::replace(&mut self.block, new_block(label));
        let value = body(self, arguments);
        self.effect(Spv::ReturnValue, ids([value]));
        let operands = vec![spirv::FunctionControl::NONE.into(), Operand::IdRef(signature)];
        let parameter =
            |(ty, id)| Instruction::new(Spv::FunctionParameter, Some(ty), Some(id), vec![]);
        self.builder.module_mut().functions.push(dr::Function {
            def: Some(Instruction::new(Spv::Function, Some(result), Some(id), operands)),
            end: Some(Instruction::new(Spv::FunctionEnd, None, None, vec![])),
            parameters: parameters.into_iter().zip(arguments).map(parameter).collect(),
            blocks: vec![std::mem::replace(&mut self.block, caller)],
        });
        self.name(id, &name);
        self.functions.insert(name, id);
        id
    }

    pub(crate) fn id(&mut self) -> Word {
        self.builder.id()
    }

    pub(crate) fn require(&mut self, capability: Capability) {
        if !self.capabilities.contains(&capability) {
            self.capabilities.push(capability);
        }
    }

    pub(crate) fn extended_mode(&mut self, extension: &str, mode: spirv::ExecutionMode) {
        self.builder.extension(extension);
        self.mode(mode, &[]);
    }

    pub(crate) fn mode(&mut self, mode: spirv::ExecutionMode, literals: &[u32]) {
        self.builder.execution_mode(self.entry, mode, literals);
    }

    pub(crate) fn name(&mut self, id: Word, name: impl Into<String>) {
        self.builder.name(id, name);
    }

    pub(crate) fn decorate(&mut self, id: Word, decoration: Decoration, literal: Option<u32>) {
        self.builder.decorate(id, decoration, literal.map(Operand::LiteralBit32));
    }

    /// Decorates the one member of a [`Writer::host_block`].
    pub(crate) fn decorate_member(&mut self, block: Word, decoration: Decoration) {
        self.builder.member_decorate(block, 0, decoration, []);
    }

    /// The one type or constant with these operands.
    pub(crate) fn declare(&mut self, op: Spv, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        *self.declared.entry((op, ty, operands)).or_insert_with_key(|(_, _, operands)| {
            let id = self.builder.id();
            let declaration = Instruction::new(op, ty, Some(id), operands.clone());
            self.builder.module_mut().types_global_values.push(declaration);
            id
        })
    }

    pub(crate) fn has_floats(&self) -> bool {
        self.scalars.keys().any(|elem| elem.is_float())
    }

    pub(crate) fn scalar(&mut self, elem: Elem) -> Result<Word, Refusal> {
        if let Some(&id) = self.scalars.get(&elem) {
            return Ok(id);
        }
        match elem {
            Elem::I8 | Elem::U8 => self.require(Capability::Int8),
            Elem::I16 | Elem::U16 => self.require(Capability::Int16),
            Elem::I64 | Elem::U64 => self.require(Capability::Int64),
            Elem::F16 => self.require(Capability::Float16),
            Elem::F64 => self.require(Capability::Float64),
            Elem::Bool | Elem::I32 | Elem::U32 | Elem::F32 => {}
            _ => return Err(Refusal::of(format_args!("the type {elem}"))),
        }
        let id = match elem {
            Elem::Bool => self.builder.type_bool(),
            _ if elem.is_float() => self.builder.type_float(elem.bits(), None),
            _ => self.builder.type_int(elem.bits(), elem.is_signed().into()),
        };
        self.scalars.insert(elem, id);
        Ok(id)
    }

    /// The type of a matrix's elements. Only they can be `bf16`, which has no arithmetic.
    pub(crate) fn component(&mut self, elem: Elem) -> Result<Word, Refusal> {
        if elem != Elem::BF16 {
            return self.scalar(elem);
        }
        self.require(Capability::BFloat16TypeKHR);
        self.require(Capability::BFloat16CooperativeMatrixKHR);
        let operands = vec![Operand::LiteralBit32(16), spirv::FPEncoding::BFloat16KHR.into()];
        Ok(self.declare(Spv::TypeFloat, None, operands))
    }

    /// The type of `width` scalars: the scalar's own if there is one.
    pub(crate) fn vector(&mut self, elem: Elem, width: u32) -> Result<Word, Refusal> {
        let scalar = self.scalar(elem)?;
        let operands = vec![Operand::IdRef(scalar), Operand::LiteralBit32(width)];
        match width {
            1 => Ok(scalar),
            2..=4 => Ok(self.declare(Spv::TypeVector, None, operands)),
            _ => Err(Refusal::of(format_args!("a vector of {width} lanes"))),
        }
    }

    pub(crate) fn pointer(&mut self, class: StorageClass, pointee: Word) -> Word {
        self.declare(Spv::TypePointer, None, vec![class.into(), Operand::IdRef(pointee)])
    }

    /// A block that the host fills, whose one member is an array: of any length if `len` is none.
    /// Its types are not shared, because other memory may not have a layout.
    pub(crate) fn host_block(&mut self, item: Word, stride: u32, len: Option<Word>) -> Word {
        let [array, block] = [self.id(), self.id()];
        match len {
            Some(len) => self.builder.type_array_id(Some(array), item, len),
            None => self.builder.type_runtime_array_id(Some(array), item),
        };
        self.decorate(array, Decoration::ArrayStride, Some(stride));
        self.builder.type_struct_id(Some(block), [array]);
        self.decorate(block, Decoration::Block, None);
        self.builder.member_decorate(block, 0, Decoration::Offset, [Operand::LiteralBit32(0)]);
        block
    }

    pub(crate) fn constant(&mut self, constant: impl Into<Const>) -> Result<Word, Refusal> {
        let constant = constant.into();
        let (elem, bits) = (constant.elem(), constant.bits());
        let ty = Some(self.scalar(elem)?);
        let (op, literal) = match elem.bits() {
            1 if bits == 0 => (Spv::ConstantFalse, None),
            1 => (Spv::ConstantTrue, None),
            64 => (Spv::Constant, Some(Operand::LiteralBit64(bits))),
            // A narrow literal fills its word: with its sign if it is a signed integer.
            _ => (Spv::Constant, Some(Operand::LiteralBit32(constant.to_int() as u32))),
        };
        Ok(self.declare(op, ty, literal.into_iter().collect()))
    }

    pub(crate) fn variable(
        &mut self,
        class: StorageClass,
        ty: Word,
        name: impl Into<String>,
    ) -> Word {
        let (pointer, id) = (self.pointer(class, ty), self.id());
        let variable = Instruction::new(Spv::Variable, Some(pointer), Some(id), vec![class.into()]);
        if class == StorageClass::Function {
            self.locals.push(variable);
        } else {
            self.builder.module_mut().types_global_values.push(variable);
            self.globals.push(id);
        }
        self.name(id, name);
        id
    }

    /// Reads a built-in input of `width` unsigned words.
    pub(crate) fn builtin(&mut self, builtin: spirv::BuiltIn, width: u32) -> Result<Word, Refusal> {
        let ty = self.vector(Elem::U32, width)?;
        if !self.builtins.contains_key(&builtin) {
            let variable = self.variable(StorageClass::Input, ty, format!("{builtin:?}"));
            self.builder.decorate(variable, Decoration::BuiltIn, [builtin.into()]);
            self.builtins.insert(builtin, variable);
        }
        Ok(self.value(Spv::Load, ty, ids([self.builtins[&builtin]])))
    }

    /// Appends an instruction with a result.
    pub(crate) fn value(&mut self, op: Spv, ty: Word, operands: Vec<Operand>) -> Word {
        let id = self.id();
        self.block.instructions.push(Instruction::new(op, Some(ty), Some(id), operands));
        id
    }

    /// Appends an instruction without one.
    pub(crate) fn effect(&mut self, op: Spv, operands: Vec<Operand>) {
        self.block.instructions.push(Instruction::new(op, None, None, operands));
    }

    /// Appends a call to GLSL's standard library.
    pub(crate) fn call(
        &mut self,
        function: spirv::GlslStd450Op,
        ty: Word,
        arguments: &[Word],
    ) -> Word {
        let set = *self.glsl.get_or_insert_with(|| self.builder.ext_inst_import("GLSL.std.450"));
        let mut operands =
            vec![Operand::IdRef(set), Operand::LiteralExtInstInteger(function as u32)];
        operands.extend(arguments.iter().copied().map(Operand::IdRef));
        self.value(Spv::ExtInst, ty, operands)
    }

    /// Ends the current block with a jump.
    pub(crate) fn jump(&mut self, label: Word) {
        self.effect(Spv::Branch, ids([label]));
    }

    /// Ends the current block with a choice between two, whose paths meet at `after`.
    pub(crate) fn fork(&mut self, condition: Word, [if_true, if_false]: [Word; 2], after: Word) {
        let control = spirv::SelectionControl::NONE.into();
        self.effect(Spv::SelectionMerge, vec![Operand::IdRef(after), control]);
        self.effect(Spv::BranchConditional, ids([condition, if_true, if_false]));
    }

    /// Starts a block. The current one has ended.
    pub(crate) fn block(&mut self, label: Word) {
        self.finished_blocks.push(std::mem::replace(&mut self.block, new_block(label)));
    }
}
