//! Warpgroup operations and their accumulators.
//!
//! A wgmma is one operation of the whole warpgroup. Once a `wait` retires it, any one unit's arrival
//! releases its operands.

use super::groups::Groups;
use crate::check::{self, Actor, Fault};
use crate::machine::Machine;
use crate::matrix::element;
use crate::memory::read;
use crate::plane::planes;
use crate::program::{AccumulatorElement, LeftOperand, Operand, Program, WarpgroupStep, Wgmma};
use cubecl_ir::{Const, Elem, Location, MatrixId, MatrixIdent, WARPGROUP_ROWS, WARPGROUP_UNITS};

/// Bytes along k in one wgmma.
const K_BYTES: usize = 32;
const PLANE_UNITS: u32 = 32;
/// Accumulator rows that each plane holds.
const PLANE_ROWS: usize = 16;

#[derive(Clone)]
pub(crate) struct Warpgroup {
    wgmmas: Groups,
    /// For each matrix.
    matrices: Vec<Lending>,
}

/// Whether wgmmas or units have a matrix's registers.
#[derive(Clone, Copy, Default)]
struct Lending {
    /// Whether a `begin` has followed the last access by a unit.
    fenced: bool,
    /// The time and the line of the last wgmma.
    last_wgmma: Option<(u32, Location)>,
}

impl Warpgroup {
    pub(crate) fn new(program: &Program) -> Self {
        let matrices = vec![Lending::default(); program.matrices.len()];
        Self { wgmmas: Groups::default(), matrices }
    }

    /// The line of a wgmma that still has the `matrix`.
    fn borrower(&self, matrix: MatrixId) -> Option<Location> {
        let (time, wgmma) = self.matrices[matrix.index()].last_wgmma?;
        (time >= self.wgmmas.retired).then_some(wgmma)
    }

    pub(crate) fn in_flight(&self) -> Option<Location> {
        self.wgmmas.in_flight()
    }
}

impl Operand {
    /// The offset of the element at `k` in a row of the left operand or a column of the right.
    fn offset(&self, row: usize, k: usize) -> usize {
        match self.slab {
            None => row * self.line + k,
            Some(slab) => row / self.line * slab + k * self.line + row % self.line,
        }
    }
}

