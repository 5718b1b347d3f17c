//! Splits loads and stores into the widths that a device has, and declares each memory's.

use crate::rewrite::rewrite;
use crate::*;

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let cap = |memory| device.most_lanes(memory);
    let widest_item = if device.mixed_widths { 4 } else { 8 };
    // For each memory, the widest that any piece of an access may be.
    let mut limits: Vec<u32> = kernel.memories.iter().map(cap).collect();
    let mut declared: Vec<Option<u32>> = vec![None; limits.len()];
    Inst::visit(&kernel.body, &mut |inst| {
        let Some(memory) = inst.op.memory().map(MemoryId::index) else { return };
        let allowed = match inst.op {
            Op::Matrix(MatrixOp::Load(matrix, at) | MatrixOp::Store(matrix, at)) => {
                let (rows, columns) = kernel[matrix].rows_and_columns();
                if at.col_major { rows } else { columns }
            }
            _ => inst.width(),
        };
        let width = piece(allowed, declared[memory].unwrap_or(limits[memory].min(widest_item)));
        declared[memory] = Some(width);
        if !device.mixed_widths || matches!(inst.op, Op::Atomic(..)) {
            limits[memory] = width;
        }
    });
    let mut widest = vec![1; limits.len()];
    let split = |inst: &Inst| Some(piece(inst.width(), limits[inst.op.access()?.memory.index()]));
    kernel = rewrite(kernel, |e, inst| {
        let (piece, access) = (split(inst)?, inst.op.access()?);
        widest[access.memory.index()] = piece.max(widest[access.memory.index()]);
        if piece == inst.width() {
            return None;
        }
        let count = i64::from(inst.width() / piece);
        let first = e.operand(access.index) * count;
        let places = (0..count).map(|at| Access { index: (first + at).value, ..e.access(access) });
        let Op::Store(_, values) = &inst.op else {
            return Some(places.flat_map(|place| e.load(place, piece)).collect());
        };
        for (place, lanes) in places.zip(values.chunks(piece as usize)) {
            e.store(place, lanes.iter().map(|&lane| e.operand(lane)));
        }
        Some(Vec::new())
    });
    for ((memory, declared), widest) in kernel.memories.iter_mut().zip(declared).zip(widest) {
        memory.width = declared.unwrap_or(1);
        // A guarded load may read the first item, so there must be one.
        if let Space::Shared(len) | Space::Local(len) = &mut memory.space {
            let item = memory.width.max(widest);
            *len = (*len).max(1).checked_next_multiple_of(item).unwrap_or(u32::MAX - (item - 1));
        }
    }
    kernel
}

/// The greatest power of two that divides `width`, up to `limit`.
fn piece(width: u32, limit: u32) -> u32 {
    1 << (width | limit).trailing_zeros()
}
