//! Bulk copies, with and without a tensor map.

use super::atomic::{REDUCTIONS, combine};
use super::decoder::Address;
use super::{Decoder, action};
use crate::fault::{Result, bail, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{
    Arrival, BulkStore, CHUNK, Cargo, Context, Place, Reg, Space, each_lane, lanes_of,
};
use crate::number::{Format, Type, from_bytes, to_bytes};
use crate::tensor_map::{Piece, TensorMap};

/// The part of global memory that a copy reads or writes.
enum Extent {
    Box { map: Address, corner: Vec<Reg> },
    Bytes { start: Address, size: Reg },
}

/// What one lane's operands amount to.
struct Plan {
    /// The block that the shared address lies in.
    rank: usize,
    pieces: Vec<Piece>,
    element: Option<Type>,
    fills_with_nan: bool,
}

impl Extent {
    /// `global` is the operand in global memory; a size, if there is one, is the next operand.
    fn decode(d: &mut Decoder, rank: usize, global: (Address, Vec<Reg>)) -> Result<Self> {
        ensure!(global.1.len() == rank, InvalidPtx, "expected {rank} coordinates");
        Ok(match global {
            (start, _) if rank == 0 => Self::Bytes { start, size: d.source(Type::U32)? },
            (map, corner) => Self::Box { map, corner },
        })
    }

    fn plan(&self, cx: &mut Context, lane: usize, shared: Address, is_store: bool) -> Result<Plan> {
        match self {
            Self::Box { map, corner } => {
                let (rank, address) = shared.shared(cx, lane, 128)?;
                let place = map.locate(cx, lane, 64)?;
                ensure!(
                    matches!(place, Place::Global(_) | Place::Parameter(_)),
                    IllegalInstruction,
                    "a tensor map must be in global memory or a `__grid_constant__` parameter"
                );
                let map = TensorMap::decode(cx.read(place, lane, TensorMap::BYTES)?)?;
                let corner: Vec<_> =
                    corner.iter().map(|&c| i64::from(cx.warp[c][lane] as i32)).collect();
                let allowed = !is_store || corner.iter().all(|&coordinate| coordinate >= 0);
                ensure!(allowed, IllegalInstruction, "a store cannot start at {corner:?}");
                let (pieces, element) = (map.pieces(&corner, address)?, Some(map.element()?));
                Ok(Plan { rank, pieces, element, fills_with_nan: map.fills_with_nan })
            }
            Self::Bytes { start, size } => {
                let (rank, address) = shared.shared(cx, lane, CHUNK)?;
                let size = cx.warp[*size][lane] as u32;
                ensure!(
                    size.is_multiple_of(16),
                    Misaligned,
                    "misaligned size: {size} is not a multiple of 16"
                );
                cx.read(start.locate(cx, lane, CHUNK)?, lane, size as usize)?;
                let start = start.value(cx, lane);
                let piece = |offset| Piece {
                    shared: address.wrapping_add(offset),
                    global: start + u64::from(offset),
                    inside: CHUNK,
                };
                let pieces = (0..size).step_by(CHUNK).map(piece).collect();
                Ok(Plan { rank, pieces, element: None, fills_with_nan: false })
            }
        }
    }
}

pub fn copy(d: &mut Decoder) -> Result<Action> {
    let mut rank = 0;
    if d.flag("tensor") {
        d.ignore(&["tile"]);
        rank = usize::from(d.one_of(&["1d", "2d", "3d", "4d", "5d"])?.as_bytes()[0] - b'0');
    }
    d.ignore_caching();
    let global = if rank == 0 { Space::Global } else { Space::Generic };
    match (d.space()?, d.space()?) {
        (to @ (Space::Shared | Space::ClusterShared), Space::Global)
            if d.name == "cp.async.bulk" =>
        {
            let (shared, source) = (d.address(to)?, d.tensor_address(global)?);
            let extent = Extent::decode(d, rank, source)?;
            load(d, shared, extent)
        }
        (Space::Global, Space::Shared) => {
            let (target, shared) = (d.tensor_address(global)?, d.address(Space::Shared)?);
            let extent = Extent::decode(d, rank, target)?;
            store(d, shared, extent)
        }
        _ => bail!(
            InvalidPtx,
            "unknown instruction: bulk copies go between global and shared memory"
        ),
    }
}

fn load(d: &mut Decoder, shared: Address, extent: Extent) -> Result<Action> {
    d.one_of(&["mbarrier::complete_tx::bytes"])?;
    let barrier = d.address(shared.space)?;
    let receivers = d.flag("multicast::cluster").then(|| d.source(Type::U32)).transpose()?;
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let plan = extent.plan(cx, lane, shared, false)?;
            let (barrier_rank, barrier) = barrier.shared(cx, lane, 8)?;
            ensure!(
                barrier_rank == plan.rank,
                IllegalInstruction,
                "the mbarrier is not in the receiving block"
            );
            let chunks = gather(cx, &plan)?;
            let ranks = receivers.map_or(1 << plan.rank, |mask| cx.warp[mask][lane] as u16);
            for rank in lanes_of(ranks.into()) {
                cx.check_peer(rank)?;
                let block = &mut cx.cluster.blocks[rank];
                chunks
                    .iter()
                    .try_for_each(|(address, _)| block.shared.begin_write(*address, CHUNK))?;
                block.mbarrier(barrier)?;
                block.arrivals.push(Arrival { barrier, cargo: Cargo::Chunks(chunks.clone()) });
            }
            Ok(())
        })?;
        Ok(Flow::Next)
    })
}

