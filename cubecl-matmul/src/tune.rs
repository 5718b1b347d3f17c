//! Chooses among plans by timing them.

use crate::fusion::Fusion;
use crate::problem::{Problem, position};
use crate::source::Source;
use crate::{MatmulPlan, MatmulPrecision, kernel, plan};
use cubecl_core::prelude::__cube::Binding;
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};

/// How many of the cost model's favourites are timed, besides its favourite of each kind of tile.
const FAVOURITES: usize = 10;
/// Elements of each plan's result that are checked.
const SAMPLES: usize = 256;

/// The fastest of `plans`, which are valid for `problem` and ranked. Its operands are in `buffers`.
///
/// Each is timed on the bare product and an output of its own, since a fused step may read the
/// output, or do what must happen only once.
pub fn fastest<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    problem: &Problem<'_>,
    buffers: [&Buffer<P::Input>; 2],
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
    let (given, best) = (Problem { fusion: Fusion::default(), ..problem.clone() }, plans[0]);
    let refit = |&tiling| Ok(plan::ranked(client, &given, best.precision, None, Some(tiling))?[0]);
    let bare_plans = tilings.iter().map(refit).collect::<Result<Vec<_>, Error>>()?;
    let Binding { offset, len, .. } = given.out.binding;
    let sizes =
        [given.batches, given.size[0], given.size[1], given.size[2]].map(u32::next_power_of_two);
    let operands = [best.kernel.lhs, best.kernel.rhs].map(|side| (side.col_major, side.load_width));
    let unfolded = [&given.lhs, &given.rhs].map(|source| source.windows.is_some());
    let key = format!("{sizes:?} {:?} {operands:?} {unfolded:?}", best.precision);
    let mut expected = None;
    let winner = client.tune(
        concat!("matmul ", env!("CARGO_PKG_VERSION")),
        &key,
        &tilings,
        || client.zeros::<P::Output>(offset + len),
        |&tiling, out| {
            let mut trial = given.clone();
            trial.out.binding = Binding { offset, len, ..out.binding() };
            kernel::launch(client, &trial, bare_plans[place(tiling)])
        },
        |_, out| {
            if expected.is_none() {
                expected = Some(samples::<P>(client, &given, buffers, best)?);
            }
            let stored = client.read(out)?;
            Ok(expected
                .iter()
                .flatten()
                .all(|sample| sample.admits(f64::cast_from(stored[sample.at]))))
        },
    )?;
    Ok(plans[place(*winner)])
}

/// An element of the result, as the host computes it.
struct Sample {
    at: usize,
    value: f64,
    tolerance: f64,
}

impl Sample {
    /// Where the sum may leave its types' range, plans may differ in how.
    fn admits(&self, found: f64) -> bool {
        !self.value.is_finite() || (found - self.value).abs() <= self.tolerance
    }
}

/// The gap between 1 and the next number.
fn epsilon(elem: Elem) -> f64 {
    match elem {
        Elem::BF16 => 2f64.powi(-7),
        Elem::F16 | Elem::TF32 => 2f64.powi(-10),
        _ => f32::EPSILON.into(),
    }
}

fn samples<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    problem: &Problem<'_>,
    [lhs, rhs]: [&Buffer<P::Input>; 2],
    plan: MatmulPlan,
) -> Result<Vec<Sample>, Error> {
    let (left, right) = (client.read(lhs)?, client.read(rhs)?);
    let (left, right) = if problem.transposed { (right, left) } else { (left, right) };
    let (types, [rows, columns, depth]) = (plan.precision, problem.size.map(|len| len as usize));
    let rounding = 2.0 * (epsilon(types.stage) + epsilon(types.output))
        + epsilon(types.accumulator) * (depth as f64).sqrt() * 4.0;
    let count = problem.outputs() as usize;
    let staged = |source: &Source<'_>, stored: &[P::Input], batch, row, column| {
        let at = source.position(batch, row, column);
        at.map_or(0.0, |at| f64::cast_from(P::Stage::cast_from(stored[at])))
    };
    let least =
        f64::cast_from(P::Accumulator::min_value()).max(f64::cast_from(P::Output::min_value()));
    let most =
        f64::cast_from(P::Accumulator::max_value()).min(f64::cast_from(P::Output::max_value()));
    // An integer drops the fraction, and a half-precision float whatever is below its least.
    let floor = if types.output.is_int() && types.accumulator.is_float() { 1.0 } else { 1e-7 };
    let sample = |number: usize| {
        // From the last element, which is on every edge, by a step that shares no factor with a tile.
        let index = count - 1 - number * ((count / SAMPLES) | 1) % count;
        let (batch, row, column) =
            (index / columns / rows, index / columns % rows, index % columns);
        let terms = (0..depth).map(|term| {
            staged(&problem.lhs, &left, batch, row, term)
                * staged(&problem.rhs, &right, batch, term, column)
        });
        let (value, scale) =
            terms.fold((0.0, 0.0), |(sum, scale), term| (sum + term, scale + term.abs()));
        // No partial sum is beyond all the positive terms, or all the negative ones.
        let in_range =
            least <= (value - scale) / 2.0 && (value + scale) / 2.0 * (1.0 + rounding) <= most;
        Sample {
            at: position(&problem.out, batch, row, column),
            value: if in_range { value } else { f64::NAN },
            tolerance: rounding * scale + floor,
        }
    };
    Ok((0..SAMPLES).map(sample).collect())
}
