//! The gradients on a processor, from the forward pass's [`panels`](super::super::panels).

use super::super::layouts::{Lines, Rows};
use super::super::panels::{Columns, Packed};
use super::super::plan::Panels;
use super::kernel::Inputs;
use super::plan::Part;
use super::share::Share;
use cubecl_core::prelude::*;

/// The cube's own part of a `matrix` whose lines are of this `len`.
#[cube]
fn columns<E: Numeric, N: Size>(
    matrix: &Lines<'_, E, N>,
    top: u32,
    #[comptime] len: u32,
    #[comptime] panels: Panels,
) -> Columns {
    Columns::new(len, panels, |(row, column)| {
        f32::cast_from(matrix.read_checked((top + row, column)).extract(0))
    })
}

/// For one register and so many `others` from the `first`, turns `Q·Kᵀ` in `weights` into `P`, and `dO·Vᵀ` in
/// `slopes` into `dS`.
#[cube]
fn weigh<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, B>,
    inputs: &Inputs<'_, E, N>,
    (weights, slopes): (&mut [f32], &mut [f32]),
    register: u32,
    (first, others): (u32, u32),
    #[comptime] Panels { lanes, across, .. }: Panels,
) {
    let own = register * lanes + UNIT_POS;
    let is_masked = share.is_masked((register * lanes, first), (lanes, others));
    let of_own = inputs.statistics(share.row_and_key((own, first)).0);
    for nth in 0..others {
        let (pos, at) = (
            share.row_and_key((own, first + nth)),
            ((nth * across + register % across) * lanes + UNIT_POS) as usize,
        );
        let of_other = inputs.statistics(pos.0);
        let statistics = if share.plan.part == Part::Queries { &of_own } else { &of_other };
        let score = weights[at] * share.mask.factor();
        let weight =
            statistics.probability(if is_masked { share.mask.logit(score, pos) } else { score });
        let slope = (slopes[at] - statistics.dot) * share.derivative(score, pos) * weight;
        // A hidden value may not be finite.
        (weights[at], slopes[at]) = (weight, select(weight == 0.0, 0.0, slope));
    }
}

#[cube]
fn store<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, B>,
    (sums, factor): (&Columns, f32),
    tensor: &mut Rows<E, N>,
    #[comptime] panels: Panels,
) {
    let mut result = share.result::<E, N, N>(tensor);
    for register in 0..panels.count * panels.across {
        for column in 0..result.shape().1 {
            let sum = Vector::cast_from(sums.get(register, column) * factor);
            result.write_checked((share.top + register * panels.lanes + UNIT_POS, column), sum);
        }
    }
}

#[cube]
pub(super) fn differentiate<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, B>,
    inputs: &Inputs<'_, E, N>,
    first: Option<&mut Rows<E, N>>,
    second: Option<&mut Rows<E, N>>,
    #[comptime] panels: Panels,
) {
    let (depth, width) = comptime!((share.plan.depth, share.plan.width));
    let mut own = (
        columns(&inputs.own.0, share.top, depth, panels),
        columns(&inputs.own.1, share.top, width, panels),
    );
    let mut others = (Packed::new(depth, panels), Packed::new(width, panels));
    let mut sums = (Columns::new(depth, panels, |_| 0.0), Columns::new(width, panels, |_| 0.0));
    let (rows, len) = comptime!((panels.width(), (panels.step * panels.width()) as usize));
    let (mut weights, mut slopes) =
        (Shared::<[f32]>::new_slice(len), Shared::<[f32]>::new_slice(len));
    let (start, end) = share.met(0, comptime!(panels.rows()));
    for left in (start..end).step_by(panels.step as usize) {
        let count = (end - left).min(panels.step);
        others.0.fill(&inputs.others.0, left, count);
        others.1.fill(&inputs.others.1, left, count);
        for panel in 0..panels.count {
            let (start, end) = share.met(panel * rows, rows);
            if left.max(start) >= end.min(left + count) {
                continue;
            }
            let count = count.min(end - left);
            others.0.score(count, own.0.panel(panel), &mut weights);
            others.1.score(count, own.1.panel(panel), &mut slopes);
            for register in panel * panels.across..(panel + 1) * panels.across {
                weigh(share, inputs, (&mut weights, &mut slopes), register, (left, count), panels);
            }
            others.0.accumulate(count, &slopes, &[1.0; 2], sums.0.panel(panel));
            if second.is_some() {
                others.1.accumulate(count, &weights, &[1.0; 2], sums.1.panel(panel));
            }
        }
    }
    if let Some(tensor) = first {
        store(share, (&sums.0, share.mask.scale()), tensor, panels);
    }
    if let Some(tensor) = second {
        store(share, (&sums.1, 1.0), tensor, panels);
    }
}
