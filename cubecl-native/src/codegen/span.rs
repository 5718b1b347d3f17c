//! Hoists bounds checks out of a *span*: one row of units in several neighbouring cubes.
//!
//! `ABSOLUTE_POS_X` counts on from one plane to the next, and so does an index that is made from it. If its
//! comparison with a bound comes out the same at both ends of the span, it does so all along. A test of that
//! picks a copy of the kernel without those comparisons, or else the original for one cube.

use super::shape::Shape;
use super::text::emit;
use super::{Emitted, FULL, Generator};
use cubecl_ir::{Axis, BinaryOp, Builtin, CompareOp, Inst, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The cubes in a span. After a test that fails, it has one until a test passes. So has the last of a row,
/// which often holds an edge.
const MAX_CUBES: u32 = 64;

/// How a value changes along a span.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    Fixed,
    /// It is a fixed number plus the unit's position, the cube's, or that of the cube's first unit.
    Unit,
    Cube,
    CubeStart,
    /// It keeps to its step, from the first unit to the last.
    Steady,
}

use Course::*;

/// What precedes the copy, and the masks that the copy takes for granted.
pub(super) struct Hoisted {
    pub test: Vec<String>,
    pub masks: FxHashMap<Value, String>,
}

impl<'k> Generator<'k> {
    /// Pure operations run ahead of the branches that they are under, so none may trap.
    fn course(
        &self,
        op: &Op,
        result: Value,
        of: impl Fn(Value) -> Option<Course>,
    ) -> Option<Course> {
        use BinaryOp::*;
        let constant = |value: Value| self.kernel[value].constant.map(|one| one.bits());
        let elem = self.elem(result);
        match *op {
            _ if self.shapes.value(result) == Shape::Varying || !elem.is_int() => None,
            Op::Builtin(Builtin::UnitPos(Axis::X)) => Some(Unit),
            Op::Builtin(Builtin::CubePos(Axis::X)) => Some(Cube),
            Op::Builtin(Builtin::UnitPos(_) | Builtin::CubePos(_)) | Op::Param(_) => Some(Fixed),
            Op::Cast(a) | Op::Bitcast(a) if self.elem(a).is_int() => match of(a)? {
                Fixed => Some(Fixed),
                course => (elem.bits() == self.elem(a).bits()).then_some(course),
            },
            Op::Binary(op, a, b) => match (op, of(a)?, of(b)?) {
                (Div | Rem | Shl | Shr, ..) if constant(b).is_none() => None,
                (Add, course, Fixed) | (Add, Fixed, course) => Some(course),
                (_, Fixed, Fixed) => Some(Fixed),
                (Mul, Cube, Fixed) if constant(b) == Some(self.kernel.cube_dim[0].into()) => {
                    Some(CubeStart)
                }
                (Add, Unit, CubeStart) | (Add, CubeStart, Unit) => Some(Steady),
                (Add | Sub, Steady | Fixed, Steady | Fixed) => Some(Steady),
                (Mul | Shl, Steady, Fixed) | (Mul, Fixed, Steady) => Some(Steady),
                _ => None,
            },
            _ => None,
        }
    }

    /// The test of a span of `cubes`, unless it would settle nothing.
    pub(super) fn hoist_checks(&mut self) -> Emitted<Option<Hoisted>> {
        let (mut insts, mut asserted) = (Vec::<&'k Inst>::new(), FxHashSet::default());
        Inst::visit(&self.kernel.body, &mut |inst| {
            insts.push(inst);
            if let Op::Assert(holds, ..) = inst.op {
                asserted.insert(holds);
            }
        });
        let (mut courses, mut masks, mut outcomes) =
            (FxHashMap::default(), FxHashMap::default(), Vec::new());
        for inst in insts.into_iter().filter(|inst| inst.op.is_pure()) {
            let (kernel, result) = (self.kernel, inst.results.first);
            let of = |value: Value| {
                kernel[value].constant.map(|_| Fixed).or(courses.get(&value).copied())
            };
            let is_known = |value| matches!(of(value), Some(Steady | Fixed));
            if let Op::Compare(op, a, b) = inst.op
                && is_known(a)
                && is_known(b)
                && !self.is_uniform(result)
            {
                let (name, [holds, fails]) =
                    (format!("{}_holds", self.name(result)), self.settled(op, a, b));
                if asserted.contains(&result) {
                    emit!(self.body, "is_settled &= {holds};");
                    masks.insert(result, FULL.into());
                } else {
                    emit!(self.body, "is_settled &= ({name} = {holds}) | {fails};");
                    masks.insert(result, format!("({name} ? {FULL} : 0)"));
                    outcomes.push(format!("bool {name};"));
                }
            } else if let Some(course) = self.course(&inst.op, result, of) {
                courses.insert(result, course);
                self.instruction(inst, FULL)?;
            }
        }
        let (width, planes) = (self.kernel.cube_dim[0], self.kernel.cube_dim[0] / self.lanes);
        let opening = format!(
            "const u32 others = end_x - cube_x - 1, cubes = !others ? 1 : others < wanted ? others : wanted;\n\
             bool is_settled = 1;\n{{\n\
             const u32 plane = row * {planes}, last = cubes * {width} - 1;"
        );
        let closing = format!("}}\nwanted = is_settled ? {MAX_CUBES} : 1;");
        let (positions, lines) =
            (Vec::from_iter(self.positions.iter().cloned()), self.body.take_lines());
        let test = [outcomes, vec![opening], positions, lines, vec![closing]].concat();
        Ok((!masks.is_empty()).then_some(Hoisted { test, masks }))
    }

    /// Whether a comparison holds in every unit up to the `last`, and whether it holds in none.
    fn settled(&mut self, op: CompareOp, a: Value, b: Value) -> [String; 2] {
        let (bits, [a, b]) = self.ramps(a, b);
        let below = |a, b, gap: u32| format!("ends_below_{bits}({a}, {b}, {gap}, last)");
        let apart = format!("({} | {})", below(&a, &b, 1), below(&b, &a, 1));
        match op {
            CompareOp::Lt => [below(&a, &b, 1), below(&b, &a, 0)],
            CompareOp::Le => [below(&a, &b, 0), below(&b, &a, 1)],
            CompareOp::Eq => ["0".into(), apart],
            CompareOp::Ne => [apart, "0".into()],
        }
    }
}