impl Machine<'_> {
    pub(super) fn warpgroup_step(
        &mut self,
        step: &WarpgroupStep,
        location: Location,
        active: &[u32],
    ) -> Result<(), Fault> {
        for units in planes(active, WARPGROUP_UNITS) {
            check::whole_warpgroup(units, location)?;
            let group = units[0] / WARPGROUP_UNITS;
            let (state, order) =
                (&mut self.pipeline.warpgroups[group as usize], &mut self.checker.order);
            match *step {
                WarpgroupStep::Sync => order.warpgroup_barrier(units)?,
                WarpgroupStep::TradeRegisters => {}
                WarpgroupStep::Fence(matrix) => {
                    state.matrices[matrix.index()].fenced = true;
                    for (own, declared) in state.matrices.iter_mut().zip(&self.program.matrices) {
                        own.fenced |= declared.ident == MatrixIdent::A;
                    }
                }
                WarpgroupStep::Wgmma(ref wgmma) => self.wgmma(wgmma, location, units)?,
                WarpgroupStep::Commit => state.wgmmas.commit(order.tick()?),
                WarpgroupStep::Wait(pending) => {
                    if state.wgmmas.wait(pending) {
                        order.retire(units, Actor::wgmmas(group), state.wgmmas.retired);
                    }
                }
            }
        }
        Ok(())
    }

    fn wgmma(&mut self, wgmma: &Wgmma, location: Location, units: &[u32]) -> Result<(), Fault> {
        let Wgmma { accumulator: id, input, ref lhs, ref rhs, accumulates } = *wgmma;
        let group = units[0] / WARPGROUP_UNITS;
        let state = &mut self.pipeline.warpgroups[group as usize];
        let fragment = if let LeftOperand::Fragment(id) = *lhs { Some(id) } else { None };
        for (matrix, what) in
            [(Some(id), "accessed the accumulator"), (fragment, "wrote its left operand")]
        {
            let Some(own) = matrix.map(|id| &mut state.matrices[id.index()]) else { continue };
            if !own.fenced {
                let cause = format!(
                    "missing `begin`: warpgroup {group} starts a wgmma with no `begin` since its units \
                     last {what}"
                );
                return Err(Fault::new(location, cause));
            }
            own.last_wgmma = Some((self.checker.order.now, location));
        }
        state.wgmmas.issue(location);

        // Each plane reads its own rows of the left operand, and all of the right.
        let (n, k) = (self.program.matrices[id.index()].shape[1] as usize, K_BYTES / input.size());
        let issuers = [0, 1, 2, 3].map(|plane| Actor::plane(units[0] + plane * PLANE_UNITS));
        let mut a = Vec::new();
        for (plane, issuer) in (0..).zip(issuers) {
            match lhs {
                LeftOperand::Fragment(id) => a.extend(&*self.matrices.get(*id, 4 * group + plane)),
                LeftOperand::Shared(lhs) => {
                    let start = self.operand_start(lhs, WARPGROUP_ROWS as usize, k, units)?;
                    let rows = (plane as usize * PLANE_ROWS..).take(PLANE_ROWS);
                    let places =
                        rows.flat_map(|row| (0..k).map(move |at| start + lhs.offset(row, at)));
                    a.extend(self.read_operand(lhs, input, places, group, &[issuer])?);
                }
            }
        }
        let start = self.operand_start(rhs, n, k, units)?;
        let places = (0..k).flat_map(|at| (0..n).map(move |column| start + rhs.offset(column, at)));
        let b = self.read_operand(rhs, input, places, group, &issuers)?;

        let what = "whether a wgmma accumulates differs within a warpgroup";
        if check::uniform(&self.registers, accumulates, units, what, location)? == 0 {
            self.matrices.get(id, group).fill(0.0);
        }
        self.matrices.accumulate(id, group, input, [&a, &b], k);
        self.changes += 1;
        Ok(())
    }

    /// The elements at some `places` of an operand, which stay in use until the wgmma is awaited.
    fn read_operand(
        &mut self,
        operand: &Operand,
        input: Elem,
        places: impl Iterator<Item = usize> + Clone,
        group: u32,
        issuers: &[Actor],
    ) -> Result<Vec<f64>, Fault> {
        if let Some(mut watch) = self.checker.watch(operand.start.memory, operand.start.site) {
            watch.async_load(Actor::wgmmas(group), issuers, places.clone())?;
        }
        let memory = self.memories[operand.start.memory].get();
        Ok(places.map(|at| element(input, read(memory, input.size(), at))).collect())
    }

    /// The first scalar of an operand with `rows` rows or columns, once it is known to be in bounds.
    fn operand_start(
        &self,
        operand: &Operand,
        rows: usize,
        k: usize,
        units: &[u32],
    ) -> Result<usize, Fault> {
        let (access, actor) = (&operand.start, Actor::wgmmas(units[0] / WARPGROUP_UNITS));
        let location = self.program.location(access.site);
        let what = "a wgmma's operand differs within a warpgroup";
        let start = check::uniform(&self.registers, access.index, units, what, location)?;
        let len = (0..rows).map(|row| operand.offset(row, k - 1) + 1).max().unwrap_or(0);
        Ok(self.in_bounds(access.memory, access.site, actor, start.into(), len)?.start)
    }

    /// Checks that no wgmma still reads a `matrix` that `unit` writes.
    pub(crate) fn write_fragment(
        &mut self,
        matrix: MatrixId,
        unit: u32,
        location: Location,
    ) -> Result<(), Fault> {
        let state = &mut self.pipeline.warpgroups[(unit / WARPGROUP_UNITS) as usize];
        state.matrices[matrix.index()].fenced = false;
        let Some(wgmma) = state.borrower(matrix) else { return Ok(()) };
        let cause = format!(
            "unawaited wgmma: unit {unit} writes the left operand of the wgmma at {wgmma}, with no \
             `commit` and `wait` for its group between"
        );
        Err(Fault::new(location, cause))
    }

    pub(super) fn accumulator_element(
        &mut self,
        AccumulatorElement { matrix, index, register, writes }: AccumulatorElement,
        location: Location,
        active: &[u32],
    ) -> Result<(), Fault> {
        let declared = &self.program.matrices[matrix.index()];
        for units in planes(active, WARPGROUP_UNITS) {
            let group = units[0] / WARPGROUP_UNITS;
            let state = &mut self.pipeline.warpgroups[group as usize];
            if let Some(wgmma) = state.borrower(matrix) {
                let cause = format!(
                    "unawaited wgmma: unit {} {} the accumulator of the wgmma at {wgmma}, with no \
                     `commit` and `wait` for its group between",
                    units[0],
                    if writes { "writes" } else { "reads" }
                );
                return Err(Fault::new(location, cause));
            }
            state.matrices[matrix.index()].fenced = false;
            let elements = self.matrices.get(matrix, group);
            for &unit in units {
                let (plane, lane) = (unit % WARPGROUP_UNITS / PLANE_UNITS, unit % PLANE_UNITS);
                let row = plane * PLANE_ROWS as u32 + lane / 4 + index / 2 % 2 * 8;
                let column = index / 4 * 8 + lane % 4 * 2 + index % 2;
                let held = &mut elements[(row * declared.shape[1] + column) as usize];
                if writes {
                    *held = element(declared.elem, self.registers.bits(register, unit));
                } else {
                    self.registers.set(
                        register,
                        unit,
                        Const::from_float(declared.elem, *held).bits(),
                    );
                }
            }
        }
        Ok(())
    }
}
