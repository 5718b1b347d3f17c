//! Instructions that exchange values between the lanes of a warp.

use super::atomic::combine;
use super::{Decoder, action};
use crate::fault::{Result, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{ALL_LANES, Context, LANES, Mask, POISON, Reg, Warp, each_lane, lanes_of};
use crate::number::Type;

/// The lanes that `lane` names in `members` and that have not exited.
pub fn partners(cx: &Context, members: Reg, lane: usize) -> Result<Mask> {
    let named = cx.warp[members][lane] as Mask;
    ensure!(
        named >> lane & 1 != 0,
        IllegalInstruction,
        "the lane is not in its own member mask {named:#x}"
    );
    Ok(named & cx.live())
}

/// An `.aligned` instruction, which waits until all 32 lanes are at it.
pub fn whole_warp(
    run: impl Fn(&mut Context) -> Result<Flow> + Send + Sync + 'static,
) -> Result<Action> {
    action(move |cx, lanes| {
        let live = cx.live();
        ensure!(
            live == ALL_LANES,
            IllegalInstruction,
            "this needs all 32 lanes, but the warp has {live:#x}"
        );
        if lanes == ALL_LANES { run(cx) } else { Ok(Flow::Wait(lanes)) }
    })
}

/// An instruction whose last operand is a member mask. Once a lane's partners are all present,
/// `f` gives its value and its predicate.
fn exchange(
    d: &mut Decoder,
    (target, predicate): (Reg, Option<Reg>),
    f: impl Fn(&Warp, usize, Mask) -> (u64, bool) + Send + Sync + 'static,
) -> Result<Action> {
    let members = d.source(Type::U32)?;
    action(move |cx, lanes| {
        let (mut values, mut truths, mut ready) = ([0; LANES], [0; LANES], 0);
        each_lane(lanes, |lane| {
            let partners = partners(cx, members, lane)?;
            if partners & !lanes == 0 {
                let (value, truth) = f(cx.warp, lane, partners);
                (values[lane], truths[lane]) = (value, truth.into());
                ready |= 1 << lane;
            }
            Ok(())
        })?;
        cx.warp.assign(target, ready, &values);
        if let Some(predicate) = predicate {
            cx.warp.assign(predicate, ready, &truths);
        }
        Ok(Flow::Wait(lanes & !ready))
    })
}

pub fn shuffle(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["b32"])?;
    let mode = d.one_of(&["up", "down", "bfly", "idx"])?;
    let goes_up = mode == "up";
    let aim: fn(i32, i32, i32) -> i32 = match mode {
        "up" => |lane, operand, _| lane - operand,
        "down" => |lane, operand, _| lane + operand,
        "bfly" => |lane, operand, _| lane ^ operand,
        _ => |lane, operand, segment| lane & segment | operand & !segment,
    };
    let (targets, [value, operand, control]) = (d.target_pair()?, d.sources(Type::U32)?);
    exchange(d, targets, move |warp, lane, partners| {
        let control = warp[control][lane] as i32;
        let (own, segment) = (lane as i32, control >> 8 & 31);
        let limit = own & segment | control & 31 & !segment;
        let wanted = aim(own, warp[operand][lane] as i32 & 31, segment);
        let in_range = if goes_up { wanted >= limit } else { wanted <= limit };
        let source = if in_range { wanted as usize } else { lane };
        // What a lane that takes no part gives is undefined.
        (if partners >> source & 1 != 0 { warp[value][source] } else { POISON }, in_range)
    })
}

pub fn vote(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["pred", "b32"])?;
    let decide: fn(Mask, Mask) -> Mask = match d.one_of(&["all", "any", "uni", "ballot"])? {
        "all" => |ayes, voters| (ayes == voters).into(),
        "any" => |ayes, _| (ayes != 0).into(),
        "uni" => |ayes, voters| (ayes == 0 || ayes == voters).into(),
        _ => |ayes, _| ayes,
    };
    let (target, predicate) = (d.target()?, d.source(Type::PRED)?);
    exchange(d, (target, None), move |warp, _, partners| {
        (decide(warp.truth(predicate) & partners, partners).into(), true)
    })
}

pub fn matching(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["sync"])?;
    let (needs_all, ty) = (d.one_of(&["any", "all"])? == "all", d.integer_type()?);
    let (targets, value) = (d.target_pair()?, d.source(ty)?);
    exchange(d, targets, move |warp, lane, partners| {
        let equal = |other: &usize| (warp[value][*other] ^ warp[value][lane]) & ty.mask() == 0;
        let alike = lanes_of(partners).filter(equal).fold(0, |mask, other| mask | 1 << other);
        (if needs_all && alike != partners { 0 } else { alike.into() }, alike == partners)
    })
}

pub fn reduce(d: &mut Decoder) -> Result<Action> {
    let (operation, ty) =
        (d.one_of(&["add", "min", "max", "and", "or", "xor"])?, d.integer_type()?);
    let combine = combine(operation, ty, false)?;
    let (target, value) = (d.target()?, d.source(ty)?);
    exchange(d, (target, None), move |warp, lane, partners| {
        let others = lanes_of(partners & !(1 << lane)).map(|other| warp[value][other]);
        (others.fold(warp[value][lane], &*combine), true)
    })
}

pub fn elect(d: &mut Decoder) -> Result<Action> {
    let targets = d.target_pair()?;
    exchange(d, targets, |_, lane, partners| {
        let leader = partners.trailing_zeros();
        (leader.into(), lane == leader as usize)
    })
}

pub fn active_mask(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["b32"])?;
    let target = d.target()?;
    action(move |cx, lanes| {
        cx.warp.assign(target, lanes, &[lanes.into(); LANES]);
        Ok(Flow::Next)
    })
}
