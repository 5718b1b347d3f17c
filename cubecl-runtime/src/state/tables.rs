//! The memory of a kernel's constant tables, which is written once and lasts as long as the kernel.

use super::{Block, State};
use crate::Error;
use crate::lock::lock;
use crate::queue::AnyQueue;
use cubecl_ir::{Kernel, Space};
use std::sync::{Mutex, MutexGuard};

/// In the order of their bindings. Only the holder of the device's lock takes this one.
#[derive(Default)]
pub(crate) struct Tables(Mutex<Vec<Block>>);

impl Tables {
    pub(crate) fn blocks(&self) -> MutexGuard<'_, Vec<Block>> {
        lock(&self.0)
    }

    pub(crate) fn free(&self, queue: &mut dyn AnyQueue) {
        self.blocks().drain(..).for_each(|block| queue.free(block.memory));
    }
}

impl State {
    /// Uploads the tables that a legal kernel binds.
    pub(crate) fn upload_tables(&mut self, kernel: &Kernel) -> Result<Tables, Error> {
        let mut bound = Vec::from_iter(kernel.memories.iter().filter_map(|memory| {
            let Space::Global { binding, .. } = memory.space else { return None };
            Some((binding, memory.contents.as_ref()?))
        }));
        bound.sort_by_key(|&(binding, _)| binding);
        let tables = Tables::default();
        let uploaded = bound.into_iter().try_for_each(|(_, contents)| {
            let bytes = contents.len() as u64;
            let block = Block::new(self.retrying(|state| state.queue.allocate(bytes))?, bytes);
            let written = self.order([block.write()]).and_then(|_| {
                self.retrying(|state| state.queue.write((&block.memory, 0), contents))
            });
            tables.blocks().push(block);
            written
        });
        uploaded.inspect_err(|_| tables.free(&mut *self.queue))?;
        Ok(tables)
    }
}
