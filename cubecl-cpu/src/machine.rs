//! Runs a program's cubes one after another, in lockstep: each step for all active units at once.

use crate::check::{self, Checker, Fault};
use crate::copies::PendingCopies;
use crate::matrix::Matrices;
use crate::memory::{self, Bytes, Target};
use crate::pipeline::Pipeline;
use crate::plane;
use crate::program::{Program, Scalar, Step, Uniform};
use crate::registers::{Reg, Registers};
use crate::scheduler::{self, Code};
use cubecl_ir::{Barrier, FaultSite, Location, eval};
use cubecl_runtime::Error;
use std::ops::Range;

/// Iterations between two checks for an endless loop.
pub(crate) const STALL_PERIOD: u64 = 1024;

/// Why a launch stopped.
pub(crate) struct Stop {
    pub error: Error,
    /// The `Assert` that failed, unless it was the checker that stopped it.
    pub site: Option<FaultSite>,
}

/// Runs a grid, up to its first fault.
pub(crate) fn run<'a>(
    program: &'a Program,
    [count_x, count_y, count_z]: [u32; 3],
    bindings: impl Iterator<Item = Bytes<'a>>,
    params: &'a [u32],
) -> Result<(), Stop> {
    let mut machine = Machine {
        program,
        params,
        cube_pos: [0; 3],
        registers: Registers::new(program.rows, program.units),
        memories: memory::bind(program, bindings).map_err(|error| Stop { error, site: None })?,
        matrices: Matrices::new(program),
        checker: Checker::new(program),
        targets: Vec::new(),
        copies: vec![PendingCopies::default(); program.units as usize],
        pipeline: Pipeline::default(),
        departed: vec![Vec::new(); program.depth],
        changes: 0,
        failed: None,
    };
    let code = program.has_waits.then(|| Code::new(&program.body));
    let mut active = Vec::new();
    for z in 0..count_z {
        for y in 0..count_y {
            for x in 0..count_x {
                active.clear();
                active.extend(0..program.units);
                machine.cube([x, y, z], code.as_ref(), &mut active).map_err(|mut fault| {
                    if machine.failed.is_none() {
                        fault.cause += &format!(" (in cube {x}, {y}, {z})");
                    }
                    Stop { error: fault.of(program), site: machine.failed }
                })?;
            }
        }
    }
    Ok(())
}

/// The state of a launch. A list of `active` units is ascending, and is not empty when a step runs.
pub(crate) struct Machine<'a> {
    pub program: &'a Program,
    pub params: &'a [u32],
    cube_pos: [u32; 3],
    pub registers: Registers,
    pub memories: Vec<Bytes<'a>>,
    pub matrices: Matrices<'a>,
    pub checker: Checker<'a>,
    /// Where the current access goes.
    pub targets: Vec<Target>,
    /// For each unit.
    pub copies: Vec<PendingCopies>,
    pub pipeline: Pipeline,
    /// For each enclosing scope, the units that wait at its end.
    pub departed: Vec<Vec<u32>>,
    /// How many writes have changed memory.
    pub changes: u64,
    failed: Option<FaultSite>,
}

/// The columns from the first active unit to the last.
pub(crate) fn span(active: &[u32]) -> Range<usize> {
    active[0] as usize..active[active.len() - 1] as usize + 1
}

