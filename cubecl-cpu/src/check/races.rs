//! Finds data races and reads of uninitialised shared memory, from a short history of each scalar.
//!
//! An atomic is recorded as a load is, so it races only with a plain store. That lets a store to
//! part of a word, which is legalised to atomics, go on beside plain loads of the other parts.

use super::order::{Actor, Order, Stamp};
use super::{Fault, SiteId, Touch};
use crate::program::{Array, Program};
use cubecl_ir::Space;
use std::ops::Range;

/// Scalars in one page of history. A launch pays only for the pages that it touches.
const PAGE: usize = 512;

/// How many more rounds a cube's loops may run once it has raced, since they may never end.
const ROUNDS_AFTER_RACE: u32 = 100_000;

/// The time of a copy's accesses until its unit waits. Nothing comes after it, even in that unit.
const IN_FLIGHT: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct History {
    store: Stamp,
    /// Loads that nothing orders, from different cubes or planes if there are such: a store that
    /// races with any load then races with one of these.
    loads: [Stamp; 2],
    /// The time of the last store or atomic write.
    written: u32,
}

type Pages = Vec<Option<Box<[History; PAGE]>>>;

pub struct Checker<'a> {
    program: &'a Program,
    order: Order,
    /// For each memory.
    histories: Vec<Pages>,
    /// The first race. Its cube runs on, because a legal kernel reports a failed assertion only as
    /// it ends, and the zero that a unit carries on with may be what caused the race.
    race: Option<Fault>,
    rounds_after_race: u32,
}

impl<'a> Checker<'a> {
    pub fn new(program: &'a Program) -> Self {
        let order = Order::new(program.units, program.plane_width);
        let histories = vec![Pages::new(); program.memories.len()];
        Self { program, order, histories, race: None, rounds_after_race: 0 }
    }

    /// Returns the race that the cube has had, if any.
    pub fn end_cube(&mut self) -> Result<(), Fault> {
        self.race.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub fn repeat_loop(&mut self) -> Result<(), Fault> {
        self.rounds_after_race += u32::from(self.race.is_some());
        if self.rounds_after_race > ROUNDS_AFTER_RACE { self.end_cube() } else { Ok(()) }
    }

    pub fn start_cube(&mut self) -> Result<(), Fault> {
        self.order.start_cube()
    }

    pub fn cube_barrier(&mut self, orders_global: bool) -> Result<(), Fault> {
        self.order.cube_barrier(orders_global)
    }

    pub fn plane_barrier(&mut self, active: &[u32]) -> Result<(), Fault> {
        self.order.plane_barrier(active)
    }

    /// Dates one end of a copy from now, when `actor` has waited for it.
    pub fn finish_copy(&mut self, actor: Actor, memory: usize, scalars: Range<usize>) {
        for at in scalars {
            let History { store, loads: [_, load], .. } = history(&mut self.histories[memory], at);
            for stamp in [store, load] {
                if stamp.time == IN_FLIGHT && stamp.actor == actor {
                    stamp.time = self.order.now;
                }
            }
        }
    }

    /// What checks the accesses of one instruction, unless nothing can go wrong in its memory.
    pub fn watch(&mut self, memory: usize, site: SiteId) -> Option<Watch<'_>> {
        let array = &self.program.memories[memory];
        let global = match array.space {
            Space::Global { .. } if array.stored => true,
            Space::Shared(_) => false,
            Space::Global { .. } | Space::Local(_) => return None,
        };
        let rules = Rules { program: self.program, order: &self.order, array, global, site };
        Some(Watch { rules, pages: &mut self.histories[memory], race: &mut self.race })
    }
}

pub struct Watch<'a> {
    rules: Rules<'a>,
    pages: &'a mut Pages,
    race: &'a mut Option<Fault>,
}

