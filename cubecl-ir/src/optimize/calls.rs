//! `#[inline(never)]`: the calls in one region share one copy of their function.
//!
//! Mesa inlines real functions, so no device is given any. Instead, the code from the first call to the
//! last becomes a loop with an iteration for each. That runs the *segment* which leads up to the call
//! and passes its arguments, and then the function.

mod function;
mod slots;
mod unrolled;

use super::sroa;
use super::versioning::{is_collective, steering_collectives};
use crate::*;
use function::{Call, Function, Kind, Uses};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::mem::take;
use std::ops::Range;

/// Calls that are nested deeper stay inline, so that the loop never passes a device's limit.
const MAX_NESTED: usize = 32;

pub(super) fn merge(mut kernel: Kernel) -> Kernel {
    let (marked, unrolled) = (take(&mut kernel.calls), take(&mut kernel.unrolled));
    let batches = unrolled::batches(&kernel, &unrolled).into_iter().map(|ids| (ids, Kind::Batch));
    let mut calls =
        Vec::from_iter(batches.chain(marked.into_iter().map(|ids| (ids, Kind::Marked))));
    if calls.len() < 2 {
        return kernel;
    }
    calls.sort_by_key(|(call, _)| (call.start, Reverse(call.end)));
    let (mut innermost, mut callers) = (vec![None; kernel.insts as usize], Vec::new());
    for (number, (call, _)) in calls.iter().enumerate() {
        let ids = &mut innermost[call.start.index()..call.end.index()];
        callers.push(ids.first().copied().flatten());
        ids.fill(Some(number));
    }
    let (uses, collective) = (Uses::of(&kernel), steering_collectives(&kernel));
    let (body, is_entered) = (take(&mut kernel.body), vec![false; calls.len()]);
    let (b, loops) = (Builder::new(kernel), FxHashMap::default());
    let kinds = calls.into_iter().map(|(_, kind)| kind).collect();
    let mut merger = Merger { b, innermost, callers, kinds, is_entered, uses, collective, loops };
    merger.append(body);
    let mut kernel = sroa::replace_with_slots(merger.b.finish());
    slots::share(&mut kernel, &merger.loops);
    kernel
}

struct Merger {
    b: Builder,
    /// For each instruction's id, the innermost call that holds it.
    innermost: Vec<Option<usize>>,
    /// For each call, the one that holds it.
    callers: Vec<Option<usize>>,
    kinds: Vec<Kind>,
    /// For each call, whether it has been dealt with, so that those inside it are next.
    is_entered: Vec<bool>,
    uses: Uses,
    collective: FxHashSet<InstId>,
    /// The loops that have been made, each with its number of calls.
    loops: FxHashMap<Label, usize>,
}

/// A call's place in its region, and the number of its function.
struct Site {
    insts: Range<usize>,
    function: usize,
    call: Call,
}

impl Merger {
    fn append(&mut self, mut region: Region) {
        // Slots would hide what is uniform, so no loop takes in what units run or decide together.
        let stretches = region.split_inclusive(|inst| self.is_collective(inst));
        let (lens, mut end) = (Vec::from_iter(stretches.map(<[Inst]>::len)), region.len());
        for len in lens.into_iter().rev() {
            let sites = self.sites(&region, end - len..end);
            if !sites.is_empty() && self.b.depth() <= MAX_NESTED {
                region = self.reroll(region, &sites);
            }
            end -= len;
        }
        for mut inst in region {
            for nested in inst.op.regions_mut() {
                self.b.open();
                self.append(take(nested));
                *nested = self.b.close();
            }
            self.b.extend([inst]);
        }
    }

    fn is_collective(&self, inst: &Inst) -> bool {
        let mut found = false;
        Inst::visit(std::slice::from_ref(inst), &mut |inst| {
            found |= is_collective(&inst.op) || self.collective.contains(&inst.id);
        });
        found
    }

    /// The outermost call that holds `inst` and has not been entered.
    fn call_of(&self, inst: &Inst) -> Option<usize> {
        let innermost = *self.innermost.get(inst.id.index())?;
        let calls = std::iter::successors(innermost, |&call| self.callers[call]);
        calls.take_while(|&call| !self.is_entered[call]).last()
    }

