//! Refuses what a device lacks and nothing emulates, so that no later stage can fail.

use super::atomics::is_native_atomic;
use super::maths;
use crate::text::function_name;
use crate::*;

type Verdict = Result<(), LegalizeError>;

macro_rules! need {
    ($holds:expr, $($reason:tt)*) => {
        if !$holds {
            return Err(LegalizeError::Unsupported(format!($($reason)*)));
        }
    };
}

/// ` (at FILE:LINE)` for the first instruction that passes a `test`, if one has a line.
fn first_use(kernel: &Kernel, test: impl Fn(&Inst) -> bool) -> String {
    let mut first = None;
    Inst::visit(&kernel.body, &mut |inst| {
        first = first.or((inst.location.line > 0 && test(inst)).then_some(inst.location));
    });
    first.map_or(String::new(), |at| format!(" (at {at})"))
}

/// [`first_use`] of the memory for which `size` is greatest.
fn use_of_largest(kernel: &Kernel, size: impl Fn(&Memory) -> Option<u64>) -> String {
    let largest = (0..).map(MemoryId).zip(&kernel.memories).max_by_key(|(_, memory)| size(memory));
    first_use(kernel, |inst| inst.op.memories().any(|id| Some(id) == largest.map(|one| one.0)))
}

pub(super) fn check_cube(kernel: &Kernel, device: &Capabilities) -> Verdict {
    let (dim, most) = (kernel.cube_dim, device.max_cube_dim);
    need!(!dim.contains(&0), "the cube dim {dim:?} has no units");
    let at = || first_use(kernel, |_| true);
    let fits = dim.iter().zip(most).all(|(&units, most)| units <= most);
    need!(fits, "the cube dim is {dim:?}, and the device allows at most {most:?}{}", at());
    let (units, most) = (dim.iter().map(|&n| u128::from(n)).product::<u128>(), device.max_units);
    need!(
        units <= most.into(),
        "a cube has {units} units, and the device allows at most {most}{}",
        at()
    );
    let (cubes, most) = (kernel.cluster, device.max_cluster);
    need!(cubes == 1 || most > 1, "the device has no clusters");
    need!(cubes <= most, "a cluster has {cubes} cubes, and the device allows at most {most}");
    Ok(())
}

/// Refuses the operations on 128-bit integers that a pair of words cannot stand in for.
pub(super) fn check_wide(kernel: &Kernel) -> Verdict {
    let is_wide = |op: &Op| {
        let mut is_wide = op.memories().any(|memory| super::pairs::is_wide(kernel[memory].elem));
        op.for_each_operand(|operand| is_wide |= super::pairs::is_wide(kernel[operand].elem));
        is_wide
    };
    let is_refused =
        |op: &Op| matches!(op, Op::Atomic(..) | Op::Matrix(_) | Op::Pipeline(_)) && is_wide(op);
    need!(
        !crate::walk::contains(&kernel.body, &is_refused),
        "no device has atomics, matrices or asynchronous copies of 128-bit integers"
    );
    Ok(())
}

