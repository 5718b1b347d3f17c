//! Random numbers that depend only on a seed and a position.

use super::lines::{aligned, check_output, invalid, merged, skew};
use super::worker::offset_of;
use crate::{RawTensor, TensorHandle};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};
use std::f32::consts::PI;
use std::ops::Range;

const NAME: &str = "random fill";

/// The Philox4x32-10 generator of Salmon, Moraes, Dror and Shaw: four random words for each
/// `counter` and `key`. It runs on the host too. It is not for cryptography.
#[cube]
pub fn philox(counter: [u32; 4], key: [u32; 2]) -> [u32; 4] {
    const MULTIPLIERS: (u32, u32) = (0xd251_1f53, 0xcd9e_8d57);
    const KEY_STEPS: (u32, u32) = (0x9e37_79b9, 0xbb67_ae85);
    let (mut words, mut key) = (counter, key);
    #[unroll]
    for _ in 0..10 {
        words = [
            words[2].mul_hi(MULTIPLIERS.1) ^ words[1] ^ key[0],
            words[2].wrapping_mul(MULTIPLIERS.1),
            words[0].mul_hi(MULTIPLIERS.0) ^ words[3] ^ key[1],
            words[0].wrapping_mul(MULTIPLIERS.0),
        ];
        key = [key[0].wrapping_add(KEY_STEPS.0), key[1].wrapping_add(KEY_STEPS.1)];
    }
    words
}

/// Fills tensors with random numbers. The same seed and stream give the same numbers again.
///
/// The element whose row-major index is `i` comes from word `i % 4` of [`philox`], with the seed as
/// the key, and `i / 4` and the stream as the counter, low words first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Random {
    seed: u64,
    stream: u64,
}

impl Random {
    /// Stream 0 of `seed`.
    pub fn new(seed: u64) -> Self {
        Self { seed, stream: 0 }
    }

    /// Another of the seed's independent streams, such as one for each tensor or each step.
    pub fn stream(self, stream: u64) -> Self {
        Self { stream, ..self }
    }

    /// Fills `out` with the generator's words, which are the same on every device.
    pub fn bits_into(&self, client: &Client, out: &mut TensorHandle<u32>) -> Result<(), Error> {
        self.fill(client, out.raw_mut(), Distribution::Bits, [0.0; 4])
    }

    /// Fills `out` evenly from `range`, with the same numbers on every device.
    ///
    /// Each is one of 2²⁴ steps, computed in `f32` and rounded to a number of `E` within the range.
    pub fn uniform_into<E: Element + Float>(
        &self,
        client: &Client,
        range: Range<f32>,
        out: &mut TensorHandle<E>,
    ) -> Result<(), Error> {
        let (span, elem) = (range.end - range.start, E::ELEM);
        let least = first_within(&range, range.start, elem, 1);
        let Some((least, most)) = least.zip(first_within(&range, range.end, elem, -1)) else {
            return invalid(NAME, format_args!("there is no {elem} in the range {range:?}"));
        };
        // An 8-bit float saturates, and so does not show an overflow.
        let fits = |end: f32| match elem.is_fp8() {
            true => end.abs() <= f32::cast_from(E::max_value()),
            false => E::cast_from(end).is_finite(),
        };
        if !(span.is_finite() && fits(range.start) && fits(range.end)) {
            return invalid(NAME, format_args!("the range {range:?} is too wide for {elem}"));
        }
        self.fill(client, out.raw_mut(), Distribution::Uniform, [range.start, span, least, most])
    }

    /// Fills `out` from a normal distribution, computed in `f32` by the Box-Muller transform.
    ///
    /// Devices agree as closely as their sines do. No number is over 5.8 deviations from the mean.
    pub fn normal_into<E: Element + Float>(
        &self,
        client: &Client,
        mean: f32,
        deviation: f32,
        out: &mut TensorHandle<E>,
    ) -> Result<(), Error> {
        if !mean.is_finite() || !(0.0..f32::INFINITY).contains(&deviation) {
            let given = format_args!("a mean of {mean} and a deviation of {deviation}");
            return invalid(NAME, format_args!("no normal distribution has {given}"));
        }
        self.fill(client, out.raw_mut(), Distribution::Normal, [mean, deviation, 0.0, 0.0])
    }

