//! Finds how alike each query is to each point, as `exp(-|q - p|² / width)`, in one fused product.
//!
//! `|q - p|²` is `-2 q·p + |p|² + |q|²`. The first term is a product with an `alpha`, the second is
//! a bias, and an epilogue does the rest before each result is stored.

use cubecl::matmul::{Epilogue, Matmul};
use cubecl::prelude::*;
use std::error::Error;
use std::process::ExitCode;

const QUERIES: usize = 50;
const POINTS: usize = 70;
const AXES: usize = 16;
const WIDTH: f32 = 2.0;

/// The fields are the epilogue's arguments. `CubeLaunch` makes `GaussianLaunch`, which takes them.
#[derive(CubeType, CubeLaunch)]
struct Gaussian<'a> {
    query_squares: &'a [f32],
    width: f32,
}

#[cube]
impl Epilogue for Gaussian<'_> {
    type Value = f32;

    fn apply(self, value: f32, _batch: usize, row: usize, _column: usize) -> f32 {
        (-(value + self.query_squares[row]) / self.width).exp()
    }
}

/// The squared length of each row.
fn squares(rows: &[f32]) -> Vec<f32> {
    rows.chunks(AXES).map(|row| row.iter().map(|x| x * x).sum()).collect()
}

fn run() -> Result<(), Box<dyn Error>> {
    let client = cubecl::client()?;
    let mut random = fastrand::Rng::with_seed(1);
    let [queries, points] =
        [QUERIES, POINTS].map(|rows| Vec::from_iter((0..rows * AXES).map(|_| random.f32())));

    let lhs = TensorHandle::upload(&client, &queries, &[QUERIES, AXES])?;
    // A transpose only swaps strides, and copies nothing.
    let rhs = TensorHandle::upload(&client, &points, &[POINTS, AXES])?.transpose(0, 1)?;
    let point_squares = TensorHandle::upload(&client, &squares(&points), &[POINTS])?;
    let query_squares = client.upload(&squares(&queries))?;

    let likeness = Matmul::<f32>::new()
        .alpha(-2.0)
        .bias(&point_squares)
        .epilogue::<Gaussian>(GaussianLaunch::new(&query_squares, WIDTH));
    println!("device  {}", client.info());
    println!("plan    {}", likeness.plan(&client, &lhs, &rhs)?);
    let results = likeness.run(&client, &lhs, &rhs)?.read(&client)?;

    for (row, query) in queries.chunks(AXES).enumerate() {
        for (column, point) in points.chunks(AXES).enumerate() {
            let distance: f32 = query.iter().zip(point).map(|(q, p)| (q - p).powi(2)).sum();
            let (found, expected) = (results[row * POINTS + column], (-distance / WIDTH).exp());
            if found.is_nan() || (found - expected).abs() > 1e-4 * expected {
                return Err(format!("({row}, {column}) is {found}, and not {expected}").into());
            }
        }
    }
    println!("result  {QUERIES}x{POINTS}, right, and starting {:.3?}", &results[..4]);
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
