//! Which lane holds which element of a matrix, and the product that `mma` and `wgmma` share.
//!
//! Everything is built from panels: eight rows of A, or eight columns of B, over all of K. Lanes
//! `4g..4g+4` hold row or column `g`, and each register covers 16 bytes of K between them.

use super::Decoder;
use crate::fault::{Result, fault};
use crate::machine::{LANES, Reg, Row, Warp};
use crate::number::{Class, Format, Type};

/// Indexed by k, then by row or column. Every input type is exact in `f32`, and so is the sum
/// of one instruction's integer products.
pub type Panel = [[f32; 8]; 32];
pub const EMPTY_PANEL: Panel = [[0.0; 8]; 32];

/// An 8×8 block of the result.
type Product = [[f32; 8]; 8];

/// Takes a modifier like `m16n8k16`.
pub fn shape(d: &mut Decoder) -> Result<[usize; 3]> {
    let shape = d.modifier(|modifier| {
        let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse::<u16>().ok()?, n.parse().ok()?, k.parse().ok()?].map(usize::from))
    });
    shape.ok_or_else(|| fault!(InvalidPtx, "unknown instruction: no matrix shape"))
}

/// Calls `put` with the place and the value of each element in `words`.
#[inline(always)]
pub fn unpack(ty: Type, words: [u32; 4], mut put: impl FnMut(usize, f32)) {
    let mut each = |bits: usize, value: fn(u32) -> f32| {
        for index in 0..128 / bits {
            put(index, value(words[index * bits / 32] >> (index * bits % 32)));
        }
    };
    match ty.class {
        Class::Float(Format::F16) => each(16, |bits| Format::F16.decode_narrow(bits)),
        Class::Float(Format::Bf16) => each(16, |bits| Format::Bf16.decode_narrow(bits)),
        Class::Float(Format::E4m3) => each(8, |bits| Format::E4m3.decode_narrow(bits)),
        Class::Float(Format::E5m2) => each(8, |bits| Format::E5m2.decode_narrow(bits)),
        Class::Signed => each(8, |bits| (bits as i8).into()),
        Class::Unsigned => each(8, |bits| (bits as u8).into()),
        _ => each(32, |bits| Format::Tf32.decode_narrow(bits)),
    }
}

/// The panel in `registers`, which follow each other along K.
pub fn read_panel<'a>(warp: &Warp, ty: Type, registers: impl Iterator<Item = &'a Reg>) -> Panel {
    let mut panel = EMPTY_PANEL;
    for (step, &register) in registers.enumerate() {
        let first = step * 16 / ty.bytes();
        for (row, quad) in warp[register].as_chunks::<4>().0.iter().enumerate() {
            unpack(ty, quad.map(|word| word as u32), |k, value| panel[first + k][row] = value);
        }
    }
    panel
}

pub fn multiply(a: &Panel, b: &Panel, k: usize) -> Product {
    let mut product = [[0.0; 8]; 8];
    for (rows, sums) in product.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let mut block = *sums;
        for (a, b) in a.iter().zip(b).take(k) {
            for row in 0..4 {
                for column in 0..8 {
                    block[row][column] += a[4 * rows + row] * b[column];
                }
            }
        }
        *sums = block;
    }
    product
}

/// How an instruction adds its product to its accumulator.
#[derive(Clone, Copy)]
pub struct Accumulator {
    pub ty: Type,
    pub saturates: bool,
}

impl Accumulator {
    /// How many registers hold an 8×8 block. Lane `4g + t` has columns `2t` and `2t + 1` of row `g`.
    pub fn registers_per_block(self) -> usize {
        self.ty.bytes() / 2
    }

    /// Replaces the block's registers, given as `rows`, by their sums with `product`.
    pub fn add(self, product: &Product, rows: &mut [Row]) {
        let pairs = product.as_flattened().as_chunks::<2>().0;
        for (side, row) in rows.iter_mut().enumerate() {
            let lanes = (0..LANES).map(|lane| pairs[lane]).zip(row);
            match self.ty {
                Type::F32 => lanes.for_each(|(pair, sum)| {
                    *sum = (f32::from_bits(*sum as u32) + pair[side & 1]).to_bits().into();
                }),
                Type::S32 => lanes.for_each(|(pair, sum)| {
                    let (old, term) = (*sum as i32, pair[side & 1] as i32);
                    *sum = if self.saturates {
                        old.saturating_add(term)
                    } else {
                        old.wrapping_add(term)
                    } as u64;
                }),
                _ => lanes.for_each(|(pair, sum)| {
                    let half = |bits, term: f32| {
                        Format::F16.nearest(Format::F16.decode(bits) + f64::from(term))
                    };
                    *sum = half(*sum, pair[0]) | half(*sum >> 16, pair[1]) << 16;
                }),
            }
        }
    }

    /// Whether products of `a` and `b` can be summed in this type.
    pub fn takes(self, a: Type, b: Type) -> bool {
        let is_half = self.ty == Type::float(Format::F16);
        match (a.class, b.class) {
            (
                Class::Float(Format::E4m3 | Format::E5m2),
                Class::Float(Format::E4m3 | Format::E5m2),
            )
            | (Class::Float(Format::F16), Class::Float(Format::F16)) => {
                self.ty == Type::F32 || is_half
            }
            (Class::Float(Format::Bf16 | Format::Tf32), _) => a == b && self.ty == Type::F32,
            (Class::Signed | Class::Unsigned, Class::Signed | Class::Unsigned) => {
                (a.bits, b.bits) == (8, 8) && self.ty == Type::S32
            }
            _ => false,
        }
    }
}
