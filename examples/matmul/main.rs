//! Multiplies two random matrices on the best device by its fastest plan, times that, and checks
//! the result.

use clap::{Parser, ValueEnum};
use cubecl::matmul::{Matmul, MatmulPrecision, Tile, Tiling};
use cubecl::prelude::*;
use cubecl::{DeviceClass, Error};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Multiplies two random matrices on the best device, or on the one that CUBECL_DEVICE names.
#[derive(Parser)]
struct Options {
    /// The product's size [default: one that suits the device]
    #[arg(long, value_name = "MxNxK", value_parser = parse_shape)]
    shape: Option<[usize; 3]>,
    /// The elements' type
    #[arg(long, default_value = "f32")]
    dtype: Dtype,
    /// What multiplies the tiles: warpgroup, cmma, plane, unit or dot [default: the device's fastest]
    #[arg(long)]
    tile: Option<Tile>,
    /// An exact division of the work, as a plan prints it
    #[arg(long, conflicts_with = "tile")]
    tiling: Option<Tiling>,
    /// Takes the library's first choice, and times no other plan
    #[arg(long)]
    untuned: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    F32,
    Tf32,
    F16,
    Bf16,
}

fn parse_shape(text: &str) -> Result<[usize; 3], String> {
    let sizes = text.split('x').map(str::parse::<u32>).collect::<Result<Vec<_>, _>>().ok();
    let sizes = sizes.and_then(|sizes| <[u32; 3]>::try_from(sizes).ok());
    sizes
        .map(|sizes| sizes.map(|size| size as usize))
        .ok_or("expected MxNxK, each under 2³², as in 512x256x128".into())
}

fn main() -> ExitCode {
    let options = Options::parse();
    // The second argument is half the gap between 1 and the type's next number.
    let outcome = match options.dtype {
        Dtype::F32 => run::<f32, f32>(&options, 0.0),
        Dtype::Tf32 => run::<tf32, f32>(&options, 2f64.powi(-11)),
        Dtype::F16 => run::<f16, f16>(&options, 2f64.powi(-11)),
        Dtype::Bf16 => run::<bf16, bf16>(&options, 2f64.powi(-8)),
    };
    match outcome {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("error: the result is wrong"),
        Err(error) => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}

/// Returns whether the result is right.
fn run<P, E>(options: &Options, rounding: f64) -> Result<bool, Error>
where
    P: MatmulPrecision<Input = E, Output = E>,
    E: Element + Float + Into<f64>,
{
    let client = cubecl::client()?;
    let [m, n, k] = options.shape.unwrap_or(match client.info().class {
        DeviceClass::DiscreteGpu => [4096; 3],
        DeviceClass::Interpreter => [256; 3],
        _ => [1024; 3],
    });
    println!("device      {}", client.info());
    println!("shape       {m}x{n}x{k}");

    let mut random = fastrand::Rng::with_seed(1);
    let mut matrix = |shape: [usize; 2]| {
        // The device goes first, as it is the one to refuse a size that is too large.
        drop(TensorHandle::<E>::zeros(&client, &shape)?);
        let data: Vec<_> =
            (0..shape[0] * shape[1]).map(|_| E::new(random.f32() * 2.0 - 1.0)).collect();
        TensorHandle::upload(&client, &data, &shape).map(|tensor| (data, tensor))
    };
    let ((a, lhs), (b, rhs)) = (matrix([m, k])?, matrix([k, n])?);
    let mut out = TensorHandle::zeros(&client, &[m, n])?;
    let matmul = match (options.tile, options.tiling) {
        (Some(tile), _) => Matmul::<P>::new().tile(tile),
        (_, Some(tiling)) => Matmul::new().tiling(tiling),
        _ => Matmul::new(),
    };
    let (matmul, start) = (matmul.autotune(!options.untuned), Instant::now());
    let mut plan = matmul.plan(&client, &lhs, &rhs)?;
    if !options.untuned && options.tiling.is_none() {
        let first_choice = plan.tiling();
        plan = matmul.tuned_plan(&client, &lhs, &rhs)?;
        println!("tuning      {:.1?}, from a first choice of {first_choice}", start.elapsed());
    }
    println!("plan        {plan}");

    let mut timed = || {
        let start = Instant::now();
        matmul.run_into(&client, &lhs, &rhs, &mut out)?;
        client.sync().map(|()| start.elapsed())
    };
    client.sync()?;
    println!("first call  {:.1?}, with any compiling that was left", timed()?);
    let mut times = vec![timed()?];
    while times.len() < 21 && times.iter().sum::<Duration>() < Duration::from_secs(2) {
        times.push(timed()?);
    }
    times.sort();
    let median = times[times.len() / 2];
    let rate = 2.0 * m as f64 * n as f64 * k as f64 / median.as_secs_f64() / 1e9;
    println!("speed       {rate:.1} GFLOP/s, {median:.2?} (median of {})", times.len());

    // Rounding grows with the sum's terms, whose root sum of squares sets its scale. A large
    // product is checked at a sample of positions, which a prime step spreads over rows and columns.
    let (product, step) = (out.read(&client)?, if m * n * k > 1 << 28 { 1009 } else { 1 });
    let errors = (0..m * n).rev().step_by(step).map(|at| {
        let terms = (0..k).map(|i| a[at / n * k + i].into() * b[i * n + at % n].into());
        let (sum, squares) =
            terms.fold((0.0, 0.0), |(sum, squares), x: f64| (sum + x, squares + x * x));
        (product[at].into() - sum).abs() / (squares.sqrt() + sum.abs()).max(1e-4)
    });
    let error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    let limit = 8.0 * rounding + 8.0 * f64::from(f32::EPSILON) * (k as f64).sqrt();
    println!("error       {error:.1e} against f64 (limit {limit:.1e})");
    Ok(error <= limit)
}