/// Checks a legal kernel's memories.
pub(super) fn check_memory(kernel: &Kernel, device: &Capabilities) -> Verdict {
    let (bytes, most) = (kernel.shared_layout().1, device.max_shared_bytes);
    need!(
        bytes <= most.into(),
        "a cube needs {bytes} bytes of shared memory, and the device has {most}{}",
        use_of_largest(kernel, |memory| match memory.space {
            Space::Shared(len) => Some(u64::from(len) * memory.elem.size() as u64),
            _ => None,
        })
    );
    let own_bytes = |memory: &Memory| match memory.space {
        Space::Local(len) if memory.contents.is_none() => {
            Some(u64::from(len) * memory.elem.size() as u64)
        }
        _ => None,
    };
    let local = kernel.memories.iter().filter_map(|memory| Some((own_bytes(memory)?, memory.name)));
    let (bytes, most) =
        (local.clone().map(|(bytes, _)| bytes).sum::<u64>(), device.max_local_bytes);
    let largest = local.max().and_then(|(_, name)| name);
    need!(
        bytes <= most.into(),
        "a unit's own arrays take {bytes} bytes, and the device's limit is {most}: keep {} in a buffer{}",
        largest.map_or("the largest".into(), |name| format!("`{name}`")),
        use_of_largest(kernel, own_bytes)
    );
    let (count, most) = (kernel.bindings, device.max_bindings);
    let note = match (kernel.reports_faults, kernel.prints.is_empty()) {
        (true, true) => ", one of them to report faults",
        (true, false) => ", two of them to report faults and to print",
        (false, false) => ", one of them to print",
        (false, true) => "",
    };
    need!(
        count <= most,
        "{count} buffers are bound{note}, and the device allows at most {most}{}",
        first_use(kernel, |inst| {
            inst.op.memories().any(|id| matches!(kernel[id].space, Space::Global { .. }))
        })
    );
    Ok(())
}

