//! Draws the Mandelbrot set, with a unit for each pixel, and writes it as a PNG.

use clap::{Parser, value_parser};
use cubecl::prelude::*;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

/// Draws the Mandelbrot set on the best device, or on the one that CUBECL_DEVICE names.
#[derive(Parser)]
struct Options {
    /// The PNG file to write
    #[arg(default_value = "mandelbrot.png")]
    path: PathBuf,
    /// In pixels
    #[arg(default_value_t = 1200, value_parser = value_parser!(u32).range(16..=16384))]
    width: u32,
    /// In pixels
    #[arg(default_value_t = 900, value_parser = value_parser!(u32).range(16..=16384))]
    height: u32,
}

const MAX_STEPS: u32 = 200;

/// How many steps of `z² + c` take `z` far from zero, if any do. The fraction smooths the colours.
#[cube]
fn escape_time(c: [f32; 2]) -> Option<f32> {
    let (mut re, mut im) = (0.0f32, 0.0f32);
    for step in 0..MAX_STEPS {
        (re, im) = (re * re - im * im + c[0], 2.0 * re * im + c[1]);
        let square = re * re + im * im;
        if square > 256.0 {
            return Some(step as f32 + 4.0 - square.log2().log2());
        }
    }
    None
}

/// A pixel's red, green and blue. The whole set is in view, whatever the image's shape.
#[cube]
fn colour(x: u32, y: u32, width: u32, height: u32) -> [u8; 3] {
    let scale = (3.2 / width as f32).max(2.4 / height as f32);
    let re = (x as f32 + 0.5 - width as f32 / 2.0) * scale - 0.7;
    let im = (height as f32 / 2.0 - y as f32 - 0.5) * scale;
    let Some(time) = escape_time([re, im]) else {
        return [0, 0, 0];
    };
    let angle = 0.6 * time.max(0.0).sqrt();
    std::array::from_fn(|channel| {
        (127.5 - 127.5 * (angle - 0.6 + 0.5 * channel as f32).cos()) as u8
    })
}

#[cube(launch)]
fn draw(pixels: &mut [[u8; 3]], width: u32, height: u32) {
    let (x, y) = (ABSOLUTE_POS_X, ABSOLUTE_POS_Y);
    if x < width && y < height {
        pixels[(y * width + x) as usize] = colour(x, y, width, height);
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let Options { path, width, height } = Options::parse();
    let client = cubecl::client()?;
    let mut image = client.zeros((width * height) as usize)?;
    let count = CubeCount::new_2d(width.div_ceil(16), height.div_ceil(16));
    draw::launch(&client, count, CubeDim::new_2d(16, 16), &mut image, width, height)?;
    let pixels = client.read(&image)?;

    // The host draws a sample with the same function. On the set's edge a last bit changes the
    // colour, and devices round differently, so a few pixels may disagree.
    let sample = (0..width * height).step_by((pixels.len() / 5000) | 1);
    let differs = |&at: &u32| {
        let expected = colour(at % width, at / width, width, height);
        pixels[at as usize]
            .iter()
            .zip(expected)
            .any(|(found, expected)| found.abs_diff(expected) > 2)
    };
    let (checked, wrong) = (sample.len(), sample.filter(differs).count());
    if wrong * 100 > checked {
        return Err(format!("{wrong} of {checked} pixels differ from the host's").into());
    }

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.as_flattened())?;
    writer.finish()?;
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
