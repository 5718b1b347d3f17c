//! The `mbarrier` instructions.

use super::decoder::Address;
use super::{Decoder, action};
use crate::fault::Result;
use crate::kernel::{Action, Flow};
use crate::machine::{Context, Space, each_lane, lanes_of};
use crate::number::Type;

pub fn barrier_space(d: &mut Decoder) -> Result<Space> {
    d.ignore_ordering();
    d.one_of(&["b64"])?;
    d.space()
}

/// Returns the phase that the update counted towards.
fn update(
    cx: &mut Context,
    address: Address,
    lane: usize,
    arrivals: i64,
    bytes: i64,
) -> Result<u64> {
    let (rank, address) = address.shared(cx, lane, 8)?;
    cx.cluster.idle_polls = 0;
    let barrier = cx.cluster.blocks[rank].mbarrier(address)?;
    let phase = barrier.phase;
    barrier.update(arrivals, bytes).map(|()| phase)
}

/// `init` and `inval`.
pub fn init(d: &mut Decoder) -> Result<Action> {
    let space = barrier_space(d)?;
    let address = d.address(space)?;
    let count = (d.name == "mbarrier.init").then(|| d.source(Type::U32)).transpose()?;
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let address = address.own_shared(cx, lane, 8)?;
            match count.map(|count| cx.warp[count][lane] as u32) {
                Some(count) => cx.block().init_mbarrier(address, count),
                None => cx.block().invalidate_mbarrier(address),
            }
        })?;
        Ok(Flow::Next)
    })
}

pub fn arrive(d: &mut Decoder) -> Result<Action> {
    let (space, expects) = (barrier_space(d)?, d.flag("expect_tx"));
    let counts_on_ampere = d.flag("noComplete");
    let (token, address, amount) = (d.target()?, d.address(space)?, d.optional_source(Type::U32)?);
    if amount.is_some() && !counts_on_ampere {
        d.require(90)?;
    }
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let amount = amount.map_or(1, |amount| i64::from(cx.warp[amount][lane] as u32));
            let (arrivals, bytes) = if expects { (1, amount) } else { (amount, 0) };
            cx.warp[token][lane] = update(cx, address, lane, arrivals, bytes)?;
            Ok(())
        })?;
        Ok(Flow::Next)
    })
}

/// `expect_tx` and `complete_tx`.
pub fn count_bytes(d: &mut Decoder) -> Result<Action> {
    let sign = if d.name == "mbarrier.expect_tx" { 1 } else { -1 };
    let space = barrier_space(d)?;
    let (address, bytes) = (d.address(space)?, d.source(Type::U32)?);
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let bytes = sign * i64::from(cx.warp[bytes][lane] as u32);
            update(cx, address, lane, 0, bytes).map(drop)
        })?;
        Ok(Flow::Next)
    })
}

/// `test_wait`, and `try_wait`, which times out only if it is given a time limit.
pub fn wait(d: &mut Decoder) -> Result<Action> {
    let space = barrier_space(d)?;
    // A token is a phase, so its low bit is a parity too.
    d.ignore(&["parity"]);
    let (done, address, parity) = (d.target()?, d.address(space)?, d.source(Type::U64)?);
    let (tries, limit) = (d.name == "mbarrier.try_wait", d.optional_source(Type::U32)?);
    action(move |cx, lanes| {
        let mut early = 0;
        each_lane(lanes, |lane| {
            let (address, parity) = (address.own_shared(cx, lane, 8)?, cx.warp[parity][lane]);
            let barrier = cx.block().mbarrier(address)?;
            let ended = (barrier.phase ^ parity) & 1;
            barrier.awaited |= ended == 0;
            early |= u32::from(ended == 0) << lane;
            cx.warp[done][lane] = ended;
            Ok(())
        })?;
        if early != lanes {
            cx.note_sync();
        }
        let has_no_time = |limit| lanes_of(early).all(|lane| cx.warp[limit][lane] as u32 == 0);
        Ok(match limit {
            _ if early == 0 => Flow::Next,
            _ if !tries || limit.is_some_and(has_no_time) => Flow::Poll,
            Some(_) if cx.cluster.time_passes => Flow::Woken,
            _ => Flow::Wait(early),
        })
    })
}
