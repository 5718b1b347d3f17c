//! A warp: its registers, and where its lanes are in the code.

use super::POISON;
use super::barrier::Rendezvous;
use crate::fault::{Result, ensure};
use crate::kernel::Kernel;

pub const LANES: usize = 32;
pub const ALL_LANES: Mask = Mask::MAX;

/// A bit for each lane.
pub type Mask = u32;
/// One register in every lane. A predicate is bit 0.
pub type Row = [u64; LANES];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reg(pub u32);

impl Reg {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[inline]
pub fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Runs `step` for each lane, and blames that lane for a fault.
#[inline]
pub fn each_lane(mask: Mask, mut step: impl FnMut(usize) -> Result<()>) -> Result<()> {
    for lane in lanes_of(mask) {
        step(lane).map_err(|fault| fault.in_lane(lane))?;
    }
    Ok(())
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
pub struct Path {
    pub pc: usize,
    pub lanes: Mask,
    /// Set for the rest of the warp's turn.
    pub paused: bool,
}

/// Which registers the warp's `wgmma`s own.
#[derive(Default)]
pub struct Ownership {
    /// For each register, how many groups must finish before it is free. Empty until needed.
    pub until: Vec<u64>,
    pub latest: u64,
    pub finished: u64,
    pub fenced: bool,
}

pub struct Warp {
    /// The block's rank in its cluster.
    pub rank: usize,
    /// The warp's place in its block.
    pub index: usize,
    registers: Vec<Row>,
    /// One frame after another, by lane.
    pub local: Vec<u8>,
    pub paths: Vec<Path>,
    pub barrier: Rendezvous,
    /// When the warp last passed a barrier, by the clock of shared memory.
    pub synced_at: u32,
    pub wgmma: Ownership,
    pub register_limit: u32,
    /// In a dependent launch, the lanes that have not waited for the kernel ahead.
    pub early: Mask,
}

impl Warp {
    pub fn new(kernel: &Kernel, rank: usize, index: usize) -> Self {
        Self {
            rank,
            index,
            registers: kernel.registers.iter().map(|&value| [value; LANES]).collect(),
            local: vec![0; kernel.local_bytes as usize * LANES],
            paths: Vec::new(),
            barrier: Rendezvous::default(),
            synced_at: 0,
            wgmma: Ownership::default(),
            register_limit: 0,
            early: 0,
        }
    }

    /// Starts the kernel again, for a new block. Registers keep their stale values.
    pub fn restart(&mut self, kernel: &Kernel, lanes: Mask) {
        self.local.fill(POISON as u8);
        self.place(0, lanes, false);
        self.barrier = Rendezvous::default();
        self.synced_at = 0;
        self.wgmma = Ownership::default();
        self.register_limit = kernel.register_budget();
    }

    #[inline]
    pub fn thread(&self, lane: usize) -> usize {
        self.index * LANES + lane
    }

    /// Puts `lanes` at `pc`, together with any that are there already.
    #[inline]
    pub fn place(&mut self, pc: usize, lanes: Mask, paused: bool) {
        if lanes == 0 {
            return;
        }
        match self.paths.iter_mut().find(|path| path.pc == pc) {
            Some(path) => *path = Path { pc, lanes: path.lanes | lanes, paused },
            None => self.paths.push(Path { pc, lanes, paused }),
        }
    }

    /// The lanes in which `predicate` is true.
    #[inline]
    pub fn truth(&self, predicate: Reg) -> Mask {
        let row = &self[predicate];
        (0..LANES).fold(0, |mask, lane| mask | (row[lane] as Mask & 1) << lane)
    }

    #[inline]
    pub fn assign(&mut self, register: Reg, lanes: Mask, values: &Row) {
        let row = &mut self[register];
        match lanes {
            ALL_LANES => *row = *values,
            _ => lanes_of(lanes).for_each(|lane| row[lane] = values[lane]),
        }
    }

    /// Gives `registers` to `wgmma` until `groups` groups have finished.
    pub fn lend(&mut self, registers: &[Reg], groups: u64) {
        self.wgmma.until.resize(self.registers.len(), 0);
        self.wgmma.latest = groups;
        for register in registers {
            self.wgmma.until[register.index()] = groups;
        }
    }

    #[inline]
    pub fn check_ownership(&self, registers: &[Reg]) -> Result<()> {
        let Ownership { until, latest, finished, .. } = &self.wgmma;
        if latest <= finished {
            return Ok(());
        }
        // Even a move counts: ptxas usually merges its two sides, but has been seen to copy too early.
        let touched = registers.iter().any(|register| until[register.index()] > *finished);
        ensure!(
            !touched,
            InFlight,
            "an accumulator or operand register is touched while its wgmma is in flight"
        );
        Ok(())
    }
}

impl std::ops::Index<Reg> for Warp {
    type Output = Row;

    #[inline]
    fn index(&self, register: Reg) -> &Row {
        &self.registers[register.index()]
    }
}

impl std::ops::IndexMut<Reg> for Warp {
    #[inline]
    fn index_mut(&mut self, register: Reg) -> &mut Row {
        &mut self.registers[register.index()]
    }
}
