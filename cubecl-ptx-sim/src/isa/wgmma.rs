//! A warpgroup's instructions.
//!
//! Each warp computes its 16 rows when it issues a `wgmma`. That cannot be told from computing
//! them later, because the registers and the shared operands are guarded until the wait.

use std::ops::Range;

use super::Decoder;
use super::collective::whole_warp;
use super::fragment::{self, Accumulator, EMPTY_PANEL, Panel, read_panel, unpack};
use crate::fault::{Result, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{ALL_LANES, Context, LANES, Reg, swizzle};
use crate::number::Type;

const WARPS: usize = 4;

/// An instruction that the four warps of a warpgroup all run. `run` gets their indices.
fn warpgroup(
    d: &Decoder,
    run: impl Fn(&mut Context, Range<usize>) -> Result<Flow> + Send + Sync + 'static,
) -> Result<Action> {
    let target = d.builder.target();
    ensure!(
        target.sm == 90 && target.exclusive,
        InvalidPtx,
        "this instruction needs target sm_90a"
    );
    whole_warp(move |cx| {
        let first = cx.warp.index / WARPS * WARPS;
        let is_whole = first + WARPS <= cx.block().live.len();
        ensure!(
            is_whole,
            IllegalInstruction,
            "the block does not have all four warps of this warpgroup"
        );
        run(cx, first..first + WARPS)
    })
}

/// An operand in shared memory, in bytes.
struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    /// The swizzle's span, or 16 without one.
    span: u32,
}

impl Descriptor {
    fn read(cx: &Context, register: Reg) -> Result<Self> {
        let bits = cx.warp[register][0];
        let uniform = cx.warp[register].iter().all(|&other| other == bits);
        ensure!(uniform, IllegalInstruction, "the lanes give different matrix descriptors");
        ensure!(bits >> 49 & 7 == 0, Unsupported, "a descriptor's base offset is not simulated");
        let field = |at: u32| ((bits >> at) as u32 & 0x3fff) << 4;
        let span = [16, 128, 64, 32][(bits >> 62) as usize];
        Ok(Self { start: field(0), leading: field(16), stride: field(32), span })
    }

    /// The address of one of the 16 chunks of a panel. A chunk is half of one row's K, or with
    /// `mn_major` all eight rows at one k.
    fn address(&self, panel: u32, chunk: u32, mn_major: bool) -> u32 {
        let Self { start, leading, stride, span } = *self;
        let (row, half) = (chunk % 8, chunk / 8);
        let offset = match (span, mn_major) {
            (16, _) => panel * stride + half * leading,
            (_, false) => panel * stride + half * 16,
            (_, true) => panel * 16 % span + panel * 16 / span * leading + half * stride,
        };
        swizzle(start + row * span + offset, span)
    }
}

#[derive(Clone, Copy)]
struct Matrix {
    ty: Type,
    mn_major: bool,
}

impl Matrix {
    /// Reads a panel from shared memory, and adds the chunks that it guards to `guarded`.
    fn panel(
        self,
        cx: &mut Context,
        descriptor: &Descriptor,
        index: usize,
        guarded: &mut Vec<u32>,
    ) -> Result<Panel> {
        let (mut panel, thread) = (EMPTY_PANEL, cx.warp.thread(0));
        let (shared, per_chunk) = (&mut cx.block().shared, 16 / self.ty.bytes());
        for chunk in 0..16 {
            let address = descriptor.address(index as u32, chunk as u32, self.mn_major);
            let bytes = shared.begin_read(address, thread)?;
            guarded.push(address);
            let words = std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word]));
            if self.mn_major {
                unpack(self.ty, words, |row, value| panel[chunk][row % 8] = value);
            } else {
                unpack(self.ty, words, |k, value| {
                    panel[chunk / 8 * per_chunk + k][chunk % 8] = value
                });
            }
        }
        Ok(panel)
    }
}

