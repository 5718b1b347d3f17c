//! Branches, loops and faults, and the mask of the units that are in each.

use super::text::{Type, emit};
use super::{Emitted, FULL, Generator};
use cubecl_ir::{FaultId, Inst, Label, Op, Value};

/// What an instruction needs to know of the control flow around it.
#[derive(Clone, Copy)]
struct Flow<'a> {
    /// The units that are here, of which there is at least one.
    mask: &'a str,
    /// Those that are still in the innermost loop, if some may leave it before others.
    looping: Option<&'a str>,
}

/// Whether `op` may leave the loop around it.
fn may_break(op: &Op) -> bool {
    match op {
        Op::Break(_) => true,
        Op::If(..) => op.regions().flatten().any(|inst| may_break(&inst.op)),
        _ => false,
    }
}

impl<'k> Generator<'k> {
    pub(super) fn kernel_body(&mut self) -> Emitted {
        let (last, rest) = (self.planes - 1, self.kernel.units() % self.lanes);
        let mut mask = FULL;
        if rest > 0 {
            let some = (1 << rest) - 1;
            self.positions.insert(format!("const u32 units = plane < {last} ? {FULL} : {some};"));
            mask = "units";
        }
        self.region(&self.kernel.body, Flow { mask, looping: None })
    }

    fn region(&mut self, region: &'k [Inst], flow @ Flow { mask, looping }: Flow) -> Emitted {
        let mut end = None;
        for (position, inst) in region.iter().enumerate() {
            match &inst.op {
                Op::If(test, then, otherwise) => self.branch(*test, then, otherwise, flow)?,
                Op::Loop(label, body) => self.repeat(*label, body, mask)?,
                Op::Break(_) => match looping {
                    Some(looping) if looping != mask => emit!(self.body, "{looping} &= ~{mask};"),
                    _ => emit!(self.body, "break;"),
                },
                _ => self.instruction(inst, mask)?,
            }
            match looping.filter(|_| matches!(inst.op, Op::If(..)) && may_break(&inst.op)) {
                Some(looping) if looping == mask => emit!(self.body, "if (!{mask}) break;"),
                Some(looping) if position + 1 < region.len() => {
                    let end = end.get_or_insert_with(|| self.body.fresh("left"));
                    emit!(self.body, "if (!({mask} &= {looping})) goto {end};");
                }
                _ => {}
            }
        }
        end.into_iter().for_each(|end| emit!(self.body, "{end}:;"));
        Ok(())
    }

    fn branch(
        &mut self,
        test: Value,
        then: &'k [Inst],
        otherwise: &'k [Inst],
        flow: Flow,
    ) -> Emitted {
        if self.is_uniform(test) || self.unanimous.contains(&test) {
            let test = if self.is_uniform(test) { self.scalar(test) } else { self.bits(test) };
            emit!(self.body, "if ({test}) {{");
            self.region(then, flow)?;
            if !otherwise.is_empty() {
                emit!(self.body, "}} else {{");
                self.region(otherwise, flow)?;
            }
            emit!(self.body, "}}");
            return Ok(());
        }
        // Both masks come first, since a break in the first arm changes its own.
        let (outer, bits) = (flow.mask, self.bits(test));
        let arms = [(then, ""), (otherwise, "~")].into_iter().filter(|(arm, _)| !arm.is_empty());
        let arms = Vec::from_iter(arms.map(|(arm, not)| {
            (arm, self.body.temporary(Type::MASK, "mask", &format!("{outer} & {not}{bits}")))
        }));
        for (arm, mask) in arms {
            emit!(self.body, "if ({mask}) {{");
            self.region(arm, Flow { mask: &mask, ..flow })?;
            emit!(self.body, "}}");
        }
        Ok(())
    }

    fn repeat(&mut self, label: Label, body: &'k [Inst], mask: &str) -> Emitted {
        let looping =
            self.shapes.splits(label).then(|| self.body.temporary(Type::MASK, "mask", mask));
        self.open_loop(label, body);
        let looping = looping.as_deref();
        self.region(body, Flow { mask: looping.unwrap_or(mask), looping })?;
        emit!(self.body, "}}");
        self.body.loops.pop();
        Ok(())
    }

    /// Ends the thread's range of cubes at the first unit that fails.
    pub(super) fn assert(
        &mut self,
        holds: Value,
        site: FaultId,
        bounds: Option<[Value; 2]>,
        mask: &str,
    ) {
        if self.hoisted.contains_key(&holds) {
            return;
        }
        let failing = format!("{mask} & ~{}", self.bits(holds));
        let [index, len] =
            bounds.map_or(["0".into(), "0".into()], |both| both.map(|one| self.lane(one, "lane")));
        let site = 2 * site.0 + u32::from(bounds.is_some());
        emit!(self.body, "if (UNLIKELY({failing})) {{");
        emit!(self.body, "u32 lane = FIRST({failing});");
        emit!(
            self.body,
            "trap(fault, line + cube_x, {site}, plane * LANES + lane, {index}, {len});\nreturn;"
        );
        emit!(self.body, "}}");
    }
}
