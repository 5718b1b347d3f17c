//! The chips that the simulator poses as.

use crate::fault::{Fault, fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chip {
    /// The compute capability: 90 for sm_90.
    pub sm: u32,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub blocks_per_multiprocessor: u32,
    /// Shared bytes per block, for a kernel that opts in.
    pub max_shared: u32,
    /// Shared bytes per block that the system keeps for itself.
    pub reserved_shared: u32,
    pub l2_bytes: u32,
}

impl Chip {
    /// A T4.
    pub const SM_75: Self = Self {
        sm: 75,
        multiprocessors: 40,
        threads_per_multiprocessor: 1024,
        blocks_per_multiprocessor: 16,
        max_shared: 64 << 10,
        reserved_shared: 0,
        l2_bytes: 4 << 20,
    };
    /// An A100.
    pub const SM_80: Self = Self {
        sm: 80,
        multiprocessors: 108,
        threads_per_multiprocessor: 2048,
        blocks_per_multiprocessor: 32,
        max_shared: 163 << 10,
        reserved_shared: 1024,
        l2_bytes: 40 << 20,
    };
    /// An H100.
    pub const SM_90: Self = Self {
        sm: 90,
        multiprocessors: 132,
        max_shared: 227 << 10,
        l2_bytes: 50 << 20,
        ..Self::SM_80
    };

    /// Far less than the real cards have, because all of it is the host's memory.
    pub const MEMORY_BYTES: usize = 2 << 30;
    pub const DEFAULT_SHARED: u32 = 48 << 10;
    pub const MAX_THREADS: u32 = 1024;
    pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
    pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
    pub const MAX_CLUSTER: u32 = 8;
    pub const MAX_LOCAL: u32 = 512 << 10;
    pub const MAX_PARAMETER_BYTES: u32 = 32764;
    pub const REGISTERS: u32 = 65536;
}

impl std::str::FromStr for Chip {
    type Err = Fault;

    fn from_str(name: &str) -> Result<Self, Fault> {
        [Self::SM_75, Self::SM_80, Self::SM_90]
            .into_iter()
            .find(|chip| name == format!("sm_{}", chip.sm))
            .ok_or_else(|| fault!(InvalidValue, "`{name}` is not sm_75, sm_80 or sm_90"))
    }
}
