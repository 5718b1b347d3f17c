//! Kernels as a user first writes them: checked, with one unit for each element.
//!
//! `bench/host/src/loops.rs` has the same under rayon.

use super::Contender;
use super::ours::Clock;
use super::trial::Trial;
use crate::workload::Plain;
use anyhow::Result;
use cubecl::prelude::*;
use std::time::Duration;

/// What axpy multiplies by.
pub const FACTOR: f32 = 1.5;
pub const MAX_STEPS: u32 = 256;

/// It writes a third buffer, so that every call has the same result.
#[cube(launch)]
fn axpy(a: f32, x: &[f32], y: &[f32], out: &mut [f32]) {
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] = a * x[ABSOLUTE_POS] + y[ABSOLUTE_POS];
    }
}

#[cube(launch)]
fn mandelbrot(out: &mut [f32], width: u32, height: u32) {
    let (x, y) = (ABSOLUTE_POS_X, ABSOLUTE_POS_Y);
    if x < width && y < height {
        let c_re = 3.0 * x as f32 / width as f32 - 2.0;
        let c_im = 3.0 * y as f32 / height as f32 - 1.5;
        let (mut re, mut im, mut steps) = (0.0f32, 0.0f32, 0u32);
        while steps < MAX_STEPS && re * re + im * im <= 4.0 {
            (re, im) = (re * re - im * im + c_re, 2.0 * re * im + c_im);
            steps += 1;
        }
        out[(y * width + x) as usize] = steps as f32;
    }
}

/// The mean of a cell and its four neighbours. The border stays as it is.
#[cube(launch)]
fn stencil(input: &[f32], out: &mut [f32], width: usize, height: usize) {
    let (x, y) = (ABSOLUTE_POS_X as usize, ABSOLUTE_POS_Y as usize);
    if x < width && y < height {
        let at = y * width + x;
        if x == 0 || y == 0 || x == width - 1 || y == height - 1 {
            out[at] = input[at];
        } else {
            let level = input[at] + input[at - 1] + input[at + 1];
            out[at] = 0.2 * (level + input[at - width] + input[at + width]);
        }
    }
}

pub struct Kernel<'a> {
    clock: &'a Clock,
    plain: Plain,
    inputs: Vec<Buffer<f32>>,
    out: Buffer<f32>,
}

impl<'a> Kernel<'a> {
    pub fn new(clock: &'a Clock, plain: Plain, trial: &Trial<f32>) -> Result<Self> {
        let client = &clock.client;
        let inputs = trial.inputs.iter().map(|input| client.upload(input));
        let (inputs, out) = (inputs.collect::<Result<_, _>>()?, client.upload(&trial.poison())?);
        client.sync()?;
        Ok(Self { clock, plain, inputs, out })
    }
}

impl Contender<f32> for Kernel<'_> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Self { clock, plain, inputs, out } = self;
        let (client, line, square) = (&clock.client, CubeDim::new_1d(256), CubeDim::new_2d(16, 16));
        let squares = |width: usize, height: usize| {
            CubeCount::new_2d(width.div_ceil(16) as u32, height.div_ceil(16) as u32)
        };
        clock.time(calls, || match *plain {
            Plain::Axpy { len } => {
                let cubes = CubeCount::covering(len, line);
                axpy::launch(client, cubes, line, FACTOR, &inputs[0], &inputs[1], &mut *out)
            }
            Plain::Mandelbrot { width, height } => {
                let cubes = squares(width, height);
                mandelbrot::launch(client, cubes, square, &mut *out, width as u32, height as u32)
            }
            Plain::Stencil { width, height } => {
                let cubes = squares(width, height);
                stencil::launch(client, cubes, square, &inputs[0], &mut *out, width, height)
            }
        })
    }

    fn output(&mut self) -> Result<Vec<f32>> {
        Ok(self.clock.client.read(&self.out)?)
    }
}
