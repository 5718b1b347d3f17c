//! Turns a kernel, in legal form or not, into a [`Program`].

mod pipeline;

use crate::check::{Relevance, Site, SiteId, Touch};
use crate::lanewise::{self, COPY, SELECT};
use crate::liveness::Liveness;
use crate::plane::combiner;
use crate::program::*;
use crate::registers::{Allocator, Reg};
use cubecl_ir::{
    self as ir, AtomicOp, BinaryOp, Builtin, Inst, Kernel, Label, Location, MatrixAccess, MatrixOp,
    MemoryId, Op, PlaneOp, Space, Value,
};
use cubecl_runtime::Error;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) fn decode(kernel: &Kernel, plane_width: u32) -> Result<Program, Error> {
    let units = kernel.cube_dim.into_iter().fold(1, u32::saturating_mul);
    if !(1..=MAX_UNITS).contains(&units) {
        let reason = format!("a cube has from 1 to {MAX_UNITS} units, not {:?}", kernel.cube_dim);
        return Err(Error::unsupported(&kernel.name, reason));
    }
    let mut allocator = Allocator::default();
    let mut slots = vec![None; kernel.slots.len()];
    Inst::visit(&kernel.body, &mut |inst| {
        if let Op::Get(slot) | Op::Set(slot, _) = inst.op {
            slots[slot.index()].get_or_insert_with(|| allocator.take(kernel[slot].elem));
        }
    });
    let program = Program {
        name: kernel.name.clone(),
        units,
        plane_width,
        reports_faults: kernel.reports_faults,
        has_pipeline: false,
        has_waits: false,
        has_fences: false,
        rows: 0,
        slot_rows: allocator.rows,
        depth: 0,
        memories: kernel.memories.iter().map(array).collect(),
        matrices: kernel.matrices.clone(),
        sites: Vec::new(),
        body: Vec::new(),
    };
    let mut decoder = Decoder {
        kernel,
        program,
        liveness: Liveness::of(kernel),
        relevance: Relevance::of(kernel),
        position: 0,
        allocator,
        slots,
        values: vec![None; kernel.values.len()],
        constants: Vec::new(),
        scopes: Vec::new(),
        tables: HashMap::new(),
        sites: HashMap::new(),
    };
    let invalid = |reason| Error::compile(&kernel.name, reason);
    let body = decoder.region(&kernel.body).map_err(invalid)?.into();
    Ok(Program { body, rows: decoder.allocator.rows, ..decoder.program })
}

fn array(memory: &ir::Memory) -> Array {
    let description = match (memory.space, memory.name) {
        (Space::Global { binding, .. }, None) => format!("buffer {binding}"),
        (Space::Global { .. }, Some(name)) => format!("buffer `{name}`"),
        (Space::Shared(_), None) => "shared memory".into(),
        (Space::Shared(_), Some(name)) => format!("shared memory `{name}`"),
        (Space::Local(_), None) => "a local array".into(),
        (Space::Local(_), Some(name)) => format!("local array `{name}`"),
    };
    Array { space: memory.space, elem: memory.elem, description, accessed: false, stored: false }
}

/// See [`Atomic::overwrites`]. An emulated narrow store is an `And` and then an `Or` of the same
/// word, both from one line.
fn overwrites(atomic: &Inst, next: Option<&Inst>) -> bool {
    match atomic.op {
        Op::Atomic(AtomicOp::Update(BinaryOp::And, _), word) => next.is_some_and(|next| {
            matches!(next.op, Op::Atomic(AtomicOp::Update(BinaryOp::Or, _), same) if same == word)
                && next.location == atomic.location
        }),
        _ => matches!(
            atomic.op,
            Op::Atomic(AtomicOp::Load | AtomicOp::Store(_) | AtomicOp::Swap(_), _)
        ),
    }
}

/// The error says which rule of the IR the kernel breaks.
type Decoded<T> = Result<T, String>;

struct Decoder<'a> {
    kernel: &'a Kernel,
    program: Program,
    liveness: Liveness,
    relevance: Relevance,
    /// The current instruction, as `liveness` numbers them.
    position: usize,
    allocator: Allocator,
    slots: Vec<Option<Reg>>,
    /// The register of each live value.
    values: Vec<Option<Reg>>,
    /// The constants that the current instruction reads. Filling a row for each use costs less than
    /// the cache misses of keeping a row for each constant.
    constants: Vec<(Reg, u64)>,
    scopes: Vec<Label>,
    tables: HashMap<Builtin, Arc<[u32]>>,
    sites: HashMap<Site, SiteId>,
}