impl Machine<'_> {
    fn cube(
        &mut self,
        position: [u32; 3],
        code: Option<&Code<'_>>,
        active: &mut Vec<u32>,
    ) -> Result<(), Fault> {
        self.cube_pos = position;
        self.registers.zero_first(self.program.slot_rows);
        self.memories.iter_mut().for_each(Bytes::start_cube);
        self.matrices.start_cube();
        self.checker.order.start_cube()?;
        if self.program.has_pipeline {
            self.pipeline = Pipeline::new(self.program);
        }
        let outcome = match code {
            Some(code) => scheduler::run_cube(self, code),
            None => self.region(&self.program.body, active),
        };
        let outcome = outcome.and_then(|()| self.pipeline.end_cube());
        self.finish_copies();
        if self.failed.is_some() { outcome } else { self.checker.end_cube().and(outcome) }
    }

    /// Runs `steps`, and leaves in `active` the units that reach their end.
    pub(crate) fn region(&mut self, steps: &[Step], active: &mut Vec<u32>) -> Result<(), Fault> {
        for step in steps {
            if active.is_empty() {
                break;
            }
            match *step {
                Step::Lanewise(tight, result, operands) => {
                    let (results, operands) = self.registers.split(result, operands, span(active));
                    tight(results, operands);
                }
                Step::If(condition, ref then, ref otherwise) => {
                    self.branch(condition, then, otherwise, active)?;
                }
                Step::Scope { depth, repeats, ref body } => {
                    self.region(body, active)?;
                    if let Some(location) = repeats {
                        self.repeat(body, location, active)?;
                    }
                    active.append(&mut self.departed[depth]);
                    active.sort();
                }
                Step::Break(depth) => self.departed[depth].append(active),
                _ => self.step(step, active)?,
            }
        }
        Ok(())
    }

    /// Runs a loop's later iterations. A loop that reiterations to an earlier state is endless.
    fn repeat(&mut self, body: &[Step], at: Location, active: &mut Vec<u32>) -> Result<(), Fault> {
        let (mut iterations, mut earlier) = (0_u64, None);
        while !active.is_empty() {
            self.checker.repeat_loop()?;
            iterations += 1;
            if iterations.is_multiple_of(STALL_PERIOD) {
                let slots = self.registers.first(self.program.slot_rows).to_vec();
                let state = Some((self.changes, active.len(), slots));
                if state == earlier {
                    return Err(check::endless(active[0], at));
                }
                earlier = state;
            }
            self.region(body, active)?;
        }
        Ok(())
    }

    fn branch(
        &mut self,
        condition: Reg,
        then: &[Step],
        otherwise: &[Step],
        active: &mut Vec<u32>,
    ) -> Result<(), Fault> {
        let row = self.registers.row(condition);
        let taken: u32 = match &row[span(active)] {
            dense if dense.len() == active.len() => {
                dense.iter().fold(0, |n, &bit| n.wrapping_add(bit))
            }
            _ => active.iter().map(|&unit| row[unit as usize]).sum(),
        };
        if taken == 0 || taken as usize == active.len() {
            return self.region(if taken == 0 { otherwise } else { then }, active);
        }
        let (mut yes, mut no) =
            (Vec::with_capacity(active.len()), Vec::with_capacity(active.len()));
        for &unit in active.iter() {
            if row[unit as usize] != 0 { &mut yes } else { &mut no }.push(unit);
        }
        self.region(then, &mut yes)?;
        self.region(otherwise, &mut no)?;
        if yes.len() + no.len() < active.len() {
            yes.append(&mut no);
            yes.sort();
            *active = yes;
        }
        Ok(())
    }

    /// Runs a step that leaves the same units active.
    #[inline(never)]
    pub(crate) fn step(&mut self, step: &Step, active: &[u32]) -> Result<(), Fault> {
        let columns = span(active);
        match *step {
            Step::Eval(op, result, operands) => self.eval(op, result, operands, active),
            Step::Splat(result, uniform) => {
                self.registers.row_mut(result)[columns].fill(match uniform {
                    Uniform::Word(word) => word,
                    Uniform::Param(word) => self.params[word as usize],
                    Uniform::CubePos(axis) => self.cube_pos[axis as usize],
                });
            }
            Step::Table(result, ref table) => {
                self.registers.row_mut(result)[columns.clone()].copy_from_slice(&table[columns]);
            }
            Step::Set(slot, value) => self.set(slot, value, active),
            Step::Load(ref load) => self.load(load, active)?,
            Step::Store(ref access, ref values) => self.store(access, values, active)?,
            Step::Atomic(ref atomic) => self.atomic(atomic, active)?,
            Step::Copy(ref copy) => self.start_copy(copy, active)?,
            Step::CommitCopies => self.commit_copies(active),
            Step::WaitCopies(pending) => self.wait_copies(pending, active),
            Step::Pipeline(ref step, location) => self.pipeline_step(step, location, active)?,
            Step::Plane(op, ref results) => {
                plane::exchange(&mut self.registers, op, results, self.program.plane_width, active);
            }
            Step::Barrier(Barrier::Plane, _) => self.checker.order.plane_barrier(active)?,
            Step::Barrier(barrier, location) => {
                check::whole_cube(active, self.program.units, location)?;
                self.checker.order.cube_barrier(barrier == Barrier::Storage)?;
            }
            Step::Fence(fence) => self.checker.order.fence(fence, active)?,
            Step::Matrix(ref op, location) => self.matrix(op, location, active)?,
            Step::Assert(holds, site, ref bounds) => {
                let holds = self.registers.row(holds);
                if let Some(&unit) = active.iter().find(|&&unit| holds[unit as usize] == 0) {
                    self.failed = Some(site);
                    let number = |reg| self.registers.get(reg, unit).to_int() as u64;
                    return Err(check::failed(
                        site,
                        unit,
                        self.cube_pos,
                        bounds.as_deref().map(|b| b.map(number)),
                    ));
                }
            }
            Step::Lanewise(..) | Step::If(..) | Step::Scope { .. } | Step::Break(_) => {
                unreachable!("a region runs these itself")
            }
        }
        Ok(())
    }

    fn eval(&mut self, op: Scalar, result: Reg, [a, b, c]: [Reg; 3], active: &[u32]) {
        for &unit in active {
            let get = |reg| self.registers.get(reg, unit);
            let value = match op {
                Scalar::Unary(op) => eval::unary(op, get(a)),
                Scalar::Binary(op) => eval::binary(op, get(a), get(b)),
                Scalar::Compare(op) => eval::compare(op, get(a), get(b)).into(),
                Scalar::Fma => eval::fma(get(a), get(b), get(c)),
                Scalar::Dp4a => eval::dp4a(get(a), get(b), get(c)),
                Scalar::Cast => eval::cast(get(a), result.elem),
            };
            self.registers.set(result, unit, value.bits());
        }
    }

    fn set(&mut self, slot: Reg, value: Reg, active: &[u32]) {
        let columns = span(active);
        for (slot, value) in slot.words().zip(value.words()) {
            let (slot, [value]) = self.registers.split(slot, [value], columns.clone());
            if slot.len() == active.len() {
                slot.copy_from_slice(value);
            } else {
                for column in active.iter().map(|&unit| unit as usize - columns.start) {
                    slot[column] = value[column];
                }
            }
        }
    }
}
