//! Launches a plan's kernels, and gives them their workspaces.

use super::{persistent, product, repack, split, stream_k};
use crate::MatmulPlan;
use crate::epilogue::EpilogueSpec;
use crate::problem::{Problem, row_major};
use cubecl_core::prelude::*;
use cubecl_core::{Binding, Error, RawTensor};

/// Queues `problem`.
pub(crate) fn launch(
    client: &Client,
    problem: &Problem<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let problem = &*problem.under(plan.tiling());
    if plan.workspace_bytes() == 0 {
        return multiply(client, problem, plan, None);
    }
    // SAFETY: a launch writes each byte of a workspace before a later one reads it.
    let workspace = |bytes| unsafe { client.uninit::<u8>(bytes as usize) };
    let [left, right] = plan.repacks.map(|copy| copy.map(|copy| workspace(copy.bytes())));
    let mut copies = [left.transpose()?, right.transpose()?];
    let mut sums = (plan.sums_bytes > 0).then(|| workspace(plan.sums_bytes)).transpose()?;

    let mut problem = problem.clone();
    let sources = [&mut problem.lhs, &mut problem.rhs];
    for ((source, copy), plan) in sources.into_iter().zip(&mut copies).zip(plan.repacks) {
        if let Some((copy, plan)) = copy.as_mut().zip(plan) {
            *source = repack::copy(client, source, plan, copy.binding_mut())?;
        }
    }
    let elem = plan.precision.accumulator;
    let len = plan.sums_bytes as usize / elem.size();
    let Some(sums) = sums.as_mut().map(|sums| sums.binding_mut().with(elem, 0, len)) else {
        return multiply(client, &problem, plan, None);
    };
    if let Some(rounds) = plan.rounds.filter(|rounds| rounds.streamed > 0) {
        multiply(client, &problem, plan, Some(sums))?;
        return stream_k::sum(client, sums, &problem, plan, rounds);
    }
    let out = RawTensor { binding: sums, axes: row_major(&problem.out.shape()).collect() };
    let partial = Problem { out, epilogue: EpilogueSpec::default(), ..problem.clone() };
    multiply(client, &partial, plan, None)?;
    split::sum(client, sums, &problem, plan)
}

fn multiply(
    client: &Client,
    problem: &Problem<'_>,
    plan: MatmulPlan,
    parts: Option<Binding<'_>>,
) -> Result<(), Error> {
    match plan.rounds {
        Some(rounds) => persistent::multiply(client, problem, plan, rounds, parts),
        None => product::multiply(client, problem, plan),
    }
}
