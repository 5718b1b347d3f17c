//! The two steps that the library has no kernel for.

use cubecl::matmul::Epilogue;
use cubecl::prelude::*;

/// Adds each token's row of the `table` to its row of `x`. The table starts at token `first`, and
/// leaves alone the tokens that it does not have.
#[cube(launch)]
pub fn add_embeddings<E: Float>(tokens: &[u32], first: usize, table: &Tensor<E>, x: &mut [f32]) {
    let width = table.shape(1);
    if let Some(&token) = tokens.get(ABSOLUTE_POS / width)
        && let Some(row) = (token as usize).checked_sub(first)
        && row < table.shape(0)
    {
        x[ABSOLUTE_POS] += f32::cast_from(table[row * width + ABSOLUTE_POS % width]);
    }
}

/// GPT-2 was trained with this approximation, and not with `Activation::Gelu`.
#[derive(CubeType, CubeLaunch)]
pub struct Gelu;

#[cube]
impl Epilogue for Gelu {
    type Value = f32;

    fn apply(self, x: f32, _batch: usize, _row: usize, _column: usize) -> f32 {
        const ROOT_OF_2_OVER_PI: f32 = 0.797_884_6;
        0.5 * x * (1.0 + (ROOT_OF_2_OVER_PI * (x + 0.044_715 * x * x * x)).tanh())
    }
}
