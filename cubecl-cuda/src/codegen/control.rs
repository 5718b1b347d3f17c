//! Branches and loops, and the mask of the units that are active in each.
//!
//! A plane operation must name the units that take part. The hardware does not promise that units
//! which took the same path run together, so `__activemask()` will not do. Instead the mask starts
//! as the whole plane, and is narrowed by a ballot wherever the plane may split on the way to a
//! plane operation. Other control flow is plain C++.

use super::plane::FULL_MASK;
use super::text::emit;
use super::{Emitted, Generator};
use crate::arch::PLANE_WIDTH;
use cubecl_ir::{Barrier, Inst, Label, Op, Step, Value};

/// What an instruction needs to know of the control flow around it.
#[derive(Clone, Copy)]
struct Flow<'a> {
    /// An expression for the mask of active units. It is exact wherever it is needed.
    active: &'a str,
    /// In a loop that keeps its own mask, the flag that stands for `break`. A unit that sets it
    /// stays for one more ballot, which tells the others that it is gone.
    leaving: Option<&'a str>,
}

/// Whether `op` is, or holds, an operation that takes the mask.
fn needs_mask(op: &Op) -> bool {
    matches!(op, Op::Plane(_) | Op::Barrier(Barrier::Plane))
        || matches!(op, Op::Pipeline(op) if op.step == Step::Stop)
        || op.regions().flatten().any(|inst| needs_mask(&inst.op))
}

/// Whether `op` may leave the loop around it.
fn may_break(op: &Op) -> bool {
    match op {
        Op::Break(_) => true,
        Op::If(..) => op.regions().flatten().any(|inst| may_break(&inst.op)),
        _ => false,
    }
}

impl Generator<'_> {
    pub(super) fn kernel_body(&mut self) -> Emitted {
        let (body, units) = (&self.kernel.body, self.kernel.units());
        let mut active = FULL_MASK;
        if !units.is_multiple_of(PLANE_WIDTH) && body.iter().any(|inst| needs_mask(&inst.op)) {
            let (whole, last) = (units - units % PLANE_WIDTH, (1u32 << (units % PLANE_WIDTH)) - 1);
            let mask = match whole {
                0 => format!("{last:#x}u"),
                _ => format!("{} < {whole} ? {FULL_MASK} : {last:#x}u", self.unit_pos()),
            };
            emit!(self.body, "const u32 active = {mask};");
            active = "active";
        }
        let flow = Flow { active, leaving: None };
        if !self.is_dependent {
            return self.region(body, flow);
        }
        let ends_waited = self.waits.place(body, self.kernel);
        if !self.kernel.tensor_maps.is_empty() {
            self.prefetch_maps();
        }
        self.region(body, flow)?;
        if !ends_waited {
            self.follow_previous();
        }
        Ok(())
    }

    fn region(&mut self, region: &[Inst], flow: Flow) -> Emitted {
        let (mut active, mut guards) = (flow.active.to_owned(), 0);
        for (position, inst) in region.iter().enumerate() {
            self.statement(inst, Flow { active: &active, ..flow })?;
            let rest = &region[position + 1..];
            if let Some(leaving) = flow.leaving.filter(|_| !rest.is_empty() && may_break(&inst.op))
            {
                if rest.iter().any(|inst| needs_mask(&inst.op)) {
                    active = self.ballot(&active, &format!("!{leaving}"));
                }
                emit!(self.body, "if (!{leaving}) {{");
                guards += 1;
            }
        }
        (0..guards).for_each(|_| self.body.line("}"));
        Ok(())
    }

    fn statement(&mut self, inst: &Inst, flow: Flow) -> Emitted {
        if self.waits.precede(inst) {
            self.follow_previous();
        }
        match (&inst.op, flow.leaving) {
            (Op::If(condition, then, otherwise), _) => {
                self.branch(*condition, then, otherwise, flow)?;
            }
            (Op::Loop(label, body), _) => self.repeat(*label, body, flow.active)?,
            (Op::Break(_), Some(leaving)) => emit!(self.body, "{leaving} = true;"),
            (Op::Break(_), None) => self.body.line("break;"),
            _ => self.instruction(inst, flow.active)?,
        }
        Ok(())
    }

    fn branch(&mut self, condition: Value, then: &[Inst], other: &[Inst], flow: Flow) -> Emitted {
        let test = self.operand(condition);
        let splits = self.uniformity.varies(condition)
            && then.iter().chain(other).any(|inst| needs_mask(&inst.op));
        let (mut taken, mut not_taken) = (flow.active.to_owned(), flow.active.to_owned());
        if splits {
            taken = self.ballot(flow.active, &test);
            not_taken = format!("({} & ~{taken})", flow.active);
        }
        emit!(self.body, "if ({test}) {{");
        self.region(then, Flow { active: &taken, ..flow })?;
        if !other.is_empty() {
            self.body.line("} else {");
            self.region(other, Flow { active: &not_taken, ..flow })?;
        }
        self.body.line("}");
        Ok(())
    }

    fn repeat(&mut self, label: Label, body: &[Inst], entering: &str) -> Emitted {
        // A pipeline's loop is scheduled as written. If it were unrolled, its remainder loop would
        // copy accumulators with `wgmma`s in flight, and ptxas would then wait for each `wgmma`.
        let mut pipelines = false;
        Inst::visit(body, &mut |inst| pipelines |= matches!(inst.op, Op::Pipeline(_)));
        if pipelines {
            self.body.line("#pragma unroll 1");
        }
        if self.uniformity.splits(label) && body.iter().any(|inst| needs_mask(&inst.op)) {
            let (active, leaving) = (self.temporary("active"), self.temporary("leaving"));
            emit!(self.body, "for (u32 {active} = {entering};;) {{");
            emit!(self.body, "bool {leaving} = false;");
            for inst in body {
                self.statement(inst, Flow { active: &active, leaving: Some(&leaving) })?;
                if may_break(&inst.op) {
                    emit!(self.body, "{active} = __ballot_sync({active}, !{leaving});");
                    emit!(self.body, "if ({leaving}) break;");
                }
            }
        } else {
            self.body.line("for (;;) {");
            self.region(body, Flow { active: entering, leaving: None })?;
        }
        self.body.line("}");
        Ok(())
    }

    /// Names the mask of the `active` units in which `test` holds.
    fn ballot(&mut self, active: &str, test: &str) -> String {
        let mask = self.temporary("active");
        emit!(self.body, "const u32 {mask} = __ballot_sync({active}, {test});");
        mask
    }
}
