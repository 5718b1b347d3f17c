//! Parameters, memories, loads, stores and atomics.

use super::emitter::{Emitter, Expr};
use super::{Param, StorageBinding};
use cubecl_ir::{Access, AtomicOp, BinaryOp, Elem, Inst, Kernel, MemoryId, Results, Space, Value};
use cubecl_runtime::Error;
use naga::{
    AddressSpace, ArraySize, AtomicFunction, BinaryOperator, Expression, Statement, StorageAccess,
    TypeInner,
};
use std::num::NonZeroU32;

impl Emitter<'_> {
    /// Reads a member of the parameters, which gain it if it is new.
    pub(crate) fn param(&mut self, param: Param) -> Result<Expr, Error> {
        let word = self.item_type(Elem::U32, 1)?;
        let params = self
            .params
            .unwrap_or_else(|| self.global("params".into(), word, AddressSpace::Immediate, None));
        self.params = Some(params);
        let known = &mut self.interface.params;
        let position = known.iter().position(|&other| other == param).unwrap_or_else(|| {
            known.push(param);
            known.len() - 1
        });
        let params = self.leaf(Expression::GlobalVariable(params));
        let pointer = self.member(params, position as u32);
        Ok(self.read(pointer))
    }

    /// Gives the parameters their type and place, once the body has read all that it will. They are
    /// a struct, since an array needs a stride of 16 in a uniform buffer and cannot be immediate.
    pub(crate) fn lay_out_params(&mut self) -> Result<(), Error> {
        let Some(params) = self.params else { return Ok(()) };
        let ty = self.item_type(Elem::U32, 1)?;
        let members = self.interface.params.iter().zip(0..).map(|(param, position)| {
            let name = match param {
                Param::Word(word) => format!("word{word}"),
                Param::Zero => "zero".into(),
            };
            naga::StructMember { name: Some(name), ty, binding: None, offset: 4 * position }
        });
        let span = self.interface.param_bytes();
        let inner = TypeInner::Struct { members: members.collect(), span };
        let ty = naga::Type { name: Some("Params".into()), inner };
        let variable = &mut self.module.global_variables[params];
        variable.ty = self.module.types.insert(ty, naga::Span::UNDEFINED);
        if span > self.target.immediate_bytes {
            let binding = self.kernel.bindings;
            variable.space = AddressSpace::Uniform;
            variable.binding = Some(naga::ResourceBinding { group: 0, binding });
            self.interface.uniform_binding = Some(binding);
        }
        Ok(())
    }

    /// Whether the items are declared `atomic`, which makes naga's loads and stores atomic too.
    /// WGSL has no read-only atomics, and what nobody writes needs none.
    fn is_atomic(&self, id: MemoryId) -> bool {
        self.atomic_memories.contains(&id)
            && !matches!(self.kernel[id].space, Space::Global { writable: false, .. })
    }

    /// How many items a memory has, if the shader knows.
    fn items(&self, id: MemoryId) -> Option<NonZeroU32> {
        let memory = &self.kernel[id];
        match memory.space {
            Space::Shared(len) | Space::Local(len) => NonZeroU32::new(len / memory.width),
            Space::Global { .. } => None,
        }
    }

    fn array(&mut self, id: MemoryId) -> Result<Expr, Error> {
        if let Some(&array) = self.memories.get(&id) {
            return Ok(array);
        }
        let memory = &self.kernel[id];
        let base = match self.is_atomic(id) {
            true => self.scalar(memory.elem).map(|scalar| self.ty(TypeInner::Atomic(scalar)))?,
            false => self.item_type(memory.elem, memory.width)?,
        };
        let size = self.items(id).map_or(ArraySize::Dynamic, ArraySize::Constant);
        let stride = memory.elem.size() as u32 * memory.width;
        let ty = self.ty(TypeInner::Array { base, size, stride });
        let name = Kernel::identifier(memory.name, id);
        let global = match memory.space {
            Space::Local(_) => None,
            Space::Shared(_) => Some((AddressSpace::WorkGroup, None)),
            Space::Global { binding, writable } => {
                self.interface.buffers.push(StorageBinding { binding, writable });
                let mut access = StorageAccess::LOAD;
                access.set(StorageAccess::STORE, writable);
                Some((AddressSpace::Storage { access }, Some(binding)))
            }
        };
        let array = match global {
            Some((space, binding)) => {
                let variable = self.global(name, ty, space, binding);
                self.leaf(Expression::GlobalVariable(variable))
            }
            None => self.local(name, ty),
        };
        self.memories.insert(id, array);
        Ok(array)
    }

    /// A pointer to the item of `width` scalars that `access` covers.
    fn item(&mut self, access: &Access, width: u32) -> Result<Expr, Error> {
        if access.guard.is_some() || width != self.kernel[access.memory].width {
            return Err(self.lacks("guarded access, nor one at another width than its memory's"));
        }
        let base = self.array(access.memory)?;
        // No memory has more than `u32::MAX` items, and WGSL has no wider index.
        let variable = &self.kernel[access.index];
        let index = match variable.constant.map(|constant| constant.bits() as u32) {
            Some(index) if self.items(access.memory).is_some_and(|len| index >= len.get()) => {
                self.opaque(index.into())?
            }
            Some(index) => self.constant(index.into())?,
            None if variable.elem == Elem::U32 => self.value(access.index)?,
            None => self.value(access.index).and_then(|wide| self.convert(wide, Elem::U32))?,
        };
        Ok(self.emit(Expression::Access { base, index }))
    }

    pub(crate) fn load(&mut self, access: &Access, inst: &Inst) -> Result<(), Error> {
        let results = inst.results;
        let pointer = self.item(access, results.count)?;
        let item = if self.uniformity.is_uniform(inst) {
            let ty = self.item_type(self.kernel[access.memory].elem, results.count)?;
            let result = self.leaf(Expression::WorkGroupUniformLoadResult { ty });
            self.push(Statement::WorkGroupUniformLoad { pointer, result });
            result
        } else {
            self.read(pointer)
        };
        self.define_lanes(results, item)
    }

    /// Makes a scalar, or each lane of a vector, stand for a result.
    pub(crate) fn define_lanes(&mut self, results: Results, item: Expr) -> Result<(), Error> {
        results.iter().zip(0..).try_for_each(|(result, lane)| {
            let scalar = if results.count == 1 { item } else { self.member(item, lane) };
            self.define(result, scalar)
        })
    }

    pub(crate) fn store(&mut self, access: &Access, values: &[Value]) -> Result<(), Error> {
        let width = values.len() as u32;
        let pointer = self.item(access, width)?;
        let components: Vec<_> =
            values.iter().map(|&value| self.value(value)).collect::<Result<_, _>>()?;
        let value = match components[..] {
            [scalar] => scalar,
            _ => {
                let ty = self.item_type(self.kernel[access.memory].elem, width)?;
                self.emit(Expression::Compose { ty, components })
            }
        };
        self.push(Statement::Store { pointer, value });
        Ok(())
    }

    pub(crate) fn atomic(
        &mut self,
        op: AtomicOp,
        access: &Access,
        results: Results,
    ) -> Result<(), Error> {
        let elem = self.kernel[access.memory].elem;
        if !elem.is_int() {
            return Err(self.lacks(format_args!("atomic {elem}")));
        }
        let (fun, value) = match op {
            AtomicOp::Store(value) => return self.store(access, &[value]),
            AtomicOp::Load => {
                let pointer = self.item(access, 1)?;
                let old = self.read(pointer);
                return self.define(results.first, old);
            }
            AtomicOp::CompareSwap { expected, new } => {
                let old = self.compare_swap(access, expected, new)?;
                return self.define(results.first, old);
            }
            AtomicOp::Swap(value) => (AtomicFunction::Exchange { compare: None }, value),
            AtomicOp::Update(BinaryOp::Add, value) => (AtomicFunction::Add, value),
            AtomicOp::Update(BinaryOp::Min, value) => (AtomicFunction::Min, value),
            AtomicOp::Update(BinaryOp::Max, value) => (AtomicFunction::Max, value),
            AtomicOp::Update(BinaryOp::And, value) => (AtomicFunction::And, value),
            AtomicOp::Update(BinaryOp::Or, value) => (AtomicFunction::InclusiveOr, value),
            AtomicOp::Update(BinaryOp::Xor, value) => (AtomicFunction::ExclusiveOr, value),
            AtomicOp::Update(op, _) => return Err(self.lacks(format_args!("atomic `{op:?}`"))),
        };
        let (pointer, value) = (self.item(access, 1)?, self.value(value)?);
        let ty = self.item_type(elem, 1)?;
        let old = self.leaf(Expression::AtomicResult { ty, comparison: false });
        self.push(Statement::Atomic { pointer, fun, value, result: Some(old) });
        self.define(results.first, old)
    }

    /// WGSL's exchange may fail although the values are equal, so this tries again when it does.
    fn compare_swap(
        &mut self,
        access: &Access,
        expected: Value,
        new: Value,
    ) -> Result<Expr, Error> {
        let elem = self.kernel[access.memory].elem;
        let outcome = naga::PredeclaredType::AtomicCompareExchangeWeakResult(self.scalar(elem)?);
        let outcome = self.module.generate_predeclared_type(outcome);
        let ty = self.item_type(elem, 1)?;
        let found = self.local("found".into(), ty);
        let pointer = self.item(access, 1)?;
        let (expected, value) = (self.value(expected)?, self.value(new)?);
        let attempt = self.block(|emitter| {
            let result = emitter.leaf(Expression::AtomicResult { ty: outcome, comparison: true });
            let fun = AtomicFunction::Exchange { compare: Some(expected) };
            emitter.push(Statement::Atomic { pointer, fun, value, result: Some(result) });
            let (old, exchanged) = (emitter.member(result, 0), emitter.member(result, 1));
            emitter.push(Statement::Store { pointer: found, value: old });
            let differs = emitter.operator(BinaryOperator::NotEqual, old, expected);
            let settled = emitter.operator(BinaryOperator::InclusiveOr, exchanged, differs);
            emitter.break_if(settled)
        })?;
        self.push_loop(attempt);
        Ok(self.read(found))
    }
}
