//! The barriers behind `bar.sync`, `bar.warp.sync` and `barrier.cluster`.
//!
//! Lanes may arrive apart and at different instructions, and lanes that have exited count as
//! present, so everything is kept as a mask per warp.

use super::Mask;
use crate::fault::{Result, ensure};

#[derive(Clone, Copy, Default)]
struct Attendance {
    /// Here, but the rest of their warp is not.
    gathering: Mask,
    /// Here with their whole warp.
    waiting: Mask,
    released: Mask,
}

/// The predicates that came with the arrivals, for `bar.red`.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub ayes: u32,
    pub noes: u32,
}

pub struct Barrier {
    warps: Vec<Attendance>,
    arrived_warps: u32,
    /// The thread count that this round's first warp named, if it named one.
    expected: Option<u32>,
    tally: Tally,
    pub last_tally: Tally,
}

/// Lanes of one warp that come to a barrier.
pub struct Visit {
    pub warp: usize,
    pub lanes: Mask,
    /// The lanes whose predicate is true.
    pub ayes: Mask,
    /// How many threads take part, if not all.
    pub threads: Option<u32>,
    pub waits: bool,
}

impl Barrier {
    pub fn new(warps: usize) -> Self {
        Self {
            warps: vec![Attendance::default(); warps],
            arrived_warps: 0,
            expected: None,
            tally: Tally::default(),
            last_tally: Tally::default(),
        }
    }

    /// Returns the lanes that must come again. `live` has the running lanes of each warp.
    pub fn visit(&mut self, visit: Visit, live: &[Mask]) -> Result<Mask> {
        let Visit { warp, lanes, ayes, threads, waits } = visit;
        let own = &mut self.warps[warp];
        let fresh = lanes & !(own.gathering | own.waiting | own.released);
        own.gathering |= fresh;
        self.tally.ayes += (fresh & ayes).count_ones();
        self.tally.noes += (fresh & !ayes).count_ones();
        if own.gathering != 0 && live[warp] & !own.gathering == 0 {
            ensure!(
                self.arrived_warps == 0 || self.expected == threads,
                IllegalInstruction,
                "warps disagree on how many threads this barrier takes"
            );
            let gathered = std::mem::take(&mut own.gathering);
            own.waiting = if waits { gathered } else { 0 };
            self.expected = threads;
            self.arrived_warps += 1;
        }
        let everyone = || live.iter().filter(|&&lanes| lanes != 0).count() as u32;
        if self.arrived_warps >= self.expected.map_or_else(everyone, |threads| threads / 32) {
            for attendance in &mut self.warps {
                attendance.released |= std::mem::take(&mut attendance.waiting);
            }
            self.arrived_warps = 0;
            self.last_tally = std::mem::take(&mut self.tally);
        }
        let released = &mut self.warps[warp].released;
        let held = if waits { lanes & !*released } else { 0 };
        *released &= !lanes;
        Ok(held)
    }
}

/// A barrier whose arrival and wait are separate steps, for one warp's lanes.
#[derive(Clone, Copy, Default)]
pub struct Rendezvous {
    pub arrived: Mask,
    pub released: Mask,
}

impl Rendezvous {
    pub fn release(&mut self, lanes: Mask) {
        self.released |= self.arrived & lanes;
        self.arrived &= !lanes;
    }

    /// Lets the released among `lanes` through, and returns the others.
    pub fn pass(&mut self, lanes: Mask) -> Mask {
        let held = lanes & !self.released;
        self.released &= !lanes;
        held
    }
}
