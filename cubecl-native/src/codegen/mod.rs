//! Turns a legal kernel into C, in which a plane is a SIMD register.
//!
//! A thread runs a cube's planes one after another. A value that differs between a plane's units is a
//! vector, and any other is a scalar, or two: see [`shape`]. Branches narrow a mask of the units, and
//! code runs only while some unit is there. At a barrier a plane [suspends](suspend).

mod arithmetic;
mod atomic;
mod control;
mod elementwise;
mod grid;
mod matrix;
mod memory;
mod plane;
mod shape;
mod span;
mod suspend;
#[cfg(test)]
mod tests;
mod text;

use cubecl_ir::{Builtin, Elem, Inst, InstId, Kernel, MemoryId, Op, Slot, Value};
use cubecl_runtime::Error;
use rustc_hash::{FxHashMap, FxHashSet};
use shape::{Shape, Shapes, Step};
use std::collections::BTreeSet;
use text::{Body, Type, emit};

/// The symbol of the function that runs a range of cubes.
pub(crate) const ENTRY: &str = "cubecl_run";

/// What a thread's scratch memory, and each array in it, starts at a multiple of.
pub(crate) const ALIGNMENT: usize = 64;

/// The mask of a whole plane.
const FULL: &str = "FULL";

/// A kernel as C.
pub(crate) struct Source {
    pub text: String,
    /// What each thread needs for shared memory, units' arrays and suspended planes.
    pub scratch_bytes: usize,
    /// The most stack that it can take, were every variable given a place of its own.
    pub stack_bytes: usize,
}

/// Generates `kernel` for planes of so many `lanes`.
pub(crate) fn generate(kernel: &Kernel, lanes: u32) -> Result<Source, Error> {
    let generator = Generator::new(kernel, grid::fitting_lanes(kernel, lanes));
    generator.translation_unit().map_err(|Unsupported(what)| {
        Error::unsupported(&kernel.name, format!("the native backend cannot express {what}"))
    })
}

/// Whether a loop's body can come round again. One that cannot is how a block is left early.
fn iterates(body: &[Inst]) -> bool {
    !matches!(body.last(), Some(Inst { op: Op::Break(_), .. }))
}

pub(crate) fn is_loop(op: &Op) -> bool {
    matches!(op, Op::Loop(_, body) if iterates(body))
}

/// Whether any instruction of `region`, however deeply nested, passes `test`.
fn contains(region: &[Inst], test: impl Fn(&Op) -> bool) -> bool {
    let mut found = false;
    Inst::visit(region, &mut |inst| found |= test(&inst.op));
    found
}

/// Names what cannot be expressed.
struct Unsupported(String);

type Emitted<T = ()> = Result<T, Unsupported>;

fn unsupported<T>(what: impl std::fmt::Display) -> Emitted<T> {
    Err(Unsupported(what.to_string()))
}

struct Generator<'k> {
    kernel: &'k Kernel,
    lanes: u32,
    /// Planes in a cube.
    planes: u32,
    shapes: Shapes<'k>,
    definitions: FxHashMap<Value, &'k Op>,
    /// The varying `bool`s that also have a mask, which was found without a vector.
    masks: FxHashSet<Value>,
    /// The prelude's macros that the kernel instantiates.
    instances: BTreeSet<String>,
    /// What is the same throughout a launch, and throughout a plane. Neither is saved at a barrier.
    words: BTreeSet<u32>,
    positions: BTreeSet<String>,
    body: Body,
    suspensions: Vec<suspend::Suspension>,
    may_trap: bool,
    /// In the copy for a [`span`], the masks that its test has settled.
    hoisted: FxHashMap<Value, String>,
    /// The `bool`s there that come from those alone, and so are the same in a whole plane.
    unanimous: FxHashSet<Value>,
    /// Whether to leave out the fast paths, whose branches each take the compiler milliseconds.
    is_compact: bool,
    /// See [`elementwise`].
    unshuffled: FxHashSet<InstId>,
    /// The buffers that are written past the cache, if they are large.
    streamed: Vec<MemoryId>,
}

