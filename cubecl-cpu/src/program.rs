//! A kernel as the interpreter runs it: values are registers, and operations are chosen by type.

use crate::check::{Site, SiteId};
use crate::lanewise::Loop;
use crate::registers::Reg;
use cubecl_ir::{
    Axis, Barrier, BinaryOp, CompareOp, Elem, FaultSite, Fence, Location, Matrix, MatrixId,
    Reduction, Space, TensorMap, UnaryOp,
};
use std::sync::Arc;

pub(crate) const MAX_UNITS: u32 = 1024;

/// A decoded kernel.
pub(crate) struct Program {
    pub name: String,
    pub units: u32,
    pub plane_width: u32,
    pub reports_faults: bool,
    /// Whether it has a [`PipelineStep`], and so needs vector clocks.
    pub has_pipeline: bool,
    /// Whether it waits at an mbarrier, and so needs the scheduler.
    pub has_waits: bool,
    /// Whether it has a fence, so that its atomics may order other accesses.
    pub has_fences: bool,
    /// Rows of registers, of which the first `slot_rows` hold the slots.
    pub rows: u32,
    pub slot_rows: u32,
    /// How deeply blocks and loops nest.
    pub depth: usize,
    pub memories: Vec<Array>,
    pub matrices: Vec<Matrix>,
    pub sites: Vec<Site>,
    pub body: Vec<Step>,
}

impl Program {
    pub(crate) fn location(&self, site: SiteId) -> Location {
        self.sites[usize::from(site)].location
    }
}

/// A memory's declaration, and what the body does to it.
pub(crate) struct Array {
    pub space: Space,
    pub elem: Elem,
    /// How a message refers to it.
    pub description: String,
    pub accessed: bool,
    /// Whether it has a store that is not atomic.
    pub stored: bool,
}

/// What the active units do next.
pub(crate) enum Step {
    /// A tight loop over rows. It may run for idle units too, whose values nothing reads.
    Lanewise(Loop, Reg, [Reg; 3]),
    Eval(Scalar, Reg, [Reg; 3]),
    Splat(Reg, Uniform),
    /// Gives each unit its entry of the table.
    Table(Reg, Arc<[u32]>),
    Set(Reg, Reg),
    Load(Box<Load>),
    Store(Box<Access>, Box<[Reg]>),
    Atomic(Box<Atomic>),
    Copy(Box<Transfer>),
    CommitCopies,
    WaitCopies(u32),
    Pipeline(Box<PipelineStep>, Location),
    Plane(Exchange, Box<[Reg]>),
    Barrier(Barrier, Location),
    Fence(Fence),
    Matrix(Box<MatrixStep>, Location),
    /// A bounds check also has its index and its length.
    Assert(Reg, FaultSite, Option<Box<[Reg; 2]>>),
    If(Reg, Box<[Step]>, Box<[Step]>),
    /// A block or a loop, with how many others enclose it.
    Scope {
        depth: usize,
        /// A loop's line.
        repeats: Option<Location>,
        body: Box<[Step]>,
    },
    /// Leaves the scope at this depth.
    Break(usize),
}

/// An operation that `cubecl_ir::eval` computes one unit at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scalar {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(CompareOp),
    Fma,
    Dp4a,
    Cast,
}

/// A word that all the units of a cube share.
#[derive(Clone, Copy)]
pub(crate) enum Uniform {
    Word(u32),
    Param(u32),
    CubePos(Axis),
}

pub(crate) struct Access {
    pub memory: usize,
    pub index: Reg,
    pub guard: Option<Reg>,
    pub site: SiteId,
}

pub(crate) struct Load {
    pub access: Access,
    pub lanes: Vec<Lane>,
}

/// One scalar that an access reads.
pub(crate) struct Lane {
    pub result: Reg,
    /// The value matters only where each of these `bool`s is as given, and nowhere if `None`.
    pub matters_if: Option<Vec<(Reg, bool)>>,
}

