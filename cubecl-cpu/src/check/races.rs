//! Finds data races and reads of uninitialised shared memory, from a short history of each scalar.
//!
//! An atomic is recorded as a load is, so it races only with a plain store. That lets a store to
//! part of a word, which is legalised to atomics, go on beside plain loads of the other parts.

use super::rules::{IN_FLIGHT, Rules};
use super::{Actor, Fault, Order, SiteId, Stamp};
use crate::program::Program;
use cubecl_ir::Space;
use std::ops::Range;

/// Scalars in one page of history. A launch pays only for the pages that it touches.
const PAGE: usize = 512;

/// How many more iterations a cube's loops may run once it has raced, since they may never end.
const ITERATIONS_AFTER_RACE: u32 = 100_000;

#[derive(Clone, Copy, Default)]
struct History {
    store: Stamp,
    /// Two unordered loads, from different cubes or planes where possible. If only barriers order
    /// accesses, a store that races with any load races with one of these.
    loads: [Stamp; 2],
    /// The time of the last store or atomic write.
    written: u32,
}

type Pages = Vec<Option<Box<[History; PAGE]>>>;

pub(crate) struct Checker<'a> {
    program: &'a Program,
    pub order: Order,
    /// For each memory.
    histories: Vec<Pages>,
    /// The first race. It is reported when the cube ends, because a kernel without traps reports a
    /// failed assertion only then, and that failure may have caused the race.
    race: Option<Fault>,
    iterations_after_race: u32,
}

impl<'a> Checker<'a> {
    pub(crate) fn new(program: &'a Program) -> Self {
        let order = Order::new(program);
        let histories = vec![Pages::new(); program.memories.len()];
        Self { program, order, histories, race: None, iterations_after_race: 0 }
    }

    /// Returns the race that the cube has had, if any.
    pub(crate) fn end_cube(&mut self) -> Result<(), Fault> {
        self.race.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub(crate) fn repeat_loop(&mut self) -> Result<(), Fault> {
        self.iterations_after_race += u32::from(self.race.is_some());
        if self.iterations_after_race > ITERATIONS_AFTER_RACE { self.end_cube() } else { Ok(()) }
    }

    /// Restamps one end of a copy with the current time, now that `actor` has waited for it.
    pub(crate) fn finish_copy(&mut self, actor: Actor, memory: usize, scalars: Range<usize>) {
        for at in scalars {
            let History { store, loads: [_, load], .. } = history(&mut self.histories[memory], at);
            for stamp in [store, load] {
                if stamp.time == IN_FLIGHT && stamp.actor == actor {
                    stamp.time = self.order.now;
                }
            }
        }
    }

    /// A checker for one instruction's accesses, or `None` if its memory is local or never stored to.
    pub(crate) fn watch(&mut self, memory: usize, site: SiteId) -> Option<Watch<'_>> {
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

pub(crate) struct Watch<'a> {
    rules: Rules<'a>,
    pages: &'a mut Pages,
    race: &'a mut Option<Fault>,
}

impl Watch<'_> {
    #[inline(always)]
    pub(crate) fn load(&mut self, actor: Actor, at: usize) -> Result<(), Fault> {
        self.atomic(actor, at, true, false)
    }

    /// With `needs_old` the scalar must be initialised. With `writes` it becomes initialised.
    #[inline(always)]
    pub(crate) fn atomic(
        &mut self,
        actor: Actor,
        at: usize,
        needs_old: bool,
        writes: bool,
    ) -> Result<(), Fault> {
        let (rules, history) = (&self.rules, history(self.pages, at));
        let (order, store) = (rules.order, history.store);
        // A matrix store and a matrix load may give an element to different units of the plane.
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
            || !second.actor.is_async()
                && order.same_plane(first.actor, second.actor)
                && !order.same_plane(first.actor, actor)
        {
            *second = rules.stamp(actor);
        }
        Ok(())
    }

    /// Starts one end of a copy, whose source is global and whose destination is shared.
    pub(crate) fn start_copy(&mut self, actor: Actor, at: usize) -> Result<(), Fault> {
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
    pub(crate) fn store(&mut self, actor: Actor, at: usize) {
        let (rules, history) = (&self.rules, history(self.pages, at));
        for earlier in [history.store, history.loads[0], history.loads[1]] {
            if !rules.precedes(earlier, actor) {
                self.race.get_or_insert_with(|| rules.race(earlier, actor, at));
            }
        }
        (history.store, history.written) = (rules.stamp(actor), rules.order.now);
    }

    /// Reads `scalars` for a TMA copy or a wgmma. Each of its `issuers` must see their last writes.
    pub(crate) fn async_load(
        &mut self,
        actor: Actor,
        issuers: &[Actor],
        mut scalars: impl Iterator<Item = usize>,
    ) -> Result<(), Fault> {
        let (rules, order) = (&self.rules, self.rules.order);
        // Neighbouring scalars usually have the same last write.
        let mut checked = Stamp::default();
        scalars.try_for_each(|at| {
            let History { store, loads, written } = history(self.pages, at);
            if !rules.global && *written < order.cube_start {
                return Err(rules.uninitialised(actor, at));
            }
            if std::mem::replace(&mut checked, *store) != *store {
                let needs_fence = !rules.global && store.time >= order.cube_start;
                for &issuer in issuers {
                    if !rules.precedes_issue(*store, issuer) {
                        self.race.get_or_insert_with(|| rules.race(*store, actor, at));
                    } else if needs_fence && !order.is_fenced(*store, issuer) {
                        self.race.get_or_insert_with(|| rules.unfenced(*store, actor, at));
                    }
                }
            }
            let own =
                loads.iter().position(|load| load.actor == actor && load.time >= order.cube_start);
            let slot =
                own.or_else(|| loads.iter().position(|&load| rules.precedes(load, issuers[0])));
            loads[slot.unwrap_or(usize::from(loads[0].actor.is_async()))] = rules.stamp(actor);
            Ok(())
        })
    }

    /// Writes `scalars` for a TMA copy that `issuer` starts.
    pub(crate) fn async_store(
        &mut self,
        actor: Actor,
        issuer: Actor,
        scalars: impl Iterator<Item = usize>,
    ) {
        let rules = &self.rules;
        scalars.for_each(|at| {
            let history = history(self.pages, at);
            for earlier in [history.store, history.loads[0], history.loads[1]] {
                if !rules.precedes_issue(earlier, issuer) {
                    self.race.get_or_insert_with(|| rules.race(earlier, actor, at));
                }
            }
            (history.store, history.written) = (rules.stamp(actor), rules.order.now);
        });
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
