//! The checker: what is undefined on a GPU is a fault here.
//!
//! This file has the rules that one operation can break alone. [`races`] has those that need a
//! history of accesses, [`order`], [`clocks`] and [`releases`] say which accesses happen before which,
//! and [`relevance`] says which loads count.

mod actor;
mod clocks;
mod order;
mod races;
mod releases;
mod relevance;
mod rules;

pub(crate) use actor::Actor;
pub(crate) use clocks::VectorClock;
pub(crate) use order::{Order, Stamp};
pub(crate) use races::Checker;
pub(crate) use relevance::Relevance;

use crate::program::{Array, Program};
use crate::registers::{Reg, Registers};
use cubecl_ir::{Elem, FaultSite, Location, WARPGROUP_UNITS};
use cubecl_runtime::Error;

/// What stops a launch.
pub(crate) struct Fault {
    pub cause: String,
    location: Location,
}

impl Fault {
    #[cold]
    pub(crate) fn new(location: Location, cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), location }
    }

    pub(crate) fn of(self, program: &Program) -> Error {
        let Location { file, line } = self.location;
        Error::fault(&program.name, self.cause, file, line)
    }
}

/// A line that accesses memory, and how.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub touch: Touch,
    pub location: Location,
}

/// A position in [`Program::sites`].
pub(crate) type SiteId = u16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Touch {
    Load,
    Store,
    Atomic,
    /// The destination of an asynchronous copy.
    Copy,
    /// The initialisation of an mbarrier.
    Init,
    /// Any other operation on an mbarrier.
    Mbarrier,
}

impl Touch {
    fn verb(self) -> &'static str {
        match self {
            Self::Load => "reads",
            Self::Store => "writes",
            Self::Atomic => "atomically accesses",
            Self::Copy => "copies to",
            Self::Init => "initialises",
            Self::Mbarrier => "uses the mbarrier in",
        }
    }
}

/// The fault of an `Assert`, which may name an index and a length.
#[cold]
pub(crate) fn failed(
    site: FaultSite,
    unit: u32,
    cube: [u32; 3],
    bounds: Option<[u64; 2]>,
) -> Fault {
    Fault::new(site.location, cubecl_runtime::backend::trap_cause(site.cause, unit, cube, bounds))
}

#[cold]
pub(crate) fn endless(unit: u32, location: Location) -> Fault {
    let cause = format!(
        "unit {unit} never leaves this loop, whose iterations change nothing. It cannot wait for another \
         unit, since a device may run that one only afterwards: use a barrier or a second launch"
    );
    Fault::new(location, cause)
}

#[cold]
pub(crate) fn outside(actor: Actor, site: Site, array: &Array, element: u128, len: usize) -> Fault {
    let (verb, memory) = (site.touch.verb(), &array.description);
    let cause = format!(
        "access out of bounds: {actor} {verb} element {element} of {memory}, which has room for \
         {len}"
    );
    Fault::new(site.location, cause)
}

pub(crate) fn whole_cube(active: &[u32], units: u32, location: Location) -> Result<(), Fault> {
    let reached = active.len();
    require(reached == units as usize, location, || {
        format!("only {reached} of the cube's {units} units reach this barrier")
    })
}

pub(crate) fn whole_plane(units: &[u32], width: u32, location: Location) -> Result<(), Fault> {
    require(units.len() == width as usize, location, || {
        let (reached, plane) = (units.len(), units[0] / width);
        format!("only {reached} of the {width} units of plane {plane} reach this matrix operation")
    })
}

pub(crate) fn whole_warpgroup(units: &[u32], location: Location) -> Result<(), Fault> {
    require(units.len() == WARPGROUP_UNITS as usize, location, || {
        let (reached, group) = (units.len(), units[0] / WARPGROUP_UNITS);
        format!(
            "only {reached} of the {WARPGROUP_UNITS} units of warpgroup {group} reach this \
             warpgroup operation"
        )
    })
}

/// The bits that all `units` hold in `operand`. If they differ, the fault starts with `problem`.
pub(crate) fn uniform(
    registers: &Registers,
    operand: Reg,
    units: &[u32],
    problem: &str,
    location: Location,
) -> Result<u64, Fault> {
    let (first, value) = (units[0], registers.get(operand, units[0]));
    let Some(&other) = units.iter().find(|&&unit| registers.get(operand, unit) != value) else {
        return Ok(value.bits());
    };
    let cause = format!(
        "{problem}: unit {first} has {value}, unit {other} has {}",
        registers.get(operand, other)
    );
    Err(Fault::new(location, cause))
}

/// Checks the start and the stride of a matrix whose contiguous lines have `line_len` scalars.
pub(crate) fn aligned(
    start: u64,
    stride: u64,
    line_len: u32,
    elem: Elem,
    location: Location,
) -> Result<(), Fault> {
    let grain = u64::from(line_len).min(16 / elem.size() as u64);
    require(start.is_multiple_of(grain) && stride.is_multiple_of(grain), location, || {
        format!(
            "misaligned matrix: its start, {start}, and its stride, {stride}, must be multiples of \
             {grain} elements of {elem}"
        )
    })
}

/// Checks that a stored matrix does not overwrite itself.
pub(crate) fn lines_apart(stride: usize, line_len: usize, location: Location) -> Result<(), Fault> {
    require(stride >= line_len, location, || {
        format!("data race: a matrix's lines of {line_len} elements are stored {stride} apart")
    })
}

fn require(holds: bool, location: Location, cause: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::new(location, cause())) }
}