impl Decoder<'_> {
    fn region(&mut self, region: &[Inst]) -> Decoded<Box<[Step]>> {
        let mut steps = Vec::new();
        for (at, inst) in region.iter().enumerate() {
            self.position += 1;
            let position = self.position;
            match &inst.op {
                Op::If(condition, then, otherwise) => {
                    let condition = self.operand(*condition)?;
                    self.fill_constants(&mut steps);
                    steps.push(Step::If(condition, self.region(then)?, self.region(otherwise)?));
                }
                Op::Loop(label, body) | Op::Block(label, body) => {
                    let depth = self.scopes.len();
                    let repeats = matches!(inst.op, Op::Loop(..)).then_some(inst.location);
                    self.program.depth = self.program.depth.max(depth + 1);
                    self.scopes.push(*label);
                    steps.push(Step::Scope { depth, repeats, body: self.region(body)? });
                    self.scopes.pop();
                }
                _ => self.simple(inst, region.get(at + 1), &mut steps)?,
            }
            for value in &self.liveness.dead_after[position] {
                if let Some(reg) = self.values[value.index()].take() {
                    self.allocator.release(reg);
                }
            }
        }
        Ok(steps.into())
    }

    /// Decodes an instruction that has no regions. Its results share no row with its operands.
    #[inline(never)]
    fn simple(&mut self, inst: &Inst, next: Option<&Inst>, steps: &mut Vec<Step>) -> Decoded<()> {
        let results: Vec<Reg> =
            inst.results.iter().map(|value| self.allocator.take(self.kernel[value].elem)).collect();
        let decoded = match (&inst.op, &results[..]) {
            (op @ Op::Get(_), &[result]) => self.computation(op, result)?,
            (op, &[result]) if op.is_pure() => self.computation(op, result)?,
            _ => vec![self.effect(inst, next, &results)?],
        };
        self.fill_constants(steps);
        steps.extend(decoded);
        for (value, reg) in inst.results.iter().zip(results) {
            self.values[value.index()] = Some(reg);
        }
        Ok(())
    }

    fn computation(&mut self, op: &Op, result: Reg) -> Decoded<Vec<Step>> {
        let copy = |from: Reg| {
            let copy = |(to, from)| Step::Lanewise(COPY, to, [from; 3]);
            result.words().zip(from.words()).map(copy).collect()
        };
        let (op, operands) = match *op {
            Op::Builtin(builtin) => return Ok(vec![self.builtin(builtin, result)]),
            Op::Param(word) if word < self.kernel.param_words => {
                return Ok(vec![Step::Splat(result, Uniform::Param(word))]);
            }
            Op::Get(slot) => return Ok(copy(self.slot(slot))),
            Op::Bitcast(a) => return Ok(copy(self.operand(a)?)),
            Op::Select(condition, a, b) => {
                let (condition, a, b) =
                    (self.operand(condition)?, self.operand(a)?, self.operand(b)?);
                let select = |((to, a), b)| Step::Lanewise(SELECT, to, [condition, a, b]);
                return Ok(result.words().zip(a.words()).zip(b.words()).map(select).collect());
            }
            Op::Unary(op, a) | Op::FastUnary(op, a) => (Scalar::Unary(op), [self.operand(a)?; 3]),
            Op::Cast(a) => (Scalar::Cast, [self.operand(a)?; 3]),
            Op::Binary(op, a, b) | Op::FastBinary(op, a, b) => {
                (Scalar::Binary(op), self.pair(a, b)?)
            }
            Op::Compare(op, a, b) => (Scalar::Compare(op), self.pair(a, b)?),
            Op::Fma(a, b, c) => {
                (Scalar::Fma, [self.operand(a)?, self.operand(b)?, self.operand(c)?])
            }
            Op::Dp4a(a, b, c) => {
                (Scalar::Dp4a, [self.operand(a)?, self.operand(b)?, self.operand(c)?])
            }
            _ => return Err(format!("{op:?} is out of range")),
        };
        Ok(vec![match lanewise::find(op, operands[0].elem, result.elem) {
            Some(tight) => Step::Lanewise(tight, result, operands),
            None => Step::Eval(op, result, operands),
        }])
    }

    fn builtin(&mut self, builtin: Builtin, result: Reg) -> Step {
        let (width, dim) = (self.program.plane_width, self.kernel.cube_dim);
        let (step, period) = match builtin {
            Builtin::CubePos(axis) => return Step::Splat(result, Uniform::CubePos(axis)),
            Builtin::PlaneDim => return Step::Splat(result, Uniform::Word(width)),
            Builtin::UnitPos(axis) => (dim[..axis as usize].iter().product(), dim[axis as usize]),
            Builtin::PlanePos => (width, MAX_UNITS),
            Builtin::UnitPosPlane => (1, width),
        };
        let table = || (0..self.program.units).map(|unit| unit / step % period).collect();
        Step::Table(result, self.tables.entry(builtin).or_insert_with(table).clone())
    }

    fn effect(&mut self, inst: &Inst, next: Option<&Inst>, results: &[Reg]) -> Decoded<Step> {
        let location = inst.location;
        Ok(match inst.op {
            Op::Set(slot, value) => Step::Set(self.slot(slot), self.operand(value)?),
            Op::Load(access) => Step::Load(Box::new(Load {
                access: self.access(access, Touch::Load, location)?,
                lanes: self.lanes(inst, results)?,
            })),
            Op::Store(access, ref values) => Step::Store(
                Box::new(self.access(access, Touch::Store, location)?),
                values.iter().map(|&value| self.operand(value)).collect::<Decoded<_>>()?,
            ),
            Op::Atomic(op, access) => Step::Atomic(Box::new(Atomic {
                access: self.access(access, Touch::Atomic, location)?,
                change: self.change(op, access.memory)?,
                old: self.lanes(inst, results)?.pop(),
                overwrites: overwrites(inst, next),
            })),
            Op::Pipeline(ref op) => self.pipeline(op, results, location)?,
            Op::Plane(op) => Step::Plane(self.exchange(op)?, results.into()),
            Op::Barrier(barrier) => Step::Barrier(barrier, location),
            Op::Fence(fence) => {
                self.program.has_fences = true;
                Step::Fence(fence)
            }
            Op::Matrix(op) => Step::Matrix(Box::new(self.matrix(op, results, location)?), location),
            Op::Assert(holds, site, bounds) => {
                let bounds = match bounds {
                    Some([index, len]) => Some([self.operand(index)?, self.operand(len)?].into()),
                    None => None,
                };
                Step::Assert(self.operand(holds)?, self.kernel[site], bounds)
            }
            Op::Break(label) => match self.scopes.iter().rposition(|&scope| scope == label) {
                Some(depth) => Step::Break(depth),
                None => return Err(format!("a break is outside {label}")),
            },
            ref op => return Err(format!("{op:?} has {} results", results.len())),
        })
    }

    fn change(&mut self, op: AtomicOp, memory: MemoryId) -> Decoded<Change> {
        if op != AtomicOp::Load {
            self.require_writable(memory)?;
        }
        Ok(match op {
            AtomicOp::Load => Change::Keep,
            AtomicOp::Store(new) | AtomicOp::Swap(new) => Change::Replace(self.operand(new)?),
            AtomicOp::Update(op, value) => Change::Update(op, self.operand(value)?),
            AtomicOp::CompareSwap { expected, new } => {
                Change::CompareSwap { expected: self.operand(expected)?, new: self.operand(new)? }
            }
        })
    }

    fn exchange(&mut self, op: PlaneOp) -> Decoded<Exchange> {
        Ok(match op {
            PlaneOp::Reduce(how, value) => Exchange::Reduce(combiner(how), self.operand(value)?),
            PlaneOp::InclusiveScan(reduction, value) | PlaneOp::ExclusiveScan(reduction, value) => {
                let inclusive = matches!(op, PlaneOp::InclusiveScan(..));
                Exchange::Scan { reduction, inclusive, value: self.operand(value)? }
            }
            PlaneOp::All(value) => Exchange::Reduce(BinaryOp::And, self.operand(value)?),
            PlaneOp::Any(value) => Exchange::Reduce(BinaryOp::Or, self.operand(value)?),
            PlaneOp::Ballot(value) => Exchange::Ballot(self.operand(value)?),
            PlaneOp::Elect => Exchange::Elect,
            PlaneOp::Shuffle { value, lane } => {
                Exchange::Shuffle { value: self.operand(value)?, lane: self.operand(lane)? }
            }
        })
    }

    fn matrix(&mut self, op: MatrixOp, results: &[Reg], location: Location) -> Decoded<MatrixStep> {
        let result = || results.first().copied().ok_or(format!("{op:?} has no result"));
        Ok(match op {
            MatrixOp::Copy { from, to } => MatrixStep::Own(to, ElementStep::CopyFrom(from)),
            MatrixOp::Len(matrix) => MatrixStep::Own(matrix, ElementStep::Len(result()?)),
            MatrixOp::Get(matrix, index) => {
                let (index, result) = (self.operand(index)?, result()?);
                MatrixStep::Own(matrix, ElementStep::Get { index, result })
            }
            MatrixOp::Set(matrix, index, value) => {
                let (index, value) = (self.operand(index)?, self.operand(value)?);
                MatrixStep::Own(matrix, ElementStep::Set { index, value })
            }
            MatrixOp::Fill(matrix, value) => MatrixStep::Fill(matrix, self.operand(value)?),
            MatrixOp::Load(matrix, access) => {
                MatrixStep::Load(matrix, self.tile(access, Touch::Load, location)?)
            }
            MatrixOp::Store(matrix, access) => {
                MatrixStep::Store(matrix, self.tile(access, Touch::Store, location)?)
            }
            MatrixOp::Cast { from, to } => MatrixStep::Cast { from, to },
            MatrixOp::ReduceRows { how, from, to } => {
                MatrixStep::ReduceRows { combine: combiner(how), from, to }
            }
            MatrixOp::Positions { to, rows } => MatrixStep::Positions { to, rows },
            MatrixOp::MulAdd { a, b, c, d } => MatrixStep::MulAdd { a, b, c, d },
        })
    }

    fn tile(&mut self, access: MatrixAccess, touch: Touch, location: Location) -> Decoded<Tile> {
        if matches!(self.kernel[access.memory].space, Space::Local(_)) {
            return Err(format!("the matrix at {location} is in local memory"));
        }
        Ok(Tile {
            memory: access.memory.index(),
            offset: self.operand(access.offset)?,
            stride: self.operand(access.stride)?,
            col_major: access.col_major,
            site: self.site(access.memory, Site { touch, location })?,
        })
    }

    fn access(&mut self, access: ir::Access, touch: Touch, location: Location) -> Decoded<Access> {
        Ok(Access {
            memory: access.memory.index(),
            index: self.operand(access.index)?,
            guard: access.guard.map(|guard| self.operand(guard)).transpose()?,
            site: self.site(access.memory, Site { touch, location })?,
        })
    }

    fn site(&mut self, memory: MemoryId, site: Site) -> Decoded<SiteId> {
        self.program.memories[memory.index()].accessed = true;
        if site.touch == Touch::Store {
            self.require_writable(memory)?;
            self.program.memories[memory.index()].stored = true;
        }
        if let Some(&id) = self.sites.get(&site) {
            return Ok(id);
        }
        let id = SiteId::try_from(self.program.sites.len())
            .map_err(|_| format!("more than {} lines access memory", SiteId::MAX))?;
        self.program.sites.push(site);
        self.sites.insert(site, id);
        Ok(id)
    }

    fn require_writable(&self, memory: MemoryId) -> Decoded<()> {
        match self.kernel[memory].space {
            Space::Global { writable: false, .. } => Err(format!("{memory} is read-only")),
            _ => Ok(()),
        }
    }

    fn lanes(&mut self, inst: &Inst, results: &[Reg]) -> Decoded<Vec<Lane>> {
        let lane = |(value, &result)| {
            let matters_if = self.relevance.conditions(value).map(|mut conditions| {
                // A condition that is computed after the access is not available to it.
                conditions
                    .retain(|(test, _)| self.liveness.defined_at[test.index()] < self.position);
                conditions.into_iter().map(|(test, is)| Ok((self.operand(test)?, is))).collect()
            });
            Ok(Lane { result, matters_if: Option::<Decoded<_>>::transpose(matters_if)? })
        };
        inst.results.iter().zip(results).map(lane).collect()
    }

    fn slot(&self, slot: ir::Slot) -> Reg {
        self.slots[slot.index()].expect("each slot that the body names has a register")
    }

    fn pair(&mut self, a: Value, b: Value) -> Decoded<[Reg; 3]> {
        let (a, b) = (self.operand(a)?, self.operand(b)?);
        Ok([a, b, b])
    }

    fn operand(&mut self, value: Value) -> Decoded<Reg> {
        let Some(constant) = self.kernel[value].constant else {
            return self.values[value.index()].ok_or_else(|| format!("{value} is not defined"));
        };
        let reg = self.allocator.take(constant.elem());
        self.constants.push((reg, constant.bits()));
        Ok(reg)
    }

    fn fill_constants(&mut self, steps: &mut Vec<Step>) {
        for (reg, bits) in self.constants.drain(..) {
            let halves = [bits as u32, (bits >> 32) as u32].map(Uniform::Word);
            steps.extend(reg.words().zip(halves).map(|(row, word)| Step::Splat(row, word)));
            self.allocator.release(reg);
        }
    }
}
