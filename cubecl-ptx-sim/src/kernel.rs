//! A decoded kernel.

use std::ops::Range;

use crate::chip::Chip;
use crate::fault::Result;
use crate::machine::{Context, Mask, Reg, Special};
use crate::ptx::syntax::Bounds;

/// Runs one instruction for the given lanes of a warp.
pub(crate) type Action = Box<dyn Fn(&mut Context, Mask) -> Result<Flow> + Send + Sync>;

/// An index into [`Kernel::labels`].
#[derive(Clone, Copy)]
pub(crate) struct Label(pub u32);

/// Where the lanes go after an instruction.
#[derive(Clone, Copy)]
pub(crate) enum Flow {
    Next,
    /// As `Next`, but the instruction looked for a change made by someone else.
    Poll,
    /// As `Next`, but the lanes have slept, so their turn is over.
    Woken,
    /// These lanes jump; any others run the instruction again.
    Jump(Mask, Label),
    /// These lanes try again later; any others go on.
    Wait(Mask),
    Exit,
}

/// How an instruction may meet what another kernel does to global memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    None,
    /// With a global address, or a generic one.
    Global,
    /// By a load that `ptxas` takes to have the same result wherever it stands.
    Noncoherent,
}

pub(crate) struct Instruction {
    pub action: Action,
    /// The predicate, and whether it is negated.
    pub guard: Option<(Reg, bool)>,
    /// Those that it reads or writes.
    pub registers: Vec<Reg>,
    pub reach: Reach,
    /// The line number and the text, for reports.
    pub quote: String,
}

#[derive(Default)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) target: u32,
    pub(crate) bounds: Bounds,
    pub(crate) code: Vec<Instruction>,
    /// Of two diverged groups of lanes, the one whose instruction ranks lower runs first.
    pub(crate) ranks: Vec<u32>,
    pub(crate) labels: Vec<usize>,
    /// Each register's first value. Literals and addresses are registers that nothing writes.
    pub(crate) registers: Vec<u64>,
    pub(crate) specials: Vec<(Reg, Special)>,
    pub(crate) parameters: Vec<Range<usize>>,
    pub(crate) local_bytes: u32,
    /// Includes the padding before dynamic shared memory.
    pub(crate) static_shared: u32,
    /// Whether its module has global variables, such as the maths library's tables.
    pub(crate) has_globals: bool,
}

impl Kernel {
    pub(crate) fn max_threads(&self) -> u32 {
        let block = self.bounds.block.or(self.bounds.max_block);
        let threads =
            block.map_or(u32::MAX, |sizes| sizes.into_iter().fold(1, u32::saturating_mul));
        threads.clamp(1, Chip::MAX_THREADS)
    }

    /// The most registers per thread that the launch bounds leave room for.
    pub(crate) fn register_budget(&self) -> u32 {
        let blocks = self.bounds.min_resident_blocks.unwrap_or(1).max(1);
        let share = Chip::REGISTERS / self.max_threads().next_multiple_of(128) / blocks;
        (share & !7).min(self.bounds.max_registers.unwrap_or(255))
    }
}
