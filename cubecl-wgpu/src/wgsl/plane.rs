//! Plane operations, which WGSL calls subgroup operations.
//!
//! wgpu offers no 64-bit ones: it leaves Vulkan's extended subgroup types off, and Metal has none.
//! So a 64-bit value travels as two words.

use super::emitter::{Emitter, Expr};
use cubecl_ir::{BinaryOp, Elem, PlaneOp, Reduction, Results, Value};
use cubecl_runtime::Error;
use naga::{
    BinaryOperator as Operator, BuiltIn, CollectiveOperation as Collective, Expression, GatherMode,
    Statement, SubgroupOperation,
};

impl Emitter<'_> {
    pub(crate) fn plane(&mut self, op: PlaneOp, results: Results) -> Result<(), Error> {
        let result = match op {
            PlaneOp::Reduce(how, value) => self.combine(Collective::Reduce, how, value)?,
            PlaneOp::InclusiveScan(how, value) => {
                self.combine(Collective::InclusiveScan, how, value)?
            }
            PlaneOp::ExclusiveScan(how, value) => {
                self.combine(Collective::ExclusiveScan, how, value)?
            }
            PlaneOp::All(vote) => self.collect(Collective::Reduce, SubgroupOperation::All, vote)?,
            PlaneOp::Any(vote) => self.collect(Collective::Reduce, SubgroupOperation::Any, vote)?,
            PlaneOp::Ballot(vote) => self.value(vote).map(|vote| self.ballot(vote))?,
            // naga has no `subgroupElect`.
            PlaneOp::Elect => {
                let own = self.input(BuiltIn::SubgroupInvocationId)?;
                let first = self.gather(GatherMode::BroadcastFirst, own, Elem::U32)?;
                self.operator(Operator::Equal, own, first)
            }
            PlaneOp::Shuffle { value, lane } => {
                let (offered, lane) = (self.value(value)?, self.value(lane)?);
                self.gather(GatherMode::Shuffle(lane), offered, self.kernel[value].elem)?
            }
        };
        self.define_lanes(results, result)
    }

    fn ballot(&mut self, vote: Expr) -> Expr {
        let result = self.leaf(Expression::SubgroupBallotResult);
        self.push(Statement::SubgroupBallot { result, predicate: Some(vote) });
        result
    }

    fn gather(&mut self, mode: GatherMode, offered: Expr, elem: Elem) -> Result<Expr, Error> {
        if elem.bits() == 64 {
            return self.gather_words(mode, offered, elem);
        }
        let ty = self.item_type(elem, 1)?;
        let result = self.leaf(Expression::SubgroupOperationResult { ty });
        self.push(Statement::SubgroupGather { mode, argument: offered, result });
        Ok(result)
    }

    fn gather_words(&mut self, mode: GatherMode, offered: Expr, elem: Elem) -> Result<Expr, Error> {
        let (bits, word_bits) = (self.bitcast(offered, Elem::U64, 1)?, self.int(Elem::U32, 32)?);
        let mut words = [bits, self.operator(Operator::ShiftRight, bits, word_bits)];
        for word in &mut words {
            let offered = self.convert(*word, Elem::U32)?;
            let taken = self.gather(mode, offered, Elem::U32)?;
            *word = self.convert(taken, Elem::U64)?;
        }
        let high = self.operator(Operator::ShiftLeft, words[1], word_bits);
        let bits = self.operator(Operator::InclusiveOr, words[0], high);
        self.bitcast(bits, elem, 1)
    }

    fn collect(
        &mut self,
        collective_op: Collective,
        op: SubgroupOperation,
        value: Value,
    ) -> Result<Expr, Error> {
        let (argument, ty) = (self.value(value)?, self.item_type(self.kernel[value].elem, 1)?);
        let result = self.leaf(Expression::SubgroupOperationResult { ty });
        self.push(Statement::SubgroupCollectiveOperation { op, collective_op, argument, result });
        Ok(result)
    }

    fn combine(&mut self, over: Collective, how: Reduction, value: Value) -> Result<Expr, Error> {
        let (native, step) = match how {
            Reduction::Sum => (SubgroupOperation::Add, BinaryOp::Add),
            Reduction::Product => (SubgroupOperation::Mul, BinaryOp::Mul),
            Reduction::Min => (SubgroupOperation::Min, BinaryOp::Min),
            Reduction::Max => (SubgroupOperation::Max, BinaryOp::Max),
        };
        match self.kernel[value].elem.bits() {
            64 => self.combine_lane_by_lane(over, step, value),
            _ => self.collect(over, native, value),
        }
    }

    fn combine_lane_by_lane(
        &mut self,
        over: Collective,
        step: BinaryOp,
        value: Value,
    ) -> Result<Expr, Error> {
        let (elem, offered) = (self.kernel[value].elem, self.value(value)?);
        let start = match step {
            BinaryOp::Add => self.int(elem, 0)?,
            BinaryOp::Mul => self.int(elem, 1)?,
            _ => offered,
        };
        let (total_type, lane_type) = (self.item_type(elem, 1)?, self.item_type(Elem::U32, 1)?);
        let total = self.local("total".into(), total_type);
        let next_lane = self.local("lane".into(), lane_type);
        let (zero, one) = (self.int(Elem::U32, 0)?, self.int(Elem::U32, 1)?);
        self.push(Statement::Store { pointer: total, value: start });
        self.push(Statement::Store { pointer: next_lane, value: zero });
        let always = self.constant(true.into())?;
        let active = self.ballot(always);

        // Every active unit runs an iteration for every lane, so that the others can shuffle from it.
        let body = self.block(|emitter| {
            let (lane, width) = (emitter.read(next_lane), emitter.input(BuiltIn::SubgroupSize)?);
            let finished = emitter.operator(Operator::Equal, lane, width);
            emitter.break_if(finished)?;
            let theirs = emitter.gather(GatherMode::Shuffle(lane), offered, elem)?;
            let counts = emitter.lane_counts(over, active, lane)?;
            let before = emitter.read(total);
            let after = emitter.binary(step, elem, before, theirs)?;
            let value = emitter.select(counts, after, before);
            emitter.push(Statement::Store { pointer: total, value });
            let value = emitter.operator(Operator::Add, lane, one);
            emitter.push(Statement::Store { pointer: next_lane, value });
            Ok(())
        })?;
        self.push_loop(body);
        Ok(self.read(total))
    }

    /// Whether `lane` is in the ballot `active`, and among those that this unit combines.
    fn lane_counts(&mut self, over: Collective, active: Expr, lane: Expr) -> Result<Expr, Error> {
        let (one, word_bits) = (self.int(Elem::U32, 1)?, self.int(Elem::U32, 32)?);
        let index = self.operator(Operator::Divide, lane, word_bits);
        let word = self.emit(Expression::Access { base: active, index });
        let position = self.operator(Operator::Modulo, lane, word_bits);
        let shifted = self.operator(Operator::ShiftRight, word, position);
        let bit = self.operator(Operator::And, shifted, one);
        let is_active = self.operator(Operator::Equal, bit, one);
        let precedes = match over {
            Collective::Reduce => return Ok(is_active),
            Collective::InclusiveScan => Operator::LessEqual,
            Collective::ExclusiveScan => Operator::Less,
        };
        let own = self.input(BuiltIn::SubgroupInvocationId)?;
        let in_scan = self.operator(precedes, lane, own);
        Ok(self.operator(Operator::And, is_active, in_scan))
    }
}
