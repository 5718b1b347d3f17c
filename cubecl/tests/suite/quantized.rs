//! Quantised tensors, and products by them.

mod formats;
mod products;
mod scales;

use cubecl::prelude::*;
use cubecl::quant::{Block, Decoded, Decoder};

/// Pseudorandom words.
fn words(count: usize) -> impl Iterator<Item = u32> {
    (1..=count as u32).map(|nth| {
        let mixed = nth.wrapping_mul(0x9E37_79B1);
        let mixed = (mixed ^ (mixed >> 15)).wrapping_mul(0x2C1B_3C6D);
        mixed ^ (mixed >> 13)
    })
}

fn bytes(count: usize) -> Vec<u8> {
    words(count).map(|word| (word >> 24) as u8).collect()
}

/// A user's format, with an odd number of bytes and no quad: 16 indices of 2 bits into a table, and an offset.
struct Levels;

const LEVELS: [f32; 4] = [-1.5, -0.25, 0.5, 3.0];

#[cube]
impl Decoder for Levels {
    const NAME: &'static str = "levels";
    const LEN: u32 = 16;
    const BYTES: u32 = 5;

    fn decode(block: &Block, _part: u32) -> Decoded {
        let indices = block.short(0) | (block.short(2) << 16);
        let codes = std::array::from_fn(|nth| LEVELS[(indices >> (2 * nth)) as usize % 4]);
        Decoded { codes, scale: None, min: Some(block.byte(4) as f32 / 128.0) }
    }
}
