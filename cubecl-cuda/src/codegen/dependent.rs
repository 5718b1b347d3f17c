//! Dependent launch: from Hopper on, a kernel may start before the one ahead of it has ended.
//!
//! It sets up its barriers and finds its addresses meanwhile. Then every unit waits for that kernel, ahead
//! of any access to global memory and of any way out. So a kernel that has ended has waited, and the one
//! after it need wait for no other.

use super::Generator;
use super::pipeline::map_name;
use super::text::emit;
use crate::arch::Arch;
use cubecl_ir::{Inst, Kernel, MatrixOp, MemoryId, Op, Space, Step};
use std::collections::HashSet;

/// Such a kernel does without `__restrict__`, which would let a load move above the wait. That costs little
/// where TMA loads, and nothing where no load follows a store.
pub(super) fn is_dependent(kernel: &Kernel, arch: Arch) -> bool {
    let is_free = || !loads_after_store(&kernel.body, kernel, &mut false);
    arch >= Arch::HOPPER && (!kernel.tensor_maps.is_empty() || is_free())
}

/// How many cubes each multiprocessor must get, for a launch of a dependent kernel to start early.
///
/// Early cubes go wherever the last kernel leaves room, so some multiprocessors would get twice the share of
/// others. That cannot happen to a kernel that fills them, and costs one without loops very little.
pub(super) fn least_cubes(kernel: &Kernel) -> u32 {
    const MOST_RESIDENT: (u32, u32) = (32, 2048);
    let has_loop = kernel.body.iter().any(|inst| holds(inst, &repeats));
    match has_loop && kernel.tensor_maps.is_empty() {
        true => MOST_RESIDENT.0.min(MOST_RESIDENT.1 / kernel.units()),
        false => 0,
    }
}

/// A loop that ends in a break is how a block is left early.
fn repeats(op: &Op) -> bool {
    matches!(op, Op::Loop(_, body) if !body.last().is_some_and(|last| matches!(last.op, Op::Break(_))))
}

/// Whether a load from a buffer may follow a store to one, if any has been `stored` to before the `region`.
fn loads_after_store(region: &[Inst], kernel: &Kernel, stored: &mut bool) -> bool {
    let stores = |op: &Op| matches!(op, Op::Store(to, _) if is_global(to.memory, kernel));
    region.iter().any(|inst| match &inst.op {
        Op::Load(from) => *stored && is_global(from.memory, kernel),
        op => {
            *stored |= stores(op) || repeats(op) && holds(inst, &stores);
            match op {
                Op::If(_, then, otherwise) => {
                    [then, otherwise].iter().any(|arm| loads_after_store(arm, kernel, stored))
                }
                Op::Loop(_, body) => loads_after_store(body, kernel, stored),
                _ => false,
            }
        }
    })
}

fn is_global(memory: MemoryId, kernel: &Kernel) -> bool {
    matches!(kernel[memory].space, Space::Global { .. })
}

/// The instructions that a wait comes just before.
#[derive(Default)]
pub(super) struct Waits(HashSet<*const Inst>);

impl Waits {
    /// Puts off each wait as far as it can without repeating it in an innermost loop. Returns whether every
    /// unit has waited by the end of the `region`.
    pub(super) fn place(&mut self, region: &[Inst], kernel: &Kernel) -> bool {
        let reaches = |inst: &Inst| holds(inst, &|op| reaches_outside(op, kernel));
        region.iter().filter(|inst| reaches(inst)).any(|inst| {
            // Only a pipeline has enough to do first.
            let has_loop = !kernel.tensor_maps.is_empty()
                && inst.op.regions().flatten().any(|inner| holds(inner, &repeats));
            match &inst.op {
                Op::If(_, then, otherwise) if has_loop => {
                    self.place(then, kernel) & self.place(otherwise, kernel)
                }
                Op::Loop(_, body) if has_loop => {
                    self.place(body, kernel);
                    false
                }
                _ => self.0.insert(inst),
            }
        })
    }

    pub(super) fn precede(&self, inst: &Inst) -> bool {
        self.0.contains(&std::ptr::from_ref(inst))
    }
}

/// Whether `inst`, or one within it, passes a `test`.
fn holds(inst: &Inst, test: &impl Fn(&Op) -> bool) -> bool {
    test(&inst.op) || inst.op.regions().flatten().any(|inner| holds(inner, test))
}

/// Whether it may touch global memory, or leave the kernel. A unit leaves at a barrier only after another has
/// stopped, which is after that one's wait.
fn reaches_outside(op: &Op, kernel: &Kernel) -> bool {
    match op {
        Op::Load(at) | Op::Store(at, _) | Op::Atomic(_, at) => is_global(at.memory, kernel),
        Op::Matrix(MatrixOp::Load(_, at) | MatrixOp::Store(_, at)) => is_global(at.memory, kernel),
        Op::Pipeline(op) => {
            matches!(op.step, Step::Copy(_) | Step::TmaLoad { .. } | Step::TmaStore(_) | Step::Stop)
        }
        op => matches!(op, Op::Ptx(_)),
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

    /// Waits for the kernel ahead, and lets the one behind start. Any sooner, cubes of several kernels would
    /// take the multiprocessors' room, and one kernel's would be spread unevenly.
    pub(super) fn follow_previous(&mut self) {
        let ptx = "griddepcontrol.wait; griddepcontrol.launch_dependents;";
        emit!(self.body, "asm volatile(\"{ptx}\" ::: \"memory\");");
    }
}
