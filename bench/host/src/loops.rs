//! The plain kernels of `cubecl-bench/src/measure/plain.rs` and a copy, as one writes them for rayon.

use crate::Outcome;
use rayon::prelude::*;

/// Long enough that a task's loop is vectorised and its start counts for little.
const CHUNK: usize = 1 << 14;
const FACTOR: f32 = 1.5;
const MAX_STEPS: u32 = 256;

pub fn run(kind: &str, sizes: &[usize], inputs: &[&[f32]], out: &mut [f32]) -> Outcome {
    let len = sizes.iter().try_fold(1usize, |len, &size| len.checked_mul(size));
    let fits = len == Some(out.len()) && inputs.iter().all(|input| input.len() == out.len());
    match (kind, sizes, inputs) {
        ("copy", [_], [input]) if fits => copy(input, out),
        ("axpy", [_], [x, y]) if fits => axpy(FACTOR, x, y, out),
        ("mandelbrot", &[width, height], []) if fits => mandelbrot(out, width, height),
        ("stencil", &[width, height], [input]) if fits => stencil(input, out, width, height),
        _ => return Err(format!("{kind} {sizes:?} is not a loop over these files").into()),
    }
    Ok(())
}

/// One `memcpy` for each thread, since it has faster ways for a long block.
fn copy(input: &[f32], out: &mut [f32]) {
    let share = out.len().div_ceil(rayon::current_num_threads());
    let shares = out.par_chunks_mut(share).zip(input.par_chunks(share));
    shares.for_each(|(out, input)| out.copy_from_slice(input));
}

fn axpy(a: f32, x: &[f32], y: &[f32], out: &mut [f32]) {
    let chunks = (out.par_chunks_mut(CHUNK), x.par_chunks(CHUNK), y.par_chunks(CHUNK));
    chunks.into_par_iter().for_each(|(out, x, y)| {
        for ((out, x), y) in out.iter_mut().zip(x).zip(y) {
            *out = a * x + y;
        }
    });
}

fn mandelbrot(out: &mut [f32], width: usize, height: usize) {
    // Rows differ in cost, so any one may be stolen.
    out.par_chunks_mut(width).with_max_len(1).enumerate().for_each(|(y, row)| {
        for (x, out) in row.iter_mut().enumerate() {
            let c_re = 3.0 * x as f32 / width as f32 - 2.0;
            let c_im = 3.0 * y as f32 / height as f32 - 1.5;
            let (mut re, mut im, mut steps) = (0.0f32, 0.0f32, 0u32);
            while steps < MAX_STEPS && re * re + im * im <= 4.0 {
                (re, im) = (re * re - im * im + c_re, 2.0 * re * im + c_im);
                steps += 1;
            }
            *out = steps as f32;
        }
    });
}

fn stencil(input: &[f32], out: &mut [f32], width: usize, height: usize) {
    let row = |y: usize| &input[y * width..][..width];
    out.par_chunks_mut(width).enumerate().for_each(|(y, out)| {
        if y == 0 || y == height - 1 {
            return out.copy_from_slice(row(y));
        }
        (out[0], out[width - 1]) = (row(y)[0], row(y)[width - 1]);
        let around = row(y).windows(3).zip(&row(y - 1)[1..]).zip(&row(y + 1)[1..]);
        for (out, ((level, above), below)) in out[1..].iter_mut().zip(around) {
            *out = 0.2 * (level[1] + level[0] + level[2] + above + below);
        }
    });
}