pub fn multiply(d: &mut Decoder) -> Result<Action> {
    let [m, n, k] = fragment::shape(d)?;
    let accumulator = Accumulator { saturates: d.flag("satfinite"), ty: d.ty()? };
    let (a_type, b_type) = (d.ty()?, d.ty()?);
    let is_integer = a_type.format().is_none();
    let n_step = if is_integer && n > 32 { 16 } else { 8 };
    let known =
        m == 64 && (8..=256).contains(&n) && n.is_multiple_of(n_step) && k * a_type.bytes() == 32;
    ensure!(
        known && accumulator.takes(a_type, b_type),
        InvalidPtx,
        "unknown instruction: no `wgmma` has this shape and types"
    );

    let (targets, per_block) = (d.targets()?, accumulator.registers_per_block());
    ensure!(
        targets.len() == n / 4 * per_block,
        InvalidPtx,
        "expected {} accumulator registers",
        n / 4 * per_block
    );
    let a_is_shared = !d.list_is_next();
    let a = d.source_list(Type::U64)?;
    ensure!(a_is_shared || a.len() == 4, InvalidPtx, "expected four registers of A");
    let (b, keeps) = (d.source(Type::U64)?, d.source(Type::PRED)?);
    let negates = !is_integer && choose(d, [1, u64::MAX])? != choose(d, [1, u64::MAX])?;
    let transposable = a_type.bits == 16;
    let a_matrix =
        Matrix { ty: a_type, mn_major: transposable && a_is_shared && choose(d, [0, 1])? };
    let b_matrix = Matrix { ty: b_type, mn_major: transposable && choose(d, [0, 1])? };
    // A chain of these may share registers while in flight.
    d.touched.clear();

    warpgroup(d, move |cx, _| {
        ensure!(
            cx.warp.wgmma.fenced,
            MissingFence,
            "no `wgmma.fence` comes before the first wgmma"
        );
        let (warp, mut guarded) = (cx.warp.index, Vec::with_capacity(2 * n + 32));
        let mut halves = [EMPTY_PANEL; 2];
        for (half, panel) in halves.iter_mut().enumerate() {
            *panel = match a_is_shared {
                true => a_matrix.panel(
                    cx,
                    &Descriptor::read(cx, a[0])?,
                    warp % WARPS * 2 + half,
                    &mut guarded,
                )?,
                false => read_panel(cx.warp, a_type, a.iter().skip(half).step_by(2)),
            };
            if negates {
                panel.as_flattened_mut().iter_mut().for_each(|value| *value = -*value);
            }
        }
        let (descriptor, keeps) = (Descriptor::read(cx, b)?, cx.warp[keeps][0] & 1 != 0);
        for (index, registers) in targets.chunks(2 * per_block).enumerate() {
            let b = b_matrix.panel(cx, &descriptor, index, &mut guarded)?;
            for (a, registers) in halves.iter().zip(registers.chunks(per_block)) {
                let mut rows = [[0; LANES]; 2];
                if keeps {
                    rows.iter_mut().zip(registers).for_each(|(row, &sum)| *row = cx.warp[sum]);
                }
                accumulator.add(&fragment::multiply(a, &b, k), &mut rows[..per_block]);
                rows.iter().zip(registers).for_each(|(row, &sum)| cx.warp[sum] = *row);
            }
        }
        let groups = &mut cx.block().wgmmas[warp];
        groups.push(guarded);
        let until = groups.committed + 1;
        cx.warp.lend(&targets, until);
        cx.warp.lend(if a_is_shared { &[] } else { &a }, until);
        Ok(Flow::Next)
    })
}

/// Reads a constant that has two allowed values, and tells whether it is the second.
fn choose(d: &mut Decoder, allowed: [u64; 2]) -> Result<bool> {
    let value = d.immediate()?;
    ensure!(
        allowed.contains(&value),
        InvalidPtx,
        "expected one of {:?}",
        allowed.map(|v| v as i64)
    );
    Ok(value == allowed[1])
}

pub fn fence(d: &mut Decoder) -> Result<Action> {
    warpgroup(d, |cx, _| {
        cx.warp.wgmma.fenced = true;
        Ok(Flow::Next)
    })
}

pub fn commit(d: &mut Decoder) -> Result<Action> {
    warpgroup(d, |cx, _| {
        let warp = cx.warp.index;
        cx.block().wgmmas[warp].committed += 1;
        Ok(Flow::Next)
    })
}

/// A group ends for the whole warpgroup at once, so any one thread may then release its stage.
pub fn wait(d: &mut Decoder) -> Result<Action> {
    let pending = d.immediate()?;
    warpgroup(d, move |cx, warps| {
        let block = &mut cx.cluster.blocks[cx.warp.rank];
        let horizon = block.wgmmas[cx.warp.index].horizon(pending);
        let warps = &mut block.wgmmas[warps];
        if warps.iter().any(|groups| groups.committed < horizon) {
            return Ok(Flow::Wait(ALL_LANES));
        }
        for groups in warps {
            while let Some(guarded) = groups.pop_before(horizon) {
                guarded.into_iter().for_each(|address| block.shared.end_read(address));
            }
        }
        cx.warp.wgmma.finished = cx.warp.wgmma.finished.max(horizon);
        Ok(Flow::Next)
    })
}

/// `setmaxnreg`. Only the block's pool is modelled, since registers here are virtual.
pub fn set_register_limit(d: &mut Decoder) -> Result<Action> {
    for modifier in ["sync", "aligned", "u32"] {
        d.one_of(&[modifier])?;
    }
    let (grows, limit) = (d.one_of(&["inc", "dec"])? == "inc", d.immediate()?);
    let valid = (24..=256).contains(&limit) && limit.is_multiple_of(8);
    ensure!(valid, InvalidPtx, "the count must be a multiple of 8 in 24..=256");
    let bounds = d.builder.kernel().bounds;
    let bounded = bounds.max_block.or(bounds.block).is_some() || bounds.max_registers.is_some();
    ensure!(bounded, InvalidPtx, "`setmaxnreg` is ignored in a kernel without launch bounds");
    let limit = limit as u32;
    warpgroup(d, move |cx, _| {
        let current = cx.warp.register_limit;
        let right_way = limit == current || grows == (limit > current);
        ensure!(right_way, IllegalInstruction, "this moves the wrong way from {current} registers");
        let spare = &mut cx.block().spare_registers;
        let Some(left) = (*spare + current).checked_sub(limit) else {
            return Ok(Flow::Wait(ALL_LANES));
        };
        *spare = left;
        cx.warp.register_limit = limit;
        Ok(Flow::Next)
    })
}
