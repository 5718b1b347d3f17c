//! Which accesses come before which. Time advances at each cube's start and at each barrier.

use super::{Fault, SiteId};
use crate::plane::planes;
use cubecl_ir::Location;
use std::fmt;

/// Who makes an access: a unit, or for a matrix the whole plane that starts at a unit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Actor(u16);

impl Actor {
    const PLANE: u16 = 1 << 15;

    pub fn unit(unit: u32) -> Self {
        Self(unit as u16)
    }

    pub fn plane(first_unit: u32) -> Self {
        Self(first_unit as u16 | Self::PLANE)
    }

    pub fn is_plane(self) -> bool {
        self.0 & Self::PLANE != 0
    }

    fn first_unit(self) -> usize {
        usize::from(self.0 & !Self::PLANE)
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = if self.is_plane() { "the plane of " } else { "" };
        write!(f, "{whole}unit {}", self.first_unit())
    }
}

/// An access. At time 0 it stands for none.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub time: u32,
    pub actor: Actor,
    pub site: SiteId,
}

/// The times at which barriers released their units.
pub struct Order {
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
    units: usize,
    width: usize,
}

impl Order {
    pub fn new(units: u32, width: u32) -> Self {
        Self {
            now: 0,
            cube_start: 0,
            shared_barrier: 0,
            global_barrier: 0,
            plane_barriers: vec![0; units.div_ceil(width) as usize],
            lane_clocks: Vec::new(),
            units: units as usize,
            width: width as usize,
        }
    }

    fn tick(&mut self) -> Result<u32, Fault> {
        let cause = "the launch has more cubes and barriers than the checker can count";
        self.now = self.now.checked_add(1).ok_or_else(|| Fault::new(Location::default(), cause))?;
        Ok(self.now)
    }

    pub fn start_cube(&mut self) -> Result<(), Fault> {
        self.cube_barrier(true)?;
        self.cube_start = self.now;
        Ok(())
    }

    pub fn cube_barrier(&mut self, orders_global: bool) -> Result<(), Fault> {
        self.shared_barrier = self.tick()?;
        if orders_global {
            self.global_barrier = self.now;
        }
        Ok(())
    }

    pub fn plane_barrier(&mut self, active: &[u32]) -> Result<(), Fault> {
        let (now, width) = (self.tick()?, self.width);
        for units in planes(active, width as u32) {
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

    #[inline]
    pub fn same_plane(&self, a: Actor, b: Actor) -> bool {
        a.first_unit() ^ b.first_unit() < self.width
    }

    /// Whether `earlier` is sure to be over before what `actor` does now.
    #[inline]
    pub fn precedes(&self, earlier: Stamp, actor: Actor, global: bool) -> bool {
        if global {
            // Nothing orders two cubes.
            return match earlier.time < self.cube_start {
                true => earlier.time == 0,
                false => earlier.time < self.global_barrier || earlier.actor == actor,
            };
        }
        earlier.time < self.shared_barrier
            || self.same_plane(earlier.actor, actor)
                && (earlier.actor == actor || self.plane_barrier_since(earlier, actor))
    }

    /// Whether a barrier lies between `earlier` and what the same actor does now.
    pub fn barrier_since(&self, earlier: Stamp, global: bool) -> bool {
        match global {
            true => earlier.time < self.global_barrier,
            false => {
                earlier.time < self.shared_barrier
                    || self.plane_barrier_since(earlier, earlier.actor)
            }
        }
    }

    /// Whether `actor` has met `earlier`'s actor, which is of its plane, at a plane's barrier.
    #[inline]
    fn plane_barrier_since(&self, earlier: Stamp, actor: Actor) -> bool {
        let unit = actor.first_unit();
        let lane = earlier.actor.first_unit() & (self.width - 1);
        let clock = self.lane_clocks.get(unit * self.width + lane);
        earlier.time < self.plane_barriers[unit >> self.width.trailing_zeros()]
            || clock.is_some_and(|&clock| {
                earlier.time < clock && !actor.is_plane() && !earlier.actor.is_plane()
            })
    }
}
