//! Dependent launch: a kernel that has tensor maps may start before the one ahead of it has ended.
//!
//! It sets up its barriers meanwhile. Then every unit waits for that kernel, ahead of any access to
//! global memory and of any way out. So a kernel that has ended has waited, and the one after it need
//! wait for no other.

use super::Generator;
use super::pipeline::map_name;
use super::text::emit;
use crate::arch::Arch;
use cubecl_ir::{Inst, Kernel, MatrixOp, MemoryId, Op, Space, Step};

pub(super) fn is_dependent(kernel: &Kernel, arch: Arch) -> bool {
    arch >= Arch::HOPPER && !kernel.tensor_maps.is_empty()
}

/// How many of the body's first instructions may run before the wait.
pub(super) fn prologue_len(kernel: &Kernel) -> usize {
    kernel.body.iter().take_while(|inst| is_self_contained(inst, kernel)).count()
}

/// Whether it is known to stay within the cluster, and to go on to the next.
fn is_self_contained(inst: &Inst, kernel: &Kernel) -> bool {
    let is_own = |memory: MemoryId| !matches!(kernel[memory].space, Space::Global { .. });
    match &inst.op {
        Op::Load(at) | Op::Store(at, _) | Op::Atomic(_, at) => is_own(at.memory),
        // A unit leaves at a barrier only after another has stopped, which is after that one's wait.
        Op::Barrier(_) => true,
        Op::Matrix(op) => matches!(op, MatrixOp::Fill(..)),
        Op::Pipeline(op) => matches!(op.step, Step::InitBarrier | Step::SyncCluster),
        Op::If(..) => inst.op.regions().flatten().all(|inst| is_self_contained(inst, kernel)),
        op => matches!(
            op,
            Op::Builtin(_)
                | Op::Param(_)
                | Op::Unary(..)
                | Op::Binary(..)
                | Op::Compare(..)
                | Op::Cast(_)
                | Op::Bitcast(_)
                | Op::Select(..)
                | Op::Get(_)
                | Op::Set(..)
                | Op::Plane(_)
        ),
    }
}

impl Generator<'_> {
    /// Has TMA's cache fetch each map, which is a parameter, and so no earlier kernel's to write.
    pub(super) fn prefetch_maps(&mut self) {
        let body = "asm volatile(\"prefetch.tensormap [%0];\" :: \"l\"(map) : \"memory\");";
        self.prelude.function("void", "prefetch_map", "const TensorMap* map", body);
        let unit = self.unit_pos();
        emit!(self.body, "if ({unit} == 0) {{");
        for map in 0..self.kernel.tensor_maps.len() as u32 {
            emit!(self.body, "prefetch_map(&{});", map_name(map));
        }
        self.body.line("}");
    }

    /// Waits for the kernel ahead, and lets the one behind start.
    pub(super) fn follow_previous(&mut self) {
        let ptx = "griddepcontrol.wait; griddepcontrol.launch_dependents;";
        emit!(self.body, "asm volatile(\"{ptx}\" ::: \"memory\");");
    }
}
