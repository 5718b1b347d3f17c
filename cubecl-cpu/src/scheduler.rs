//! Runs a cube whose units wait at mbarriers, which lockstep execution cannot do.
//!
//! Each unit has a program counter. The planes run round-robin, each until it blocks. A plane runs
//! its units with the lowest counter, so they reconverge where they would in lockstep. Only when
//! every plane is blocked do other units overtake those, as independent thread scheduling allows.

mod code;
mod deadlock;

pub use code::Code;

use crate::check::{self, Fault};
use crate::machine::{Machine, STALL_PERIOD, span};
use crate::program::Step;
use code::Instruction;
use cubecl_ir::Location;
use std::ops::Range;

pub fn run_cube(machine: &mut Machine<'_>, code: &Code<'_>) -> Result<(), Fault> {
    let (units, width) = (machine.program.units, machine.program.plane_width);
    let planes = (0..units).step_by(width as usize).map(|first| first..units.min(first + width));
    let counters = vec![0; units as usize];
    let mut scheduler =
        Scheduler { machine, code, counters, active: Vec::new(), iterations: 0, snapshot: None };
    loop {
        let mut progressed = false;
        for plane in planes.clone() {
            while scheduler.advance(&plane, scheduler.lowest_counter(&plane))? {
                progressed = true;
            }
        }
        for plane in planes.clone() {
            progressed = progressed || scheduler.overtake(&plane)?;
        }
        if !progressed {
            return scheduler.check_all_ended();
        }
    }
}

struct Scheduler<'a, 'm> {
    machine: &'a mut Machine<'m>,
    code: &'a Code<'a>,
    /// Each unit's position in the code.
    counters: Vec<usize>,
    /// The units that run the current instruction.
    active: Vec<u32>,
    /// Loop iterations, of all planes.
    iterations: u64,
    /// The changes to memory, the counters and the slots at the last check for an endless loop.
    snapshot: Option<(u64, Vec<usize>, Vec<u32>)>,
}

impl Scheduler<'_, '_> {
    fn counters_of(&self, units: &Range<u32>) -> &[usize] {
        &self.counters[units.start as usize..units.end as usize]
    }

    fn lowest_counter(&self, plane: &Range<u32>) -> usize {
        self.counters_of(plane).iter().copied().fold(usize::MAX, usize::min)
    }

    /// The aligned range of `size` units that includes `unit`, cut off at the cube's end.
    fn team(&self, unit: u32, size: u32) -> Range<u32> {
        let first = unit / size * size;
        first..self.machine.program.units.min(first + size)
    }

    /// Runs one instruction for units that are ahead of their plane's blocked ones, if any can.
    fn overtake(&mut self, plane: &Range<u32>) -> Result<bool, Fault> {
        let mut counters = self.counters_of(plane).to_vec();
        counters.sort_unstable();
        counters.dedup();
        for (behind, &counter) in counters.iter().enumerate().skip(1) {
            let must_converge = matches!(self.code[counter], Instruction::Plane(_))
                && !counters[..behind]
                    .iter()
                    .all(|&other| self.code.in_opposite_arms(other, counter));
            if !must_converge && self.advance(plane, counter)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs the instruction at `counter` for the plane's units there. Returns whether any moved.
    fn advance(&mut self, plane: &Range<u32>, counter: usize) -> Result<bool, Fault> {
        self.active.clear();
        self.active.extend(plane.clone().filter(|&unit| self.counters[unit as usize] == counter));
        let mut next = counter + 1;
        match self.code[counter] {
            Instruction::Run(steps) => self.run(steps, counter)?,
            Instruction::Plane(step) => self.machine.step(step, &self.active)?,
            Instruction::Collective { step, team, .. } => {
                let team = self.team(plane.start, team.size());
                // The first plane runs it for all, so the planes leave it in order.
                if team.start != plane.start
                    || self.counters_of(&team).iter().any(|&at| at != counter)
                {
                    return Ok(false);
                }
                self.active.clear();
                self.active.extend(team);
                self.machine.step(step, &self.active)?;
            }
            Instruction::Wait(barrier, parity) => {
                self.machine.try_wait(barrier, parity, &mut self.active)?;
                if self.active.is_empty() {
                    return Ok(false);
                }
            }
            Instruction::Branch { condition, otherwise, .. } => {
                let taken = self.machine.registers.row(condition);
                for unit in self.active.drain(..).map(|unit| unit as usize) {
                    self.counters[unit] = if taken[unit] != 0 { next } else { otherwise };
                }
            }
            Instruction::Jump(target) => next = target,
            Instruction::Repeat(start, location) => {
                self.check_loop(location)?;
                next = start;
            }
            Instruction::End => return Ok(false),
        }
        self.active.iter().for_each(|&unit| self.counters[unit as usize] = next);
        Ok(true)
    }

    /// Runs steps that cannot block, and moves the units that break to the ends of their scopes.
    fn run(&mut self, steps: &[Step], counter: usize) -> Result<(), Fault> {
        // A step may overwrite the registers of idle units between active ones.
        let idle = span(&self.active).filter(|&unit| self.counters[unit] != counter);
        let saved: Vec<_> = idle.map(|unit| (unit, self.machine.registers.column(unit))).collect();
        self.machine.region(steps, &mut self.active)?;
        for (unit, column) in saved {
            self.machine.registers.set_column(unit, &column);
        }
        for (depth, departed) in self.machine.departed.iter_mut().enumerate() {
            if !departed.is_empty() {
                let end = self.code.scope_end(counter, depth);
                departed.drain(..).for_each(|unit| self.counters[unit as usize] = end);
            }
        }
        Ok(())
    }

    /// The schedule is deterministic, so a cube that returns to an earlier state never ends.
    fn check_loop(&mut self, location: Location) -> Result<(), Fault> {
        self.machine.checker.repeat_loop()?;
        self.iterations += 1;
        if self.iterations.is_multiple_of(STALL_PERIOD) {
            let slots = self.machine.registers.first(self.machine.program.slot_rows).to_vec();
            let state = Some((self.machine.changes, self.counters.clone(), slots));
            if state == self.snapshot {
                return Err(check::endless(self.active[0], location));
            }
            self.snapshot = state;
        }
        Ok(())
    }
}
