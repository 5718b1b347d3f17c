//! TMA loads and stores. A load reads zeros outside its tensor, and a store is clipped to it.

use crate::check::{Actor, Fault};
use crate::machine::Machine;
use crate::program::{Access, Tma};
use cubecl_ir::Location;
use std::ops::Range;

/// The part of a tile's row that is inside the tensor, as scalars of each memory.
struct Row {
    shared: Range<usize>,
    global: Range<usize>,
}

fn bytes(scalars: &Range<usize>, size: usize) -> Range<usize> {
    scalars.start * size..scalars.end * size
}

impl Machine<'_> {
    /// The tile's scalars in shared memory, and its rows that are inside the tensor.
    fn locate_tile(&self, tma: &Tma, unit: u32) -> Result<(Range<usize>, Vec<Row>), Fault> {
        let Tma { map, shared, .. } = tma;
        let (actor, size) = (Actor::unit(unit), map.elem.size() as u128);
        let len: usize = map.tile.iter().map(|&side| side as usize).product();
        let start = self.registers.bits(shared.index, unit).into();
        let tile = self.in_bounds(shared.memory, shared.site, actor, start, len)?;

        // The parameters hold the tensor's offset, and then each axis's length and stride.
        let param = |index: usize| {
            let words = &self.params[map.first_word as usize + 2 * index..];
            u128::from(words[1]) << 32 | u128::from(words[0])
        };
        let origin = |axis: usize| i128::from(self.registers.bits(tma.origin[axis], unit) as i32);
        let width = map.tile[0] as usize;
        let columns = origin(0).max(0)..(origin(0) + width as i128).min(param(1) as i128);
        let row_offset = |mut row: usize| {
            (1..map.tile.len()).try_fold(param(0), |offset, axis| {
                let side = map.tile[axis] as usize;
                let position = u128::try_from(origin(axis) + (row % side) as i128).ok()?;
                row /= side;
                (position < param(1 + 2 * axis)).then(|| offset + position * param(2 + 2 * axis))
            })
        };
        let mut rows = Vec::new();
        for row in 0..if columns.is_empty() { 0 } else { len / width } {
            let Some(offset) = row_offset(row) else { continue };
            let (start, len) = (offset / size + columns.start as u128, columns.end - columns.start);
            let global = self.in_bounds(tma.global, tma.global_site, actor, start, len as usize)?;
            let first = tile.start + row * width + (columns.start - origin(0)) as usize;
            rows.push(Row { shared: first..first + global.len(), global });
        }
        Ok((tile, rows))
    }

    pub(super) fn tma_load(&mut self, tma: &Tma, barrier: &Access, unit: u32) -> Result<(), Fault> {
        let (tile, rows) = self.locate_tile(tma, unit)?;
        let (issuer, size) = (Actor::unit(unit), tma.map.elem.size());
        self.signal_mbarrier(barrier, unit, tile.len() * size, |machine, actor| {
            if let Some(mut watch) = machine.checker.watch(tma.global, tma.global_site) {
                watch.async_load(
                    actor,
                    &[issuer],
                    rows.iter().flat_map(|row| row.global.clone()),
                )?;
            }
            if let Some(mut watch) = machine.checker.watch(tma.shared.memory, tma.shared.site) {
                watch.async_store(actor, issuer, tile.clone());
            }
            Ok(())
        })?;
        self.memories[tma.shared.memory].get_mut()[bytes(&tile, size)].fill(0);
        for Row { shared, global } in &rows {
            self.copy_bytes(
                (tma.global, bytes(global, size)),
                (tma.shared.memory, bytes(shared, size)),
            );
        }
        Ok(())
    }

    pub(super) fn tma_store(&mut self, tma: &Tma, line: Location, unit: u32) -> Result<(), Fault> {
        let (_, rows) = self.locate_tile(tma, unit)?;
        let (actor, issuer, size) =
            (Actor::tma_stores(unit), Actor::unit(unit), tma.map.elem.size());
        if let Some(mut watch) = self.checker.watch(tma.shared.memory, tma.shared.site) {
            watch.async_load(actor, &[issuer], rows.iter().flat_map(|row| row.shared.clone()))?;
        }
        if let Some(mut watch) = self.checker.watch(tma.global, tma.global_site) {
            watch.async_store(actor, issuer, rows.iter().flat_map(|row| row.global.clone()));
        }
        for Row { shared, global } in &rows {
            self.copy_bytes(
                (tma.shared.memory, bytes(shared, size)),
                (tma.global, bytes(global, size)),
            );
        }
        self.pipeline.stores[unit as usize].issue(line);
        Ok(())
    }

    fn copy_bytes(&mut self, from: (usize, Range<usize>), to: (usize, Range<usize>)) {
        let [source, destination] = self
            .memories
            .get_disjoint_mut([from.0, to.0])
            .expect("one is shared and one is global");
        destination.get_mut()[to.1].copy_from_slice(&source.get()[from.1]);
        self.changes += 1;
    }

    pub(super) fn commit_stores(&mut self, active: &[u32]) -> Result<(), Fault> {
        let time = self.checker.order.tick()?;
        active.iter().for_each(|&unit| self.pipeline.stores[unit as usize].commit(time));
        Ok(())
    }

    pub(super) fn wait_stores(&mut self, pending: u32, active: &[u32]) {
        for &unit in active {
            let stores = &mut self.pipeline.stores[unit as usize];
            if stores.wait(pending) {
                self.checker.order.retire(&[unit], Actor::tma_stores(unit), stores.retired);
            }
        }
    }
}