    fn fill(
        &self,
        client: &Client,
        out: RawTensor<'_>,
        distribution: Distribution,
        [origin, scale, least, most]: [f32; 4],
    ) -> Result<(), Error> {
        let shape = out.shape();
        check_output(NAME, &out, &shape)?;
        let (count, offset) = (shape.iter().product::<usize>(), skew(out.binding));
        let out = RawTensor { binding: aligned(out.binding), axes: merged(&out.axes) };
        let vectors = out.axes[..] == [(count, 1)] && (offset | count).is_multiple_of(4);
        let halves = |number: u64| (number as u32, (number >> 32) as u32);
        let (dim, elem) = (CubeDim::new_1d(128), out.binding.elem);
        // SAFETY: only the tensor's own elements are written.
        unsafe {
            random_fill::launch_unchecked(
                client,
                CubeCount::covering(count.div_ceil(4), dim),
                dim,
                out,
                (offset, count),
                (halves(self.seed), halves(self.stream)),
                ((origin, scale), (least, most)),
                (distribution, vectors),
                elem,
            )
        }
    }
}

/// The number of `elem` in `range` that is nearest to its `end`, from which the range lies in the
/// `direction`. An `f64` is taken from among the `f32`.
fn first_within(range: &Range<f32>, end: f32, elem: Elem, direction: i32) -> Option<f32> {
    // Counting floats by their sign and magnitude puts them in order.
    let step = |bits: u32, sign: u32| {
        let rank = if bits & sign == 0 { bits as i32 } else { -((bits ^ sign) as i32) };
        let next = rank.saturating_add(direction);
        next.unsigned_abs() | if next < 0 { sign } else { 0 }
    };
    let half = |bits: u16| [bits, step(bits.into(), 1 << 15) as u16];
    let byte = |bits: u8| [bits, step(bits.into(), 1 << 7) as u8];
    let candidates = match elem {
        Elem::E4M3 => byte(e4m3::from_f32(end).to_bits()).map(|bits| e4m3::from_bits(bits).into()),
        Elem::E5M2 => byte(e5m2::from_f32(end).to_bits()).map(|bits| e5m2::from_bits(bits).into()),
        Elem::F16 => half(f16::from_f32(end).to_bits()).map(|bits| f16::from_bits(bits).into()),
        Elem::BF16 => half(bf16::from_f32(end).to_bits()).map(|bits| bf16::from_bits(bits).into()),
        _ => [end, f32::from_bits(step(end.to_bits(), 1 << 31))],
    };
    candidates.into_iter().find(|number| range.contains(number))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Distribution {
    Bits,
    Uniform,
    Normal,
}

/// A word's top 24 bits, as a number from 0 to just under 1.
#[cube]
fn fraction(word: u32) -> f32 {
    (word >> 8) as f32 * comptime!(0.5f32.powi(24))
}

#[cube(launch_unchecked)]
fn random_fill<O: Numeric>(
    output: &mut Tensor<O>,
    (offset, count): (usize, usize),
    (key, stream): ((u32, u32), (u32, u32)),
    ((origin, scale), (least, most)): ((f32, f32), (f32, f32)),
    #[comptime] (distribution, vectors): (Distribution, bool),
    #[define(O)] _output_type: Elem,
) {
    let block = ABSOLUTE_POS;
    if block >= count.div_ceil(4) {
        return;
    }
    // In two shifts, since `usize` may have 32 bits.
    let counter = [block as u32, (block >> 16 >> 16) as u32, stream.0, stream.1];
    let words = philox(counter, [key.0, key.1]);
    let mut values = Vector::<O, Const<4>>::default();
    #[unroll]
    for lane in 0..4 {
        let value = match distribution {
            Distribution::Bits => O::cast_from(words[lane]),
            Distribution::Uniform => {
                // The first `min` changes no number. It keeps a driver from fusing the two steps.
                let part = (fraction(words[lane]) * scale).min(scale);
                O::cast_from((origin + part).max(least).min(most))
            }
            Distribution::Normal => {
                let pair = lane / 2 * 2;
                let radius = (-2.0 * (-fraction(words[pair])).ln_1p()).sqrt();
                let angle = (2.0 * fraction(words[pair + 1]) - 1.0) * PI;
                let along = if lane == pair { angle.cos() } else { angle.sin() };
                O::cast_from(origin + scale * (radius * along))
            }
        };
        values.insert(lane, value);
    }
    if vectors {
        output.with_vector_size_mut::<Const<4>>()[offset / 4 + block] = values;
    } else {
        #[unroll]
        for lane in 0..4 {
            if lane < count - 4 * block {
                let index = offset + offset_of(output, 4 * block + lane);
                output[index] = values.extract(lane);
            }
        }
    }
}
