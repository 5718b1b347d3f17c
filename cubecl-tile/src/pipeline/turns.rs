//! Ping-pong: two consumer warpgroups take turns at a pipeline's runs.
//!
//! A turn keeps one's epilogue under the other's products. It also keeps a consumer from waiting for a
//! stage more than a phase ahead, which an mbarrier would mistake for one that has passed.

use crate::WARPGROUP_UNITS;
use cubecl_core::pipeline::warpgroup_pos;
use cubecl_core::prelude::*;
use cubecl_core::target::is_checked;

#[derive(CubeType)]
pub(super) struct Turns {
    /// For each consumer, whether the other has had its turn.
    ready: Shared<[Barrier]>,
    /// The runs so far, of both.
    runs: u32,
}

#[cube]
impl Turns {
    /// The cube synchronises before they are used.
    pub(super) fn new() -> Self {
        let ready = Shared::<[Barrier]>::new_slice(2);
        if UNIT_POS < 2 {
            ready[UNIT_POS as usize].init(WARPGROUP_UNITS / 32);
        }
        Self { ready, runs: 0 }
    }

    pub(super) fn is_own(&self) -> bool {
        self.runs % 2 == warpgroup_pos()
    }

    pub(super) fn skip(&mut self) {
        self.runs += 1;
    }

    /// The first run waits for the phase before the first, which a new barrier lets through.
    #[track_caller]
    pub(super) fn wait(&self) {
        if is_checked() {
            assert!(self.is_own(), "a ping-pong consumer runs without `Pipeline::takes_turn`");
        }
        self.ready[(self.runs % 2) as usize].wait((self.runs + 3) / 2);
    }

    pub(super) fn pass(&mut self) {
        self.runs += 1;
        sync_plane();
        if UNIT_POS_PLANE == 0 {
            self.ready[(self.runs % 2) as usize].arrive();
        }
    }
}
