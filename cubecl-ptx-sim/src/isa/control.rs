//! Branches and exits. Calls are inlined before they get here.

use super::{Decoder, action};
use crate::fault::{Result, bail};
use crate::kernel::{Action, Flow, Label};
use crate::machine::lanes_of;
use crate::number::Type;

pub fn branch(d: &mut Decoder) -> Result<Action> {
    d.ignore(&["uni"]);
    let name = d.symbol()?;
    jump(d.builder.label(name)?, d)
}

fn jump(label: Label, d: &mut Decoder) -> Result<Action> {
    d.jumps.push(label);
    d.falls_through = false;
    action(move |_, lanes| Ok(Flow::Jump(lanes, label)))
}

pub fn indexed_branch(d: &mut Decoder) -> Result<Action> {
    d.ignore(&["uni"]);
    let (index, name) = (d.source(Type::U32)?, d.symbol()?);
    let labels = d.builder.branch_table(name)?;
    d.jumps.extend(&labels);
    d.falls_through = false;
    action(move |cx, lanes| {
        let chosen = |lane: usize| cx.warp[index][lane] as u32 as usize;
        let first = chosen(lanes.trailing_zeros() as usize);
        let Some(&label) = labels.get(first) else {
            bail!(IllegalInstruction, "branch index {first} is past a table of {}", labels.len());
        };
        let alike = lanes_of(lanes).filter(|&lane| chosen(lane) == first);
        Ok(Flow::Jump(alike.fold(0, |mask, lane| mask | 1 << lane), label))
    })
}

/// `ret`, `exit` and `trap`.
pub fn leave(d: &mut Decoder) -> Result<Action> {
    d.ignore(&["uni"]);
    d.falls_through = false;
    match (d.name, d.builder.return_label()) {
        ("trap", _) => action(|_, _| bail!(Trap, "the kernel trapped")),
        ("ret", Some(caller)) => jump(caller, d),
        _ => action(|_, _| Ok(Flow::Exit)),
    }
}

/// `nanosleep`, which alone advances a thread's `%globaltimer`.
pub fn sleep(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["u32"])?;
    let (duration, (timer, _)) = (d.source(Type::U32)?, d.builder.value("%globaltimer")?);
    action(move |cx, lanes| {
        if !cx.cluster.time_passes {
            return Ok(Flow::Wait(lanes));
        }
        for lane in lanes_of(lanes) {
            cx.warp[timer][lane] += u64::from(cx.warp[duration][lane] as u32);
        }
        Ok(Flow::Woken)
    })
}
