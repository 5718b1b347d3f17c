//! The happens-before order of accesses. Time advances at each cube's start and each synchronisation.
//!
//! A cube's or a plane's barrier needs only its time. Everything else needs vector clocks, which only
//! kernels with pipeline steps pay for, or a record of releases, which only those with fences do.

use super::clocks::{Clocks, VectorClock};
use super::releases::{Release, Releases};
use super::{Actor, Fault, SiteId};
use crate::plane::planes;
use crate::program::Program;
use cubecl_ir::{Fence, Location};

/// An access. Time 0 means that there was none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub time: u32,
    pub actor: Actor,
    pub site: SiteId,
}

/// The times at which barriers released their units.
pub(crate) struct Order {
    pub now: u32,
    pub cube_start: u32,
    /// The last barrier of the whole cube for shared memory, and for global memory.
    shared_barrier: u32,
    global_barrier: u32,
    /// For each plane, the last barrier that all its units reached.
    plane_barriers: Vec<u32>,
    /// For each unit and each lane of its plane, the time before which the unit is ordered after
    /// that lane. Empty until only a part of a plane reaches a barrier.
    lane_clocks: Vec<u32>,
    clocks: Option<Clocks>,
    pub releases: Option<Releases>,
    units: usize,
    width: usize,
}

impl Order {
    pub(crate) fn new(program: &Program) -> Self {
        let (units, width) = (program.units, program.plane_width);
        Self {
            now: 0,
            cube_start: 0,
            shared_barrier: 0,
            global_barrier: 0,
            plane_barriers: vec![0; units.div_ceil(width) as usize],
            lane_clocks: Vec::new(),
            clocks: program.has_pipeline.then(|| Clocks::new(units, width)),
            releases: program.has_fences.then(|| Releases::new(units)),
            units: units as usize,
            width: width as usize,
        }
    }

    pub(crate) fn tick(&mut self) -> Result<u32, Fault> {
        let cause = "the launch has more cubes and barriers than the checker can count";
        self.now = self.now.checked_add(1).ok_or_else(|| Fault::new(Location::default(), cause))?;
        Ok(self.now)
    }

    pub(crate) fn start_cube(&mut self) -> Result<(), Fault> {
        self.clocks.iter_mut().for_each(Clocks::reset);
        self.releases.iter_mut().for_each(Releases::start_cube);
        self.cube_barrier(true)?;
        self.cube_start = self.now;
        Ok(())
    }

    pub(crate) fn cube_barrier(&mut self, orders_global: bool) -> Result<(), Fault> {
        self.shared_barrier = self.tick()?;
        self.clocks.iter_mut().for_each(Clocks::cube_barrier);
        if orders_global {
            self.global_barrier = self.now;
            self.releases.iter_mut().for_each(Releases::storage_barrier);
        }
        Ok(())
    }

    pub(crate) fn fence(&mut self, fence: Fence, active: &[u32]) -> Result<(), Fault> {
        let (time, cube, barrier) = (self.tick()?, self.cube_start, self.global_barrier);
        let Some(releases) = &mut self.releases else { return Ok(()) };
        for &unit in active {
            if fence.acquires() {
                releases.acquire(unit);
            }
            if fence.releases() {
                releases.release(Release { cube, barrier, unit, time });
            }
        }
        Ok(())
    }

    pub(crate) fn plane_barrier(&mut self, active: &[u32]) -> Result<(), Fault> {
        let (now, width) = (self.tick()?, self.width);
        for units in planes(active, width as u32) {
            self.clocks.iter_mut().for_each(|clocks| clocks.barrier(units, now));
            let plane = units[0] as usize / width;
            if units.len() == width.min(self.units - plane * width) {
                self.plane_barriers[plane] = now;
                continue;
            }
            self.lane_clocks.resize(self.units * width, 0);
            let mut joined = vec![0; width];
            for unit in units.iter().map(|&unit| unit as usize) {
                let clocks = &self.lane_clocks[unit * width..][..width];
                joined.iter_mut().zip(clocks).for_each(|(all, &own)| *all = own.max(*all));
                joined[unit % width] = now;
            }
            for &unit in units {
                self.lane_clocks[unit as usize * width..][..width].copy_from_slice(&joined);
            }
        }
        Ok(())
    }

