//! Sorts short lines on a processor, where each unit takes a line by itself.
//!
//! Batcher's odd-even merge sort makes the same comparisons whatever the keys, so a plane's units never part.
//! Positions break ties, which makes it stable.

use super::key::{SortKey, is_before, ordinal};
use super::{Pairs, Sort};
use crate::kernels::fold::widened;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::{Binding, Elem, Error};

/// Past this, a radix sort does less work.
pub(super) const MAX_LEN: usize = 512;

impl Sort<'_> {
    /// Queues the sort.
    pub(super) fn by_network(
        &self,
        from: Pairs<Binding<'_>>,
        to: Pairs<Binding<'_>>,
    ) -> Result<(), Error> {
        let (dim, elem, value) = (
            CubeDim::new_1d(self.units),
            from.0.elem,
            to.1.map_or(Elem::U32, |values| values.elem),
        );
        let (count, sizes) =
            (CubeCount::covering(self.lines, dim), (self.lines, self.len, self.kept));
        sort_lines::launch(
            self.client,
            count,
            dim,
            from.0,
            from.1,
            sizes,
            to.0,
            to.1,
            self.key,
            elem,
            widened(elem),
            value,
        )
    }
}

/// Without `values`, any that are written are the keys' positions.
#[cube(launch)]
fn sort_lines<K: Int, W: Int, V: Int>(
    keys: &[K],
    values: Option<&[V]>,
    (lines, len, kept): (usize, usize, usize),
    sorted_keys: &mut [K],
    mut sorted_values: Option<&mut [V]>,
    #[comptime] key: SortKey,
    #[define(K)] _key_type: Elem,
    #[define(W)] _wide_type: Elem,
    #[define(V)] _value_type: Elem,
) {
    let (units, start) = (cube_units() as usize, ABSOLUTE_POS.min(lines - 1) * len);
    let mut ordinals = Shared::<[W]>::new_slice(MAX_LEN * units);
    let mut positions = Shared::<[u32]>::new_slice(MAX_LEN * units);
    let slot = |at: usize| at % MAX_LEN * units + UNIT_POS as usize;
    for at in 0..len {
        (ordinals[slot(at)], positions[slot(at)]) =
            (ordinal(W::cast_from(keys[start + at]), key), at as u32);
    }
    // This is the merge exchange of Knuth's volume 3, section 5.2.2.
    let half = len.next_power_of_two() / 2;
    let mut bit = half;
    while bit > 0 {
        let (mut limit, mut wanted, mut distance) = (half, 0, bit);
        loop {
            // Counting past the `bit` leaves it as it is.
            let mut at = wanted;
            while at + distance < len {
                let (low, high) = (slot(at), slot(at + distance));
                let (a, b) = ((ordinals[low], positions[low]), (ordinals[high], positions[high]));
                let swaps = is_before::<W>(b, a);
                (ordinals[low], ordinals[high]) = (a.0.min(b.0), a.0.max(b.0));
                (positions[low], positions[high]) =
                    (select(swaps, b.1, a.1), select(swaps, a.1, b.1));
                at = ((at | bit) + 1) & !bit | wanted;
            }
            if limit == bit {
                break;
            }
            (distance, limit, wanted) = (limit - bit, limit / 2, bit);
        }
        bit /= 2;
    }
    if ABSOLUTE_POS < lines {
        for at in 0..kept {
            let (position, index) = (positions[slot(at)] as usize, ABSOLUTE_POS * kept + at);
            sorted_keys[index] = keys[start + position];
            if let Some(sorted_values) = &mut sorted_values {
                sorted_values[index] = match values {
                    Some(values) => values[start + position],
                    None => V::cast_from(position),
                };
            }
        }
    }
}
