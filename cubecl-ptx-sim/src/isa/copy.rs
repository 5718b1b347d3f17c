//! `cp.async`. A copy lands only when its own thread waits for it.

use super::mbarrier::barrier_space;
use super::{Decoder, action};
use crate::fault::{Result, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{Arrival, CHUNK, Cargo, Copy, Space, each_lane, lanes_of};
use crate::number::Type;

pub fn copy(d: &mut Decoder) -> Result<Action> {
    let sizes: &[usize] = if d.one_of(&["ca", "cg"])? == "cg" { &[16] } else { &[4, 8, 16] };
    d.ignore_caching();
    d.one_of(&["shared", "shared::cta"])?;
    d.one_of(&["global"])?;
    let (to, from) = (d.address(Space::Shared)?, d.address(Space::Global)?);
    let size = d.immediate()? as usize;
    ensure!(sizes.contains(&size), InvalidPtx, "the size must be one of {sizes:?}");
    let (is_skip, limit) = (d.predicate_is_next(), d.optional_source(Type::U32)?);

    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let length = match limit.map(|limit| cx.warp[limit][lane]) {
                Some(skips) if is_skip => size * (!skips & 1) as usize,
                Some(length) => length as u32 as usize,
                None => size,
            };
            ensure!(
                length <= size,
                IllegalInstruction,
                "a copy of {size} bytes cannot read {length}"
            );
            let (source, mut data) = (from.locate(cx, lane, size)?, [0; CHUNK]);
            if length > 0 {
                data[..length].copy_from_slice(cx.read(source, lane, length)?);
            }
            let (address, thread) = (to.own_shared(cx, lane, size)?, cx.warp.thread(lane));
            let block = cx.block();
            block.shared.begin_write(address, size)?;
            let serial = block.copies_issued;
            block.copies(thread).push(Copy { serial, address, size, data });
            block.copies_issued += 1;
            Ok(())
        })?;
        Ok(Flow::Next)
    })
}

/// `commit_group`, `wait_group`, and `wait_all`, which is both.
pub fn group(d: &mut Decoder) -> Result<Action> {
    let (commits, pending) = match d.name {
        "cp.async.commit_group" => (1, u64::MAX),
        "cp.async.wait_group" => (0, d.immediate()?),
        _ => (1, 0),
    };
    action(move |cx, lanes| {
        for lane in lanes_of(lanes) {
            let thread = cx.warp.thread(lane);
            let block = cx.block();
            block.copies(thread).committed += commits;
            let horizon = block.copies(thread).horizon(pending);
            block.land_copies(thread, |group, _| group < horizon);
        }
        Ok(Flow::Next)
    })
}

pub fn arrive(d: &mut Decoder) -> Result<Action> {
    // Without `.noinc` the barrier expects one more arrival, so the two cancel.
    let extra = i64::from(!d.flag("noinc"));
    let space = barrier_space(d)?;
    let address = d.address(space)?;
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let (barrier, thread) = (address.own_shared(cx, lane, 8)?, cx.warp.thread(lane));
            let block = cx.block();
            block.mbarrier(barrier)?.update(-extra, 0)?;
            let cargo = Cargo::Copies { thread, before: block.copies_issued };
            block.arrivals.push(Arrival { barrier, cargo });
            Ok(())
        })?;
        Ok(Flow::Next)
    })
}
