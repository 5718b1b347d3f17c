//! Fourier transforms of any length.
//!
//! One whose prime factors are small takes a launch of [`stockham`] for each part that fits in shared memory. Any
//! other is a convolution with a chirp, by Bluestein's algorithm, which takes transforms of a power of two.

mod columns;
mod stockham;

use crate::Complex;
use cubecl_core::Error;
use cubecl_core::prelude::*;
use stockham::{Pass, turn};

type Signals<F> = Buffer<Complex<F>>;

/// The discrete Fourier transform of each `len` numbers of `input`, which are `f32` or `f64`.
pub fn fft<F: Element + Float>(
    client: &Client,
    input: &Signals<F>,
    len: usize,
) -> Result<Signals<F>, Error> {
    run(client, input, len, false)
}

/// The inverse of [`fft`], which divides by `len`.
pub fn ifft<F: Element + Float>(
    client: &Client,
    input: &Signals<F>,
    len: usize,
) -> Result<Signals<F>, Error> {
    run(client, input, len, true)
}

const MAX_LEN: usize = 1 << 28;

fn run<F: Element + Float>(
    client: &Client,
    input: &Signals<F>,
    len: usize,
    is_inverse: bool,
) -> Result<Signals<F>, Error> {
    let invalid =
        |problem: String| Err(Error::InvalidArgument(format!("a Fourier transform {problem}")));
    if F::ELEM.size() < 4 {
        return invalid(format!("takes f32 or f64, not {}", F::ELEM));
    } else if len == 0 || len > MAX_LEN << u32::from(len.is_power_of_two()) {
        return invalid(format!("has a length of 1 to 2²⁸, or of 2²⁹, and not of {len}"));
    } else if !input.len().is_multiple_of(len) {
        return invalid(format!("of length {len} does not divide {} numbers", input.len()));
    } else if input.is_empty() {
        return client.zeros(0);
    }
    // An inverse is the conjugate of the conjugate's transform.
    let (one, scale) = (F::one(), F::cast_from((len as f64).recip()));
    let ends = match is_inverse {
        true => [Complex::new(one, -one), Complex::new(scale, -scale)],
        false => [Complex::new(one, one); 2],
    };
    let Some(passes) =
        Pass::all(input.len() / len, len as u32, size_of::<Complex<F>>(), client.capabilities())
    else {
        return by_chirp(client, input, len, ends);
    };
    let mut done = None::<Signals<F>>;
    for (nth, &pass) in passes.iter().enumerate() {
        let factor =
            |end: usize, applies: bool| if applies { ends[end] } else { Complex::new(one, one) };
        let factors = (factor(0, nth == 0), factor(1, nth + 1 == passes.len()));
        // SAFETY: a pass writes every number, or the buffer is dropped with the error.
        let mut out = unsafe { client.uninit(input.len())? };
        let from = done.as_ref().unwrap_or(input);
        let count =
            CubeCount::covering(input.len() / pass.radix as usize, CubeDim::new_1d(pass.columns));
        let (dim, [loaded, stored]) = (CubeDim::new_1d(pass.units), pass.widths());
        // SAFETY: both buffers hold whole signals, and each kernel tests its columns.
        unsafe {
            if client.capabilities().costs.simd_planes {
                let (from, out) = (from.slice(..)?.retype()?, out.slice_mut(..)?.retype()?);
                columns::transform_columns::launch_unchecked::<F>(
                    client, count, dim, loaded, stored, from, out, factors, pass,
                )?
            } else {
                stockham::transform::launch_unchecked::<F>(
                    client, count, dim, from, &mut out, factors, pass,
                )?
            }
        };
        done = Some(out);
    }
    Ok(done.expect("there is a pass"))
}

/// Each part of `z`, times that of `factors`.
#[cube]
fn scaled<F: Float>(z: Complex<F>, factors: Complex<F>) -> Complex<F> {
    Complex::<F>::new(z.re * factors.re, z.im * factors.im)
}

#[cube]
fn chirp<F: Float>(at: usize, len: usize) -> Complex<F> {
    turn::<F>((at as u64 * at as u64 % (2 * len as u64)) as u32, 2 * len as u32)
}

/// Pads each signal to a `period`. After the last comes the filter.
#[cube(launch)]
fn spread<F: Element + Float>(
    input: &[Complex<F>],
    out: &mut [Complex<F>],
    len: usize,
    period: usize,
    factors: Complex<F>,
) {
    let (start, at) = (ABSOLUTE_POS / period * len, ABSOLUTE_POS % period);
    let distance = if start < input.len() { at } else { at.min(period - at) };
    if ABSOLUTE_POS < out.len() && distance < len {
        let chirp = chirp::<F>(distance, len);
        out[ABSOLUTE_POS] =
            input.get(start + at).map_or(chirp.conj(), |&z| scaled(z, factors) * chirp);
    }
}

#[cube(launch)]
fn filter<F: Element + Float>(spectra: &mut [Complex<F>], period: usize) {
    let last = spectra.len() - period;
    if ABSOLUTE_POS < last {
        let factor = spectra[last + ABSOLUTE_POS % period];
        spectra[ABSOLUTE_POS] *= factor;
    }
}

#[cube(launch)]
fn gather<F: Element + Float>(
    input: &[Complex<F>],
    out: &mut [Complex<F>],
    len: usize,
    period: usize,
    factors: Complex<F>,
) {
    let (signal, at) = (ABSOLUTE_POS / len, ABSOLUTE_POS % len);
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] = scaled(input[signal * period + at] * chirp::<F>(at, len), factors);
    }
}

fn by_chirp<F: Element + Float>(
    client: &Client,
    input: &Signals<F>,
    len: usize,
    [before, after]: [Complex<F>; 2],
) -> Result<Signals<F>, Error> {
    let (period, dim) = ((2 * len - 1).next_power_of_two(), CubeDim::new_1d(128));
    let (mut padded, mut out) =
        (client.zeros((input.len() / len + 1) * period)?, client.zeros(input.len())?);
    let count = CubeCount::covering(padded.len(), dim);
    spread::launch::<F>(client, count, dim, input, &mut padded, len, period, before)?;
    let mut spectra = fft(client, &padded, period)?;
    filter::launch::<F>(client, count, dim, &mut spectra, period)?;
    let (convolved, count) =
        (ifft(client, &spectra, period)?, CubeCount::covering(input.len(), dim));
    gather::launch::<F>(client, count, dim, &convolved, &mut out, len, period, after)?;
    Ok(out)
}
