//! A shuffle that spreads a column over shared memory's banks.

use crate::prelude::*;
use crate::target::require;
use crate::view::{Coords1d, Layout};

/// Flips some bits of a position by some higher ones. It is its own inverse.
///
/// ```text
///                   ┌─ shift ─┐
/// position   .. y y y ..  x x x  k k      gives x ^ y in place of x
///                         bits   base
/// ```
///
/// With `base` 0 and `bits` and `shift` 5, each column of a 32×32 tile has an item in every bank.
#[derive(CubeType, CubeLaunch, Clone, Copy, Debug)]
pub struct SwizzledLayout {
    len: usize,
    #[cube(comptime)]
    bits: u32,
    #[cube(comptime)]
    base: u32,
    #[cube(comptime)]
    shift: u32,
}

#[cube]
impl SwizzledLayout {
    /// Shuffles `len` items, in runs of `2^base`. `shift` is at least `bits`, and the kernel faults
    /// unless `len` is a multiple of `2^(base + bits)`, which keeps each item below it.
    pub fn new(
        len: usize,
        #[comptime] bits: u32,
        #[comptime] base: u32,
        #[comptime] shift: u32,
    ) -> Self {
        Self { len, bits, base, shift }
    }
}

#[cube]
impl Layout for SwizzledLayout {
    type Coordinates = Coords1d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, pos: usize) -> usize {
        let (bits, base, shift) = comptime!((self.bits, self.base, self.shift));
        require(
            bits <= shift && bits.saturating_add(base).saturating_add(shift) < 32,
            comptime!(format!(
                "a swizzle's bits {bits} exceed its shift {shift}, or with its base {base} pass 31"
            )),
        );
        let (block, run) = comptime!((1usize << (base + bits), 1usize << base));
        assert!(self.len & (block - 1) == 0, "a swizzle's length is not a multiple of its block");
        pos ^ ((pos >> shift) & (block - run))
    }

    fn to_source_pos_checked(&self, pos: usize) -> (usize, bool) {
        (self.to_source_pos(pos), pos < self.len)
    }

    fn shape(&self) -> usize {
        self.len
    }
}
