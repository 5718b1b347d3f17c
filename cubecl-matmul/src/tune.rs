//! Chooses among plans by timing them.

mod probe;

use crate::epilogue::EpilogueSpec;
use crate::problem::Problem;
use crate::{MatmulPlan, MatmulPrecision, kernel, plan};
use cubecl_core::Binding;
use cubecl_core::Error;
use cubecl_core::prelude::*;
use probe::Probe;
use std::cell::RefCell;

/// How many of the cost model's favourites are timed, besides its favourite of each kind of tile.
const FAVOURITES: usize = 10;

/// The fastest of `plans`, which are valid for `problem` and ranked.
///
/// Each is timed on the bare product and an output of its own, since an epilogue may read the
/// output, or do what must happen only once.
pub(crate) async fn fastest<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    problem: &Problem<'_>,
    plans: &[MatmulPlan],
) -> Result<MatmulPlan, Error> {
    let tile = |plan: &MatmulPlan| plan.tiling().tile;
    let first_of_kind = |at: usize| plans[..at].iter().all(|other| tile(other) != tile(&plans[at]));
    let plans: Vec<_> = (0..plans.len())
        .filter(|&at| at < FAVOURITES || first_of_kind(at))
        .map(|at| plans[at])
        .collect();
    let tilings: Vec<_> = plans.iter().map(MatmulPlan::tiling).collect();
    let place = |tiling| tilings.iter().position(|known| *known == tiling).unwrap_or(0);
    let (given, best) =
        (Problem { epilogue: EpilogueSpec::default(), ..problem.clone() }, plans[0]);
    let refit = |&tiling| Ok(plan::ranked(client, &given, best.precision, None, Some(tiling))?[0]);
    let bare_plans = tilings.iter().map(refit).collect::<Result<Vec<_>, Error>>()?;
    let Binding { offset, len, .. } = given.out.binding;
    let sizes =
        [given.batches, given.size[0], given.size[1], given.size[2]].map(u32::next_power_of_two);
    let operands = [(best.kernel.lhs, best.repacks[0]), (best.kernel.rhs, best.repacks[1])]
        .map(|(side, copy)| copy.map_or(side, |copy| copy.source))
        .map(|side| (side.col_major, side.load_width));
    let unfolded = [&given.lhs, &given.rhs].map(|source| source.windows.is_some());
    let mut key = format!("{sizes:?} {:?} {operands:?} {unfolded:?}", best.precision);
    if given.scale_blocks() != [None; 2] {
        key += &format!(" {:?}", given.scale_blocks());
    }
    if given.is_mixed() {
        key += &format!(" {:?}", [&given.lhs, &given.rhs].map(|side| (side.elem(), side.format())));
    }
    let mut probe = None;
    let winner = client.tune_async(
        concat!("matmul ", env!("CARGO_PKG_VERSION")),
        &key,
        &tilings,
        // The check launches too, and is lent the output.
        || client.zeros::<P::Output>(offset + len).map(RefCell::new),
        |&tiling, out| {
            let mut trial = given.clone();
            trial.out.binding = out.get_mut().binding_mut().with(P::Output::ELEM, offset, len);
            kernel::launch(client, &trial, bare_plans[place(tiling)])
        },
        async |&tiling, out| {
            let probe = match &mut probe {
                Some(probe) => probe,
                none => none.insert(Probe::<P>::new(client, &given).await?),
            };
            probe.passes(client, &given, bare_plans[place(tiling)], out).await
        },
    );
    Ok(plans[place(*winner.await?)])
}
