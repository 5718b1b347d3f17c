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
use crate::program::{AccumulatorElement, Operand, Program, WarpgroupStep, Wgmma};
use cubecl_ir::{Const, Location, WARPGROUP_ROWS, WARPGROUP_UNITS};

/// Bytes along k in one wgmma.
const K_BYTES: usize = 32;
const PLANE_UNITS: u32 = 32;
/// Accumulator rows that each plane holds.
const PLANE_ROWS: usize = 16;

#[derive(Clone)]
pub(crate) struct Warpgroup {
    wgmmas: Groups,
    /// For each matrix.
    accumulators: Vec<Accumulator>,
}

#[derive(Clone, Copy, Default)]
struct Accumulator {
    /// Whether a `begin` has followed the last access by a unit.
    fenced: bool,
    /// The time and the line of the last wgmma.
    last_wgmma: Option<(u32, Location)>,
}

impl Warpgroup {
    pub(crate) fn new(program: &Program) -> Self {
        let accumulators = vec![Accumulator::default(); program.matrices.len()];
        Self { wgmmas: Groups::default(), accumulators }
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
                WarpgroupStep::Fence(matrix) => state.accumulators[matrix.index()].fenced = true,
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
        let Wgmma { accumulator: id, input, operands: [ref lhs, ref rhs] } = *wgmma;
        let group = units[0] / WARPGROUP_UNITS;
        let state = &mut self.pipeline.warpgroups[group as usize];
        let accumulator = &mut state.accumulators[id.index()];
        if !accumulator.fenced {
            let cause = format!(
                "missing `begin`: warpgroup {group} starts a wgmma with no `begin` since its units \
                 last accessed the accumulator"
            );
            return Err(Fault::new(location, cause));
        }
        accumulator.last_wgmma = Some((self.checker.order.now, location));
        state.wgmmas.issue(location);

        let (n, k) = (self.program.matrices[id.index()].shape[1] as usize, K_BYTES / input.size());
        let lhs_start = self.operand_start(lhs, WARPGROUP_ROWS as usize, k, units)?;
        let rhs_start = self.operand_start(rhs, n, k, units)?;
        let lhs_rows = |rows: std::ops::Range<usize>| {
            rows.flat_map(move |row| (0..k).map(move |at| lhs_start + lhs.offset(row, at)))
        };
        let rhs_rows =
            (0..k).flat_map(|at| (0..n).map(move |column| rhs_start + rhs.offset(column, at)));

        // Each plane reads its own rows of the left operand, and all of the right.
        let actor = Actor::wgmmas(group);
        let issuers = [0, 1, 2, 3].map(|plane| Actor::plane(units[0] + plane * PLANE_UNITS));
        if let Some(mut watch) = self.checker.watch(lhs.start.memory, lhs.start.site) {
            for (first, issuer) in (0..).step_by(PLANE_ROWS).zip(issuers) {
                watch.async_load(actor, &[issuer], lhs_rows(first..first + PLANE_ROWS))?;
            }
        }
        if let Some(mut watch) = self.checker.watch(rhs.start.memory, rhs.start.site) {
            watch.async_load(actor, &issuers, rhs_rows.clone())?;
        }

        let size = input.size();
        let value = |operand: &Operand, at| {
            element(input, read(self.memories[operand.start.memory].get(), size, at))
        };
        let a: Vec<_> = lhs_rows(0..WARPGROUP_ROWS as usize).map(|at| value(lhs, at)).collect();
        let b: Vec<_> = rhs_rows.map(|at| value(rhs, at)).collect();
        self.matrices.accumulate(id, group, &a, &b, k);
        self.changes += 1;
        Ok(())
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
            let accumulator = &mut state.accumulators[matrix.index()];
            if let Some((time, wgmma)) = accumulator.last_wgmma
                && time >= state.wgmmas.retired
            {
                let cause = format!(
                    "unawaited wgmma: unit {} {} the accumulator of the wgmma at {wgmma}, with no \
                     `commit` and `wait` for its group between",
                    units[0],
                    if writes { "writes" } else { "reads" }
                );
                return Err(Fault::new(location, cause));
            }
            accumulator.fenced = false;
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
