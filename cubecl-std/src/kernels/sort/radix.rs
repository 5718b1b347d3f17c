//! A radix sort, from the lowest byte.
//!
//! A cube sorts a tile in shared memory. Lines that fit in one take a single launch, in which their
//! number within the tile is the highest digit. For longer lines each byte is a pass over memory: cubes
//! count their tiles' digits, a prefix sum adds the counts up, and each tile is dealt out by them.

use super::key::{SortKey, Tile, bins_each, digit, ordinal, own_bin, striped, unrolls};
use super::{BINS, Pairs, Sort, bindings, network, serial};
use crate::kernels::fold::{Fold, widened};
use crate::kernels::lines::filled;
use crate::kernels::plan::simd_lanes;
use crate::kernels::team::{across_cube, cube_exclusive_sum};
use crate::{FastDivisor, TensorHandle, prefix_sum};
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::{Binding, Elem, Error};
use std::ops::Range;

/// A unit's keys, and its words of counters.
const ITEMS: usize = 8;

type Items = Const<ITEMS>;

/// The most bytes in a key and a line's number.
const MAX_PASSES: u32 = 18;

/// The shared memory that each unit needs: its keys of `elem`, its words, its counters, and two sums.
pub(super) fn shared_bytes(elem: Elem) -> u32 {
    (ITEMS * (elem.size() + 8) + 16) as u32
}

