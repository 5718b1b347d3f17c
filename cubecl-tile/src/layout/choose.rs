//! Picks the workers for a tile.

use super::{MmaKind, MmaLayout, WARPGROUP_ROWS, refuse};
use cubecl_core::prelude::Numeric;
use cubecl_core::target::elem_of;
use cubecl_core::{Capabilities, Elem, Error};

/// The fewest units that keep a multiprocessor's four schedulers busy.
const UNITS: u32 = 128;

impl MmaLayout {
    /// The fastest layout that the device has for a tile of `[m, n, k]`, which multiplies `I` into `A`.
    ///
    /// Every device has one. Powers of two suit the loaders, and tensor cores need multiples of 16.
    pub fn new<I: Numeric, A: Numeric>(
        device: &Capabilities,
        shape: [u32; 3],
    ) -> Result<Self, Error> {
        Self::fastest(device, [elem_of::<I>(), elem_of::<A>()], shape, false)
    }

    /// [`new`](Self::new), but each worker has whole rows where that is possible. It suits a kernel that
    /// reduces along rows, or whose accumulator becomes an operand, as attention's does.
    pub fn by_rows<I: Numeric, A: Numeric>(
        device: &Capabilities,
        shape: [u32; 3],
    ) -> Result<Self, Error> {
        Self::fastest(device, [elem_of::<I>(), elem_of::<A>()], shape, true)
    }

    /// [`new`](Self::new), or [`by_rows`](Self::by_rows) for `whole_rows`, of one `kind` and of the
    /// `[input, accumulator]` types.
    pub fn of_kind(
        device: &Capabilities,
        kind: MmaKind,
        types: [Elem; 2],
        shape: [u32; 3],
        whole_rows: bool,
    ) -> Result<Self, Error> {
        let powers = || (0..9).map(|log| 1_u32 << log);
        let grids = powers().flat_map(|down| powers().map(move |across| [down, across]));
        let plane = device.planes.map_or(1, |planes| planes.min);
        let layouts = grids.filter_map(|workers| match kind {
            // Eight lanes leave each a vector of 32 columns.
            MmaKind::Plane if plane > 1 => {
                Self::with_team(device, kind, types, shape, workers, plane.min(8)).ok()
            }
            _ => Self::with_workers(device, kind, types, shape, workers).ok(),
        });
        match layouts.min_by_key(|layout| layout.cost(device, whole_rows)) {
            Some(layout) => Ok(layout),
            None => {
                let groups =
                    if kind == MmaKind::Wgmma { shape[0].div_ceil(WARPGROUP_ROWS) } else { 1 };
                Self::with_workers(device, kind, types, shape, [groups, 1])
                    .and(refuse(format!("no grid of {kind:?} workers divides {shape:?}")))
            }
        }
    }

    fn fastest(
        device: &Capabilities,
        types: [Elem; 2],
        shape: [u32; 3],
        whole_rows: bool,
    ) -> Result<Self, Error> {
        let tensor_cores = !device.costs.emulated_tensor_cores;
        // A GPU's shared memory serves a plane one address as fast as a shuffle does.
        let planes = whole_rows || device.costs.shared_memory_is_cached;
        let kinds =
            [(MmaKind::Wgmma, true), (MmaKind::Cmma, tensor_cores), (MmaKind::Plane, planes)];
        let of_kind = |kind| Self::of_kind(device, kind, types, shape, whole_rows);
        let mut suitable = kinds.into_iter().filter(|&(_, suits)| suits);
        suitable.find_map(|(kind, _)| of_kind(kind).ok()).map_or_else(|| of_kind(MmaKind::Unit), Ok)
    }

    /// What is weighed, most important first: split rows, elements past half of the registers, distance
    /// from a good number of units, and the operands that are read for each multiplication.
    fn cost(&self, device: &Capabilities, whole_rows: bool) -> (bool, u32, u32, u32) {
        let ([m, n, _], units) = (self.shape, self.units());
        let registers = device.registers_in_cube(units, self.team > 1);
        let room = if self.uses_tensor_cores() { registers / 2 } else { registers / 4 };
        let wanted = if device.costs.serial_cubes { UNITS / 4 } else { UNITS };
        let [rows, columns] = [m / self.workers[0], n / self.workers[1]];
        let reads =
            if self.uses_tensor_cores() { rows + columns } else { rows + columns / self.team };
        (
            whole_rows && self.workers[1] > 1 && self.team > 1,
            (m * n / units).saturating_sub(room + 1),
            units.ilog2().abs_diff(wanted.ilog2()),
            reads,
        )
    }
}