impl Watch<'_> {
    #[inline(always)]
    pub fn load(&mut self, actor: Actor, at: usize) -> Result<(), Fault> {
        self.atomic(actor, at, true, false)
    }

    /// If it `needs_old` contents they must be initialised. If it `writes`, they then are.
    #[inline(always)]
    pub fn atomic(
        &mut self,
        actor: Actor,
        at: usize,
        needs_old: bool,
        writes: bool,
    ) -> Result<(), Fault> {
        let (rules, history) = (&self.rules, history(self.pages, at));
        let (order, store) = (rules.order, history.store);
        // A plane's units share out a matrix's elements differently to store it and to load it.
        let reloads = actor.is_plane() && store.actor == actor;
        if !rules.precedes(store, actor) || reloads && !order.barrier_since(store, rules.global) {
            self.race.get_or_insert_with(|| rules.race(store, actor, at));
        }
        if needs_old && !rules.global && history.written < order.cube_start {
            return Err(rules.uninitialised(actor, at));
        }
        if writes {
            history.written = order.now;
        }
        let [first, second] = &mut history.loads;
        if rules.precedes(*first, actor) {
            *first = rules.stamp(actor);
        } else if rules.precedes(*second, actor)
            || order.same_plane(first.actor, second.actor) && !order.same_plane(first.actor, actor)
        {
            *second = rules.stamp(actor);
        }
        Ok(())
    }

    /// Starts one end of a copy, whose source is global and whose destination is shared.
    pub fn start_copy(&mut self, actor: Actor, at: usize) -> Result<(), Fault> {
        let in_flight = Stamp { time: IN_FLIGHT, ..self.rules.stamp(actor) };
        if self.rules.global {
            self.load(actor, at)?;
            history(self.pages, at).loads[1] = in_flight;
        } else {
            self.store(actor, at);
            history(self.pages, at).store = in_flight;
        }
        Ok(())
    }

    #[inline]
    pub fn store(&mut self, actor: Actor, at: usize) {
        let (rules, history) = (&self.rules, history(self.pages, at));
        for earlier in [history.store, history.loads[0], history.loads[1]] {
            if !rules.precedes(earlier, actor) {
                self.race.get_or_insert_with(|| rules.race(earlier, actor, at));
            }
        }
        (history.store, history.written) = (rules.stamp(actor), rules.order.now);
    }
}

#[inline]
fn history(pages: &mut Pages, at: usize) -> &mut History {
    #[cold]
    fn blank() -> Box<[History; PAGE]> {
        Box::new([History::default(); PAGE])
    }
    if pages.len() <= at / PAGE {
        pages.resize(at / PAGE + 1, None);
    }
    &mut pages[at / PAGE].get_or_insert_with(blank)[at % PAGE]
}

/// What stays the same for all the accesses of one instruction.
struct Rules<'a> {
    program: &'a Program,
    order: &'a Order,
    array: &'a Array,
    global: bool,
    site: SiteId,
}

impl Rules<'_> {
    #[inline]
    fn stamp(&self, actor: Actor) -> Stamp {
        Stamp { time: self.order.now, actor, site: self.site }
    }

    #[inline]
    fn precedes(&self, earlier: Stamp, actor: Actor) -> bool {
        earlier.time != IN_FLIGHT && self.order.precedes(earlier, actor, self.global)
    }

    #[cold]
    fn race(&self, earlier: Stamp, actor: Actor, at: usize) -> Fault {
        let (site, other) = (self.site, earlier.site);
        let [site, other] = [site, other].map(|id| self.program.sites[usize::from(id)]);
        let problem = if earlier.time == IN_FLIGHT { "unawaited copy" } else { "data race" };
        let (whose, why) = match self.global {
            _ if earlier.time == IN_FLIGHT => ("", ", with no `wait_copies` for its group between"),
            _ if other.touch == Touch::Copy => ("", ", with no barrier after its `wait_copies`"),
            true if earlier.time < self.order.cube_start => (" of another cube", ""),
            true => ("", ", with no `sync_storage` between"),
            false => ("", ", with no barrier for both between"),
        };
        let cause = format!(
            "{problem}: {actor} {} element {at} of {}, which {}{whose} {} at {}{why}",
            site.touch.verb(),
            self.array.description,
            earlier.actor,
            other.touch.verb(),
            other.location,
        );
        Fault::new(site.location, cause)
    }

    #[cold]
    fn uninitialised(&self, actor: Actor, at: usize) -> Fault {
        let site = self.program.sites[usize::from(self.site)];
        let (verb, memory) = (site.touch.verb(), &self.array.description);
        let cause = format!(
            "uninitialised read: {actor} {verb} element {at} of {memory}, which nothing has written"
        );
        Fault::new(site.location, cause)
    }
}
