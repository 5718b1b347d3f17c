//! Matrices, as `SPV_KHR_cooperative_matrix` has them. Each is a variable of the entry point.

use super::writer::ids;
use super::{Generator, Refusal};
use cubecl_ir::{
    Const, Elem, Inst, Kernel, MatrixAccess, MatrixId, MatrixIdent, MatrixOp, MemoryId, Op, Space,
    Value,
};
use rspirv::spirv::{
    Capability, CooperativeMatrixLayout as Layout, CooperativeMatrixOperands as Signs,
    CooperativeMatrixUse as Use, LoopControl, Op as Spv, Scope, StorageClass, Word,
};

impl Generator<'_> {
    pub(super) fn matrix(&mut self, op: MatrixOp) -> Result<(), Refusal> {
        let (destination, instruction, operands) = match op {
            MatrixOp::Fill(matrix, value) => {
                (matrix, Spv::CompositeConstruct, ids([self.element(matrix, value)?]))
            }
            MatrixOp::Load(matrix, access) => {
                let mut operands = ids(self.locate(matrix, access)?);
                operands.extend(self.sharing(access.memory));
                (matrix, Spv::CooperativeMatrixLoadKHR, operands)
            }
            MatrixOp::Store(matrix, access) => {
                let [pointer, layout, stride] = self.locate(matrix, access)?;
                let mut operands = ids([pointer, self.read(matrix)?, layout, stride]);
                operands.extend(self.sharing(access.memory));
                self.out.effect(Spv::CooperativeMatrixStoreKHR, operands);
                return Ok(());
            }
            MatrixOp::Set(matrix, index, value) => {
                let operands = [self.element_pointer(matrix, index)?, self.element(matrix, value)?];
                self.out.effect(Spv::Store, ids(operands));
                return Ok(());
            }
            MatrixOp::Len(_) | MatrixOp::Get(..) => {
                return Err(Refusal::of(format_args!("{op:?} with no result")));
            }
            MatrixOp::Cast { from, to } if self.kernel[to].ident != MatrixIdent::Accumulator => {
                self.convert_to_operand(from, to)?
            }
            MatrixOp::ReduceRows { how, from, to } => self.reduce_rows(how, from, to)?,
            MatrixOp::Positions { to, rows } => self.positions(to, rows)?,
            MatrixOp::Cast { from, to } | MatrixOp::Copy { from, to } => {
                let same = self.kernel[from].elem == self.kernel[to].elem;
                (to, if same { Spv::CopyObject } else { Spv::FConvert }, ids([self.read(from)?]))
            }
            MatrixOp::MulAdd { a, b, c, d } => {
                let mut signs = Signs::empty();
                for (matrix, sign) in [
                    (a, Signs::MATRIX_A_SIGNED_COMPONENTS_KHR),
                    (b, Signs::MATRIX_B_SIGNED_COMPONENTS_KHR),
                    (c, Signs::MATRIX_C_SIGNED_COMPONENTS_KHR),
                    (d, Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR),
                ] {
                    signs.set(sign, self.kernel[matrix].elem.is_signed());
                }
                let mut operands = ids([self.read(a)?, self.read(b)?, self.read(c)?]);
                operands.extend((!signs.is_empty()).then(|| signs.into()));
                (d, Spv::CooperativeMatrixMulAddKHR, operands)
            }
        };
        let (ty, variable) = self.matrix_variable(destination)?;
        let result = self.out.value(instruction, ty, operands);
        self.out.effect(Spv::Store, ids([variable, result]));
        Ok(())
    }

    /// Translates an operation whose result is an `elem`.
    pub(super) fn matrix_query(&mut self, op: MatrixOp, elem: Elem) -> Result<Word, Refusal> {
        match op {
            MatrixOp::Len(matrix) => {
                let (ty, _) = self.matrix_variable(matrix)?;
                self.scalar_op(Spv::CooperativeMatrixLengthKHR, elem, &[ty])
            }
            MatrixOp::Get(matrix, index) => {
                let (held, pointer) =
                    (self.kernel[matrix].elem, self.element_pointer(matrix, index)?);
                let ty = self.out.component(held)?;
                let element = self.out.value(Spv::Load, ty, ids([pointer]));
                if held == elem {
                    Ok(element)
                } else {
                    self.scalar_op(Spv::Bitcast, elem, &[element])
                }
            }
            _ => Err(Refusal::of(format_args!("a result of {op:?}"))),
        }
    }

    /// A loop over a unit's elements must be unrolled for them to stay in registers, and only the
    /// driver knows how many there are.
    pub(super) fn loop_control(&self, body: &[Inst]) -> LoopControl {
        let (mut indexes, mut has_loop) = (false, false);
        Inst::visit(body, &mut |inst| match inst.op {
            Op::Matrix(MatrixOp::Get(_, index) | MatrixOp::Set(_, index, _)) => {
                indexes |= self.kernel[index].constant.is_none();
            }
            Op::Loop(..) => has_loop = true,
            _ => {}
        });
        if indexes && !has_loop { LoopControl::UNROLL } else { LoopControl::NONE }
    }

    fn element_pointer(&mut self, matrix: MatrixId, index: Value) -> Result<Word, Refusal> {
        let operands = ids([self.matrix_variable(matrix)?.1, self.operand(index)?]);
        let component = self.out.component(self.kernel[matrix].elem)?;
        let pointer = self.out.pointer(StorageClass::Function, component);
        Ok(self.out.value(Spv::AccessChain, pointer, operands))
    }

    /// A value as an element of the matrix. A `bf16` comes as its bits.
    fn element(&mut self, matrix: MatrixId, value: Value) -> Result<Word, Refusal> {
        let (elem, id) = (self.kernel[matrix].elem, self.operand(value)?);
        if self.kernel[value].elem == elem {
            return Ok(id);
        }
        let ty = self.out.component(elem)?;
        Ok(self.out.value(Spv::Bitcast, ty, ids([id])))
    }

    /// A matrix's type, and its variable.
    pub(super) fn matrix_variable(&mut self, id: MatrixId) -> Result<(Word, Word), Refusal> {
        let matrix = &self.kernel[id];
        let (rows, columns) = matrix.rows_and_columns();
        let role = match matrix.ident {
            MatrixIdent::A => Use::MatrixAKHR,
            MatrixIdent::B => Use::MatrixBKHR,
            MatrixIdent::Accumulator => Use::MatrixAccumulatorKHR,
            other => return Err(Refusal::of(format_args!("a matrix in the role {other:?}"))),
        };
        let mut operands = vec![self.out.component(matrix.elem)?];
        for literal in [Scope::Subgroup as u32, rows, columns, role as u32] {
            operands.push(self.out.constant(literal)?);
        }
        self.out.require(Capability::CooperativeMatrixKHR);
        let ty = self.out.declare(Spv::TypeCooperativeMatrixKHR, None, ids(operands));
        let variable = self.matrices[id.index()].get_or_insert_with(|| {
            self.out.variable(StorageClass::Function, ty, Kernel::identifier(matrix.name, id))
        });
        Ok((ty, *variable))
    }

    pub(super) fn read(&mut self, matrix: MatrixId) -> Result<Word, Refusal> {
        let (ty, variable) = self.matrix_variable(matrix)?;
        Ok(self.out.value(Spv::Load, ty, ids([variable])))
    }

    /// The pointer, the layout and the stride of a load or a store.
    fn locate(&mut self, matrix: MatrixId, access: MatrixAccess) -> Result<[Word; 3], Refusal> {
        let (rows, columns) = self.kernel[matrix].rows_and_columns();
        let (layout, line) = match access.col_major {
            true => (Layout::ColumnMajorKHR, rows),
            false => (Layout::RowMajorKHR, columns),
        };
        let width = self.kernel[access.memory].width;
        if !line.is_multiple_of(width) {
            let what = format!("a matrix with lines of {line} in memory of {width}-wide vectors");
            return Err(Refusal::of(what));
        }
        let first = self.in_items(access.offset, width)?;
        let is_new = self.memories[access.memory.index()].is_none();
        let pointer = self.item_pointer(access.memory, first)?;
        let is_buffer = matches!(self.kernel[access.memory].space, Space::Global { .. });
        if is_new && is_buffer && self.address_word(access.memory).is_none() {
            self.mark_accessed(access.memory, pointer)?;
        }
        Ok([pointer, self.out.constant(layout as u32)?, self.in_items(access.stride, width)?])
    }

    /// Adds a load that never runs. Vulkan's synchronisation validation does not see matrix
    /// accesses, and reports false hazards on a buffer that has no other kind.
    fn mark_accessed(&mut self, buffer: MemoryId, pointer: Word) -> Result<(), Refusal> {
        let item = self.item_type(buffer)?;
        let [never, load, after] = [self.out.constant(false)?, self.out.id(), self.out.id()];
        self.out.fork(never, [load, after], after);
        self.out.block(load);
        self.out.value(Spv::Load, item, ids([pointer]));
        self.out.jump(after);
        self.out.block(after);
        Ok(())
    }

    /// Turns a count of scalars into one of the memory's items. Alignment makes that exact.
    fn in_items(&mut self, scalars: Value, width: u32) -> Result<Word, Refusal> {
        let elem = self.kernel[scalars].elem;
        match self.kernel[scalars].constant {
            Some(known) => self.out.constant(Const::from_bits(elem, known.bits() / width as u64)),
            None if width == 1 => self.operand(scalars),
            None => {
                let operands = [self.operand(scalars)?, self.out.constant(width.ilog2())?];
                self.scalar_op(Spv::ShiftRightLogical, elem, &operands)
            }
        }
    }
}
