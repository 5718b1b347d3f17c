//! The order that fences and atomics make, within a cube or between two.
//!
//! A release fence makes a set of accesses, which the unit's atomic writes carry to the units that read
//! them, and an acquire fence orders such a unit after those. A vector clock would need a time for every
//! unit of the grid, so the sets are nodes of a graph, and only the last one asked about is spelt out.

use super::{Actor, Stamp};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

/// What a fence releases: its unit's accesses before `time`, and its cube's before `barrier`.
#[derive(Clone, Copy)]
pub(crate) struct Release {
    /// The time at which the cube started.
    pub cube: u32,
    pub barrier: u32,
    pub unit: u32,
    pub time: u32,
}

/// A position among the nodes. The first is the empty set.
type Set = usize;

/// The union of two earlier sets, and perhaps a release.
#[derive(Clone, Copy, Default)]
struct Node {
    parts: [Set; 2],
    release: Option<Release>,
}

#[derive(Clone, Copy, Default)]
struct Unit {
    /// What it is ordered after.
    acquired: Set,
    /// What its atomics have read since it last acquired.
    seen: Set,
    /// What its atomic writes carry.
    released: Set,
}

/// The releases of one set.
#[derive(Default)]
struct Contents {
    set: Set,
    nodes: HashSet<Set>,
    /// The latest barrier of each cube.
    barriers: BTreeMap<u32, u32>,
    /// The latest release of each unit of each cube.
    times: HashMap<(u32, Actor), u32>,
}

pub(crate) struct Releases {
    nodes: Vec<Node>,
    units: Vec<Unit>,
    /// What each scalar carries, by its memory and its position.
    scalars: HashMap<(usize, usize), Set>,
    contents: RefCell<Contents>,
}

impl Releases {
    pub(crate) fn new(units: u32) -> Self {
        let (nodes, units) = (vec![Node::default()], vec![Unit::default(); units as usize]);
        Self { nodes, units, scalars: HashMap::new(), contents: RefCell::default() }
    }

    pub(crate) fn start_cube(&mut self) {
        self.units.fill(Unit::default());
    }

    /// Gives every unit what any has acquired.
    pub(crate) fn storage_barrier(&mut self) {
        let all = (0..self.units.len()).fold(0, |all, at| self.union(all, self.units[at].acquired));
        self.units.iter_mut().for_each(|unit| unit.acquired = all);
    }

    pub(crate) fn acquire(&mut self, unit: u32) {
        let Unit { acquired, seen, released } = self.units[unit as usize];
        self.units[unit as usize] =
            Unit { acquired: self.union(acquired, seen), seen: 0, released };
    }

    pub(crate) fn release(&mut self, release: Release) {
        let unit = &mut self.units[release.unit as usize];
        unit.released = self.nodes.len();
        self.nodes.push(Node { parts: [unit.acquired, 0], release: Some(release) });
    }

    /// An atomic that both reads and writes passes on what the scalar carried. A store does not.
    pub(crate) fn atomic(&mut self, unit: u32, scalar: (usize, usize), reads: bool, writes: bool) {
        let Unit { seen, released, .. } = self.units[unit as usize];
        let read = self.scalars.get(&scalar).copied().filter(|_| reads).unwrap_or(0);
        self.units[unit as usize].seen = self.union(seen, read);
        if writes {
            let carried = self.union(read, released);
            self.scalars.insert(scalar, carried);
        }
    }

    /// Whether `actor` has acquired `earlier`. A plane has what its first unit has.
    #[inline(never)]
    pub(crate) fn precedes(&self, earlier: Stamp, actor: Actor) -> bool {
        let set = self.units[actor.number()].acquired;
        if set == 0 || earlier.actor.is_async() {
            return false;
        }
        let mut contents = self.contents.borrow_mut();
        // Along a chain of atomics, each set holds the one before.
        if !contents.grow(set, &self.nodes) {
            *contents = Contents::default();
            contents.grow(set, &self.nodes);
        }
        // If the access's own cube is absent, this one ended before the access.
        contents.barriers.range(..=earlier.time).next_back().is_some_and(|(&cube, &barrier)| {
            let released = contents.times.get(&(cube, earlier.actor));
            earlier.time < barrier || released.is_some_and(|&time| earlier.time < time)
        })
    }

    fn union(&mut self, a: Set, b: Set) -> Set {
        let (earlier, later) = (a.min(b), a.max(b));
        if earlier == 0 || a == b || self.nodes[later].parts.contains(&earlier) {
            return later;
        }
        self.nodes.push(Node { parts: [a, b], release: None });
        self.nodes.len() - 1
    }
}

impl Contents {
    /// Adds the releases of `set`, and says whether that holds all which were here before.
    fn grow(&mut self, set: Set, nodes: &[Node]) -> bool {
        let before = std::mem::replace(&mut self.set, set);
        if before == set {
            return true;
        }
        let (mut holds_all, mut pending) = (before == 0, vec![set]);
        while let Some(at) = pending.pop() {
            holds_all |= at == before;
            if !self.nodes.insert(at) {
                continue;
            }
            pending.extend(nodes[at].parts);
            if let Some(Release { cube, barrier, unit, time }) = nodes[at].release {
                let latest = self.barriers.entry(cube).or_default();
                *latest = barrier.max(*latest);
                let latest = self.times.entry((cube, Actor::unit(unit))).or_default();
                *latest = time.max(*latest);
            }
        }
        holds_all
    }
}
