//! Mbarriers. An arrival is a release, and a wait that passes is an acquire.
//!
//! An operation names its phase by parity or not at all. So its unit must be ordered after the end of
//! the previous phase, or a GPU could apply the operation to that one.

use crate::check::{Actor, Fault, Order, Stamp, VectorClock};
use crate::machine::Machine;
use crate::program::Access;
use crate::registers::Reg;
use cubecl_ir::Location;
use std::collections::HashMap;

/// A cube's initialised mbarriers.
#[derive(Default)]
pub(crate) struct Mbarriers {
    all: Vec<Mbarrier>,
    /// The position in `all` for a memory and an element.
    ids: HashMap<(usize, usize), usize>,
}

struct Mbarrier {
    /// How a message refers to it.
    name: String,
    /// Stands for the TMA loads that signal it.
    actor: Actor,
    /// The arrivals that a phase takes.
    count: usize,
    /// The number of the current phase.
    phase: u64,
    current: Phase,
    /// The last two phases that ended, newest first.
    ended: [Option<Phase>; 2],
}

#[derive(Default)]
struct Phase {
    /// What a wait for it acquires.
    clock: VectorClock,
    arrivals: Vec<Stamp>,
    expected_bytes: u64,
    loaded_bytes: u64,
    /// The line of its first TMA load, until a unit has waited for the phase.
    unawaited_load: Option<Location>,
    end: Stamp,
}

