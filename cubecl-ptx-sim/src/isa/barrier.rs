//! Barriers and fences.

use super::collective::partners;
use super::{Decoder, action};
use crate::fault::{Result, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{Context, LANES, Mask, Space, Visit, each_lane, lanes_of};
use crate::number::Type;

const NAMED_BARRIERS: u32 = 16;

fn pass(cx: &mut Context, lanes: Mask, held: Mask) -> Result<Flow> {
    if held != lanes {
        cx.note_sync();
    }
    Ok(Flow::Wait(held))
}

/// `bar.sync`, `bar.arrive`, `bar.red` and their `barrier` spellings.
pub fn named(d: &mut Decoder) -> Result<Action> {
    d.ignore(&["cta", "aligned"]);
    let kind = d.one_of(&["sync", "arrive", "red"])?;
    let mut reduction = None;
    if kind == "red" {
        d.one_of(&["u32", "pred"])?;
        let decide: fn(u32, u32) -> u32 = match d.one_of(&["popc", "and", "or"])? {
            "popc" => |ayes, _| ayes,
            "and" => |_, noes| (noes == 0).into(),
            _ => |ayes, _| (ayes != 0).into(),
        };
        reduction = Some((d.target()?, decide));
    }
    let id = d.source(Type::U32)?;
    let count = if d.predicate_is_next() { None } else { d.optional_source(Type::U32)? };
    let predicate = reduction.map(|_| d.source(Type::PRED)).transpose()?;
    let waits = kind != "arrive";
    ensure!(waits || count.is_some(), InvalidPtx, "an arrival needs a thread count");

    action(move |cx, lanes| {
        let first = lanes.trailing_zeros() as usize;
        let (id, threads) =
            (cx.warp[id][first] as u32, count.map(|count| cx.warp[count][first] as u32));
        ensure!(
            id < NAMED_BARRIERS,
            IllegalInstruction,
            "barrier {id} is not in 0..{NAMED_BARRIERS}"
        );
        let whole_warps = threads.is_none_or(|threads| threads > 0 && threads.is_multiple_of(32));
        ensure!(
            whole_warps,
            IllegalInstruction,
            "a barrier's thread count must be a multiple of 32"
        );
        let ayes = predicate.map_or(0, |predicate| cx.warp.truth(predicate));
        let visit = Visit { warp: cx.warp.index, lanes, ayes, threads, waits };
        let (barrier, live) = cx.block().barrier(id);
        let (held, tally) = (barrier.visit(visit, live)?, barrier.last_tally);
        if let Some((target, decide)) = reduction {
            cx.warp.assign(target, lanes & !held, &[decide(tally.ayes, tally.noes).into(); LANES]);
        }
        if waits { pass(cx, lanes, held) } else { Ok(Flow::Next) }
    })
}

/// The lanes may meet at different instructions.
pub fn warp(d: &mut Decoder) -> Result<Action> {
    let members = d.source(Type::U32)?;
    action(move |cx, lanes| {
        cx.warp.barrier.arrived |= lanes & !cx.warp.barrier.released;
        each_lane(lanes, |lane| {
            let partners = partners(cx, members, lane)?;
            if partners & !cx.warp.barrier.arrived == 0 {
                cx.warp.barrier.release(partners);
            }
            Ok(())
        })?;
        let held = cx.warp.barrier.pass(lanes);
        pass(cx, lanes, held)
    })
}

pub fn cluster(d: &mut Decoder) -> Result<Action> {
    d.ignore_ordering();
    d.ignore(&["aligned"]);
    let arrives = d.one_of(&["arrive", "wait"])? == "arrive";
    action(move |cx, lanes| {
        let warp = cx.warp.index;
        let own = &mut cx.block().cluster_barrier[warp];
        let unanswered = lanes & (own.arrived | own.released);
        if arrives {
            ensure!(
                unanswered == 0,
                IllegalInstruction,
                "a second arrival at the cluster barrier comes before the wait"
            );
            own.arrived |= lanes;
            return Ok(Flow::Next);
        }
        cx.cluster.settle_barrier();
        let held = cx.block().cluster_barrier[warp].pass(lanes);
        pass(cx, lanes, held)
    })
}

/// The kernel ahead has always ended here, so a wait only notes that its lanes have waited.
pub fn grid_dependency(d: &mut Decoder) -> Result<Action> {
    let waits = d.one_of(&["wait", "launch_dependents"])? == "wait";
    action(move |cx, lanes| {
        if waits {
            cx.warp.early &= !lanes;
        }
        Ok(Flow::Next)
    })
}

/// Memory is sequentially consistent here, so only the proxy fence has anything to do.
pub fn fence(d: &mut Decoder) -> Result<Action> {
    d.ignore_ordering();
    d.ignore(&["gl"]);
    let mut orders_shared = false;
    if d.flag("proxy") {
        d.require(90)?;
        d.one_of(&["async"])?;
        orders_shared = d.space()? != Space::Global;
    } else if d.flag("mbarrier_init") {
        d.require(90)?;
    }
    action(move |cx, lanes| {
        for lane in lanes_of(if orders_shared { lanes } else { 0 }) {
            let (thread, synced_at) = (cx.warp.thread(lane), cx.warp.synced_at);
            cx.block().shared.proxy_fence(thread, synced_at);
        }
        Ok(Flow::Next)
    })
}