impl<'k> Generator<'k> {
    fn new(kernel: &'k Kernel, lanes: u32) -> Self {
        let shapes = Shapes::of(kernel, lanes);
        Self {
            may_trap: contains(&kernel.body, |op| matches!(op, Op::Assert(..))),
            hoisted: FxHashMap::default(),
            unanimous: FxHashSet::default(),
            is_compact: false,
            unshuffled: elementwise::accesses(kernel, &shapes),
            streamed: Vec::new(),
            kernel,
            lanes,
            planes: kernel.units().div_ceil(lanes),
            shapes,
            definitions: FxHashMap::default(),
            masks: FxHashSet::default(),
            instances: BTreeSet::new(),
            words: BTreeSet::new(),
            positions: BTreeSet::new(),
            body: Body::default(),
            suspensions: Vec::new(),
        }
    }

    fn declare_slots(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for slot in (0..self.kernel.slots.len() as u32).map(Slot) {
            let (name, shape) = (self.slot_name(slot), self.shapes.slot(slot));
            let kind = Type::of(self.kernel[slot].elem, shape);
            let step = (shape.step() == Some(Step::Variable)).then(|| format!("{name}_step"));
            for name in step.into_iter().chain([name]) {
                lines.push(format!("{kind} {name} = {{0}};"));
                self.body.note_variable(&name, kind);
            }
        }
        lines
    }

    /// Emits an instruction that is not control flow, for the units of `mask`.
    fn instruction(&mut self, inst: &'k Inst, mask: &str) -> Emitted {
        let result = inst.results.first;
        match inst.op {
            Op::Builtin(builtin) => self.builtin(result, builtin),
            Op::Param(word) => _ = self.words.insert(word),
            Op::Get(slot) => {
                let name = self.slot_name(slot);
                self.define_step(result, &format!("{name}_step"));
                self.define(result, &name);
            }
            Op::Set(slot, value) => self.set(slot, value, self.shapes.is_masked(inst), mask),
            Op::Load(access) | Op::Store(access, _) if self.unshuffled.contains(&inst.id) => {
                self.move_unshuffled(inst, access, mask);
            }
            Op::Load(access) => self.load(access, inst.results, mask),
            Op::Store(access, ref values) => self.store(access, values, mask),
            Op::Atomic(op, access) => self.atomic(op, access, inst.results, mask)?,
            Op::Plane(op) => self.plane(op, inst.results, mask)?,
            Op::Matrix(op) => self.matrix(op, result, mask)?,
            Op::Barrier(barrier) => self.barrier(barrier),
            Op::Fence(fence) => self.fence(fence),
            Op::Assert(holds, site, bounds) => self.assert(holds, site, bounds, mask),
            _ => self.arithmetic(&inst.op, result)?,
        }
        if inst.op.is_pure() {
            self.definitions.insert(result, &inst.op);
        }
        Ok(())
    }

    fn builtin(&mut self, result: Value, builtin: Builtin) {
        let (lanes, shape) = (self.lanes, self.shapes.value(result));
        let expression = match builtin {
            Builtin::CubePos(axis) => ["cube_x", "cube_y", "cube_z"][axis as usize].into(),
            Builtin::PlaneDim => format!("{lanes}u"),
            Builtin::PlanePos => "plane".into(),
            Builtin::UnitPosPlane => "0".into(),
            Builtin::UnitPos(axis) => {
                let dim = self.kernel.cube_dim;
                let (stride, len) =
                    (dim[..axis as usize].iter().product::<u32>(), dim[axis as usize]);
                let lane = if shape == Shape::Varying { " + IOTA" } else { "" };
                let wraps = stride * len < self.kernel.units();
                let rest = if wraps { format!(" % {len}u") } else { String::new() };
                format!("(plane * {lanes}u{lane}) / {stride}u{rest}")
            }
        };
        let (kind, name) = (Type::of(Elem::U32, shape), self.name(result));
        self.positions.insert(format!("const {kind} {name} = {expression};"));
    }