    /// The calls in a stretch of `region` that are each like another there. All its calls are entered.
    fn sites(&mut self, region: &[Inst], stretch: Range<usize>) -> Vec<Site> {
        loop {
            let (mut start, mut found) = (stretch.start, Vec::new());
            for run in region[stretch.clone()].chunk_by(|a, b| self.call_of(a) == self.call_of(b)) {
                if let Some(number) = self.call_of(&run[0]) {
                    let is_own = !run.iter().any(|inst| self.is_collective(inst));
                    let call = is_own
                        .then(|| Call::of(run, self.kinds[number], &self.b.kernel, &self.uses))
                        .flatten();
                    found.push((number, start..start + run.len(), call));
                }
                start += run.len();
            }
            let mut alike = FxHashMap::<_, Vec<usize>>::default();
            for (at, (.., call)) in found.iter().enumerate() {
                call.iter().for_each(|call| alike.entry(&call.shape).or_default().push(at));
            }
            let mut functions = vec![None; found.len()];
            for calls in alike.into_values().filter(|calls| calls.len() > 1) {
                calls.iter().for_each(|&at| functions[at] = Some(calls[0]));
            }
            // A call like no other stays inline, and shows the calls that it makes.
            let is_settled = !functions.contains(&None);
            for (&(number, ..), function) in found.iter().zip(&functions) {
                self.is_entered[number] |= is_settled || function.is_none();
            }
            if is_settled {
                let site = |((_, insts, call), function): ((_, _, Option<_>), Option<_>)| {
                    Some(Site { insts, function: function?, call: call? })
                };
                return found.into_iter().zip(functions).filter_map(site).collect();
            }
        }
    }

    fn reroll(&mut self, region: Region, sites: &[Site]) -> Region {
        let (b, first) = (&mut self.b, sites[0].insts.start);
        let (mut defined, mut last_uses) = (FxHashSet::default(), FxHashMap::default());
        for (at, inst) in region.iter().enumerate().skip(first) {
            defined.extend(inst.results.iter());
            Inst::visit(std::slice::from_ref(inst), &mut |inst| {
                inst.op.for_each_operand(|value| _ = last_uses.insert(value, at));
            });
        }
        let escapes =
            |site: &Site, value| last_uses.get(&value).is_some_and(|&at| at >= site.insts.end);
        let (step, mut functions) = (b.kernel.new_value(Elem::U32), Vec::new());
        for (number, site) in sites.iter().enumerate().filter(|(at, site)| site.function == *at) {
            let own = || (0..).zip(sites).filter(|(_, other)| other.function == number);
            let is_result = |at: usize| own().any(|(_, site)| escapes(site, site.call.values[at]));
            let calls = Vec::from_iter(own().map(|(step, site)| (step, &site.call)));
            let insts = &region[site.insts.clone()];
            functions.push((number, Function::new(b, insts, step, &calls, &defined, is_result)));
        }

        let (called, mut segments) = (b.kernel.new_slot(Elem::U32), Vec::new());
        let mut insts = region.into_iter();
        let (mut before, mut at) = (Vec::from_iter(insts.by_ref().take(first)), first);
        b.open();
        for site in sites {
            b.extend(insts.by_ref().take(site.insts.start - at));
            b.location = insts.nth(site.insts.len() - 1).map_or(b.location, |last| last.location);
            if let Some((_, function)) =
                functions.iter().find(|(number, _)| *number == site.function)
            {
                function.pass_arguments(b, &site.call);
                let number = b.constant(site.function as u32);
                b.set(called, number);
                segments.push(b.close());
                b.open();
                function.take_results(b, &site.call);
            }
            at = site.insts.end;
        }
        b.extend(insts);
        segments.push(b.close());
        slots::carry_values(b, &mut segments);

        let (after, label) = (segments.pop(), b.kernel.new_label());
        let is_alone = functions.len() == 1;
        let body = b.region(|b| {
            dispatch(b, step, 0, segments);
            for (number, Function { body, .. }) in functions {
                let (called, number) = (b.get(called), b.constant(number as u32));
                let is_called = if is_alone {
                    b.constant(true)
                } else {
                    b.compare(CompareOp::Eq, called, number)
                };
                b.when(is_called, |b| b.extend(body));
            }
        });
        let [start, end] = [0, sites.len() as u32].map(|bound| b.constant(bound));
        before.push(b.kernel.new_inst(
            Op::For(label, start, end, body),
            Results::one(step),
            b.location,
        ));
        before.extend(after.into_iter().flatten());
        self.loops.insert(label, sites.len());
        before
    }
}

/// Runs the segment whose number is `step`, by a binary search. They are numbered from `first`.
fn dispatch(b: &mut Builder, step: Value, first: usize, mut segments: Vec<Region>) {
    if segments.len() == 1 {
        return b.extend(segments.into_iter().flatten());
    }
    let later = segments.split_off(segments.len() / 2);
    let middle = first + segments.len();
    let then = b.region(|b| dispatch(b, step, first, segments));
    let otherwise = b.region(|b| dispatch(b, step, middle, later));
    let middle = b.constant(middle as u32);
    let is_earlier = b.compare(CompareOp::Lt, step, middle);
    b.push(Op::If(is_earlier, then, otherwise));
}

/// The `count` segments that [`dispatch`] put at the start of `region`.
fn segments_of(region: &mut Region, count: usize) -> Vec<&mut Region> {
    if count == 1 {
        return vec![region];
    }
    let halves = region.iter_mut().take(2).flat_map(|inst| inst.op.regions_mut());
    halves.zip([count / 2, count - count / 2]).flat_map(|(half, n)| segments_of(half, n)).collect()
}