/// Checks a kernel whose tables hold only what it uses.
pub(super) fn check_operations(kernel: &Kernel, device: &Capabilities) -> Verdict {
    for memory in kernel.memories.iter().filter(|memory| memory.swizzle != 0) {
        need!(device.swizzles, "the device has no swizzled shared memory for TMA to use");
        need!(device.has_type(memory.elem), "the device has no `{}` to swizzle", memory.elem);
    }
    let has_f64 = device.has_type(Elem::F64);
    need!(
        has_f64 || kernel.values.iter().all(|v| v.elem != Elem::F64),
        "the device has no `f64`{}",
        first_use(kernel, |inst| {
            let mut is_f64 = inst.results.iter().any(|result| kernel[result].elem == Elem::F64);
            inst.op.for_each_operand(|operand| is_f64 |= kernel[operand].elem == Elem::F64);
            is_f64
        })
    );
    let has_u64 = device.has_type(Elem::U64);
    need!(
        has_u64 || kernel.index == Elem::U32,
        "the device has no `u64`, which positions in this launch's buffers need"
    );
    let mut needs_plain_bits = vec![false; kernel.memories.len()];
    let mut insts = Vec::new();
    Inst::visit(&kernel.body, &mut |inst| {
        insts.push(inst);
        if let Op::Atomic(op, Access { memory, .. }) = inst.op {
            needs_plain_bits[memory.index()] |= !is_native_atomic(op, kernel[memory].elem, device);
        }
    });
    for inst in insts {
        let at = inst.location;
        match inst.op {
            Op::Plane(_)
            | Op::Barrier(Barrier::Plane)
            | Op::Builtin(Builtin::PlaneDim | Builtin::PlanePos | Builtin::UnitPosPlane) => {
                need!(device.planes.is_some(), "the device has no plane operations (used at {at})");
            }
            Op::Atomic(op, access) => {
                let elem = kernel[access.memory].elem;
                let emulated = matches!(elem, Elem::F32 | Elem::F64)
                    && is_native_atomic(AtomicOp::Load, elem.unsigned(), device);
                let exists = emulated || is_native_atomic(op, elem, device);
                need!(exists, "the device has no `{elem}` atomics (used at {at})");
            }
            ref op if !device.math_library && maths::needs_bits(op, kernel) => {
                let name = function_name(op);
                need!(has_u64, "the device has no `u64`, which `f64::{name}` needs (used at {at})");
            }
            Op::Binary(BinaryOp::Rem, a, _)
                if kernel[a].elem == Elem::F64 && !device.math_library =>
            {
                need!(has_u64, "the device has no `u64`, which `%` on `f64` needs (used at {at})");
            }
            Op::Bitcast(a)
                if [a, inst.results.first].map(|v| kernel[v].elem).contains(&Elem::F64) =>
            {
                need!(has_u64, "the device has no `u64` for an `f64`'s bits (used at {at})");
            }
            Op::Fence(fence) => {
                need!(
                    device.fences,
                    "the device has no `fences`, so its atomics are `Relaxed` (used at {at})"
                );
                let exists = fence != Fence::SeqCst || device.sequential_consistency;
                need!(exists, "the device has no `SeqCst`, though it has `AcqRel` (used at {at})");
            }
            Op::Ptx(ref ptx) => {
                need!(device.inline_ptx, "the device has no `inline_ptx` (used at {at})");
                for elem in ptx.inputs.iter().chain([&inst.results.first]).map(|&v| kernel[v].elem)
                {
                    need!(
                        device.has_type(elem),
                        "the device has no `{elem}` for PTX (used at {at})"
                    );
                }
            }
            Op::Pipeline(ref op) => {
                if let Some(name) = op.step.missing(device) {
                    need!(false, "the device has no {name} (used at {at})");
                }
                for elem in op.places.iter().map(|&(memory, _)| kernel[memory].elem) {
                    need!(device.has_type(elem), "the device has no `{elem}` tiles (used at {at})");
                }
            }
            Op::Matrix(op) => {
                check_matrices(kernel, op, device)?;
                let (offered, name) = match op {
                    MatrixOp::Cast { to, .. } if kernel[to].ident != MatrixIdent::Accumulator => {
                        (device.matrix_conversions, "conversions")
                    }
                    MatrixOp::ReduceRows { .. } => (device.matrix_reductions, "reductions"),
                    MatrixOp::Positions { .. } => (device.matrix_positions, "positions"),
                    _ => (true, ""),
                };
                need!(offered, "the device has no `matrix_{name}` (used at {at})");
                let shared = inst.op.memory().is_some_and(|id| needs_plain_bits[id.index()]);
                need!(!shared, "a matrix's memory also has emulated float atomics (used at {at})");
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_matrices(kernel: &Kernel, op: MatrixOp, device: &Capabilities) -> Verdict {
    let offer = || {
        let shapes: Vec<_> = device.matrices.iter().map(MatrixShape::to_string).collect();
        if shapes.is_empty() { "no matrix operations".into() } else { shapes.join(", ") }
    };
    if let MatrixOp::MulAdd { a, c, .. } = op {
        let Matrix { elem: input, shape, .. } = kernel[a];
        let product = MatrixShape { input, accumulator: kernel[c].elem, shape };
        let exists = device.matrices.contains(&product);
        need!(exists, "the device has no {product} matrix product; it has {}", offer());
    }
    for id in op.matrices() {
        let Matrix { ident, elem, shape: shape @ [m, n, k], .. } = kernel[id];
        let is_accumulator = ident == MatrixIdent::Accumulator;
        let is_float = matches!(elem, Elem::F16 | Elem::BF16 | Elem::F32) && device.has_type(elem);
        let is_free_accumulator = is_accumulator && is_float && device.any_float_accumulator;
        let exists = device.matrices.iter().any(|product| {
            product.shape == shape
                && (is_free_accumulator
                    || elem == if is_accumulator { product.accumulator } else { product.input })
        });
        let role = if is_accumulator { "accumulator" } else { "operand" };
        need!(exists, "the device has no {m}x{n}x{k} {elem} matrix {role}; it has {}", offer());
        let storage = elem.storage();
        let held = device.has_type(storage) || elem == Elem::BF16 && device.has_type(Elem::U16);
        need!(held, "the device has no `{storage}` memory, which a matrix needs");
    }
    let (width, units) = (device.planes.and_then(PlaneWidths::fixed), kernel.cube_dim[0]);
    need!(width.is_some(), "matrices need a fixed plane width, and the device has none");
    let width = width.unwrap_or(1);
    need!(
        units.is_multiple_of(width),
        "matrices need the cube dim's x, {units}, to be a multiple of the plane width, {width}"
    );
    Ok(())
}
