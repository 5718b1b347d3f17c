//! Runs a folder of matmul kernels from another compiler, and checks their products.

mod element;
mod manifest;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cubecl_ptx_sim::{Chip, Device, Launch, Random, TensorMap};

use manifest::{Buffers, Manifest, Matrix, Parameter};

const SEEDS: u64 = 4;

fn main() -> ExitCode {
    match check_folder() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn check_folder() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [folder] = &arguments[..] else { bail!("usage: sim-check DIR") };
    let mut kernels = BTreeSet::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "ptx" || extension == "json") {
            kernels.insert(path.with_extension("ptx"));
        }
    }
    ensure!(!kernels.is_empty(), "{} holds no kernels", folder.display());

    let mut failures = 0;
    for kernel in &kernels {
        let name = kernel.file_stem().unwrap_or_default().display();
        match check_kernel(kernel) {
            Ok(()) => println!("ok     {name}"),
            Err(error) => {
                println!("FAILED {name}: {error:#}");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} kernels failed", kernels.len());
    println!("{} kernels are right under {SEEDS} schedules", kernels.len());
    Ok(())
}

fn check_kernel(path: &Path) -> Result<()> {
    let read = |path: &Path| {
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let (ptx, json) = (read(path)?, read(&path.with_extension("json"))?);
    let manifest = serde_json::from_str(&json).context("invalid manifest")?;
    (0..SEEDS).try_for_each(|seed| check_product(&ptx, &manifest, seed))
}

fn check_product(ptx: &str, manifest: &Manifest, seed: u64) -> Result<()> {
    let Buffers { a, b, c } = &manifest.buffers;
    let ((m, k), n) = (a.size(), b.size().1);
    ensure!(b.size() == (k, n) && c.size() == (m, n), "the shapes do not make a product");

    let (mut device, mut random) = (Device::new(Chip::SM_90, seed), Random::new(seed));
    let mut buffers = Vec::new();
    for matrix in [a, b, c] {
        buffers.push((matrix, device.allocate(matrix.bytes())?));
    }
    let a_values = fill(&mut device, buffers[0], &mut random)?;
    let b_values = fill(&mut device, buffers[1], &mut random)?;
    let arguments = manifest.params.iter().map(|parameter| argument(parameter, &buffers));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let launch = Launch {
        dynamic_shared: manifest.dynamic_shared_bytes,
        max_dynamic_shared: Some(manifest.dynamic_shared_bytes),
        is_dependent: manifest.dependent,
        ..Launch::new(manifest.grid, manifest.block)
    };
    let module = device.load(ptx)?;
    device.launch(module.kernel(&manifest.entry)?, &launch, &arguments)?;

    let (result, size) = (device.bytes(buffers[2].1, c.bytes())?, c.element.bytes());
    for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
        let terms = (0..k).map(|at| a_values[a.index(row, at)] * b_values[b.index(at, column)]);
        let expected = terms.sum();
        let found = &result[c.index(row, column) * size..][..size];
        ensure!(
            found == c.element.encode(expected),
            "c[{row}][{column}] should be {expected}, but its bytes are {found:02x?} (seed {seed})"
        );
    }
    Ok(())
}

/// Stores integers so small that every sum is exact, and returns them.
fn fill(
    device: &mut Device,
    (matrix, address): (&Matrix, u64),
    random: &mut Random,
) -> Result<Vec<i32>> {
    let slots = device.bytes(address, matrix.bytes())?.chunks_mut(matrix.element.bytes());
    let values = slots.map(|slot| {
        let value = random.below(7) as i32 - 3;
        slot.copy_from_slice(&matrix.element.encode(value));
        value
    });
    Ok(values.collect())
}

fn argument(parameter: &Parameter, buffers: &[(&Matrix, u64)]) -> Result<Vec<u8>> {
    Ok(match parameter {
        Parameter::U32(value) => value.to_le_bytes().into(),
        Parameter::U64(value) => value.to_le_bytes().into(),
        Parameter::Pointer(buffer) => buffers[*buffer as usize].1.to_le_bytes().into(),
        Parameter::TensorMap { buffer, dims, strides_bytes, box_dims, swizzle_bytes } => {
            let (matrix, address) = buffers[*buffer as usize];
            let map = TensorMap {
                data_type: matrix.element.data_type(),
                address,
                dims: dims.clone(),
                strides: strides_bytes.clone(),
                box_dims: box_dims.clone(),
                element_strides: vec![1; dims.len()],
                swizzle_bytes: *swizzle_bytes,
                fills_with_nan: false,
            };
            map.encode()?.into()
        }
    })
}