fn gather(cx: &mut Context, plan: &Plan) -> Result<Vec<(u32, [u8; CHUNK])>> {
    let chunk = |piece: &Piece| {
        let mut data = [if plan.fills_with_nan { 0xff } else { 0 }; CHUNK];
        if piece.inside > 0 {
            data[..piece.inside].copy_from_slice(cx.global.bytes(piece.global, piece.inside)?);
        }
        if plan.element == Some(Type::float(Format::Tf32)) {
            for word in data.chunks_mut(4) {
                to_bytes(Format::Tf32.nearest(Format::F32.decode(from_bytes(word))), word);
            }
        }
        Ok((piece.shared, data))
    };
    plan.pieces.iter().map(chunk).collect()
}

fn store(d: &mut Decoder, shared: Address, extent: Extent) -> Result<Action> {
    d.one_of(&["bulk_group"])?;
    let (mut operation, mut stated) = (None, None);
    if d.name == "cp.reduce.async.bulk" {
        d.ignore(&["noftz"]);
        operation = Some(d.one_of(REDUCTIONS)?.to_owned());
        stated = matches!(extent, Extent::Bytes { .. }).then(|| d.ty()).transpose()?;
    }
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let (plan, thread) = (extent.plan(cx, lane, shared, true)?, cx.warp.thread(lane));
            let reduction = match (&operation, stated.or(plan.element)) {
                (Some(operation), Some(ty)) => Some((combine(operation, ty, true)?, ty.bytes())),
                _ => None,
            };
            let mut store = BulkStore { sources: Vec::new(), writes: Vec::new(), reduction };
            for Piece { shared, global, inside } in plan.pieces {
                let data = cx.block().shared.begin_read(shared, thread)?;
                store.sources.push(shared);
                if inside > 0 {
                    // Hardware is reported to store a whole chunk, past the end of a line too.
                    let inside = if store.reduction.is_some() { inside } else { CHUNK };
                    // Checked now, so that a fault names this instruction.
                    cx.global.bytes(global, inside)?;
                    store.writes.push((global, data, inside));
                }
            }
            cx.block().stores.entry(thread).or_default().push(store);
            Ok(())
        })?;
        Ok(Flow::Next)
    })
}

pub fn commit(_: &mut Decoder) -> Result<Action> {
    action(|cx, lanes| {
        for lane in lanes_of(lanes) {
            let thread = cx.warp.thread(lane);
            if let Some(stores) = cx.block().stores.get_mut(&thread) {
                stores.committed += 1;
            }
        }
        Ok(Flow::Next)
    })
}

/// With `.read` the sources become free, but global memory stays as it was.
pub fn wait(d: &mut Decoder) -> Result<Action> {
    let (lands, pending) = (!d.flag("read"), d.immediate()?);
    action(move |cx, lanes| {
        each_lane(lanes, |lane| {
            let block = &mut cx.cluster.blocks[cx.warp.rank];
            let Some(stores) = block.stores.get_mut(&cx.warp.thread(lane)) else {
                return Ok(());
            };
            let horizon = stores.horizon(pending);
            for (_, store) in stores.items.iter_mut().take_while(|(group, _)| *group < horizon) {
                store.sources.drain(..).for_each(|address| block.shared.end_read(address));
            }
            while lands && let Some(store) = stores.pop_before(horizon) {
                store.land(cx.global)?;
            }
            Ok(())
        })?;
        Ok(Flow::Next)
    })
}
