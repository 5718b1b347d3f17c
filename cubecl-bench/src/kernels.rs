//! The benchmarks' own kernels. `bench/peer` compiles this same file with the published CubeCL.

use cubecl::prelude::*;

/// The units in each cube.
pub const UNITS: u32 = 64;

/// The elements that each unit of `copy` moves.
pub const WIDTH: usize = 4;

#[cube(launch)]
pub fn copy<N: Size>(input: &[Vector<f32, N>], output: &mut [Vector<f32, N>]) {
    if ABSOLUTE_POS < output.len() {
        output[ABSOLUTE_POS] = input[ABSOLUTE_POS];
    }
}

/// One row for each unit.
#[cube(launch)]
pub fn softmax(input: &[f32], output: &mut [f32], #[comptime] columns: usize) {
    let start = ABSOLUTE_POS * columns;
    if start < output.len() {
        let mut largest = input[start];
        for column in 1..columns {
            largest = largest.max(input[start + column]);
        }
        let mut sum = 0.0f32;
        for column in 0..columns {
            sum += (input[start + column] - largest).exp();
        }
        for column in 0..columns {
            output[start + column] = (input[start + column] - largest).exp() / sum;
        }
    }
}
