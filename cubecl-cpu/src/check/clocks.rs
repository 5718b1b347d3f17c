//! Vector clocks, for the order that mbarriers, warpgroups and asynchronous operations make.

use super::actor::{Actor, Kind};
use super::order::Stamp;
use cubecl_ir::WARPGROUP_UNITS;
use std::rc::Rc;

/// A time for each actor, of which the missing ones are 0.
#[derive(Clone, Default)]
struct Times(Vec<u32>);

impl Times {
    fn get(&self, component: usize) -> u32 {
        self.0.get(component).copied().unwrap_or(0)
    }

    fn grow(&mut self, len: usize) {
        self.0.resize(self.0.len().max(len), 0);
    }

    fn raise(&mut self, component: usize, time: u32) {
        self.grow(component + 1);
        self.0[component] = self.0[component].max(time);
    }

    fn join(&mut self, other: &Self) {
        self.grow(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }
}

/// What a unit, or a phase of an mbarrier, is ordered after.
#[derive(Clone, Default)]
pub(crate) struct VectorClock {
    /// Each actor's accesses before this time.
    accesses: Times,
    /// A proxy fence that follows each unit's or plane's writes before this time.
    fenced: Times,
}

impl VectorClock {
    fn join(&mut self, other: &Self) {
        self.accesses.join(&other.accesses);
        self.fenced.join(&other.fenced);
    }
}

/// Where each actor's component is: units, planes, warpgroups, TMA stores and then mbarriers.
#[derive(Clone, Copy)]
struct Layout {
    /// The first component for each [`Kind`].
    starts: [usize; 5],
    plane_shift: u32,
}

impl Layout {
    fn component(self, actor: Actor) -> usize {
        let shift = if actor.is_plane() { self.plane_shift } else { 0 };
        self.starts[actor.kind() as usize] + (actor.number() >> shift)
    }

    /// Covers what `unit` has done before `now`, which includes its plane's matrix operations.
    fn raise_unit(self, times: &mut Times, unit: u32, now: u32) {
        for actor in [Actor::unit(unit), Actor::plane(unit)] {
            times.raise(self.component(actor), now);
        }
    }
}

/// Each unit's vector clock. Units that synchronise together share one allocation.
pub(crate) struct Clocks {
    of_units: Vec<Rc<VectorClock>>,
    layout: Layout,
}

impl Clocks {
    pub(crate) fn new(units: u32, width: u32) -> Self {
        let planes = units + units.div_ceil(width);
        let warpgroups = planes + units.div_ceil(WARPGROUP_UNITS);
        let starts = [0, units, planes, warpgroups, warpgroups + units].map(|at| at as usize);
        let (layout, zero) =
            (Layout { starts, plane_shift: width.trailing_zeros() }, Rc::default());
        Self { of_units: vec![zero; units as usize], layout }
    }

    pub(crate) fn reset(&mut self) {
        self.of_units.fill(Rc::default());
    }

    /// Whether `actor` is ordered after `earlier`. A plane has the clock of its first unit.
    #[inline(never)]
    pub(crate) fn precedes(&self, earlier: Stamp, actor: Actor) -> bool {
        earlier.time
            < self.of_units[actor.number()].accesses.get(self.layout.component(earlier.actor))
    }

    /// Whether `actor` is ordered after a proxy fence that follows the `write`.
    pub(crate) fn is_fenced(&self, write: Stamp, actor: Actor) -> bool {
        write.time < self.of_units[actor.number()].fenced.get(self.layout.component(write.actor))
    }

    /// Orders `clock` after what `actor` has done before `now`.
    pub(crate) fn release(&self, actor: Actor, now: u32, clock: &mut VectorClock) {
        if actor.is_async() {
            clock.accesses.raise(self.layout.component(actor), now);
        } else {
            clock.join(&self.of_units[actor.number()]);
            self.layout.raise_unit(&mut clock.accesses, actor.number() as u32, now);
        }
    }

    pub(crate) fn acquire(&mut self, units: &[u32], clock: &VectorClock) {
        self.update(units, |own| own.join(clock));
    }

    /// Orders `units` after the operations that an asynchronous `actor` started before `time`.
    pub(crate) fn retire(&mut self, units: &[u32], actor: Actor, time: u32) {
        let component = self.layout.component(actor);
        self.update(units, |own| own.accesses.raise(component, time));
    }

    /// Orders `units` after each other.
    pub(crate) fn barrier(&mut self, units: &[u32], now: u32) {
        let mut joined = joined(units.iter().map(|&unit| &self.of_units[unit as usize]));
        units.iter().for_each(|&unit| self.layout.raise_unit(&mut joined.accesses, unit, now));
        let joined = Rc::new(joined);
        units.iter().for_each(|&unit| self.of_units[unit as usize] = joined.clone());
    }

    /// Gives every unit what any has acquired. `Order` keeps the barrier's own time.
    pub(crate) fn cube_barrier(&mut self) {
        let joined = Rc::new(joined(self.of_units.iter()));
        self.of_units.fill(joined);
    }

    /// Fences the writes of `units`, and those that they are ordered after.
    pub(crate) fn proxy_fence(&mut self, units: &[u32], now: u32, cube_barrier: u32) {
        let layout = self.layout;
        self.update(units, |VectorClock { accesses, fenced }| {
            for component in 0..layout.starts[Kind::Wgmmas as usize] {
                fenced.raise(component, accesses.get(component).max(cube_barrier));
            }
            units.iter().for_each(|&unit| layout.raise_unit(fenced, unit, now));
        });
    }

    /// Changes each unit's clock, once for all the neighbours that share one.
    fn update(&mut self, mut units: &[u32], change: impl Fn(&mut VectorClock)) {
        while let Some(&first) = units.first() {
            let mut clock = self.of_units[first as usize].clone();
            let shares = |&&unit: &&u32| Rc::ptr_eq(&self.of_units[unit as usize], &clock);
            let sharing;
            (sharing, units) = units.split_at(units.iter().take_while(shares).count());
            change(Rc::make_mut(&mut clock));
            sharing.iter().for_each(|&unit| self.of_units[unit as usize] = clock.clone());
        }
    }
}

fn joined<'a>(clocks: impl Iterator<Item = &'a Rc<VectorClock>>) -> VectorClock {
    let (mut joined, mut previous) = (VectorClock::default(), None);
    for clock in clocks {
        if previous.replace(clock).is_none_or(|previous| !Rc::ptr_eq(previous, clock)) {
            joined.join(clock);
        }
    }
    joined
}
