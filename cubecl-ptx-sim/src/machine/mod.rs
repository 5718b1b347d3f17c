//! The state of a running kernel, and the scheduler that advances it.
//!
//! Clusters run one after another; a launch without clusters has one block in each. Within a
//! cluster, warps take turns in a seeded order. An instruction that has to wait is simply run
//! again on its warp's next turn.

mod barrier;
mod block;
mod context;
mod global;
mod mbarrier;
mod scheduler;
mod shared;
mod special;
mod transfer;
mod warp;

pub use barrier::Visit;
pub use block::{Block, Cluster};
pub use context::{Context, Place, Space};
pub use global::GlobalMemory;
pub use scheduler::run;
pub use shared::{CHUNK, SHARED_BASE, swizzle};
pub use special::Special;
pub use transfer::{Arrival, BulkStore, Cargo, Combine, Copy};
pub use warp::{ALL_LANES, LANES, Mask, Reg, Row, Warp, each_lane, lanes_of};

/// What fresh memory and registers hold: a NaN in every float format.
pub const POISON: u64 = u64::MAX;
