//! Draws tokens from logits.
//!
//! The token whose scaled logit is greatest once Gumbel noise is added has the softmax's distribution.
//! So no running sum can round its way to a token of weight zero. A draw that top-k or top-p rules out
//! is repeated among the tokens that rank above it, which needs no sort.

use super::lines::{check_output, filled, invalid};
use super::{cube_max, cube_min, cube_sum, philox};
use crate::{RawTensor, TensorHandle};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};

const NAME: &str = "sampling";

/// Draws a token for each row of logits, by the weights `exp(logit / temperature)`, in one launch.
///
/// A draw depends on the seed, the row's index and the row's counter, which only the device reads. So a
/// recording's draws differ as its counters do: a token's position makes a good one. A logit of -∞ is
/// never drawn. A row that has a NaN or +∞, or nothing but -∞, is a fault.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampler {
    seed: u64,
    temperature: f32,
    top_k: u32,
    top_p: f32,
}

impl Sampler {
    /// With a temperature of 1, among all tokens.
    pub fn new(seed: u64) -> Self {
        Self { seed, temperature: 1.0, top_k: u32::MAX, top_p: 1.0 }
    }

    /// Sets what divides the logits, which is finite. With 0, it takes the first of the greatest.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Draws among the `k` likeliest tokens. Of equal logits, the first ranks higher.
    pub fn top_k(self, k: u32) -> Self {
        Self { top_k: k, ..self }
    }

    /// Draws among the fewest likeliest tokens that have the share `p` of the whole row's weight.
    pub fn top_p(self, p: f32) -> Self {
        Self { top_p: p, ..self }
    }

    /// Queues the work. Logits are `[rows, tokens]`, and the counters and the result are `[rows]`.
    pub fn run<E: Element + Float>(
        &self,
        client: &Client,
        logits: &TensorHandle<E>,
        counters: &TensorHandle<u32>,
    ) -> Result<TensorHandle<u32>, Error> {
        filled(client, counters.shape(), |out| self.run_into(client, logits, counters, out))
    }

    /// Queues the work, into `out`.
    pub fn run_into<E: Element + Float>(
        &self,
        client: &Client,
        logits: &TensorHandle<E>,
        counters: &TensorHandle<u32>,
        out: &mut TensorHandle<u32>,
    ) -> Result<(), Error> {
        self.queue(client, logits.raw(), counters, out)
    }

    fn queue(
        &self,
        client: &Client,
        logits: RawTensor<'_>,
        counters: &TensorHandle<u32>,
        out: &mut TensorHandle<u32>,
    ) -> Result<(), Error> {
        let Self { seed, temperature, top_k, top_p } = *self;
        if !(0.0..f32::INFINITY).contains(&temperature) {
            let needs = "not a finite number from 0 up";
            return invalid(NAME, format_args!("the temperature is {temperature}, {needs}"));
        }
        if top_k == 0 {
            return invalid(NAME, format_args!("a top-k of 0 leaves no token"));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return invalid(NAME, format_args!("top-p is {top_p}, not above 0 and up to 1"));
        }
        let (shape, found) = (logits.shape(), counters.shape());
        let [rows @ ..0x8000_0000, 1..0x8000_0000] = shape[..] else {
            let needs = "[rows, tokens], with a token, and each below 2³¹";
            return invalid(NAME, format_args!("the logits are {shape:?}, and not {needs}"));
        };
        if found != [rows] {
            let needs = format_args!("logits of {shape:?} need [{rows}]");
            return invalid(NAME, format_args!("the counters are {found:?}, and {needs}"));
        }
        check_output(NAME, &out.raw(), &[rows])?;

        let device = client.capabilities();
        let units = match device.planes.filter(|_| device.costs.serial_cubes) {
            Some(widths) => widths.max,
            None => (shape[1].div_ceil(32) as u32).next_power_of_two().clamp(64, 1024),
        };
        let units = units.min(device.max_units).min(device.max_cube_dim[0]);
        let is_limited = top_k < u32::MAX || top_p < 1.0;
        let (elem, is_dense) = (logits.binding.elem, logits.axes[1].1 == 1);
        // A smaller temperature has no reciprocal on a device that flushes denormals.
        let is_random = temperature >= f32::MIN_POSITIVE;
        sample::launch(
            client,
            CubeCount::new_1d(rows as u32),
            CubeDim::new_1d(units),
            logits,
            is_random.then(|| (counters, [seed as u32, (seed >> 32) as u32], temperature.recip())),
            (is_random && is_limited).then_some((top_k, top_p)),
            out,
            is_dense,
            elem,
        )
    }
}