impl Sort<'_> {
    fn tile(&self) -> usize {
        if self.is_serial() { serial::TILE } else { self.units as usize * ITEMS }
    }

    /// Whether the device is a processor, on which a unit or a plane takes keys by itself.
    pub(super) fn is_serial(&self) -> bool {
        simd_lanes(self.client.capabilities()).is_some()
    }

    /// Queues the sort.
    pub(super) fn sort(
        &self,
        from: Pairs<Binding<'_>>,
        to: Pairs<Binding<'_>>,
    ) -> Result<(), Error> {
        if self.is_serial() && self.len <= network::MAX_LEN {
            return self.by_network(from, to);
        }
        let (bytes, each) = (self.key.bytes(), self.tile() / self.len);
        if each > 0 && !self.is_serial() {
            let line_bits = each.min(self.lines).next_power_of_two().ilog2();
            let count = Self { lines: 1, ..*self }.cube_count(self.lines.div_ceil(each))?;
            let sizes = (self.lines * self.len, each * self.len);
            return self.deal(count, sizes, 0..bytes + line_bits.div_ceil(8), None, [from, to]);
        }
        let mut earlier = None;
        for byte in 0..bytes - 1 {
            // SAFETY: a pass writes each element once.
            let later = unsafe { self.workspaces(self.len, to)? };
            let whole = Self { kept: self.len, ..*self };
            whole.pass(byte, [earlier.as_ref().map_or(from, bindings), bindings(&later)])?;
            earlier = Some(later);
        }
        self.pass(bytes - 1, [earlier.as_ref().map_or(from, bindings), to])
    }

    /// Sorts long lines by one `byte`.
    fn pass(&self, byte: u32, [from, to]: [Pairs<Binding<'_>>; 2]) -> Result<(), Error> {
        let (client, sizes) = (self.client, (self.len, self.tile()));
        let tiles = self.len.div_ceil(self.tile());
        let (count, dim) = (
            self.cube_count(tiles)?,
            CubeDim::new_1d(if self.is_serial() { 1 } else { self.units }),
        );
        let (keys, elem) = (from.0, from.0.elem);
        let (key, wide) = (self.key, widened(elem));
        let counts = filled(client, &[self.lines, tiles, BINS as usize], |counts| {
            if self.is_serial() {
                serial::count::launch(
                    client, count, dim, keys, sizes, byte, counts, key, elem, wide,
                )
            } else {
                count_digits::launch(client, count, dim, keys, sizes, byte, counts, key, elem, wide)
            }
        })?;
        let counts = if tiles > 1 { prefix_sum(client, &counts, 1)? } else { counts };
        if !self.is_serial() {
            return self.deal(count, sizes, byte..byte + 1, Some(&counts), [from, to]);
        }
        let value = to.1.map_or(Elem::U32, |values| values.elem);
        serial::deal::launch(
            client,
            count,
            dim,
            keys,
            from.1,
            sizes,
            (byte, self.kept),
            &counts,
            to.0,
            to.1,
            key,
            elem,
            wide,
            value,
        )
    }

    fn deal(
        &self,
        count: CubeCount,
        sizes: (usize, usize),
        passes: Range<u32>,
        counts: Option<&TensorHandle<u32>>,
        [from, to]: [Pairs<Binding<'_>>; 2],
    ) -> Result<(), Error> {
        sort_tiles::launch(
            self.client,
            count,
            CubeDim::new_1d(self.units),
            from.0,
            from.1,
            sizes,
            (self.len as u32, self.kept),
            (passes.start, passes.end),
            counts,
            to.0,
            to.1,
            self.key,
            from.0.elem,
            widened(from.0.elem),
            to.1.map_or(Elem::U32, |values| values.elem),
        )
    }
}

#[cube(launch)]
fn count_digits<K: Int, W: Int>(
    keys: &[K],
    sizes: (usize, usize),
    byte: u32,
    counts: &mut [u32],
    #[comptime] key: SortKey,
    #[define(K)] _key_type: Elem,
    #[define(W)] _wide_type: Elem,
) {
    let (tile, bins) = (Tile::new(sizes), Shared::<[Atomic<u32>]>::new_slice(BINS as usize));
    let own = tile.read::<K, W>(keys, ITEMS);
    #[unroll]
    for nth in 0..bins_each() {
        bins[own_bin(nth)].store(0);
    }
    sync_cube();
    #[unroll(unrolls())]
    for item in 0..ITEMS {
        if striped(item) < tile.len {
            bins[digit(ordinal(own[item], key), byte)].fetch_add(1);
        }
    }
    sync_cube();
    #[unroll]
    for nth in 0..bins_each() {
        counts[CUBE_POS * BINS as usize + own_bin(nth)] = bins[own_bin(nth)].load();
    }
}

/// Sorts the cube's `words` by their four bits from `shift` up, and keeps the order of equal ones.
///
/// Each unit counts the digits of its own run of words. Summed by digit and then by unit, the counts
/// are where those words go. A counter has digit `d` in its low half, and `d + 8` in its high one.
#[cube]
fn sort_by_nibble(words: &mut [u32], counters: &mut [u32], shift: u32) {
    let (unit, units) = (UNIT_POS as usize, cube_units() as usize);
    let own = words.with_vector_size::<Items>()[unit];
    let counter = |word: u32| (word >> shift & 7) as usize * units + unit;
    let half = |word: u32| (word >> shift & 8) * 2;
    let mut earlier = Vector::<u32, Items>::default();
    #[unroll]
    for item in 0..ITEMS {
        counters[striped(item)] = 0;
    }
    #[unroll]
    for item in 0..ITEMS {
        let word = own.extract(item);
        earlier.insert(item, counters[counter(word)]);
        counters[counter(word)] = earlier.extract(item) + (1 << half(word));
    }
    sync_cube();
    let (mut sums, mut sum) = (counters.with_vector_size::<Items>()[unit], 0);
    #[unroll]
    for item in 0..ITEMS {
        let count = sums.extract(item);
        sums.insert(item, sum);
        sum += count;
    }
    let (before, total) = across_cube::<u32>(sum, Fold::Sum);
    // The high digits come after all the low ones.
    counters.with_vector_size_mut::<Items>()[unit] = sums + (before + (total << 16));
    sync_cube();
    #[unroll]
    for item in 0..ITEMS {
        let word = own.extract(item);
        let place = (counters[counter(word)] + earlier.extract(item)) >> half(word);
        words[place as usize % (units * ITEMS)] = word;
    }
    sync_cube();
}

/// For each digit, how far its keys move from their places in the sorted tile to those in the line.
/// `counts` has, for each tile, those of it and of the line's earlier ones.
#[cube]
fn find_moves(counts: &[u32], moves: &mut [u32]) {
    let (row, bins) = (CUBE_POS, BINS as usize);
    let last = (CUBE_POS_Y as usize + 1) * CUBE_COUNT_X as usize - 1;
    let (mut own, mut elsewhere) = (Array::<u32>::new(bins_each()), 0);
    #[unroll]
    for nth in 0..bins_each() {
        let bin = own_bin(nth);
        let earlier = if CUBE_POS_X > 0 { counts[(row - 1) * bins + bin] } else { 0 };
        own[nth] = elsewhere + earlier;
        elsewhere += counts[last * bins + bin] - (counts[row * bins + bin] - earlier);
    }
    // The keys of lower digits in other tiles come first too.
    let lower = cube_exclusive_sum(elsewhere);
    #[unroll]
    for nth in 0..bins_each() {
        moves[own_bin(nth)] = lower + own[nth];
    }
    sync_cube();
}

/// Sorts each tile by the digits of the `passes`. Without `counts`, it is whole lines of `len`.
/// Without `values`, any that are written are the keys' positions.
#[cube(launch)]
fn sort_tiles<K: Int, W: Int, V: Int>(
    keys: &[K],
    values: Option<&[V]>,
    sizes: (usize, usize),
    (len, kept): (FastDivisor<u32>, usize),
    passes: (u32, u32),
    counts: Option<&[u32]>,
    sorted_keys: &mut [K],
    mut sorted_values: Option<&mut [V]>,
    #[comptime] key: SortKey,
    #[define(K)] _key_type: Elem,
    #[define(W)] _wide_type: Elem,
    #[define(V)] _value_type: Elem,
) {
    let (tile, room) = (Tile::new(sizes), cube_units() as usize * ITEMS);
    // Only words move. Each has a key's digit in its high half, and its position in the low one.
    let mut staged = Shared::<[W]>::new_slice(room);
    let mut words = Shared::<[u32]>::new_slice(room);
    let mut counters = Shared::<[u32]>::new_slice(comptime!(room.max(BINS as usize)));
    let own = tile.read::<K, W>(keys, ITEMS);
    #[unroll(unrolls())]
    for item in 0..ITEMS {
        staged[striped(item)] = own[item];
        words[striped(item)] = striped(item) as u32;
    }
    for pass in passes.0..passes.1.min(MAX_PASSES) {
        #[unroll(unrolls())]
        for item in 0..ITEMS {
            let position = words[striped(item)] as usize % room;
            let mut bin = digit(ordinal(staged[position], key), pass);
            if counts.is_none() && pass >= key.bytes() {
                bin = digit(len.quotient(position as u32), pass - key.bytes());
            }
            // What is past the tile's end stays last.
            bin = select(position < tile.len, bin, BINS as usize - 1);
            words[striped(item)] = (bin << 16 | position) as u32;
        }
        sync_cube();
        for nibble in 0..2u32 {
            sort_by_nibble(&mut words, &mut counters, 16 + 4 * nibble);
        }
    }
    if let Some(counts) = counts {
        find_moves(counts, &mut counters);
    }
    #[unroll(unrolls())]
    for item in 0..ITEMS {
        let (rank, word) = (striped(item) as u32, words[striped(item)]);
        let position = word as usize % room;
        let (line, place, origin) = if counts.is_some() {
            let place = rank + counters[digit(word, 2)];
            (CUBE_POS_Y as usize, place, (tile.within + position) as u32)
        } else {
            let (line, place) = len.div_rem(rank);
            let first = CUBE_POS_X as usize * len.quotient(sizes.1 as u32) as usize;
            (first + line as usize, place, position as u32 - line * len.get())
        };
        if (striped(item) < tile.len) & ((place as usize) < kept) {
            let index = line * kept + place as usize;
            sorted_keys[index] = K::cast_from(staged[position]);
            if let Some(sorted_values) = &mut sorted_values {
                sorted_values[index] = match values {
                    Some(values) => values[tile.start + position],
                    None => V::cast_from(origin),
                };
            }
        }
    }
}
