//! Runs a cube whose units wait at mbarriers, which lockstep execution cannot do.
//!
//! Each unit has a program counter. The planes run round-robin, each until it blocks or ends a loop's
//! iteration. A plane runs its units with the lowest counter, so they reconverge where they would in
//! lockstep. Other units overtake those only when every plane is blocked, as independent thread
//! scheduling allows.

mod code;
mod deadlock;

pub(crate) use code::Code;

use crate::check::{self, Fault};
use crate::machine::{Machine, STALL_PERIOD, span};
use crate::program::Step;
use code::Instruction;
use cubecl_ir::Location;
use std::ops::Range;

pub(crate) fn run_cube(machine: &mut Machine<'_>, code: &Code<'_>) -> Result<(), Fault> {
    let (units, width) = (machine.program.units, machine.program.plane_width);
    let planes = (0..units).step_by(width as usize).map(|first| first..units.min(first + width));
    let counters = vec![0; units as usize];
    let loops = vec![LoopWatch::default(); planes.len()];
    let mut scheduler = Scheduler { machine, code, counters, active: Vec::new(), loops };
    loop {
        let mut progressed = false;
        for plane in planes.clone() {
            progressed |= scheduler.run_plane(&plane)?;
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
    /// For each plane.
    loops: Vec<LoopWatch>,
}

/// Finds a plane's endless loop.
#[derive(Clone, Default)]
struct LoopWatch {
    iterations: u64,
    /// The plane's counter, and the cube's changes to memory and its slots, at the last check.
    snapshot: Option<(usize, u64, Vec<u32>)>,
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

    /// Returns whether any unit moved. Yielding after each iteration keeps the planes close together,
    /// so a stage that is refilled too early shows as a race between its two accesses.
    fn run_plane(&mut self, plane: &Range<u32>) -> Result<bool, Fault> {
        let mut moved = false;
        loop {
            let counter = self.lowest_counter(plane);
            let advanced = self.advance(plane, counter)?;
            moved |= advanced;
            if !advanced || matches!(self.code[counter], Instruction::Repeat(..)) {
                return Ok(moved);
            }
        }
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
                self.check_loop(counter, location)?;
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

    /// A loop that returns to an earlier state of the whole cube is endless.
    fn check_loop(&mut self, counter: usize, location: Location) -> Result<(), Fault> {
        let (machine, unit) = (&mut *self.machine, self.active[0]);
        machine.checker.repeat_loop()?;
        let watch = &mut self.loops[(unit / machine.program.plane_width) as usize];
        watch.iterations += 1;
        if watch.iterations.is_multiple_of(STALL_PERIOD) {
            let slots = machine.registers.first(machine.program.slot_rows).to_vec();
            let state = Some((counter, machine.changes, slots));
            if state == watch.snapshot {
                return Err(check::endless(unit, location));
            }
            watch.snapshot = state;
        }
        Ok(())
    }
}
