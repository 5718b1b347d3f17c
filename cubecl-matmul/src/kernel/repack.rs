//! Copies an operand to where TMA can read it.

use super::input::{Input, input};
use crate::plan::{Operand, Repack, lanes};
use crate::source::Source;
use cubecl_core::prelude::*;
use cubecl_core::{Binding, Elem, Error};
use cubecl_tile::{Pipeline, Stage, SyncLoader, read_run};

/// A cube moves one tile through shared memory, so that it reads along the operand's lines and
/// writes whole vectors along k. `packed` has so many `lines` in each matrix, of a `pitch` in vectors.
#[cube(launch_unchecked)]
fn repack<I: Numeric, S: Numeric, L: Size, W: Size>(
    source: Input<I, L>,
    packed: &mut [Vector<S, W>],
    lines: u32,
    pitch: u32,
    #[comptime] operand: Operand,
    #[define(I)] _input: Elem,
    #[define(S)] _stage: Elem,
) {
    let (k_axis, width) = comptime!((operand.k_axis, W::value() as u32));
    let (height, vectors) = comptime!((operand.tile[1 - k_axis], operand.tile[k_axis] / width));
    let place = |line: u32, term: u32| if k_axis == 1 { (line, term) } else { (term, line) };
    let (top, left) = (CUBE_POS_Y * height, CUBE_POS_X * vectors);
    let view = source.view(CUBE_POS_Z, operand, comptime!((true, true)));
    let loader = SyncLoader::<_, S, _, _>::new(&view, place(top, left * width), operand.config());
    // Units that transpose write only 32 bytes of a line together, or they would meet in the same banks.
    let across = comptime!(if operand.is_k_major() { vectors } else { 2 });
    Pipeline::new((loader,)).run(1, |_, (stage,)| {
        let tile = stage.tile((0, 0));
        #[unroll]
        for first in (0..height * vectors).step_by(operand.units as usize) {
            let (run, along) = ((first + UNIT_POS) / across, UNIT_POS % across);
            let (line, vector) = (run % height, run / height * across + along);
            let elements = read_run::<S, S>(&tile, place(line, vector * width), k_axis, width);
            if top + line < lines {
                let line = CUBE_POS_Z as usize * lines as usize + (top + line) as usize;
                packed[line * pitch as usize + (left + vector) as usize] =
                    elements.with_vector_size::<W>()[0];
            }
        }
    });
}

/// Queues the copy of `source` to a `workspace` of the plan's size, and returns that as an operand.
pub(crate) fn copy<'a>(
    client: &Client,
    source: &Source<'_>,
    plan: Repack,
    workspace: Binding<'a>,
) -> Result<Source<'a>, Error> {
    let Repack { source: operand @ Operand { tile, k_axis, elem, .. }, lines, terms, .. } = plan;
    let (packed, shape) =
        (plan.tensor(workspace), if k_axis == 1 { (lines, terms) } else { (terms, lines) });
    let [across, down] = [plan.pitch() / tile[k_axis], lines.div_ceil(tile[1 - k_axis])];
    // SAFETY: the view tests both edges of the operand. The copy's lines are whole tiles, and the
    // kernel tests their number.
    unsafe {
        repack::launch_unchecked(
            client,
            CubeCount::new_3d(across, down, plan.batches),
            CubeDim::new_1d(operand.units),
            operand.load_width as usize,
            lanes(elem) as usize,
            input(source, shape, operand.load_width),
            packed.binding,
            lines,
            plan.pitch() / lanes(elem),
            operand,
            source.tensor.binding.elem,
            elem,
        )?;
    }
    Ok(Source::strided(packed))
}