    pub(crate) fn warpgroup_barrier(&mut self, units: &[u32]) -> Result<(), Fault> {
        let now = self.tick()?;
        self.clocks.iter_mut().for_each(|clocks| clocks.barrier(units, now));
        Ok(())
    }

    /// Orders `clock` after all that `actor` has done, and returns a stamp for the release itself.
    pub(crate) fn release(
        &mut self,
        actor: Actor,
        clock: &mut VectorClock,
    ) -> Result<Stamp, Fault> {
        let (stamp, now) = (Stamp { time: self.now, actor, site: 0 }, self.tick()?);
        self.clocks.iter().for_each(|clocks| clocks.release(actor, now, clock));
        Ok(stamp)
    }

    pub(crate) fn acquire(&mut self, units: &[u32], clock: &VectorClock) {
        self.clocks.iter_mut().for_each(|clocks| clocks.acquire(units, clock));
    }

    /// Orders `units` after the operations that an asynchronous `actor` started before `time`.
    pub(crate) fn retire(&mut self, units: &[u32], actor: Actor, time: u32) {
        self.clocks.iter_mut().for_each(|clocks| clocks.retire(units, actor, time));
    }

    pub(crate) fn proxy_fence(&mut self, active: &[u32]) -> Result<(), Fault> {
        let (now, barrier) = (self.tick()?, self.shared_barrier);
        for units in planes(active, self.width as u32) {
            self.clocks.iter_mut().for_each(|clocks| clocks.proxy_fence(units, now, barrier));
        }
        Ok(())
    }

    /// Whether a TMA store or a wgmma that `issuer` starts now sees the `write` to shared memory.
    pub(crate) fn is_fenced(&self, write: Stamp, issuer: Actor) -> bool {
        write.actor.is_async() || self.clocks.iter().any(|clocks| clocks.is_fenced(write, issuer))
    }

    #[inline]
    pub(crate) fn same_plane(&self, a: Actor, b: Actor) -> bool {
        a.shares_plane(b, self.width)
    }

    /// Whether `earlier` happens before what `actor`, a unit or a plane, does now.
    #[inline]
    pub(crate) fn precedes(&self, earlier: Stamp, actor: Actor, global: bool) -> bool {
        if global && earlier.time < self.cube_start {
            // Only fences order two cubes.
            return earlier.time == 0 || self.has_acquired(earlier, actor);
        }
        let barrier = if global { self.global_barrier } else { self.shared_barrier };
        // A barrier does not wait for asynchronous operations, but the end of a cube does.
        earlier.time < barrier && (!earlier.actor.is_async() || earlier.time < self.cube_start)
            || earlier.actor == actor
            || !global
                && self.same_plane(earlier.actor, actor)
                && self.plane_barrier_since(earlier, actor)
            || self.clocks.as_ref().is_some_and(|clocks| clocks.precedes(earlier, actor))
            || self.has_acquired(earlier, actor)
    }

    #[inline]
    fn has_acquired(&self, earlier: Stamp, actor: Actor) -> bool {
        self.releases.as_ref().is_some_and(|releases| releases.precedes(earlier, actor))
    }

    /// Whether a barrier lies between `earlier` and what the same actor does now.
    pub(crate) fn barrier_since(&self, earlier: Stamp, global: bool) -> bool {
        match global {
            true => earlier.time < self.global_barrier,
            false => {
                earlier.time < self.shared_barrier
                    || self.plane_barrier_since(earlier, earlier.actor)
                    || self.clocks.iter().any(|clocks| clocks.precedes(earlier, earlier.actor))
            }
        }
    }

    /// Whether `actor` has met `earlier`'s actor, which is of its plane, at a plane's barrier.
    #[inline]
    fn plane_barrier_since(&self, earlier: Stamp, actor: Actor) -> bool {
        let unit = actor.number();
        let lane = earlier.actor.number() & (self.width - 1);
        let clock = self.lane_clocks.get(unit * self.width + lane);
        earlier.time < self.plane_barriers[unit >> self.width.trailing_zeros()]
            || clock.is_some_and(|&clock| {
                earlier.time < clock && !actor.is_plane() && !earlier.actor.is_plane()
            })
    }
}
