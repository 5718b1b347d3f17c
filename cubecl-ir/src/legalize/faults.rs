//! Lowers `Assert`. A unit keeps its first fault in a slot, and reports it as the kernel ends.

use crate::dependence::Dependence;
use crate::rewrite::rewrite;
use crate::walk::contains;
use crate::*;
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) fn lower(mut kernel: Kernel) -> Kernel {
    if !contains(&kernel.body, &|op| matches!(op, Op::Assert(..))) {
        return kernel;
    }
    let could_hang = loops_that_could_hang(&kernel);
    // The site's number plus one, or zero.
    let fault = kernel.new_slot(Elem::U32);
    kernel[fault].name = Some("fault");
    let kernel = rewrite(kernel, |e, inst| {
        let Op::Assert(holds, site) = inst.op else { return None };
        let first = e.get(fault);
        let keep = e.operand(holds) | first.ne(0);
        e.set(fault, keep.select(first, i64::from(site.0) + 1));
        Some(Vec::new())
    });

    let mut builder = Builder::new(kernel);
    let mut body = builder.close();
    Inst::visit_mut(&mut body, &mut |inst| {
        if let Op::Loop(label, body) = &mut inst.op
            && could_hang[label.index()]
        {
            builder.location = inst.location;
            let leave = |b: &mut Builder| if_faulted(b, fault, |b| b.push(Op::Break(*label)));
            body.splice(..0, builder.region(leave));
        }
    });
    builder.extend(body);
    builder.location = Location::default();
    if_faulted(&mut builder, fault, |builder| report(builder, fault));
    builder.finish()
}

fn if_faulted(builder: &mut Builder, fault: Slot, then: impl FnOnce(&mut Builder)) {
    let (site, none) = (builder.get(fault), builder.constant(0_u32));
    let faulted = builder.compare(CompareOp::Ne, site, none);
    builder.when(faulted, then);
}

fn report(b: &mut Builder, fault: Slot) {
    let memory = b.kernel.new_binding(Elem::U32, true);
    b.kernel[memory].name = Some("faults");
    b.kernel.reports_faults = true;
    let word = Access { memory, index: b.int(b.kernel.index, 0), guard: None };
    let (earlier, none) = (b.value(Op::Atomic(AtomicOp::Load, word), Elem::U32), b.constant(0_u32));
    let is_first = b.compare(CompareOp::Eq, earlier, none);
    b.when(is_first, |b| {
        let base = b.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32);
        let (site, one) = (b.get(fault), b.constant(1_u32));
        let site = b.binary(BinaryOp::Sub, site, one);
        let code = b.binary(BinaryOp::Add, base, site);
        b.push(Op::Atomic(AtomicOp::Store(code), word));
    });
}

/// For each label, whether it is a loop that a faulted unit must leave: it might wait for ever on a
/// zero that the fault supplied, or the panic was its way out. One in which units wait for each
/// other is never left.
fn loops_that_could_hang(kernel: &Kernel) -> Vec<bool> {
    let mut asserted = vec![false; kernel.values.len()];
    let mut guards = asserted.clone();
    Inst::visit(&kernel.body, &mut |inst| {
        if let Op::Assert(condition, _) = inst.op {
            asserted[condition.index()] = true;
        } else if let Some(guard) = inst.op.access().and_then(|at| at.guard) {
            guards[guard.index()] = true;
        }
    });
    let guarded =
        |op: &Op| op.access().and_then(|at| at.guard).is_some_and(|g| asserted[g.index()]);
    let supplies_zero = |inst: &Inst| match inst.op {
        Op::Binary(BinaryOp::Div | BinaryOp::Rem, _, divisor) => {
            kernel[divisor].elem.is_int() && kernel[divisor].constant.is_none()
        }
        _ => inst.results.iter().any(|value| asserted[value.index()]),
    };
    let cooperates =
        |op: &Op| matches!(op, Op::Barrier(_) | Op::Plane(_) | Op::Matrix(_) | Op::Pipeline(_));
    let holds_cooperation = |inst: &Inst| inst.op.regions().any(|body| contains(body, &cooperates));
    let dependence = Dependence::new(kernel);
    let mut affected = dependence.affected_by(supplies_zero).into_iter();
    let mut steers_cooperation = dependence.needed_by(holds_cooperation).into_iter();

    let can_fault = |op: &Op| matches!(op, Op::Assert(..)) || guarded(op);
    // Such a fault's zero has been folded into whatever used it.
    let always_faults = |op: &Op| matches!(*op, Op::Assert(c, _) if kernel[c].constant.is_some());
    let panics = |op: &Op| matches!(*op, Op::Assert(c, _) if !guards[c.index()]);
    let mut could_hang = vec![false; kernel.labels as usize];
    Inst::visit(&kernel.body, &mut |inst| {
        let affected = affected.next() == Some(true);
        let steers_cooperation = steers_cooperation.next() == Some(true);
        if let Op::Loop(label, body) = &inst.op {
            // A counted loop that only indexes ends by itself, and is faster with one exit.
            let may_not_end = !is_counted(kernel, body) || contains(body, &panics);
            let at_risk = may_not_end && !steers_cooperation
                || affected && contains(body, &can_fault)
                || contains(body, &always_faults)
                || !contains(body, &|op| *op == Op::Break(*label)) && contains(body, &can_fault);
            could_hang[label.index()] = at_risk && !contains(body, &cooperates);
        }
    });
    could_hang
}

/// Whether a loop leaves once a slot that it raises by one reaches a bound that it does not change.
fn is_counted(kernel: &Kernel, body: &Region) -> bool {
    let definitions: FxHashMap<Value, &Op> =
        body.iter().flat_map(|inst| inst.results.iter().map(|value| (value, &inst.op))).collect();
    let definition = |value| definitions.get(&value).copied();
    // For each slot that is set, the value that it always becomes one more than.
    let mut raised_from = FxHashMap::default();
    Inst::visit(body, &mut |inst| {
        let Op::Set(slot, next) = inst.op else { return };
        let is_one = |step: Value| kernel[step].constant.is_some_and(|step| step.bits() == 1);
        let from = match definition(next) {
            Some(&Op::Binary(BinaryOp::Add, from, step)) if is_one(step) => Some(from),
            _ => None,
        };
        let common = raised_from.entry(slot).or_insert(from);
        *common = from.filter(|_| *common == from);
    });
    let set = |inst: &Inst| if let Op::Set(slot, _) = inst.op { Some(slot) } else { None };
    let always_set: FxHashSet<Slot> = body.iter().filter_map(set).collect();
    let is_counter = |counter| {
        matches!(definition(counter), Some(Op::Get(slot))
            if always_set.contains(slot) && raised_from[slot] == Some(counter))
    };
    body.iter().any(|inst| {
        let Op::If(done, then, _) = &inst.op else { return false };
        let Some(&Op::Compare(CompareOp::Le, end, counter)) = definition(*done) else {
            return false;
        };
        let leaves = matches!(then[..], [Inst { op: Op::Break(_), .. }]);
        leaves && definition(end).is_none() && is_counter(counter)
    })
}
