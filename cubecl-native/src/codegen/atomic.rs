//! Atomics, at which a plane's units take turns, and fences.

use super::arithmetic::scalar_binary;
use super::text::emit;
use super::{Emitted, Generator, unsupported};
use cubecl_ir::{Access, AtomicOp, BinaryOp, Fence, Memory, Results, Space};

const RELAXED: &str = "__ATOMIC_RELAXED";

impl Generator<'_> {
    pub(super) fn fence(&mut self, fence: Fence) {
        let order = match fence {
            Fence::Acquire => "ACQUIRE",
            Fence::Release => "RELEASE",
            Fence::AcqRel => "ACQ_REL",
            Fence::SeqCst => "SEQ_CST",
        };
        emit!(self.body, "__atomic_thread_fence(__ATOMIC_{order});");
    }

    pub(super) fn atomic(
        &mut self,
        op: AtomicOp,
        access: Access,
        results: Results,
        mask: &str,
    ) -> Emitted {
        use BinaryOp::{Add, And, Or, Xor};
        let Memory { space, elem, .. } = self.kernel[access.memory];
        let mask = self.guarded(access, mask);
        let own = |value| self.lane(value, "lane");
        let bits = |scalar: &str| format!("BITCAST({elem}, {}, {scalar})", elem.unsigned());
        let new = match op {
            AtomicOp::Load => "old".into(),
            AtomicOp::Store(value) | AtomicOp::Swap(value) => own(value),
            AtomicOp::Update(op, value) => match scalar_binary(op, elem, "old", &own(value)) {
                Some(new) => new,
                None => return unsupported(format_args!("an atomic {op:?} on {elem}")),
            },
            AtomicOp::CompareSwap { expected, new } => {
                format!("{} == {} ? {} : old", bits("old"), bits(&own(expected)), own(new))
            }
        };
        let update = match op {
            // One thread has all of a cube.
            _ if matches!(space, Space::Shared(_)) => format!("old = *place;\n*place = {new};"),
            AtomicOp::Load => format!("__atomic_load(place, &old, {RELAXED});"),
            AtomicOp::Store(_) => format!("new = {new};\n__atomic_store(place, &new, {RELAXED});"),
            AtomicOp::Swap(_) => {
                format!("new = {new};\n__atomic_exchange(place, &new, &old, {RELAXED});")
            }
            AtomicOp::Update(op @ (Add | And | Or | Xor), value) if elem.is_int() => {
                let name = format!("{op:?}").to_lowercase();
                format!("old = __atomic_fetch_{name}(place, {}, {RELAXED});", own(value))
            }
            // Leaving an unchanged scalar alone lets other cores keep its cache line.
            _ => format!(
                "__atomic_load(place, &old, {RELAXED});\ndo new = {new};\nwhile ({} != {} && \
                 !__atomic_compare_exchange(place, &old, &new, 1, {RELAXED}, {RELAXED}));",
                bits("new"),
                bits("old")
            ),
        };
        let place = format!("{} + {}", self.memory_name(access.memory), own(access.index));
        results.iter().for_each(|result| self.define(result, "{0}"));
        emit!(self.body, "for (u32 left = {mask}; left; left &= left - 1) {{");
        emit!(self.body, "u32 lane = FIRST(left);\n{elem} *place = {place}, old, new;\n{update}");
        for result in results.iter() {
            emit!(self.body, "(({elem}*)&{})[lane] = old;", self.name(result));
        }
        emit!(self.body, "}}");
        Ok(())
    }
}
