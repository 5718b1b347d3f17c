//! The counters of an mbarrier.

use crate::fault::{Result, ensure};

const LIMIT: i64 = 1 << 20;

pub struct Mbarrier {
    count: i64,
    pending: i64,
    bytes: i64,
    /// How many phases have ended.
    pub phase: u64,
    /// Whether a thread waits for the current phase.
    pub awaited: bool,
}

impl Mbarrier {
    pub fn new(count: u32) -> Result<Self> {
        let count = i64::from(count);
        ensure!(
            (1..LIMIT).contains(&count),
            IllegalInstruction,
            "mbarrier count {count} is not in 1..2^20"
        );
        Ok(Self { count, pending: count, bytes: 0, phase: 0, awaited: false })
    }

    /// Counts `arrivals`, and changes the bytes that are still expected by `bytes`.
    pub fn update(&mut self, arrivals: i64, bytes: i64) -> Result<()> {
        ensure!(
            arrivals <= self.pending,
            IllegalInstruction,
            "{arrivals} more arrivals at an mbarrier that has {self}"
        );
        self.pending -= arrivals;
        self.bytes += bytes;
        ensure!(
            self.bytes.abs() < LIMIT,
            IllegalInstruction,
            "an mbarrier cannot expect {} bytes",
            self.bytes
        );
        if (self.pending, self.bytes) == (0, 0) {
            self.pending = self.count;
            self.phase += 1;
            self.awaited = false;
        }
        Ok(())
    }
}

impl std::fmt::Display for Mbarrier {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { pending, count, bytes, phase, .. } = self;
        write!(f, "{pending} of {count} arrivals and {bytes} bytes outstanding in phase {phase}")
    }
}
