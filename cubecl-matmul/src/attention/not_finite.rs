//! Values that tensor cores cannot take.
//!
//! They hide a value by a weight of 0, which fails if it is not finite. So where a step has a key that some row
//! may not see, the cube replaces such values in the stage with zeros. At the end it adds them to the rows that
//! see them, whose weights no longer matter.

use super::kernel::Head;
use super::mask::HIDDEN;
use super::output::Output;
use super::plan::Planes;
use cubecl_core::pipeline::publish_shared;
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;
use cubecl_tile::{MmaKind, SharedStages, TileKind};

/// A barrier for the units that multiply, which are not the whole cube if it has a producer.
#[derive(CubeType)]
pub struct Consumers {
    barrier: Shared<Barrier>,
    phase: u32,
    #[cube(comptime)]
    planes: Planes,
}

#[cube]
impl Consumers {
    /// The whole cube calls it, before it makes its pipeline.
    pub fn new(#[comptime] planes: Planes) -> Self {
        let barrier = Shared::<Barrier>::new();
        if planes.uses_tma && UNIT_POS == 0 {
            barrier.init(planes.count);
        }
        Self { barrier, phase: 0, planes }
    }

    /// Shows every consumer, and its `wgmma`s, what the others wrote to shared memory.
    pub fn share_stage(&mut self) {
        if comptime!(self.planes.scores.kind() == MmaKind::Wgmma) {
            publish_shared();
        }
        if self.planes.uses_tma { self.meet() } else { sync_cube() }
    }

    fn meet(&mut self) {
        sync_plane();
        if UNIT_POS_PLANE == 0 {
            self.barrier.arrive();
        }
        self.barrier.wait(self.phase);
        self.phase += 1;
    }
}

/// The keys whose values have been replaced.
#[derive(CubeType)]
pub struct Replaced {
    /// The start and the end of a range that has them all. Registers are too scarce for that.
    range: Shared<[Atomic<u32>]>,
    #[cube(comptime)]
    planes: Planes,
}

/// Whether a stage can hold a value that is hidden. Only TMA loads past a sequence's end.
#[cube]
fn may_hide<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    #[comptime] planes: Planes,
) -> bool {
    head.mask.varies() || planes.uses_tma && head.mask.has_key_lengths()
}

#[cube]
pub(super) fn is_finite<E: Numeric, N: Size>(vector: Vector<E, N>) -> bool {
    let mut mean = 0.0;
    #[unroll]
    for lane in 0..N::value() {
        mean = fma(f32::cast_from(vector.extract(lane)), 1.0 / N::value() as f32, mean);
    }
    mean.is_finite()
}

/// Whether a unit's share of a `stage`, of so many vectors in each `line`, must be looked at one by one. Warpgroups
/// have the registers to test it all at once, in pairs of halves.
#[cube]
fn may_have_any<E: Numeric, N: Size>(
    stages: &SharedStages<E>,
    stage: u32,
    #[comptime] line: u32,
    #[comptime] planes: Planes,
) -> bool {
    let units = comptime!(planes.units());
    let is_even =
        comptime!(units.is_multiple_of(line) && (planes.keys * line).is_multiple_of(units));
    if comptime!(planes.scores.kind() != MmaKind::Wgmma || !is_even || N::value() < 8) {
        return true;
    }
    let zeros = Vector::<E, N>::cast_from(0u32);
    let mut sums = zeros;
    #[unroll]
    for first in (0..planes.keys).step_by((units / line) as usize) {
        let pos = (first + UNIT_POS % units / line, UNIT_POS % line * N::value() as u32);
        sums = fma(stages.stage(stage).read::<N>(pos), zeros, sums);
    }
    !is_finite(sums)
}

#[cube]
impl Replaced {
    /// The whole cube calls it, before it makes its pipeline.
    pub fn new(#[comptime] planes: Planes) -> Self {
        let range = Shared::<[Atomic<u32>]>::new_slice(2);
        if UNIT_POS == 0 {
            range[0].store(u32::MAX);
            range[1].store(0);
        }
        Self { range, planes }
    }

