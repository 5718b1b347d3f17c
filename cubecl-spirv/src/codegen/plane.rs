//! Exchanges within a plane, which Vulkan calls a subgroup.

use super::arithmetic::by_kind;
use super::{Generator, Refusal};
use cubecl_ir::{Elem, PlaneOp, Reduction};
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, GroupOperation, Op as Spv, Scope, Word};

impl Generator<'_> {
    pub(super) fn plane(&mut self, op: PlaneOp, elem: Elem) -> Result<Word, Refusal> {
        use Capability as Needs;
        let combine = |reduction, span, a| {
            (Needs::GroupNonUniformArithmetic, combiner(reduction, elem), Some(span), vec![a])
        };
        let (capability, instruction, span, values) = match op {
            PlaneOp::Reduce(how, a) => combine(how, GroupOperation::Reduce, a),
            PlaneOp::InclusiveScan(how, a) => combine(how, GroupOperation::InclusiveScan, a),
            PlaneOp::ExclusiveScan(how, a) => combine(how, GroupOperation::ExclusiveScan, a),
            PlaneOp::All(a) => (Needs::GroupNonUniformVote, Spv::GroupNonUniformAll, None, vec![a]),
            PlaneOp::Any(a) => (Needs::GroupNonUniformVote, Spv::GroupNonUniformAny, None, vec![a]),
            PlaneOp::Ballot(a) => {
                (Needs::GroupNonUniformBallot, Spv::GroupNonUniformBallot, None, vec![a])
            }
            PlaneOp::Elect => (Needs::GroupNonUniform, Spv::GroupNonUniformElect, None, vec![]),
            PlaneOp::Shuffle { value, lane } if self.kernel[lane].constant.is_some() => {
                let broadcast = Spv::GroupNonUniformBroadcast;
                (Needs::GroupNonUniformBallot, broadcast, None, vec![value, lane])
            }
            PlaneOp::Shuffle { value, lane } => {
                let shuffle = Spv::GroupNonUniformShuffle;
                (Needs::GroupNonUniformShuffle, shuffle, None, vec![value, lane])
            }
        };
        self.out.require(capability);
        let mut operands = vec![Operand::IdScope(self.out.constant(Scope::Subgroup as u32)?)];
        operands.extend(span.map(Operand::GroupOperation));
        operands.extend(self.operands(&values)?.into_iter().map(Operand::IdRef));
        let ty = self.out.vector(elem, if matches!(op, PlaneOp::Ballot(_)) { 4 } else { 1 })?;
        Ok(self.out.value(instruction, ty, operands))
    }
}

fn combiner(reduction: Reduction, elem: Elem) -> Spv {
    use Spv::*;
    let (float, signed, unsigned) = match reduction {
        Reduction::Sum => (GroupNonUniformFAdd, GroupNonUniformIAdd, GroupNonUniformIAdd),
        Reduction::Product => (GroupNonUniformFMul, GroupNonUniformIMul, GroupNonUniformIMul),
        Reduction::Min => (GroupNonUniformFMin, GroupNonUniformSMin, GroupNonUniformUMin),
        Reduction::Max => (GroupNonUniformFMax, GroupNonUniformSMax, GroupNonUniformUMax),
    };
    by_kind(elem, float, signed, unsigned)
}
