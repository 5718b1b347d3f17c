//! Times a matrix product, and checks it.

use cubecl::matmul::Matmul;
use cubecl::prelude::*;
use std::time::Duration;
use wasm_bindgen::JsError;

/// The matrices double in size until a product takes this long.
const LONG_ENOUGH: Duration = Duration::from_millis(10);
const LARGEST: usize = 2048;

/// Rows of the result that the host works out too.
const CHECKED_ROWS: usize = 4;

/// From -4 to 4, so that no sum rounds.
fn cell(at: usize, seed: u32) -> f32 {
    (((at as u32 ^ seed).wrapping_mul(0x9e37_79b1) >> 16) % 9) as f32 - 4.0
}

pub async fn measure(client: &Client) -> Result<String, JsError> {
    let mut n = 256;
    loop {
        let matrix = |seed| {
            TensorHandle::upload(
                client,
                &Vec::from_iter((0..n * n).map(|at| cell(at, seed))),
                &[n, n],
            )
        };
        let (a, b, mut c) = (matrix(1)?, matrix(2)?, TensorHandle::zeros(client, &[n, n])?);
        // The first run also compiles.
        let mut time = Duration::MAX;
        for _ in 0..4 {
            let run = || Matmul::<f32>::new().run_into(client, &a, &b, &mut c);
            time = time.min(client.time_async(run).await?);
        }
        if time < LONG_ENOUGH && n < LARGEST {
            n *= 2;
            continue;
        }

        for row in (n / CHECKED_ROWS - 1..n).step_by(n / CHECKED_ROWS) {
            let found = c.slice(0, row..=row)?.read_async(client).await?;
            let sum = |column| {
                (0..n).map(|k| cell(row * n + k, 1) * cell(k * n + column, 2)).sum::<f32>()
            };
            if !(0..n).map(sum).eq(found) {
                return Err(JsError::new(&format!("the product's row {row} is wrong")));
            }
        }
        let (seconds, operations) = (time.as_secs_f64(), 2.0 * (n as f64).powi(3));
        return Ok(format!(
            "{:.1} GFLOP/s: {n} × {n} of f32 in {:.1} ms. Checked: {CHECKED_ROWS} rows equal the host's.",
            operations / seconds / 1e9,
            seconds * 1e3
        ));
    }
}