    fn set(&mut self, slot: Slot, value: Value, is_masked: bool, mask: &str) {
        let (name, elem) = (self.slot_name(slot), self.elem(value));
        let new = match self.shapes.slot(slot).step() {
            None if is_masked => self.blend(elem, mask, &self.vector(value), &name),
            None => self.vector(value),
            Some(Step::Constant(_)) => self.scalar(value),
            Some(Step::Variable) => {
                emit!(self.body, "{name}_step = {};", self.step(value));
                self.scalar(value)
            }
        };
        emit!(self.body, "{name} = {new};");
    }

    fn elem(&self, value: Value) -> Elem {
        self.kernel[value].elem
    }

    fn is_uniform(&self, value: Value) -> bool {
        self.shapes.value(value).is_uniform()
    }

    fn name(&self, value: Value) -> String {
        Kernel::identifier(self.kernel[value].name, value)
    }

    fn slot_name(&self, slot: Slot) -> String {
        Kernel::identifier(self.kernel[slot].name, slot)
    }

    fn memory_name(&self, memory: MemoryId) -> String {
        Kernel::identifier(self.kernel[memory].name, memory)
    }

    /// The first unit's value of what is not varying. Like the next four, it needs no parentheses.
    fn scalar(&self, value: Value) -> String {
        match (self.kernel[value].constant, self.definitions.get(&value)) {
            (Some(constant), _) => text::literal(constant),
            (None, Some(Op::Param(word))) => format!("word_{word}"),
            _ => self.name(value),
        }
    }

    fn step(&self, value: Value) -> String {
        match self.shapes.value(value).step() {
            Some(Step::Constant(step)) => {
                text::literal(cubecl_ir::Const::from_bits(self.elem(value), step))
            }
            _ => format!("{}_step", self.name(value)),
        }
    }

    fn vector(&self, value: Value) -> String {
        let elem = self.elem(value);
        match self.shapes.value(value) {
            Shape::Varying => self.name(value),
            shape if shape.is_uniform() => format!("splat_{elem}({})", self.scalar(value)),
            _ => format!("ramp_{elem}({}, {})", self.scalar(value), self.step(value)),
        }
    }

    /// The value of the unit at `lane`.
    fn lane(&self, value: Value, lane: &str) -> String {
        let elem = self.elem(value);
        match self.shapes.value(value) {
            Shape::Varying => format!("lane_{elem}({}, {lane})", self.name(value)),
            shape if shape.is_uniform() => self.scalar(value),
            _ => format!("(({elem})({} + {} * {lane}))", self.scalar(value), self.step(value)),
        }
    }

    /// The mask of the units in which a `bool` is true.
    fn bits(&self, value: Value) -> String {
        if self.is_uniform(value) {
            format!("({} ? {FULL} : 0)", self.scalar(value))
        } else if self.masks.contains(&value) {
            format!("{}_mask", self.name(value))
        } else {
            format!("bits({})", self.name(value))
        }
    }

    /// Declares `value`: its vector if it is varying, and otherwise its scalar.
    fn define(&mut self, value: Value, expression: &str) {
        let kind = Type::of(self.elem(value), self.shapes.value(value));
        self.body.declare(kind, &self.name(value), expression);
    }

    /// Declares the step of `value`, if it has one that is not constant.
    fn define_step(&mut self, value: Value, expression: &str) {
        if self.shapes.value(value).step() == Some(Step::Variable) {
            self.body.declare(Type::scalar(self.elem(value)), &self.step(value), expression);
        }
    }

    /// Declares a second form of a varying `bool`. Whichever is not used is dropped.
    fn define_mask(&mut self, value: Value, expression: &str) {
        self.masks.insert(value);
        self.body.declare(Type::MASK, &self.bits(value), expression);
    }
}
