//! Drops most of a long line at the speed of a reduction, before its first few keys are selected.
//!
//! The line is cut into *runs*. Its first `kept` keys all lie in the `kept` runs whose own first keys
//! come first, or after the last whole run.

use super::key::{SortKey, ordinal};
use super::{Sort, SortOrder};
use crate::kernels::fold::{Fold, fold_into, widened};
use crate::kernels::lines::{Axes, Lines, Workspace};
use crate::kernels::plan::{Plan, Purpose, Tiling};
use crate::kernels::team::team_fold;
use crate::kernels::work::Work;
use crate::kernels::worker::Worker;
use cubecl_core::prelude::*;
use cubecl_core::{Binding, Elem, Error};

const RUN: usize = 64;

/// A GPU selects from fewer keys than this before the further launches would have started.
const LEAST_KEYS: usize = 1 << 20;

impl Sort<'_> {
    /// Queues the sort of `keys` and their positions, in only the runs that matter if those are few.
    pub(super) fn screen(&self, keys: Binding<'_>, to: [Binding<'_>; 2]) -> Result<(), Error> {
        let Self { client, key, lines, len, kept, .. } = *self;
        let (runs, elem, from, to) = (len / RUN, keys.elem, (keys, None), (to[0], Some(to[1])));
        let is_large = client.capabilities().costs.serial_cubes || lines * len >= LEAST_KEYS;
        if kept > runs / 4 || !is_large {
            return self.select(from, to);
        }
        let others = Axes::from_slice(&[(lines, len), (runs, RUN)]);
        let input = Lines { binding: keys, len: RUN, stride: 1, others, crowded: false };
        let plan = Plan::new(client, "top-k", Purpose::Reduce, &input, widened(elem))?;
        if plan.splits > 1 {
            return self.select(from, to);
        }
        let left = kept * RUN + len % RUN;
        // SAFETY: each is the whole output of one launch or sort below.
        let new = |len: usize, elem| unsafe { Workspace::new(client, lines * len, elem) };
        let leaders = new(runs, elem)?;
        // SAFETY: a worker keeps to its run, and writes that run's leader.
        unsafe {
            find_leaders::launch_unchecked(
                client,
                plan.cube_count(),
                plan.cube_dim(),
                plan.tiling.width,
                input.firsts(),
                plan.work(&input),
                leaders.binding(),
                key,
                plan.tiling,
                elem,
                widened(elem),
            )?;
        }
        let rising =
            |elem, len| Self { key: SortKey { elem, order: SortOrder::Ascending }, len, ..*self };
        let (best, numbers) = (new(kept, elem)?, new(kept, Elem::U32)?);
        rising(elem, runs).screen(leaders.binding(), [best.binding(), numbers.binding()])?;
        // Equal keys keep their order only if the runs do.
        let in_order = new(kept, Elem::U32)?;
        rising(Elem::U32, kept).sort((numbers.binding(), None), (in_order.binding(), None))?;
        let (chosen, positions) = (new(left, elem)?, new(left, Elem::U32)?);
        take_runs::launch(
            client,
            self.cube_count(left.div_ceil(RUN))?,
            CubeDim::new_1d(RUN as u32),
            keys,
            in_order.binding(),
            (len, kept),
            chosen.binding(),
            positions.binding(),
            elem,
        )?;
        Self { len: left, ..*self }.select((chosen.binding(), Some(positions.binding())), to)
    }
}

/// Writes the least [`ordinal`] of each run.
#[cube(launch_unchecked)]
fn find_leaders<K: Int, W: Int, N: Size>(
    keys: &Tensor<K>,
    work: Work,
    leaders: &mut [K],
    #[comptime] key: SortKey,
    #[comptime] tiling: Tiling,
    #[define(K)] _key_type: Elem,
    #[define(W)] _wide_type: Elem,
) {
    let worker = Worker::new(keys, work, tiling);
    let mut least = Vector::<W, Const<1>>::new(W::max_value());
    for step in worker.first_step..worker.end_step {
        let tile = worker.read::<K, W, N>(keys, step, Vector::default());
        #[unroll]
        for item in 0..tiling.items {
            let mut ordinals = tile[item];
            #[unroll]
            for lane in 0..N::value() {
                ordinals.insert(lane, ordinal(ordinals.extract(lane), key));
            }
            let (vector, last) = (worker.vector(step, item), Vector::new(W::max_value()));
            ordinals = worker.masked::<W, N>(ordinals, vector, last);
            least = fold_into::<W, Const<1>, N>(least, ordinals, Fold::Min);
        }
    }
    least = team_fold::<W, Const<1>>(least, Fold::Min, worker.members);
    if worker.leads() {
        leaders[worker.line] = K::cast_from(least.extract(0));
    }
}

/// Each cube copies one of the `kept` `runs` of a line, or else what follows its whole runs.
#[cube(launch)]
fn take_runs<K: Int>(
    keys: &[K],
    runs: &[u32],
    (len, kept): (usize, usize),
    chosen_keys: &mut [K],
    positions: &mut [u32],
    #[define(K)] _key_type: Elem,
) {
    let (nth, line, unit) = (CUBE_POS_X as usize, CUBE_POS_Y as usize, UNIT_POS as usize);
    let run = if nth < kept { runs[line * kept + nth] as usize } else { len / RUN };
    let position = run * RUN + unit;
    if position < len {
        let index = line * (kept * RUN + len % RUN) + nth * RUN + unit;
        chosen_keys[index] = keys[line * len + position];
        positions[index] = position as u32;
    }
}
