//! A device that generates a target's code and runs nothing, so that no driver's time is counted.

use super::shapes::Launch;
use anyhow::{Result, bail};
use cubecl::{Client, Error};
use cubecl_ir::{Inst, Kernel};
use cubecl_runtime::backend::{Compiler, Download, Queue};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const TARGETS: [&str; 3] = ["CUDA", "SPIR-V", "WGSL"];

pub struct Target {
    client: Client,
    instructions: Arc<AtomicUsize>,
}

struct Generator {
    generate: fn(&Kernel) -> Result<(), Error>,
    /// In the last kernel.
    instructions: Arc<AtomicUsize>,
}

impl Target {
    /// CUDA's has Hopper's capabilities, and the others have only those of every device.
    pub fn new(name: &str) -> Result<Self> {
        use cubecl_cuda::Arch;
        let (generate, capabilities): (fn(&Kernel) -> _, _) = match name {
            "CUDA" => {
                (|k| cubecl_cuda::generate(k, Arch::HOPPER).map(drop), Arch::HOPPER.capabilities())
            }
            "SPIR-V" => (spirv, Default::default()),
            "WGSL" => {
                (|k| cubecl_wgpu::generate(k, Default::default()).map(drop), Default::default())
            }
            _ => bail!("the targets are {TARGETS:?}"),
        };
        let (info, instructions) = (cubecl_cpu::devices()?.remove(0), Arc::default());
        let generator = Generator { generate, instructions: Arc::clone(&instructions) };
        Ok(Self {
            client: Client::from_backend(info, capabilities, generator, Idle)?,
            instructions,
        })
    }

    /// Compiles a shape, and counts the legal kernel's instructions.
    pub fn compile(&self, launch: Launch, steps: usize) -> Result<usize> {
        launch(&self.client, steps)?;
        Ok(self.instructions.load(Relaxed))
    }
}

fn spirv(kernel: &Kernel) -> Result<(), Error> {
    let (push_words, max_units_x, max_nesting) = (32, 256, 128);
    let target =
        cubecl_spirv::Target { push_words, max_units_x, max_nesting, ..Default::default() };
    cubecl_spirv::generate(kernel, &target).map(drop)
}

impl Compiler for Generator {
    type Program = ();

    fn compile(&self, kernel: &Kernel) -> Result<(), Error> {
        let mut count = 0;
        Inst::visit(&kernel.body, &mut |_| count += 1);
        self.instructions.store(count, Relaxed);
        (self.generate)(kernel)
    }
}

struct Idle;

impl Queue for Idle {
    type Program = ();
    type Memory = ();

    fn allocate(&mut self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn free(&mut self, (): ()) {}

    fn clear(&mut self, (): &()) -> Result<(), Error> {
        Ok(())
    }

    fn write(&mut self, (): &(), _: u64, _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn launch(&mut self, (): &(), _: [u32; 3], _: &[&()], _: &[u32]) -> Result<(), Error> {
        Ok(())
    }

    fn download(&mut self, _: &[(&(), u64)]) -> Result<Box<dyn Download>, Error> {
        Err(Error::Device("this device runs nothing".into()))
    }
}
