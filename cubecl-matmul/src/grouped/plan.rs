//! Plans a grouped product without its groups' sizes, as a batch of products of their mean size.

use super::GroupedProblem;
use crate::plan::{self, MatmulPlan};
use crate::precision::Precision;
use crate::problem::{Problem, contiguity};
use crate::tiling::Loading;
use crate::{Tile, Tiling};
use cubecl_core::{Client, Error};

/// The plans that can run, best first. There is at least one.
pub(super) fn ranked(
    client: &Client,
    GroupedProblem { product, .. }: &GroupedProblem<'_>,
    precision: Precision,
    tile: Option<Tile>,
    forced: Option<Tiling>,
) -> Result<Vec<MatmulPlan>, Error> {
    let mut plans = plan::ranked(client, &typical(product), precision, tile, forced)?;
    let first = plans.iter().find_map(|plan| Some((plan.tiling(), refusal(plan)?)));
    plans.retain(|plan| refusal(plan).is_none());
    if plans.is_empty() {
        let reason = first.map(|(tiling, why)| format!("{tiling}: {why}"));
        return Err(Error::unsupported("grouped matmul", reason.unwrap_or("no plan fits".into())));
    }
    for MatmulPlan { kernel, .. } in &mut plans {
        // Units store the tile in which a group ends, and so test its edges even under TMA.
        kernel.ragged[0] = true;
        kernel.ragged[1] |= !product.size[1].is_multiple_of(kernel.tiling.cube[1]);
    }
    Ok(plans)
}

/// A batch with as many rows in all.
fn typical<'a>(product: &Problem<'a>) -> Problem<'a> {
    let (mut typical, rows) = (product.clone(), product.size[0]);
    typical.batches = product.batches.min(rows).max(1);
    // An odd number crosses every tile's edge, as nearly every group does.
    typical.size[0] = rows.div_ceil(typical.batches) | 1;
    // A group starts at any row, so no vector can run down a column.
    if contiguity(&product.lhs.tensor, 1).0 {
        typical.lhs.tensor.binding.offset |= 1;
    }
    typical
}

fn refusal(plan: &MatmulPlan) -> Option<&'static str> {
    let tiling = plan.tiling();
    if tiling.cluster > 1 {
        Some("a cluster's cubes could be in different groups")
    } else if tiling.swaps {
        Some("a grouped product has its groups along the rows")
    } else if tiling.splits > 1 || tiling.stream_k || plan.workspace_bytes() > 0 {
        Some("a grouped product neither shares a sum among cubes nor copies an operand")
    } else if tiling.loading == Loading::Tma && !plan.kernel.stores_by_tma {
        Some("the result has no tensor map")
    } else {
        None
    }
}
