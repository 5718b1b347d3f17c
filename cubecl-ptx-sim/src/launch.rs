//! The shape of a launch, and the limits that it must respect.

use crate::chip::Chip;
use crate::fault::{Result, bail, ensure};
use crate::kernel::{Kernel, Reach};

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    /// The kernel's opt-in to more than 48 KiB of shared memory, in dynamic bytes.
    pub max_dynamic_shared: Option<u32>,
    /// Whether it may start before the kernel ahead of it ends.
    pub is_dependent: bool,
}

impl Launch {
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            grid,
            block,
            cluster: None,
            dynamic_shared: 0,
            max_dynamic_shared: None,
            is_dependent: false,
        }
    }

    pub(crate) fn cluster_shape(&self, kernel: &Kernel) -> [u32; 3] {
        self.cluster.or(kernel.bounds.cluster).unwrap_or([1; 3])
    }

    pub(crate) fn check(&self, chip: Chip, kernel: &Kernel) -> Result<()> {
        let Self { grid, block, dynamic_shared, .. } = *self;
        for (name, sizes, limits) in
            [("grid", grid, Chip::MAX_GRID), ("block", block, Chip::MAX_BLOCK)]
        {
            let fits = (0..3).all(|axis| (1..=limits[axis]).contains(&sizes[axis]));
            ensure!(fits, LaunchLimit, "{name} {sizes:?} is empty or exceeds {limits:?}");
        }
        let (threads, limit) = (block.iter().product::<u32>(), kernel.max_threads());
        ensure!(
            threads <= limit,
            LaunchLimit,
            "{threads} threads per block exceed the limit of {limit}"
        );
        let required = kernel.bounds.block.unwrap_or(block);
        ensure!(block == required, LaunchLimit, "block {block:?} is not the required {required:?}");

        let room = |total: u32| total.saturating_sub(kernel.static_shared);
        let allowed = self.max_dynamic_shared.unwrap_or(room(Chip::DEFAULT_SHARED));
        let possible = room(chip.max_shared);
        ensure!(
            dynamic_shared <= allowed.min(possible) && kernel.static_shared <= chip.max_shared,
            LaunchLimit,
            "{dynamic_shared} bytes of dynamic shared memory are too many: the kernel allows \
             {allowed}, and may opt in to {possible}"
        );
        if self.is_dependent {
            ensure!(chip.sm >= 90, Unsupported, "a dependent launch needs sm_90");
            // A module's own variables are constant, so they may be read at any time.
            let noncoherent = kernel.code.iter().find(|one| one.reach == Reach::Noncoherent);
            if let Some(load) = noncoherent.filter(|_| !kernel.has_globals) {
                bail!(
                    MissingFence,
                    "a dependent launch has a non-coherent load, which may be moved above \
                     `griddepcontrol.wait`: {}",
                    load.quote
                );
            }
        }
        self.check_cluster(chip, kernel)
    }

    fn check_cluster(&self, chip: Chip, kernel: &Kernel) -> Result<()> {
        let (grid, cluster) = (self.grid, self.cluster_shape(kernel));
        let required = kernel.bounds.cluster.unwrap_or(cluster);
        ensure!(
            cluster == required,
            ClusterSize,
            "cluster {cluster:?} is not the required {required:?}"
        );
        let given = self.cluster.or(kernel.bounds.cluster).is_some();
        ensure!(
            given || !kernel.bounds.needs_cluster,
            ClusterSize,
            "the kernel needs a cluster size"
        );
        let blocks = cluster.into_iter().fold(1, u32::saturating_mul);
        let limit = if chip.sm >= 90 { Chip::MAX_CLUSTER } else { 1 };
        ensure!(
            (1..=limit).contains(&blocks),
            ClusterSize,
            "cluster {cluster:?} is empty or exceeds {limit} blocks"
        );
        let divides = (0..3).all(|axis| grid[axis].is_multiple_of(cluster[axis]));
        ensure!(divides, ClusterSize, "cluster {cluster:?} does not divide grid {grid:?}");
        Ok(())
    }
}
