//! Traces light among a few spheres, in everyday Rust, and writes the picture as a PNG.

mod scene;

use clap::{Parser, value_parser};
use cubecl::prelude::*;
use scene::{Vec3, expose, sample};
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

/// Draws a scene on the best device, or on the one that CUBECL_DEVICE names.
#[derive(Parser)]
struct Options {
    /// The PNG file to write
    #[arg(default_value = "path_tracer.png")]
    path: PathBuf,
    /// In pixels. The height is half of it
    #[arg(long, default_value_t = 800, value_parser = value_parser!(u32).range(16..=8192))]
    width: u32,
    /// Paths for each pixel
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=65536))]
    samples: u32,
}

fn run() -> Result<(), Box<dyn Error>> {
    let Options { path, width, samples } = Options::parse();
    let (client, height, dim) = (cubecl::client()?, width / 2, CubeDim::new_1d(64));
    let mut light = client.zeros::<Vec3>((width * height) as usize)?;
    let count = CubeCount::covering(light.len(), dim);
    (0..samples).try_for_each(|nth| expose::launch(&client, count, dim, &mut light, width, nth))?;
    let light =
        Vec::from_iter(client.read(&light)?.into_iter().map(|sum| sum * (samples as f32).recip()));

    // The same functions run on the host. A last bit can turn a path, so some pixels may disagree.
    let checked = (0..width * height).step_by((light.len() / 40) | 1);
    let differs = |&pixel: &u32| {
        let sum = (0..samples).fold(Vec3::default(), |sum, nth| sum + sample(pixel, width, nth));
        let error = light[pixel as usize] - sum * (samples as f32).recip();
        error.dot(error) > 0.01 || error.0.is_nan()
    };
    let (checked, wrong) = (checked.len(), checked.filter(differs).count());
    if wrong * 10 > checked {
        return Err(format!("{wrong} of {checked} pixels differ from the host's").into());
    }

    let channels = light.iter().flat_map(|&Vec3(red, green, blue)| [red, green, blue]);
    let bytes = Vec::from_iter(channels.map(|channel| (channel.powf(1.0 / 2.2) * 255.0) as u8));
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&bytes)?;
    std::fs::write(&path, file).map_err(|why| format!("cannot write {}: {why}", path.display()))?;
    println!("Drew {}, {width}x{height}, on {}.", path.display(), client.info());
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