    /// Makes a `stage` of the values from the key `first` safe to multiply. Every consumer calls it.
    pub fn replace<E: Numeric, B: Numeric, N: Size>(
        &self,
        head: &Head<'_, E, B, N>,
        (stages, stage): (&mut SharedStages<E>, u32),
        first: u32,
        consumers: &mut Consumers,
    ) {
        let (plan, planes) = comptime!((head.plan, self.planes));
        let tile = comptime!((plan.rows(), planes.keys));
        if may_hide(head, planes) && head.mask.hides_any((head.first, first), tile) {
            let line = plan.width / plan.vector;
            let end =
                select(may_have_any::<E, N>(stages, stage, line, planes), planes.keys * line, 0);
            for at in (UNIT_POS..end).step_by(comptime!(planes.units() as usize)) {
                let pos = (at / line, at % line * plan.vector);
                let mut vector = stages.stage(stage).read::<N>(pos);
                if !is_finite(vector) {
                    #[unroll]
                    for lane in 0..N::value() {
                        let value = vector.extract(lane);
                        vector.insert(
                            lane,
                            select(f32::cast_from(value).is_finite(), value, E::from_int(0)),
                        );
                    }
                    stages.write(stage, pos, vector);
                    if first + pos.0 < head.end {
                        self.range[0].fetch_min(first);
                        self.range[1].fetch_max(first + 1);
                    }
                }
            }
            consumers.share_stage();
        }
    }

    /// Adds what was replaced to the rows that see it, once they are stored. Every consumer calls it.
    pub fn restore<E: Numeric, B: Numeric, O: Numeric, N: Size>(
        &self,
        head: &Head<'_, E, B, N>,
        out: &mut Output<'_, O, N>,
        consumers: &mut Consumers,
    ) {
        let (plan, planes) = comptime!((head.plan, self.planes));
        if !may_hide(head, planes) {
            return;
        }
        if planes.uses_tma {
            consumers.meet()
        } else {
            sync_storage()
        }
        let (start, end) = (self.range[0].load(), self.range[1].load());
        // If a plane's units could part at a loop here, ptxas would keep no later head in its uniform registers.
        if plane_all(start >= end) {
            return;
        }
        let (line, units) = comptime!((plan.width / plan.vector, planes.units()));
        // A long loop that a buffer's contents decide would make every wait in the kernel look for faults.
        for step in 0..(head.end - head.start).div_ceil(planes.keys) {
            let first = head.start + step * planes.keys;
            if plane_any(start <= first && first < end) {
                for nth in 0..comptime!((plan.rows() * line).div_ceil(units)) {
                    let at = nth * units + UNIT_POS;
                    let row = select(
                        at / line < comptime!(plan.rows()),
                        head.first + at / line,
                        u32::MAX,
                    );
                    restore_vector(head, out, (row, at % line * plan.vector), first, planes);
                }
            }
        }
    }
}

/// Adds to the result's vector at `pos` what is not finite in the values of the step from the key `first`.
#[cube]
fn restore_vector<E: Numeric, B: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    out: &mut Output<'_, O, N>,
    (row, column): Coords2d,
    first: u32,
    #[comptime] planes: Planes,
) {
    let mut mean = Vector::<f32, N>::cast_from(out.means.read_checked((row, column)));
    for nth in 0..planes.keys {
        let vector = Vector::<f32, N>::cast_from(head.values.read_checked((first + nth, column)));
        if plane_any(!is_finite(vector)) && sees(head, row, first + nth) {
            #[unroll]
            for lane in 0..N::value() {
                let (old, value) = (mean.extract(lane), vector.extract(lane));
                mean.insert(lane, select(value.is_finite(), old, old + value));
            }
        }
    }
    if row < head.mask.rows() {
        out.means.write((row, column), Vector::cast_from(mean));
    }
}

#[cube]
fn sees<E: Numeric, B: Numeric, N: Size>(head: &Head<'_, E, B, N>, row: u32, key: u32) -> bool {
    let mut product = 0.0;
    // Only the caller's function can hide a key by its score.
    if head.mask.has_function() {
        for term in (0..head.plan.depth).step_by(N::value()) {
            let (query, part) =
                (head.queries.read_checked((row, term)), head.keys.read_checked((key, term)));
            #[unroll]
            for lane in 0..N::value() {
                product = fma(
                    f32::cast_from(query.extract(lane)),
                    f32::cast_from(part.extract(lane)),
                    product,
                );
            }
        }
    }
    head.mask.logit(product * head.mask.factor(), (row, key)) != HIDDEN
}
