//! The operations that pipelines are built from: asynchronous copies, TMA and `wgmma`, and the
//! waits for them.
//!
//! Passes neither move nor remove these, and know no more of one than what it names. So they share
//! one shape, and [`Step`] says what each takes.

use crate::{Capabilities, Elem, MatrixId, MemoryId, Value};

/// Units in a warpgroup.
pub const WARPGROUP_UNITS: u32 = 128;
/// Rows in a warpgroup's matrix.
pub const WARPGROUP_ROWS: u32 = 64;

/// A [`Step`] and what it works on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PipelineOp {
    /// What it does.
    pub step: Step,
    /// Memories, each with a position of the index type. Unless `step` says otherwise, they are
    /// shared and the positions count scalars. A barrier is a `u64`.
    pub places: Vec<(MemoryId, Value)>,
    /// Scalars.
    pub operands: Vec<Value>,
    /// A `wgmma`'s accumulator, of shape `[64, n, 0]`.
    pub accumulator: Option<MatrixId>,
    /// A `wgmma`'s left operand, if that is in registers: each plane's 16 rows.
    pub lhs: Option<MatrixId>,
}

/// What a [`PipelineOp`] does. Only `GetAccumulator` and `TryPhase` have a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Starts to fill the first place from the second, which is global, or with zeros if the `bool`
    /// is false. Positions count items of this many scalars.
    Copy(u32),
    /// Closes the unit's group of copies.
    CommitCopies,
    /// Waits until at most this many of the unit's newest groups are unfinished.
    WaitCopies(u32),

    /// Makes each phase of the barrier take the `u32` number of arrivals.
    InitBarrier,
    /// Arrives at the barrier.
    Arrive,
    /// Arrives, and makes the phase wait for the `u32` number of bytes too.
    ArriveExpecting,
    /// Arrives at the barrier's counterpart in the cube at a `u32` position in the cluster.
    ArriveInCube,
    /// Waits until the barrier's current phase has a parity other than the `u32`.
    WaitPhase,
    /// The same, for about as many nanoseconds as a second `u32` says. Gives whether it has.
    TryPhase,

    /// Starts to fill the first place from a [`TensorMap`]'s tile at `i32` coordinates, innermost
    /// first. The bytes count towards the barrier at the second place.
    TmaLoad {
        /// The position in [`Kernel::tensor_maps`](crate::Kernel::tensor_maps).
        map: u32,
        /// Whether that happens in every cube of the cluster.
        multicast: bool,
    },
    /// Starts to write the place to this tensor map's tile at `i32` coordinates.
    TmaStore(u32),
    /// Closes the unit's group of TMA stores.
    CommitStores,
    /// Waits until at most this many of the unit's newest groups still read shared memory.
    WaitStores(u32),
    /// A proxy fence: lets later TMA stores and `wgmma`s see the unit's writes to shared memory.
    ProxyFence,

    /// Waits for every unit of the cluster.
    SyncCluster,
    /// Waits for every unit of the warpgroup.
    SyncWarpgroup,
    /// Lowers each of the warpgroup's units to this many registers.
    ReleaseRegisters(u32),
    /// Raises each of the warpgroup's units to this many registers.
    AcquireRegisters(u32),
    /// Stops the plane if all of it is here, and the `bool` is true in any unit. The cube's other
    /// planes stop at their next cube or warpgroup barrier. It ends when nothing is in flight.
    /// No `wgmma` is uncommitted here, or at those barriers.
    Stop,

    /// Reads this one of the unit's elements of the accumulator.
    GetAccumulator(u32),
    /// Replaces this one of the unit's elements of the accumulator with the operand.
    SetAccumulator(u32),
    /// Orders the unit's accesses to the accumulator before the `wgmma`s that follow.
    WgmmaFence,
    /// Starts to add the product of two swizzled places, 32 bytes deep, to the accumulator, or to zero
    /// if the `bool` is false. With a [`PipelineOp::lhs`], the one place is the right operand.
    Wgmma {
        /// The operands' type.
        input: Elem,
        /// For each operand, `None` if it is K-major. An MN-major one is in slabs as wide as its
        /// swizzle, and this is the bytes from one to the next: the leading dimension's offset.
        slabs: [Option<u32>; 2],
    },
    /// Closes the warpgroup's group of `wgmma`s.
    WgmmaCommit,
    /// Waits until at most this many of the newest groups are unfinished.
    WgmmaWait(u32),
}

impl Step {
    /// The capability that it needs, by name, if `device` lacks that.
    pub(crate) fn missing(self, device: &Capabilities) -> Option<&'static str> {
        use Step::*;
        let (name, present) = match self {
            Copy(_) | CommitCopies | WaitCopies(_) => return None,
            InitBarrier | Arrive | ArriveExpecting | WaitPhase | TryPhase => {
                ("barriers", device.barriers)
            }
            Stop => ("barriers that vote", device.barrier_votes),
            ArriveInCube | SyncCluster => ("clusters", device.max_cluster > 1),
            TmaLoad { .. } | TmaStore(_) | CommitStores | WaitStores(_) | ProxyFence => {
                ("tensor maps", device.tensor_maps)
            }
            _ => ("warpgroups", device.warpgroups),
        };
        (!present).then_some(name)
    }
}

/// A buffer as TMA sees it: a tensor that is moved a tile at a time, and that reads as
/// zeros past its edges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The buffer's position among the launch's.
    pub binding: u32,
    /// The elements' type.
    pub elem: Elem,
    /// A tile's length along each axis, innermost first.
    pub tile: Vec<u32>,
    /// The [`Memory::swizzle`](crate::Memory::swizzle) of the tiles in shared memory.
    pub swizzle: u32,
    /// Where the parameter words describe the tensor: its offset in bytes, then each axis's length
    /// and its stride in bytes, innermost first. Each number is two words, low first.
    pub first_word: u32,
}
