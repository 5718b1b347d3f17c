//! The loader that a plan has chosen for an operand's stages. It is one type, so rustc compiles one main loop.

use crate::plan::{Operand, Staging};
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, View};
use cubecl_quant::{DecodingLoader, QuantizedView};
use cubecl_tile::{
    AsyncLoader, Asynchronous, Convert, Immediate, Loader, SharedStage, Staged, Strategy,
    SyncLoader, Transfer,
};

/// It has just one of them.
#[derive(CubeType)]
pub struct StagingLoader<'a, I: Numeric, N: Size, S: Numeric> {
    copying: Option<AsyncLoader<'a, I, N, S, Asynchronous>>,
    immediate: Option<AsyncLoader<'a, I, N, S, Immediate>>,
    sync: Option<SyncLoader<'a, Vector<I, N>, S, N, Convert>>,
    decoding: Option<DecodingLoader<'a, S>>,
    #[cube(comptime)]
    transfer: Transfer,
}

#[cube]
impl<'a, I: Numeric, N: Size, S: Numeric> StagingLoader<'a, I, N, S> {
    /// Starts at the tile of `view` at `origin`.
    pub fn new(
        view: &View<'a, Vector<I, N>, Coords2d>,
        origin: Coords2d,
        #[comptime] operand: Operand,
    ) -> Self {
        let config = comptime!(operand.config());
        match operand.staging {
            Staging::Copies(how) => {
                let own = AsyncLoader::with_strategy::<Strategy>(view, origin, config, how);
                let transfer = own.transfer();
                Self { copying: Some(own), immediate: None, sync: None, decoding: None, transfer }
            }
            Staging::Immediate(how) => {
                let own = AsyncLoader::with_strategy::<Strategy>(view, origin, config, how);
                let transfer = own.transfer();
                Self { copying: None, immediate: Some(own), sync: None, decoding: None, transfer }
            }
            _ => {
                let own = SyncLoader::new(view, origin, config);
                let transfer = own.transfer();
                Self { copying: None, immediate: None, sync: Some(own), decoding: None, transfer }
            }
        }
    }

    /// The same, for a `matrix` of quantised weights.
    pub fn decoding(
        weights: &'a QuantizedView,
        matrix: u32,
        origin: Coords2d,
        #[comptime] operand: Operand,
    ) -> Self {
        let own = DecodingLoader::new(weights, matrix, origin, comptime!(operand.config()));
        let transfer = own.transfer();
        Self { copying: None, immediate: None, sync: None, decoding: Some(own), transfer }
    }
}

impl<I: Numeric, N: Size, S: Numeric> Staged for StagingLoader<'_, I, N, S> {
    type Element = S;
    type Stage<'s> = SharedStage<'s, S>;
}

#[cube]
impl<I: Numeric, N: Size, S: Numeric> Loader for StagingLoader<'_, I, N, S> {
    fn transfer(&self) -> comptime_type!(Transfer) {
        comptime!(self.transfer)
    }

    fn fill_stage(&mut self, step: u32, stage: u32, wanted: bool) {
        if let Some(own) = &mut self.copying {
            own.fill_stage(step, stage, wanted);
        } else if let Some(own) = &mut self.immediate {
            own.fill_stage(step, stage, wanted);
        } else if let Some(own) = &mut self.sync {
            own.fill_stage(step, stage, wanted);
        } else if let Some(own) = &mut self.decoding {
            own.fill_stage(step, stage, wanted);
        }
    }

    fn finish_stage(&mut self, step: u32, stage: u32) {
        if let Some(own) = &mut self.sync {
            own.finish_stage(step, stage);
        } else if let Some(own) = &mut self.decoding {
            own.finish_stage(step, stage);
        }
    }

    fn stage(&self, step: u32, stage: u32) -> Self::Stage<'_> {
        if let Some(own) = &self.copying {
            own.stage(step, stage)
        } else if let Some(own) = &self.immediate {
            own.stage(step, stage)
        } else if let Some(own) = &self.sync {
            own.stage(step, stage)
        } else {
            self.decoding.as_ref().unwrap().stage(step, stage)
        }
    }
}