pub(crate) struct Atomic {
    pub access: Access,
    pub change: Change,
    pub old: Option<Lane>,
    /// Whether the scalar may be uninitialised, because its new value does not depend on the old.
    pub overwrites: bool,
}

/// An asynchronous copy of `width` scalars. Where the source's guard is false, it writes zeros.
pub(crate) struct Transfer {
    pub to: Access,
    pub from: Access,
    pub width: usize,
}

/// What an atomic does to its scalar.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Keep,
    Replace(Reg),
    Update(BinaryOp, Reg),
    CompareSwap { expected: Reg, new: Reg },
}

/// A plane operation.
#[derive(Clone, Copy)]
pub(crate) enum Exchange {
    Reduce(BinaryOp, Reg),
    Scan { reduction: Reduction, inclusive: bool, value: Reg },
    Ballot(Reg),
    Elect,
    Shuffle { value: Reg, lane: Reg },
}

pub(crate) enum MatrixStep {
    Fill(MatrixId, Reg),
    Load(MatrixId, Tile),
    Store(MatrixId, Tile),
    Cast { from: MatrixId, to: MatrixId },
    ReduceRows { combine: BinaryOp, from: MatrixId, to: MatrixId },
    Positions { to: MatrixId, rows: bool },
    MulAdd { a: MatrixId, b: MatrixId, c: MatrixId, d: MatrixId },
    Own(MatrixId, ElementStep),
}

/// What a unit does to its own elements of a matrix.
#[derive(Clone, Copy)]
pub(crate) enum ElementStep {
    CopyFrom(MatrixId),
    Len(Reg),
    Get { index: Reg, result: Reg },
    Set { index: Reg, value: Reg },
}

/// Where a matrix lies in memory.
pub(crate) struct Tile {
    pub memory: usize,
    pub offset: Reg,
    pub stride: Reg,
    pub col_major: bool,
    pub site: SiteId,
}

/// An operation on an mbarrier, a tensor map or a warpgroup.
pub(crate) enum PipelineStep {
    /// Sets an mbarrier's count of arrivals.
    Init(Access, Reg),
    /// Arrives at an mbarrier, and may add to the bytes that it expects.
    Arrive(Access, Option<Reg>),
    /// Waits for the phase of an mbarrier with this parity.
    Wait(Access, Reg),
    /// A load, and the mbarrier that it signals.
    TmaLoad(Tma, Access),
    TmaStore(Tma),
    CommitStores,
    WaitStores(u32),
    ProxyFence,
    Element(AccumulatorElement),
    Warpgroup(WarpgroupStep),
}

/// The two ends of a TMA copy.
pub(crate) struct Tma {
    pub map: TensorMap,
    pub shared: Access,
    /// The tensor's memory.
    pub global: usize,
    pub global_site: SiteId,
    /// The tile's coordinates, innermost first.
    pub origin: Vec<Reg>,
}

/// A unit's read or write of its own element of a warpgroup's accumulator.
#[derive(Clone, Copy)]
pub(crate) struct AccumulatorElement {
    pub matrix: MatrixId,
    pub index: u32,
    pub register: Reg,
    pub writes: bool,
}

/// What all of a warpgroup's units do together.
pub(crate) enum WarpgroupStep {
    Sync,
    /// Does nothing, since the interpreter's registers are unlimited.
    TradeRegisters,
    Fence(MatrixId),
    Wgmma(Wgmma),
    Commit,
    Wait(u32),
}

pub(crate) struct Wgmma {
    pub accumulator: MatrixId,
    pub input: Elem,
    pub lhs: LeftOperand,
    pub rhs: Operand,
    pub accumulates: Reg,
}

pub(crate) enum LeftOperand {
    Shared(Operand),
    Fragment(MatrixId),
}

/// A wgmma's operand in shared memory.
pub(crate) struct Operand {
    pub start: Access,
    /// Scalars in a swizzled line.
    pub line: usize,
    /// If the lines run across k, the scalars from one slab of them to the next.
    pub slab: Option<usize>,
}
