//! The slots that take a value from one segment to a later one.

use super::segments_of;
use crate::walk::slots_read_unset;
use crate::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Makes each segment read from a slot the values that an earlier one defines.
pub(super) fn carry_values(b: &mut Builder, segments: &mut [Region]) {
    let (mut homes, mut slots) = (FxHashMap::<Value, usize>::default(), FxHashMap::default());
    for at in 0..segments.len() {
        let (earlier, later) = segments.split_at_mut(at);
        let (segment, mut copies) = (&mut later[0], FxHashMap::default());
        let reads = b.region(|b| {
            Inst::visit_mut(segment, &mut |inst| {
                inst.op.for_each_operand_mut(|value| {
                    let Some(&home) = homes.get(value) else { return };
                    let slot = *slots.entry(*value).or_insert_with(|| {
                        let slot = b.kernel.new_slot(b.elem(*value));
                        earlier[home].extend(b.region(|b| b.set(slot, *value)));
                        slot
                    });
                    *value = *copies.entry(slot).or_insert_with(|| b.get(slot));
                });
            });
        });
        homes.extend(segment.iter().flat_map(|inst| inst.results.iter()).map(|value| (value, at)));
        segment.splice(..0, reads);
    }
}

/// A driver takes each such slot to be live throughout the loop. So those that are not live at once
/// become one.
pub(super) fn share(kernel: &mut Kernel, loops: &FxHashMap<Label, usize>) {
    let mut accesses = vec![0; kernel.slots.len()];
    Inst::visit(&kernel.body, &mut |inst| {
        if let Op::Get(slot) | Op::Set(slot, _) = inst.op {
            accesses[slot.index()] += 1;
        }
    });
    let mut body = std::mem::take(&mut kernel.body);
    share_in(&mut body, kernel, loops, &accesses);
    kernel.body = body;
}

/// Inner loops go first, which leaves `accesses` true of every slot that spans an outer one's segments.
fn share_in(
    region: &mut Region,
    kernel: &Kernel,
    loops: &FxHashMap<Label, usize>,
    accesses: &[u32],
) {
    for inst in region {
        inst.op.regions_mut().for_each(|nested| share_in(nested, kernel, loops, accesses));
        if let Op::For(label, .., body) = &mut inst.op
            && let Some(&count) = loops.get(label)
        {
            share_among(segments_of(body, count), kernel, accesses);
        }
    }
}

fn share_among(segments: Vec<&mut Region>, kernel: &Kernel, accesses: &[u32]) {
    // For each slot, the first segment and the last that access it, and how many accesses they have.
    let mut lives = BTreeMap::new();
    for (at, segment) in segments.iter().enumerate() {
        Inst::visit(segment, &mut |inst| {
            if let Op::Get(slot) | Op::Set(slot, _) = inst.op {
                let (_, last, count) = lives.entry(slot).or_insert((at, at, 0));
                (*last, *count) = (at, *count + 1);
            }
        });
    }
    let in_order = Vec::from_iter(segments.iter().flat_map(|segment| segment.iter().cloned()));
    slots_read_unset(&in_order, kernel).iter().for_each(|slot| _ = lives.remove(slot));
    lives.retain(|slot, &mut (first, last, count)| first < last && count == accesses[slot.index()]);
    let mut lives = Vec::from_iter(lives);
    lives.sort_by_key(|&(_, (first, ..))| first);
    let (mut kept, mut shared) = (Vec::<(Slot, usize)>::new(), FxHashMap::default());
    for (slot, (first, last, _)) in lives {
        let is_free =
            |&(other, end): &(Slot, usize)| end < first && kernel[other].elem == kernel[slot].elem;
        match kept.iter_mut().find(|entry| is_free(entry)) {
            Some((other, end)) => {
                *end = last;
                shared.insert(slot, *other);
            }
            None => kept.push((slot, last)),
        }
    }
    for segment in segments {
        Inst::visit_mut(segment, &mut |inst| {
            if let Op::Get(slot) | Op::Set(slot, _) = &mut inst.op {
                *slot = *shared.get(slot).unwrap_or(slot);
            }
        });
    }
}
