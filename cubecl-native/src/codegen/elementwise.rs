//! Finds the wide loads and stores between which every lane of a `Vector` is treated alike.
//!
//! A load of width 4 otherwise shuffles four registers so that each has one lane of every unit's item, and a
//! store shuffles them back. Where no operation can tell, the registers stay as they lay in memory.

use super::shape::{Shape, Shapes};
use cubecl_ir::{Inst, InstId, Kernel, Op, Space, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// Those accesses, if every wide store to a buffer is among them, and otherwise none.
pub(super) fn accesses(kernel: &Kernel, shapes: &Shapes) -> FxHashSet<InstId> {
    let mut insts = Vec::new();
    Inst::visit(&kernel.body, &mut |inst| insts.push(inst));
    find(kernel, shapes, &insts).unwrap_or_default()
}

fn find(kernel: &Kernel, shapes: &Shapes, insts: &[&Inst]) -> Option<FxHashSet<InstId>> {
    let is_spread = |at: &cubecl_ir::Access| {
        matches!(kernel[at.memory].space, Space::Global { .. })
            && !shapes.value(at.index).is_uniform()
    };
    let (mut definitions, mut members, mut pending) =
        (FxHashMap::default(), FxHashSet::default(), Vec::new());
    for &inst in insts {
        definitions.extend(inst.results.iter().map(|result| (result, inst)));
        if let Op::Store(at, values) = &inst.op
            && values.len() > 1
            && is_spread(at)
        {
            members.insert(inst.id);
            pending.push(values.clone());
        }
    }
    // Each value that is out of its usual order, and the `Vector` that it is a lane of.
    let mut vectors = FxHashMap::<Value, Vec<Value>>::default();
    while let Some(lanes) = pending.pop() {
        let is_splat =
            lanes.iter().all(|&lane| lane == lanes[0]) && shapes.value(lanes[0]).is_uniform();
        if is_splat || vectors.get(&lanes[0]) == Some(&lanes) {
            continue;
        }
        let mut made_by = Vec::new();
        for &lane in &lanes {
            let is_new = vectors.insert(lane, lanes.clone()).is_none();
            made_by.push(
                *definitions
                    .get(&lane)
                    .filter(|_| is_new && shapes.value(lane) == Shape::Varying)?,
            );
        }
        members.extend(made_by.iter().map(|inst| inst.id));
        let first = made_by[0];
        if let Op::Load(at) = &first.op {
            (is_spread(at) && first.results.iter().eq(lanes)).then_some(())?;
            continue;
        }
        let (kinds, operands): (Vec<_>, Vec<_>) =
            made_by.iter().map(|inst| taken_apart(&inst.op)).unzip();
        let is_alike = first.op.is_pure()
            && !operands[0].is_empty()
            && kinds.iter().all(|kind| *kind == kinds[0]);
        is_alike.then_some(())?;
        pending.extend(
            (0..operands[0].len()).map(|nth| Vec::from_iter(operands.iter().map(|all| all[nth]))),
        );
    }
    let mut is_closed = true;
    for inst in insts {
        let place = match inst.op {
            Op::Load(at) | Op::Store(at, _) => [Some(at.index), at.guard],
            _ => [None; 2],
        };
        inst.op.for_each_operand(|operand| {
            let is_data = members.contains(&inst.id) && !place.contains(&Some(operand));
            is_closed &= is_data || !vectors.contains_key(&operand);
        });
    }
    is_closed.then_some(members)
}

/// An operation without its operands, and those.
fn taken_apart(op: &Op) -> (Op, Vec<Value>) {
    let (mut kind, mut operands) = (op.clone(), Vec::new());
    kind.for_each_operand_mut(|operand| operands.push(std::mem::replace(operand, Value(0))));
    (kind, operands)
}
