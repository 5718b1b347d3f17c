//! The intermediate representation that every backend compiles.
//!
//! This crate is the compiler's inside. Only what the `cubecl` crate re-exports is stable.
//!
//! # What a kernel means
//!
//! Every unit of every cube runs [`Kernel::body`] from top to bottom.
//!
//! - A [`Value`] is one immutable scalar. It is either a constant, usable anywhere, or the result
//!   of one instruction, usable in the rest of that instruction's region and the regions nested
//!   there. A loop's counter is usable only in its body. There are no vector values: a vector is its
//!   lanes, and only a load or a store moves several at once.
//! - A [`Slot`] is a unit's mutable scalar. It is visible everywhere and starts at zero.
//! - A [`Memory`] is an array of scalars. Local and shared memory start undefined, unless the
//!   optimiser has found [`Memory::contents`] for them.
//!   A swizzle moves shared scalars between banks, and changes no position that the kernel sees.
//! - A [`Matrix`] is a variable whose elements start undefined, and are spread over a plane's units.
//!   [`MatrixOp::Copy`], [`MatrixOp::Len`], [`MatrixOp::Get`] and [`MatrixOp::Set`] concern only the
//!   elements that the unit holds, so any unit may run them. Which those are is up to the device,
//!   unless it has [`Capabilities::fragment_layouts`]. A full plane runs the other operations together.
//! - Control flow is structured, and [`Op::Break`] is the only jump. An [`Op::For`] reads its bounds
//!   once, and counts by one, so its counter never wraps.
//! - Arithmetic is release-mode Rust's, made total: [`eval`] is the definition. Where Rust would
//!   panic, the front end adds an [`Op::Assert`], which records a fault and carries on. A unit's
//!   first fault is the one that it reports, and what a launch writes after one is unspecified.
//!
//! A kernel prints as text with `Display`, and `str::parse` reads that back.
//!
//! # Legal form
//!
//! [`legalize`] rewrites a kernel for a device's [`Capabilities`]. Code generators rely on this:
//!
//! - Values, slots and memories have only `bool`, `i32`, `u32`, `f32` and the types in
//!   [`Capabilities::types`]. No memory holds `bool`.
//! - There is no [`Op::For`], [`Op::Block`] or [`Op::Print`], and no [`Op::Assert`] without
//!   [`Capabilities::traps`]. A `Break` leaves the innermost loop and is the last instruction of
//!   its region. Every slot is set before it is read.
//! - No access has a guard, unless the device masks accesses: a load whose guard is false reads its
//!   memory's first item, and ignores it.
//! - An access's width is a power of two of at most 16 bytes. Without
//!   [`Capabilities::mixed_widths`] it equals the [`Memory::width`], which is at most 4, or 8 where
//!   a device packs 16-bit scalars.
//! - 8- and 16-bit integers are only loaded, stored, selected, held in slots, cast to and from
//!   32-bit integers and bitcast. `f16` and `bf16` also have `Neg`, `Add`, `Sub`, `Mul`, `Fma` and
//!   comparisons, and are cast only to and from `f32`. So are 8-bit floats, which have no arithmetic.
//! - `bool` has `Not`, `And`, `Or`, `Eq`, `Ne` and `Select`, and is never cast.
//! - A shift's amount is less than the width. An integer divisor is not zero, nor -1 under `MIN`.
//!   `Rem` is never signed. A float cast to an integer is in range. `Abs` is only for floats.
//! - Bit counts and `ReverseBits` take `u32`. `MulHi` takes `u32` or `u64`.
//! - Without [`Capabilities::math_library`], the float functions left are `Abs`, `Floor`, `Ceil`,
//!   `Sqrt`, `Min` and `Max`; and, on `f32` alone, `Trunc`, `RoundEven`, `Exp` and `Exp2`. The
//!   result is right even if those lose the sign of a zero, break ties either way, make a NaN's
//!   exponential infinite, or give an `f64` quotient or root only an `f32`'s accuracy.
//!   Where the library is scalar, `f32` has only those too, and they must be exact in all that.
//! - Fast math is on `f32` alone: `Add`, `Sub`, `Mul`, `Div`, `Sqrt`, `Exp2` and `Log2`, and unless the
//!   library is scalar, `Sin` and `Cos`.
//! - A plane operation takes a 32- or 64-bit number; only `All`, `Any` and `Ballot` take `bool`.
//! - An atomic is on a type in [`Capabilities::atomics`], or is an `f32` `Load`, `Store`, `Swap` or
//!   `Add` under [`Capabilities::float_atomics`]. A memory with one atomic access has width 1.
//! - A matrix's memory holds the matrix's storage type, or `u16` for an emulated `bf16`. The scalars
//!   of `Fill`, `Get` and `Set` have that type too.
//! - An [`Op::Pipeline`], a swizzle and a cluster are ones that the device has, on memory of a type
//!   that it has. A copy moves 4, 8 or 16 bytes. A swizzle that the device lacks has been dropped,
//!   unless TMA or `wgmma` needs it, and then the kernel is refused. A kernel that came with no TMA
//!   copy has lost its [`TensorMap`]s.
//! - An [`Op::Fence`], an [`Op::Dp4a`] and an [`Op::Ptx`] are ones that the device has.
//! - [`Builtin::PlaneDim`] remains only where the plane's width is not fixed.

#![warn(unreachable_pub)]

mod builder;
mod capabilities;
mod constant;
mod dependence;
mod elem;
pub mod eval;
mod fp8;
mod indirect;
mod kernel;
mod legalize;
mod memories;
mod merge;
mod op;
mod optimize;
mod pipeline;
mod print;
mod provenance;
mod ptx;
mod ranges;
mod recurrences;
mod rewrite;
mod text;
mod uniformity;
mod verify;
mod walk;

pub use builder::Builder;
pub use capabilities::{Capabilities, Costs, MatrixShape, PlaneWidths, UnknownCapability};
pub use constant::Const;
pub use elem::{Elem, ElemSet};
pub use fp8::{e4m3, e5m2};
pub use indirect::IndirectGrid;
pub use kernel::{
    FaultId, FaultSite, InstId, Kernel, Label, Location, Matrix, MatrixId, MatrixIdent,
    MatrixLayout, Memory, MemoryId, PrintId, Slot, Space, Value, Variable,
};
pub use legalize::{LegalizeError, legalize, legalize_observed, lower_for_loops};
pub use memories::MemoryChoices;
pub use merge::{fit_accesses, merge_bindings};
pub use op::{
    Access, AtomicOp, Axis, Barrier, BinaryOp, Builtin, CompareOp, Fence, Inst, MatrixAccess,
    MatrixOp, Op, PlaneOp, Reduction, Region, Results, UnaryOp,
};
pub use pipeline::{PipelineOp, Step, TensorMap, WARPGROUP_ROWS, WARPGROUP_UNITS};
pub use print::{PRINT_BYTES, Piece, Print, PrintSite, Printed};
pub use provenance::made_by;
pub use ptx::Ptx;
pub use ranges::Assumptions;
pub use recurrences::recurrences;
pub use text::ParseError;
pub use uniformity::{Uniformity, UniformityScope};
pub use verify::MAX_DEPTH;

#[cfg(test)]
mod tests;