/// The cube's row of logits.
#[derive(CubeType)]
struct Row<'a, E: Float> {
    logits: &'a Tensor<E>,
    #[cube(comptime)]
    is_dense: bool,
}

#[cube]
impl<E: Float> Row<'_, E> {
    fn logit(&self, token: u32) -> f32 {
        let step = if self.is_dense { 1 } else { self.logits.stride(1) };
        f32::cast_from(self.logits[CUBE_POS * self.logits.stride(0) + token as usize * step])
    }

    /// Visits the unit's tokens in order, with their logits.
    fn each(&self, mut visit: impl FnMut(u32, f32)) {
        let len = self.logits.shape(1) as u32;
        for step in 0..len.div_ceil(CUBE_DIM) {
            let token = step * CUBE_DIM + UNIT_POS;
            if token < len {
                visit(token, self.logit(token));
            }
        }
    }

    /// The first token with the greatest `score` in the cube, and that score.
    fn best(&self, score: impl Fn(u32, f32) -> f32) -> (u32, f32) {
        let (mut first, mut most) = (0u32, f32::NEG_INFINITY);
        self.each(|token, logit| {
            let score = score(token, logit);
            first = select(score > most, token, first);
            most = select(score > most, score, most);
        });
        let greatest = cube_max(most);
        (cube_min(select(most == greatest, first, u32::MAX)), greatest)
    }
}

/// Whether a token and its logit come before another in a stable descending sort.
#[cube]
fn outranks(own: (u32, f32), other: (u32, f32)) -> bool {
    own.1 > other.1 || (own.1 == other.1 && own.0 < other.0)
}

/// No noise makes up for a scaled logit that is so far below the greatest.
const HOPELESS: f32 = -26.0;

/// Noise from -2.9 to 22.9.
#[cube]
fn gumbel(word: u32) -> f32 {
    let fraction = (word as f32 + 0.5) * comptime!(0.5f32.powi(32));
    -(-(-fraction.min(comptime!(1f32.next_down()))).ln_1p()).ln()
}

#[cube(launch)]
fn sample<E: Float>(
    logits: &Tensor<E>,
    random: Option<(&Tensor<u32>, [u32; 2], f32)>,
    limits: Option<(u32, f32)>,
    out: &mut Tensor<u32>,
    #[comptime] is_dense: bool,
    #[define(E)] _logit_type: Elem,
) {
    let row = Row::<E> { logits, is_dense };
    let (mut chosen, greatest) = row.best(|_, logit| select(logit.is_nan(), f32::INFINITY, logit));
    assert!(greatest < f32::INFINITY, "a logit is NaN or +∞");
    assert!(greatest > f32::NEG_INFINITY, "every logit is -∞");

    if let Some((counters, key, scale)) = random {
        let counter = counters[CUBE_POS * counters.stride(0)];
        let draw_above = |floor: (u32, f32)| {
            let noisy = |token: u32, logit: f32| {
                let scaled = (logit - greatest) * scale;
                if scaled > HOPELESS && outranks((token, logit), floor) {
                    scaled + gumbel(philox([token, CUBE_POS_X, counter, 0], key)[0])
                } else {
                    f32::NEG_INFINITY
                }
            };
            row.best(noisy).0
        };
        let lowest = (0u32, f32::NEG_INFINITY);
        match limits {
            None => chosen = draw_above(lowest),
            Some((top_k, top_p)) => {
                let mut floor = lowest;
                loop {
                    chosen = draw_above(floor);
                    floor = (chosen, row.logit(chosen));
                    let (mut rank, mut above, mut total) = (0u32, 0f32, 0f32);
                    row.each(|token, logit| {
                        let is_above = outranks((token, logit), floor);
                        let weight = ((logit - greatest) * scale).max(-100.0).exp();
                        rank += is_above as u32;
                        above += select(is_above, weight, 0.0);
                        total += weight;
                    });
                    let (rank, share) = (cube_sum(rank), cube_sum(above) / cube_sum(total));
                    if rank == 0 || (rank < top_k && (share < top_p || top_p == 1.0)) {
                        break;
                    }
                }
            }
        }
    }
    if UNIT_POS == 0 {
        let index = CUBE_POS * out.stride(0);
        out[index] = chosen;
    }
}
