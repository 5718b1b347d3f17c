//! A program as a flat list of instructions, so that a unit can pause at any synchronising step.
//!
//! Control flow that contains no such step stays nested, and runs in lockstep.

use crate::program::{Access, MAX_UNITS, MatrixStep, PipelineStep, Step};
use crate::registers::Reg;
use cubecl_ir::{Barrier, Location, WARPGROUP_UNITS};
use std::ops::{Index, Range};

#[derive(Clone, Copy)]
pub(crate) enum Instruction<'a> {
    /// Steps that wait for no other unit.
    Run(&'a [Step]),
    /// A step that a plane's units run together.
    Plane(&'a Step),
    /// A step that blocks until every unit of the team has reached it.
    Collective {
        step: &'a Step,
        team: Team,
        location: Location,
    },
    /// A wait at an mbarrier, for a parity.
    Wait(&'a Access, Reg),
    /// An `if`, whose first arm follows.
    Branch {
        condition: Reg,
        otherwise: usize,
        end: usize,
    },
    Jump(usize),
    /// A loop's back edge.
    Repeat(usize, Location),
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Team {
    Warpgroup,
    Cube,
}

impl Team {
    /// The most units that it can have.
    pub(crate) fn size(self) -> u32 {
        match self {
            Self::Warpgroup => WARPGROUP_UNITS,
            Self::Cube => MAX_UNITS,
        }
    }
}

pub(crate) struct Code<'a> {
    instructions: Vec<Instruction<'a>>,
    /// The depth and the instructions of each flattened block or loop.
    scopes: Vec<(usize, Range<usize>)>,
}

impl<'a> Index<usize> for Code<'a> {
    type Output = Instruction<'a>;

    fn index(&self, counter: usize) -> &Instruction<'a> {
        &self.instructions[counter]
    }
}

/// The instruction for a step that involves other units.
fn synchronising(step: &Step) -> Option<Instruction<'_>> {
    let collective = |team, location| Some(Instruction::Collective { step, team, location });
    match *step {
        Step::Plane(..) | Step::Barrier(Barrier::Plane, _) => Some(Instruction::Plane(step)),
        Step::Matrix(ref op, _) if !matches!(**op, MatrixStep::Own(..)) => {
            Some(Instruction::Plane(step))
        }
        Step::Barrier(_, location) => collective(Team::Cube, location),
        Step::Pipeline(ref op, location) => match **op {
            PipelineStep::Wait(ref barrier, parity) => Some(Instruction::Wait(barrier, parity)),
            PipelineStep::Warpgroup(_) => collective(Team::Warpgroup, location),
            _ => None,
        },
        _ => None,
    }
}

fn may_block(step: &Step) -> bool {
    match step {
        Step::If(_, then, otherwise) => then.iter().chain(otherwise).any(may_block),
        Step::Scope { body, .. } => body.iter().any(may_block),
        _ => synchronising(step).is_some(),
    }
}

impl<'a> Code<'a> {
    pub(crate) fn new(body: &'a [Step]) -> Self {
        let mut code = Self { instructions: Vec::new(), scopes: Vec::new() };
        code.flatten(body);
        code.instructions.push(Instruction::End);
        code
    }

    fn flatten(&mut self, mut steps: &'a [Step]) {
        while let Some(step) = steps.first() {
            let plain = steps.iter().take_while(|step| !may_block(step)).count();
            match plain {
                0 => self.flatten_step(step),
                _ => self.instructions.push(Instruction::Run(&steps[..plain])),
            }
            steps = &steps[plain.max(1)..];
        }
    }

    fn flatten_step(&mut self, step: &'a Step) {
        let start = self.instructions.len();
        match *step {
            Step::If(condition, ref then, ref otherwise) => {
                // Each arm follows a placeholder, which is replaced once the targets are known.
                let [_, jump] = [then, otherwise].map(|arm| {
                    let placeholder = self.instructions.len();
                    self.instructions.push(Instruction::End);
                    self.flatten(arm);
                    placeholder
                });
                let end = self.instructions.len();
                self.instructions[start] =
                    Instruction::Branch { condition, otherwise: jump + 1, end };
                self.instructions[jump] = Instruction::Jump(end);
            }
            Step::Scope { depth, repeats, ref body } => {
                self.flatten(body);
                self.instructions.extend(repeats.map(|line| Instruction::Repeat(start, line)));
                self.scopes.push((depth, start..self.instructions.len()));
            }
            _ => self.instructions.extend(synchronising(step)),
        }
    }

    /// Where a break at `counter` goes to leave the scope at `depth`.
    pub(crate) fn scope_end(&self, counter: usize, depth: usize) -> usize {
        let scope = self.scopes.iter().find(|scope| scope.0 == depth && scope.1.contains(&counter));
        scope.expect("decoding refuses a break outside its scope").1.end
    }

    /// Whether some `if` has `first` in its first arm and `second` in its second.
    pub(crate) fn in_opposite_arms(&self, first: usize, second: usize) -> bool {
        self.instructions[..first].iter().any(|instruction| {
            matches!(*instruction, Instruction::Branch { otherwise, end, .. }
                if first < otherwise && (otherwise..end).contains(&second))
        })
    }
}
