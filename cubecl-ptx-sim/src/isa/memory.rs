//! Loads, stores and addresses.

use super::decoder::Address;
use super::{Decoder, action};
use crate::fault::{Result, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{CHUNK, Reg, Space, each_lane};
use crate::number::{Type, from_bytes, to_bytes};

/// The state space, the element type and the number of elements.
fn access(d: &mut Decoder) -> Result<(Space, Type, usize)> {
    d.ignore_ordering();
    d.ignore_caching();
    let (space, ty) = (d.space()?, d.ty()?);
    let count = d.choice(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    ensure!(count * ty.bytes() <= CHUNK, InvalidPtx, "an access is at most 16 bytes wide");
    Ok((space, ty, count))
}

pub fn load(d: &mut Decoder) -> Result<Action> {
    let polls = d.any_of(&["volatile", "relaxed", "acquire"]).is_some();
    let flow = if polls { Flow::Poll } else { Flow::Next };
    let (space, ty, count) = access(d)?;
    let (targets, address) = (d.targets()?, d.address(space)?);
    ensure!(targets.len() == count, InvalidPtx, "expected {count} registers");
    match ty.bytes() {
        1 => load_elements::<1>(targets, address, ty, flow),
        2 => load_elements::<2>(targets, address, ty, flow),
        4 => load_elements::<4>(targets, address, ty, flow),
        _ => load_elements::<8>(targets, address, ty, flow),
    }
}

fn load_elements<const SIZE: usize>(
    targets: Vec<Reg>,
    address: Address,
    ty: Type,
    flow: Flow,
) -> Result<Action> {
    let size = SIZE * targets.len();
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let bytes = cx.read(address.locate(cx, lane, size)?, lane, size)?;
            let mut values = [0; 4];
            for (value, element) in values.iter_mut().zip(bytes.as_chunks::<SIZE>().0) {
                *value = ty.extend(from_bytes(element));
            }
            for (&target, &value) in targets.iter().zip(&values) {
                cx.warp[target][lane] = value;
            }
            Ok(())
        })?;
        Ok(flow)
    })
}

pub fn store(d: &mut Decoder) -> Result<Action> {
    d.ignore(&["volatile"]);
    let (space, ty, count) = access(d)?;
    let (address, sources) = (d.address(space)?, d.source_list(ty)?);
    ensure!(sources.len() == count, InvalidPtx, "expected {count} values");
    match ty.bytes() {
        1 => store_elements::<1>(address, sources),
        2 => store_elements::<2>(address, sources),
        4 => store_elements::<4>(address, sources),
        _ => store_elements::<8>(address, sources),
    }
}

fn store_elements<const SIZE: usize>(address: Address, sources: Vec<Reg>) -> Result<Action> {
    let size = SIZE * sources.len();
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let mut values = [0; 4];
            for (value, &source) in values.iter_mut().zip(&sources) {
                *value = cx.warp[source][lane];
            }
            let bytes = cx.write(address.locate(cx, lane, size)?, lane, size)?;
            for (element, &value) in bytes.as_chunks_mut::<SIZE>().0.iter_mut().zip(&values) {
                to_bytes(value, element);
            }
            Ok(())
        })?;
        Ok(Flow::Next)
    })
}

pub fn convert_address(d: &mut Decoder) -> Result<Action> {
    let (to_space, window) = (d.flag("to"), d.space()?.window());
    d.one_of(&["u64"])?;
    let change = if to_space { window.wrapping_neg() } else { window };
    d.compute(Type::U64, move |[address]| address.wrapping_add(change))
}

pub fn is_in_space(d: &mut Decoder) -> Result<Action> {
    let window = d.space()?.window();
    d.compute(Type::U64, move |[address]| u64::from(Space::of_generic(address).window() == window))
}

pub fn map_to_rank(d: &mut Decoder) -> Result<Action> {
    d.space()?;
    let ty = d.integer_type()?;
    // A rank that is too large stays too large, and faults when the address is used.
    d.compute(ty, |[address, rank]| Space::in_rank(address, (rank as u32).min(0xfe)))
}

pub fn prefetch(d: &mut Decoder) -> Result<Action> {
    d.ignore_caching();
    d.ignore(&["L1", "L2", "tensormap"]);
    let space = d.space()?;
    d.address(space)?;
    action(|_, _| Ok(Flow::Next))
}
