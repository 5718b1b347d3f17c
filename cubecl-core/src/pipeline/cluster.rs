//! Cubes that run together.

use super::emit;
use crate::intrinsic;
use crate::prelude::*;
use cubecl_ir::Step;

/// Cubes, consecutive along X, that run at once and reach each other's barriers and tiles. One of
/// more than a cube needs `max_cluster`.
#[derive(CubeType)]
pub struct Cluster {
    #[cube(comptime)]
    pub(super) cubes: u32,
}

#[cube]
fn declare(#[comptime] cubes: u32) {
    intrinsic!(|scope| {
        let before = scope.build(|b| std::mem::replace(&mut b.kernel.cluster, cubes));
        if cubes == 0 || before != 1 && before != cubes {
            scope.error(format_args!(
                "a kernel has one size of cluster, of at least 1, not {cubes}"
            ));
            return None;
        }
    })
}

#[cube]
impl Cluster {
    /// Makes the kernel run in clusters of `cubes`, which must divide its cube count along X.
    pub fn new(#[comptime] cubes: u32) -> Self {
        declare(cubes);
        Self { cubes }
    }

    /// This cube's position in its cluster.
    pub fn cube_pos(&self) -> u32 {
        CUBE_POS_X % self.cubes
    }

    /// [`sync_cube`], for the whole cluster.
    pub fn sync(&self) {
        if self.cubes == 1 {
            sync_cube();
        } else {
            intrinsic!(|scope| emit(Step::SyncCluster, &[], &[], scope));
        }
    }
}
