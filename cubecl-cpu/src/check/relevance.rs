//! Finds where a value is discarded.
//!
//! A guarded load is legalised to a load from index 0 and a select. Where the select takes its
//! other operand the load is no read at all: it cannot race, and may see uninitialised memory.

use cubecl_ir::{Inst, Kernel, Op, Value};

/// `bool`s and what each must be, innermost select last.
type Conditions = Vec<(Value, bool)>;

/// Bounds the work on long chains of selects. Forgetting a condition makes the checker stricter.
const MAX_CONDITIONS: usize = 4;

/// For each value, the conditions that all of its uses are under, or `None` if it has no use.
pub(crate) struct Relevance(Vec<Option<Conditions>>);

impl Relevance {
    pub(crate) fn of(kernel: &Kernel) -> Self {
        let mut relevance = Self(vec![None; kernel.values.len()]);
        let mut insts = Vec::new();
        Inst::visit(&kernel.body, &mut |inst| insts.push(inst));
        for inst in insts.into_iter().rev() {
            // Pure arithmetic, such as taking a byte from a word, matters where its result does.
            let inherited = match inst.op.is_pure() {
                true => inst.results.iter().next().and_then(|result| relevance.conditions(result)),
                false => Some(Conditions::new()),
            };
            let Some(inherited) = inherited else { continue };
            if let Op::Select(test, a, b) = inst.op {
                relevance.add_use(test, &inherited);
                let kept = &inherited[inherited.len().saturating_sub(MAX_CONDITIONS - 1)..];
                relevance.add_use(a, &[kept, &[(test, true)]].concat());
                relevance.add_use(b, &[kept, &[(test, false)]].concat());
            } else {
                inst.op.for_each_operand(|operand| relevance.add_use(operand, &inherited));
            }
        }
        relevance
    }

    /// What must all hold for `value` to matter, if it ever does.
    pub(crate) fn conditions(&self, value: Value) -> Option<Conditions> {
        self.0[value.index()].clone()
    }

    fn add_use(&mut self, value: Value, conditions: &[(Value, bool)]) {
        match &mut self.0[value.index()] {
            Some(common) => common.retain(|condition| conditions.contains(condition)),
            unused => *unused = Some(conditions.to_vec()),
        }
    }
}