impl Phase {
    /// Whether the phase has ended by now under every schedule, as far as `unit` can tell.
    fn ends_before(&self, unit: u32, order: &Order) -> bool {
        let precedes = |&stamp: &Stamp| order.precedes(stamp, Actor::unit(unit), false);
        precedes(&self.end) || self.loaded_bytes == 0 && self.arrivals.iter().all(precedes)
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Mbarrier {
    fn phase_name(&self, phase: u64) -> String {
        format!("phase {phase} of {}", self.name)
    }

    /// The previous phase, if `unit` is not ordered after its end.
    fn unseen_phase(&self, unit: u32, order: &Order) -> Option<&Phase> {
        self.ended[0].as_ref().filter(|previous| !previous.ends_before(unit, order))
    }

    /// Ends the current phase if it has all its arrivals and bytes.
    fn try_end_phase(&mut self, order: &mut Order, location: Location) -> Result<(), Fault> {
        let Phase { expected_bytes, loaded_bytes, .. } = self.current;
        if self.current.arrivals.len() < self.count || loaded_bytes < expected_bytes {
            return Ok(());
        }
        if loaded_bytes > expected_bytes {
            let cause = format!(
                "wrong expected bytes: {} expects {expected_bytes} bytes, and its TMA loads bring \
                 {loaded_bytes}",
                self.phase_name(self.phase)
            );
            return Err(Fault::new(location, cause));
        }
        self.current.end = order.release(self.actor, &mut self.current.clock)?;
        self.ended = [Some(std::mem::take(&mut self.current)), self.ended[0].take()];
        self.phase += 1;
        Ok(())
    }

    /// Checks that `unit`'s arrival can count only towards the current phase.
    fn check_arrival(&self, unit: u32, order: &Order, location: Location) -> Result<(), Fault> {
        let (name, arrivals) = (&self.name, || counted(self.count, "arrival"));
        let cause = if self.current.arrivals.len() == self.count {
            let phase = self.phase_name(self.phase);
            format!(
                "too many arrivals: unit {unit} arrives in {phase}, which has had its {}",
                arrivals()
            )
        } else if self.unseen_phase(unit, order).is_some() {
            format!(
                "too many arrivals: unit {unit} arrives at {name}, whose phase {} has had its {}, \
                 with no wait for that phase between. The count is too low, or a `wait` is missing",
                self.phase - 1,
                arrivals()
            )
        } else {
            return Ok(());
        };
        Err(Fault::new(location, cause))
    }

    /// Whether `unit`'s wait passes now. It is a fault if another schedule gives it another phase.
    fn passes(
        &self,
        unit: u32,
        parity: u64,
        order: &Order,
        location: Location,
    ) -> Result<bool, Fault> {
        let Self { name, phase, .. } = self;
        let is_unseen =
            |age: usize| self.ended[age].as_ref().is_some_and(|old| !old.ends_before(unit, order));
        let passes = parity != phase % 2;
        let cause = if is_unseen(1) {
            format!(
                "missed phase: unit {unit} waits at {name}, which is already in phase {phase}, but has \
                 not seen phase {} end. The unit skips a `wait`, or nothing holds back the next phase",
                phase - 2
            )
        } else if !passes && is_unseen(0) {
            format!(
                "wrong phase: unit {unit} waits at {name} with parity {parity}, but has not seen phase \
                 {} end, so the wait may pass too early. The parity is wrong, or a `wait` is missing",
                phase - 1
            )
        } else {
            return Ok(passes);
        };
        Err(Fault::new(location, cause))
    }
}

impl Mbarriers {
    /// The line of a TMA load that nothing has waited for, and the name of its phase.
    pub(crate) fn unawaited_load(&self) -> Option<(Location, String)> {
        self.all.iter().find_map(|barrier| {
            let previous = barrier.ended[0].iter().map(|phase| (phase, barrier.phase - 1));
            previous.chain([(&barrier.current, barrier.phase)]).find_map(|(phase, number)| {
                Some((phase.unawaited_load?, barrier.phase_name(number)))
            })
        })
    }
}

/// Why a wait does not pass.
pub(crate) struct Shortfall {
    pub cause: String,
    /// The arrivals that the phase has had, as a percentage.
    pub progress: usize,
}

impl Machine<'_> {
    /// The element that `unit` names, once it is known to be in bounds.
    fn mbarrier_element(&mut self, barrier: &Access, unit: u32) -> Result<usize, Fault> {
        self.resolve(barrier, 1, &[unit])?;
        Ok(self.targets[0].first)
    }

    fn mbarrier_name(&self, barrier: &Access, element: usize) -> String {
        format!("mbarrier {element} of {}", self.program.memories[barrier.memory].description)
    }

    /// The mbarrier that `unit` names, once the unit is known to be ordered after its `init`.
    fn find_mbarrier(&mut self, barrier: &Access, unit: u32) -> Result<usize, Fault> {
        let element = self.mbarrier_element(barrier, unit)?;
        let Some(&id) = self.pipeline.mbarriers.ids.get(&(barrier.memory, element)) else {
            let cause = format!(
                "uninitialised mbarrier: unit {unit} uses {} before its `init`",
                self.mbarrier_name(barrier, element)
            );
            return Err(Fault::new(self.program.location(barrier.site), cause));
        };
        if let Some(mut watch) = self.checker.watch(barrier.memory, barrier.site) {
            watch.load(Actor::unit(unit), element)?;
        }
        Ok(id)
    }

    pub(super) fn init_mbarrier(
        &mut self,
        barrier: &Access,
        count: Reg,
        active: &[u32],
    ) -> Result<(), Fault> {
        for &unit in active {
            let element = self.mbarrier_element(barrier, unit)?;
            if let Some(mut watch) = self.checker.watch(barrier.memory, barrier.site) {
                watch.store(Actor::unit(unit), element);
            }
            let name = self.mbarrier_name(barrier, element);
            let Mbarriers { all, ids } = &mut self.pipeline.mbarriers;
            let id = *ids.entry((barrier.memory, element)).or_insert(all.len());
            let actor = Actor::tma_loads(id).ok_or_else(|| {
                let cause = "the cube has more mbarriers than the checker can count";
                Fault::new(self.program.location(barrier.site), cause)
            })?;
            let count = self.registers.bits(count, unit) as usize;
            let (current, ended) = Default::default();
            let fresh = Mbarrier { name, actor, count, phase: 0, current, ended };
            match all.get_mut(id) {
                Some(old) => *old = fresh,
                None => all.push(fresh),
            }
        }
        Ok(())
    }

    pub(super) fn arrive(
        &mut self,
        barrier: &Access,
        bytes: Option<Reg>,
        active: &[u32],
    ) -> Result<(), Fault> {
        let location = self.program.location(barrier.site);
        for &unit in active {
            let id = self.find_mbarrier(barrier, unit)?;
            let (barrier, order) = (&mut self.pipeline.mbarriers.all[id], &mut self.checker.order);
            barrier.check_arrival(unit, order, location)?;
            let phase = &mut barrier.current;
            phase.arrivals.push(order.release(Actor::unit(unit), &mut phase.clock)?);
            phase.expected_bytes += bytes.map_or(0, |bytes| self.registers.bits(bytes, unit));
            barrier.try_end_phase(order, location)?;
            self.changes += 1;
        }
        Ok(())
    }

    /// Runs a TMA `load` as the mbarrier's actor, and counts its `bytes` towards the current phase.
    pub(super) fn signal_mbarrier(
        &mut self,
        barrier: &Access,
        unit: u32,
        bytes: usize,
        load: impl FnOnce(&mut Self, Actor) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let location = self.program.location(barrier.site);
        let id = self.find_mbarrier(barrier, unit)?;
        load(self, self.pipeline.mbarriers.all[id].actor)?;
        let (barrier, order) = (&mut self.pipeline.mbarriers.all[id], &mut self.checker.order);
        if let Some(previous) = barrier.unseen_phase(unit, order) {
            let cause = format!(
                "wrong expected bytes: {} has had the {} bytes that it expected, and unit {unit} \
                 loads {bytes} more with no wait for that phase between",
                barrier.phase_name(barrier.phase - 1),
                previous.expected_bytes
            );
            return Err(Fault::new(location, cause));
        }
        barrier.current.loaded_bytes += bytes as u64;
        barrier.current.unawaited_load.get_or_insert(location);
        barrier.try_end_phase(order, location)
    }

    /// Leaves in `active` the units whose wait passes.
    pub(crate) fn try_wait(
        &mut self,
        barrier: &Access,
        parity: Reg,
        active: &mut Vec<u32>,
    ) -> Result<(), Fault> {
        let mut passed = Vec::new();
        for unit in active.drain(..) {
            let id = self.find_mbarrier(barrier, unit)?;
            let (parity, location) =
                (self.registers.bits(parity, unit), self.program.location(barrier.site));
            let barrier = &self.pipeline.mbarriers.all[id];
            let passes = barrier.passes(unit, parity, &self.checker.order, location)?;
            passed.extend(passes.then_some((id, unit)));
        }
        for waiters in passed.chunk_by(|a, b| a.0 == b.0) {
            let first = active.len();
            active.extend(waiters.iter().map(|&(_, unit)| unit));
            if let Some(phase) = &mut self.pipeline.mbarriers.all[waiters[0].0].ended[0] {
                phase.unawaited_load = None;
                self.checker.order.acquire(&active[first..], &phase.clock);
            }
        }
        Ok(())
    }

    /// Says what the phase that `unit` waits for still lacks.
    pub(crate) fn shortfall(&mut self, barrier: &Access, unit: u32) -> Result<Shortfall, Fault> {
        let id = self.find_mbarrier(barrier, unit)?;
        let barrier = &self.pipeline.mbarriers.all[id];
        let Phase { ref arrivals, expected_bytes, loaded_bytes, .. } = barrier.current;
        let mut lacks = Vec::new();
        if let missing @ 1.. = barrier.count.saturating_sub(arrivals.len()) {
            lacks.push(format!("{missing} of its {}", counted(barrier.count, "arrival")));
        }
        if let missing @ 1.. = expected_bytes.saturating_sub(loaded_bytes) {
            lacks.push(format!("{missing} of its {expected_bytes} expected bytes"));
        }
        let (phase, lacks) = (barrier.phase_name(barrier.phase), lacks.join(" and "));
        Ok(Shortfall {
            cause: format!("unit {unit} waits for {phase}, which lacks {lacks}"),
            progress: 100 * arrivals.len() / barrier.count.max(1),
        })
    }
}
