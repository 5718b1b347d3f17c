//! Positions, and exchanges between the units of a plane, which is a warp.

use super::scalar::literal;
use super::{Emitted, Generator, unsupported};
use crate::arch::PLANE_WIDTH;
use cubecl_ir::{Axis, BinaryOp, Builtin, Const, Elem, PlaneOp, Reduction, Results};

/// The mask of a plane whose every unit is active.
pub(crate) const FULL_MASK: &str = "0xffffffffu";

/// A reduction's name, and the operation that it folds with.
fn parts(reduction: Reduction) -> (&'static str, BinaryOp) {
    match reduction {
        Reduction::Sum => ("sum", BinaryOp::Add),
        Reduction::Product => ("product", BinaryOp::Mul),
        Reduction::Min => ("min", BinaryOp::Min),
        Reduction::Max => ("max", BinaryOp::Max),
    }
}

impl Generator<'_> {
    pub(super) fn builtin(&mut self, builtin: Builtin) -> String {
        let field = |axis: Axis| ["x", "y", "z"][axis as usize];
        match builtin {
            Builtin::UnitPos(axis) => format!("threadIdx.{}", field(axis)),
            Builtin::CubePos(axis) => format!("blockIdx.{}", field(axis)),
            Builtin::PlaneDim => format!("{PLANE_WIDTH}u"),
            Builtin::PlanePos => format!("{} / {PLANE_WIDTH}", self.unit_pos()),
            Builtin::UnitPosPlane => self.lane().into(),
        }
    }

    /// The unit's position in its cube, in the order that warps are cut from.
    pub(super) fn unit_pos(&mut self) -> String {
        match self.kernel.cube_dim {
            [_, 1, 1] => "threadIdx.x".into(),
            [x, _, 1] => format!("(threadIdx.x + {x} * threadIdx.y)"),
            [x, y, _] => format!("(threadIdx.x + {x} * (threadIdx.y + {y} * threadIdx.z))"),
        }
    }

    /// The unit's position in its plane.
    pub(super) fn lane(&mut self) -> &'static str {
        let body = format!("return {} % {PLANE_WIDTH};", self.unit_pos());
        self.prelude.function(Elem::U32, "lane", "", &body);
        "lane()"
    }

    /// The last `active` lane before this unit's, or -1.
    fn lane_before(&mut self) -> &'static str {
        let body = format!("return 31 - __clz(active & ((1u << {}) - 1));", self.lane());
        self.prelude.function("int", "lane_before", "u32 active", &body);
        "lane_before(active)"
    }

    pub(super) fn plane(&mut self, op: PlaneOp, results: Results, active: &str) -> Emitted {
        let (function, value) = match op {
            PlaneOp::Reduce(reduction, x) => (self.reduce(reduction, self.elem(x), active)?, x),
            PlaneOp::InclusiveScan(reduction, x) => (self.inclusive(reduction, self.elem(x))?, x),
            PlaneOp::ExclusiveScan(reduction, x) => (self.exclusive(reduction, self.elem(x))?, x),
            PlaneOp::All(x) => ("__all_sync".into(), x),
            PlaneOp::Any(x) => ("__any_sync".into(), x),
            PlaneOp::Ballot(x) => ("__ballot_sync".into(), x),
            PlaneOp::Elect => {
                let first = format!("{} == __ffs({active}) - 1", self.lane());
                self.define(results.first, &first);
                return Ok(());
            }
            PlaneOp::Shuffle { value, lane } => {
                let (value, lane) = (self.operand(value), self.operand(lane));
                self.define(results.first, &format!("__shfl_sync({active}, {value}, {lane})"));
                return Ok(());
            }
        };
        self.define(results.first, &format!("{function}({active}, {})", self.operand(value)));
        // A ballot's further words are for wider planes.
        results.iter().skip(1).for_each(|word| self.define(word, "0"));
        Ok(())
    }

    /// Defines a function of `active` and `x`, and returns its name.
    fn exchange(&mut self, kind: &str, reduction: Reduction, elem: Elem, body: &str) -> String {
        let name = format!("{kind}_{}_{elem}", parts(reduction).0);
        self.prelude.function(elem, &name, &format!("u32 active, {elem} x"), body);
        name
    }

    fn reduce(&mut self, reduction: Reduction, elem: Elem, active: &str) -> Emitted<String> {
        let combined = self.binary(parts(reduction).1, elem, "other", "x")?;
        let butterfly = format!(
            "#pragma unroll
            for (int step = 1; step < {PLANE_WIDTH}; step *= 2) {{
                const {elem} other = __shfl_xor_sync(active, x, step);
                x = {combined};
            }}
            return x;"
        );
        let whole = self.exchange("plane", reduction, elem, &butterfly);
        if active == FULL_MASK {
            return Ok(whole);
        }
        let scan = self.inclusive(reduction, elem)?;
        let body = format!(
            "if (active == {FULL_MASK}) return {whole}({FULL_MASK}, x);
            return __shfl_sync(active, {scan}(active, x), 31 - __clz(active));"
        );
        Ok(self.exchange("active", reduction, elem, &body))
    }

    /// The active units need not be adjacent, so it uses pointer jumping: each links to the active
    /// unit before it, and each round doubles how far that link reaches.
    fn inclusive(&mut self, reduction: Reduction, elem: Elem) -> Emitted<String> {
        let combined = self.binary(parts(reduction).1, elem, "other", "x")?;
        let (lane, before) = (self.lane(), self.lane_before());
        let body = format!(
            "if (active == {FULL_MASK}) {{
                #pragma unroll
                for (int step = 1; step < {PLANE_WIDTH}; step *= 2) {{
                    const {elem} other = __shfl_up_sync({FULL_MASK}, x, step);
                    if ({lane} >= step) x = {combined};
                }}
                return x;
            }}
            int link = {before};
            for (int reach = 1; reach < __popc(active); reach *= 2) {{
                const int source = link < 0 ? {lane} : link;
                const {elem} other = __shfl_sync(active, x, source);
                if (link >= 0) x = {combined};
                link = __shfl_sync(active, link, source);
            }}
            return x;"
        );
        Ok(self.exchange("inclusive", reduction, elem, &body))
    }

    fn exclusive(&mut self, reduction: Reduction, elem: Elem) -> Emitted<String> {
        let identity = literal(match reduction {
            Reduction::Sum => Const::zero(elem),
            Reduction::Product => Const::from_int(elem, 1),
            _ => return unsupported(format_args!("an exclusive scan by {reduction:?}")),
        });
        let scan = self.inclusive(reduction, elem)?;
        let (lane, before) = (self.lane(), self.lane_before());
        let body = format!(
            "const int before = {before};
            x = __shfl_sync(active, {scan}(active, x), before < 0 ? {lane} : before);
            return before < 0 ? {identity} : x;"
        );
        Ok(self.exchange("exclusive", reduction, elem, &body))
    }
}
