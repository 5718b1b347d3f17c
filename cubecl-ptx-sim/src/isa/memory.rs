//! Loads, stores and addresses.

use super::decoder::Address;
use super::{Decoder, action};
use crate::fault::{Result, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{CHUNK, LANES, Reg, Space, each_lane, lanes_of};
use crate::number::{Type, from_bytes, to_bytes};

/// The instance of a generic function for an access's element size and count.
macro_rules! by_shape {
    ($function:ident, $ty:expr, $count:expr) => {
        match ($ty.bytes(), $count) {
            (1, 1) => $function::<1, 1>,
            (1, 2) => $function::<1, 2>,
            (1, _) => $function::<1, 4>,
            (2, 1) => $function::<2, 1>,
            (2, 2) => $function::<2, 2>,
            (2, _) => $function::<2, 4>,
            (4, 1) => $function::<4, 1>,
            (4, 2) => $function::<4, 2>,
            (4, _) => $function::<4, 4>,
            (_, 1) => $function::<8, 1>,
            _ => $function::<8, 2>,
        }
    };
}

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
    by_shape!(load_elements, ty, count)(&targets, address, ty, flow)
}

/// `COUNT` elements of `SIZE` bytes. With both known, each lane's work is a few host instructions.
fn load_elements<const SIZE: usize, const COUNT: usize>(
    targets: &[Reg],
    address: Address,
    ty: Type,
    flow: Flow,
) -> Result<Action> {
    let targets: [Reg; COUNT] = std::array::from_fn(|at| targets[at]);
    action(move |cx, lanes| {
        let addresses = address.row(cx);
        let mut rows = [[0; LANES]; COUNT];
        let mut put = |lane: usize, bytes: &[u8]| {
            for (row, element) in rows.iter_mut().zip(bytes.as_chunks::<SIZE>().0) {
                row[lane] = from_bytes(element);
            }
        };
        match cx.plain_bytes(address.space, &addresses, lanes, SIZE * COUNT) {
            Some((start, bytes)) => {
                for lane in lanes_of(lanes) {
                    put(
                        lane,
                        &bytes[addresses[lane].wrapping_sub(start) as u32 as usize..]
                            [..SIZE * COUNT],
                    );
                }
            }
            None => each_lane(lanes, |lane| {
                let place = cx.locate(address.space, addresses[lane], SIZE * COUNT)?;
                cx.read(place, lane, SIZE * COUNT).map(|bytes| put(lane, bytes))
            })?,
        }
        for (&target, row) in targets.iter().zip(&mut rows) {
            if ty.is_signed() {
                row.iter_mut().for_each(|value| *value = ty.extend(*value));
            }
            cx.warp.assign(target, lanes, row);
        }
        Ok(flow)
    })
}

pub fn store(d: &mut Decoder) -> Result<Action> {
    d.ignore(&["volatile"]);
    let (space, ty, count) = access(d)?;
    let (address, sources) = (d.address(space)?, d.source_list(ty)?);
    ensure!(sources.len() == count, InvalidPtx, "expected {count} values");
    by_shape!(store_elements, ty, count)(address, &sources)
}

fn store_elements<const SIZE: usize, const COUNT: usize>(
    address: Address,
    sources: &[Reg],
) -> Result<Action> {
    let sources: [Reg; COUNT] = std::array::from_fn(|at| sources[at]);
    action(move |cx, lanes| {
        let (addresses, rows) = (address.row(cx), sources.map(|source| cx.warp[source]));
        each_lane(lanes, |lane| {
            let place = cx.locate(address.space, addresses[lane], SIZE * COUNT)?;
            let elements = cx.write(place, lane, SIZE * COUNT)?.as_chunks_mut::<SIZE>().0;
            for (element, row) in elements.iter_mut().zip(&rows) {
                to_bytes(row[lane], element);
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
