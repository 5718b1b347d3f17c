//! Keys as unsigned integers in the same order, and a cube's tile of them.

use super::{BINS, SortOrder};
use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, cube_units};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SortKey {
    pub elem: Elem,
    pub order: SortOrder,
}

impl SortKey {
    pub(super) fn bytes(self) -> u32 {
        self.elem.size() as u32
    }

    /// The bits of the sign, of every place, and of a float's greatest value that is not a NaN.
    fn masks(self) -> (u128, u128, u64) {
        let infinity = match self.elem {
            Elem::E4M3 => e4m3::MAX.to_bits().into(),
            Elem::E5M2 => e5m2::INFINITY.to_bits().into(),
            Elem::F16 => f16::INFINITY.to_bits().into(),
            Elem::BF16 => bf16::INFINITY.to_bits().into(),
            Elem::F64 => f64::INFINITY.to_bits(),
            _ => f32::INFINITY.to_bits().into(),
        };
        (1 << (self.elem.bits() - 1), u128::MAX >> (128 - self.elem.bits()), infinity)
    }
}

/// A number of the key's size that is less for each key that comes before the one of these `bits`.
#[cube]
pub(super) fn ordinal<W: Int>(bits: W, #[comptime] key: SortKey) -> W {
    let (sign, all, infinity) = comptime!(key.masks());
    let (sign, all) = (W::cast_from(sign), W::cast_from(all));
    let mut rising = bits;
    if comptime!(key.elem.is_float()) {
        // A processor's compiler would make a branch of a choice by the sign.
        let (size, is_negative) = (bits & !sign, bits >> comptime!(key.elem.bits() - 1));
        rising = sign + (size ^ (W::zero() - is_negative)) + is_negative;
        rising = select(size > W::cast_from(infinity), all, rising);
    } else if comptime!(key.elem.is_signed()) {
        rising ^= sign;
    }
    if key.order == SortOrder::Descending { rising ^ all } else { rising }
}

/// Whether the key of one ordinal and position comes before that of another. It does not branch.
#[cube]
pub(super) fn is_before<W: Int>(a: (W, u32), b: (W, u32)) -> bool {
    (a.0 < b.0) | ((a.0 == b.0) & (a.1 < b.1))
}

/// One of the bytes of `number`, counting from the lowest.
#[cube]
pub(super) fn digit<W: Int>(number: W, byte: u32) -> usize {
    (u32::cast_from(number >> (8 * byte)) % BINS) as usize
}

/// Whether loops over a unit's items are unrolled. A processor's compiler would take seconds over that.
#[cube]
pub(super) fn unrolls() -> comptime_type!(bool) {
    let device = capabilities();
    comptime!(!device.costs.serial_cubes)
}

/// The position in a tile of the unit's `item`, if neighbouring units take neighbouring elements.
#[cube]
pub(super) fn striped(item: usize) -> usize {
    item * cube_units() as usize + UNIT_POS as usize
}

/// A cube's keys. The grid has a row for each `span` of them, in which each cube takes a `step`.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Tile {
    /// Where it starts: in its span, and among all the keys.
    pub within: usize,
    pub start: usize,
    pub len: usize,
}

#[cube]
impl Tile {
    pub(super) fn new((span, step): (usize, usize)) -> Self {
        let within = CUBE_POS_X as usize * step;
        Self { within, start: CUBE_POS_Y as usize * span + within, len: step.min(span - within) }
    }

    /// The unit's [`striped`] items, with zeros past the end.
    pub(super) fn read<K: Int, W: Int>(&self, keys: &[K], #[comptime] items: usize) -> Array<W> {
        let mut own = Array::<W>::new(items);
        #[unroll(unrolls())]
        for item in 0..items {
            if striped(item) < self.len {
                own[item] = W::cast_from(keys[self.start + striped(item)]);
            }
        }
        own
    }
}

/// How many of a histogram's bins each unit looks after. They are consecutive.
#[cube]
pub(super) fn bins_each() -> comptime_type!(usize) {
    let units = cube_units();
    comptime!((BINS / units) as usize)
}

#[cube]
pub(super) fn own_bin(#[comptime] nth: usize) -> usize {
    UNIT_POS as usize * bins_each() + nth
}
