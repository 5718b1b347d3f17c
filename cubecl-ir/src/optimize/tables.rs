//! Constant tables: a local array that only ever holds constants is made once, and not by each unit.
//!
//! Local memory starts undefined. So if each position is only given one constant, it may as well hold
//! that from the start, whichever stores run.

use crate::rewrite::rewrite;
use crate::walk::contains;
use crate::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A table of fewer scalars stays in registers, where a driver may fold it into an unrolled loop.
const MIN_SCALARS: u32 = 9;

pub(super) fn make_constant(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let mut room = match device.embeds_tables {
        true => u32::MAX,
        false if device.binds_tables => {
            let may_fault = |op: &Op| op.is_loop() || matches!(op, Op::Assert(..));
            let faults = !device.traps && contains(&kernel.body, &may_fault);
            device.max_bindings.saturating_sub(kernel.bindings + u32::from(faults))
        }
        false => 0,
    };
    let mut tables = if room > 0 { find(&kernel) } else { Vec::new() };
    if tables.is_empty() {
        return kernel;
    }
    tables.sort_by_key(|(_, bytes)| Reverse(bytes.len()));
    let (mut merged, mut replacements) = (FxHashMap::default(), FxHashMap::default());
    for (id, bytes) in &tables {
        let key = (kernel[*id].elem, kernel[*id].space, bytes);
        if room > 0 && !merged.contains_key(&key) {
            room -= 1;
            merged.insert(key, *id);
            kernel[*id].contents = Some(bytes[..].into());
            if !device.embeds_tables {
                kernel[*id].space = Space::Global { binding: kernel.bindings, writable: false };
                kernel.bindings += 1;
            }
        }
        replacements.extend(merged.get(&key).map(|&table| (*id, table)));
    }
    let kernel = rewrite(kernel, |e, inst| {
        let access = inst.op.access()?;
        let memory = *replacements.get(&access.memory)?;
        Some(match inst.op {
            Op::Load(_) => e.load(Access { memory, ..e.access(access) }, inst.width()),
            _ => Vec::new(),
        })
    });
    super::clean(kernel, device)
}

/// The local memories that are tables, each with its bytes.
fn find(kernel: &Kernel) -> Vec<(MemoryId, Vec<u8>)> {
    let mut stored = FxHashMap::<_, Option<Vec<Option<Const>>>>::default();
    Inst::visit(&kernel.body, &mut |inst| {
        if let Op::Store(Access { memory, index, .. }, values) = &inst.op
            && let Space::Local(len @ MIN_SCALARS..) = kernel[*memory].space
        {
            let Some(index) = kernel[*index].constant else {
                return drop(stored.insert(*memory, None));
            };
            let table = stored.entry(*memory).or_insert_with(|| Some(vec![None; len as usize]));
            let mut store = |(lane, &value): (usize, &Value)| {
                let at = usize::try_from(index.bits()).ok()?.checked_mul(values.len())?;
                let (place, new) =
                    (table.as_mut()?.get_mut(at..)?.get_mut(lane)?, kernel[value].constant?);
                (*place.get_or_insert(new) == new).then_some(())
            };
            if !values.iter().enumerate().all(|lane| store(lane).is_some()) {
                *table = None;
            }
        }
    });
    let ids = (0..kernel.memories.len() as u32).map(MemoryId);
    let tables = ids.filter_map(|id| {
        let scalars = stored.remove(&id)??.into_iter().map(|scalar| scalar.map_or(0, Const::bits));
        let size = kernel[id].elem.size();
        let mut bytes =
            Vec::from_iter(scalars.flat_map(|bits| bits.to_le_bytes().into_iter().take(size)));
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        Some((id, bytes))
    });
    tables.collect()
}
