//! Rewrites of which memory an access goes to, which the front end runs on a kernel that it has traced.

use crate::dependence::reachable;
use crate::rewrite::{Expr, rewrite};
use crate::*;
use rustc_hash::FxHashMap;

/// The memories that references choose among as the kernel runs.
#[derive(Default)]
pub struct MemoryChoices {
    /// Pairs that one variable or result may refer to.
    pub alternatives: Vec<(MemoryId, MemoryId)>,
    /// For each access through such a reference, the `u32` number of the memory that it goes to.
    pub accesses: FxHashMap<InstId, Value>,
}

impl MemoryChoices {
    /// `memory`, and all that may stand in its place.
    fn class(&self, memory: MemoryId) -> Vec<MemoryId> {
        let edges = self.alternatives.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        let mut class = Vec::from_iter(reachable(vec![memory], edges));
        class.sort_unstable();
        class
    }

    /// Repeats each access for each memory that it may go to, under a guard. It fails with the line of a matrix's
    /// or a pipeline's operation on such a memory, since those take no guard.
    pub fn resolve(&self, kernel: Kernel) -> Result<Kernel, Location> {
        if self.alternatives.is_empty() {
            return Ok(kernel);
        }
        let mut refused = None;
        let kernel = rewrite(kernel, |e, inst| {
            let Some(access) = inst.op.access() else {
                let is_chosen = |memory| self.class(memory).len() > 1;
                refused = refused.or(inst.op.memories().any(is_chosen).then_some(inst.location));
                return None;
            };
            let (chosen, mut results) = (e.operand(*self.accesses.get(&inst.id)?), Vec::new());
            for memory in self.class(access.memory) {
                let Memory { space, elem, .. } = e.kernel()[memory];
                // An atomic in a record need not have its memory's type.
                let elem = inst.results.iter().next().map_or(elem, |result| e.elem(result));
                if matches!(space, Space::Global { writable: false, .. })
                    && !matches!(inst.op, Op::Load(_))
                {
                    continue;
                }
                let (mut op, is_chosen) = (inst.op.clone(), chosen.eq(i64::from(memory.0)));
                op.for_each_operand_mut(|operand| *operand = e.operand(*operand).value);
                let guard = access.guard.map_or(is_chosen, |guard| is_chosen & e.operand(guard));
                *op.access_mut()? = Access { memory, guard: Some(guard.value), ..e.access(access) };
                let found = e.values(op, elem, inst.results.count).into_iter().enumerate();
                let merge = |(at, new)| {
                    results.get(at).map_or(new, |&old: &Expr| old.unless(is_chosen, new))
                };
                results = found.map(merge).collect();
            }
            Some(results)
        });
        refused.map_or(Ok(kernel), Err)
    }
}
