//! What `SPV_NV_cooperative_matrix2` adds to matrices.

use super::arithmetic::by_kind;
use super::writer::ids;
use super::{Generator, Refusal};
use cubecl_ir::{Const, Elem, MatrixId, Reduction};
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, CooperativeMatrixReduce, GlslStd450Op as Glsl, Op as Spv};

/// A matrix, and the instruction and operands that give it its value.
type Assignment = (MatrixId, Spv, Vec<Operand>);

impl Generator<'_> {
    pub(super) fn convert_to_operand(
        &mut self,
        from: MatrixId,
        to: MatrixId,
    ) -> Result<Assignment, Refusal> {
        self.out.require(Capability::CooperativeMatrixConversionsNV);
        let same = self.kernel[from].elem == self.kernel[to].elem;
        let instruction = if same { Spv::CooperativeMatrixConvertNV } else { Spv::FConvert };
        Ok((to, instruction, ids([self.read(from)?])))
    }

    pub(super) fn reduce_rows(
        &mut self,
        how: Reduction,
        from: MatrixId,
        to: MatrixId,
    ) -> Result<Assignment, Refusal> {
        self.out.require(Capability::CooperativeMatrixReductionsNV);
        let elem = self.kernel[from].elem;
        let ty = self.out.scalar(elem)?;
        let name = format!("{how:?}_{elem}").to_lowercase();
        let combine = self.out.function(name, ([ty; 2], ty), |out, pair| match how {
            Reduction::Sum => {
                out.value(by_kind(elem, Spv::FAdd, Spv::IAdd, Spv::IAdd), ty, ids(pair))
            }
            Reduction::Product => {
                out.value(by_kind(elem, Spv::FMul, Spv::IMul, Spv::IMul), ty, ids(pair))
            }
            Reduction::Min => {
                out.call(by_kind(elem, Glsl::NMin, Glsl::SMin, Glsl::UMin), ty, &pair)
            }
            Reduction::Max => {
                out.call(by_kind(elem, Glsl::NMax, Glsl::SMax, Glsl::UMax), ty, &pair)
            }
        });
        let (matrix, along) =
            (Operand::IdRef(self.read(from)?), CooperativeMatrixReduce::ROW.into());
        Ok((to, Spv::CooperativeMatrixReduceNV, vec![matrix, along, Operand::IdRef(combine)]))
    }

    /// A per-element operation that returns the row or the column that it is given.
    pub(super) fn positions(&mut self, to: MatrixId, rows: bool) -> Result<Assignment, Refusal> {
        self.out.require(Capability::CooperativeMatrixPerElementOperationsNV);
        let elem = self.kernel[to].elem;
        let (index, ty) = (self.out.scalar(Elem::U32)?, self.out.scalar(elem)?);
        let convert = match elem {
            Elem::U32 => Spv::CopyObject,
            Elem::I32 => Spv::Bitcast,
            _ => by_kind(elem, Spv::ConvertUToF, Spv::SConvert, Spv::UConvert),
        };
        let name = format!("{}_{elem}", if rows { "row" } else { "column" });
        let number = self.out.function(name, ([index, index, ty], ty), |out, [row, column, _]| {
            out.value(convert, ty, ids([if rows { row } else { column }]))
        });
        let ((matrix, _), zero) =
            (self.matrix_variable(to)?, self.out.constant(Const::from_bits(elem, 0))?);
        let zeros = self.out.value(Spv::CompositeConstruct, matrix, ids([zero]));
        Ok((to, Spv::CooperativeMatrixPerElementOpNV, ids([zeros, number])))
    }
}
