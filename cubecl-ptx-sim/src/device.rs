//! A simulated GPU, with a safe interface.

use std::collections::HashMap;

use crate::chip::Chip;
use crate::fault::{Result, bail, ensure, fault};
use crate::kernel::Kernel;
use crate::launch::Launch;
use crate::machine::{self, GlobalMemory, POISON};
use crate::number::to_bytes;
use crate::ptx;
use crate::ptx::syntax::{Operand, Source, Storage, Variable};

/// The newest PTX that a CUDA 13.0 driver reads.
const PTX_VERSION: (u32, u32) = (9, 0);

pub struct Device {
    chip: Chip,
    seed: u64,
    memory: GlobalMemory,
    executed: u64,
}

#[derive(Default)]
pub struct Module {
    kernels: Vec<Kernel>,
    variables: Vec<u64>,
}

impl Module {
    pub fn kernel(&self, name: &str) -> Result<&Kernel> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name == name);
        kernel.ok_or_else(|| fault!(NotFound, "the module has no kernel `{name}`"))
    }
}

impl Device {
    /// The same `seed` gives the same launch the same schedule.
    pub fn new(chip: Chip, seed: u64) -> Self {
        Self { chip, seed, memory: GlobalMemory::default(), executed: 0 }
    }

    pub fn chip(&self) -> Chip {
        self.chip
    }

    /// The warp instructions of every launch that has run to its end.
    pub fn executed(&self) -> u64 {
        self.executed
    }

    /// The address of `bytes` poisoned bytes.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        self.memory.allocate(bytes)
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        self.memory.free(address)
    }

    pub fn free_bytes(&self) -> usize {
        self.memory.free_bytes()
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        self.memory.bytes(address, length)
    }

    pub fn load(&mut self, text: &str) -> Result<Module> {
        let source = ptx::parse(text)?;
        let (major, minor) = source.version;
        ensure!(source.version <= PTX_VERSION, PtxVersion, "PTX {major}.{minor} is too new");
        let (target, chip) = (source.target, self.chip.sm);
        ensure!(
            target.sm == chip || (target.sm < chip && !target.exclusive),
            InvalidPtx,
            "PTX for sm_{} cannot run on sm_{chip}",
            target.sm
        );
        let mut module = Module::default();
        match self.link(&source, &mut module) {
            Ok(()) => Ok(module),
            Err(fault) => self.unload(module).and(Err(fault)),
        }
    }

    fn link(&mut self, source: &Source, module: &mut Module) -> Result<()> {
        let globals = source.variables.iter().filter(|v| v.storage == Storage::Global);
        let mut addresses = HashMap::new();
        for variable in globals.clone() {
            let address = self.allocate(variable.bytes as usize)?;
            module.variables.push(address);
            addresses.insert(variable.name, address);
        }
        for variable in globals {
            self.initialize(variable, &addresses)?;
        }
        for entry in source.functions.iter().filter(|function| function.is_entry) {
            module.kernels.push(ptx::build(source, &addresses, entry)?);
        }
        Ok(())
    }

    fn initialize(&mut self, variable: &Variable, addresses: &HashMap<&str, u64>) -> Result<()> {
        let Variable { name, ty, initializer, .. } = variable;
        let bytes = self.bytes(addresses[name], variable.bytes as usize)?;
        ensure!(
            initializer.len() * ty.bytes() <= bytes.len(),
            InvalidPtx,
            "`{name}` has too many values"
        );
        bytes.fill(0);
        for (value, slot) in initializer.iter().zip(bytes.chunks_mut(ty.bytes())) {
            let bits = match value {
                Operand::Literal(literal) => literal.bits(*ty),
                Operand::Name(name, offset) if addresses.contains_key(name) => {
                    addresses[name].wrapping_add(*offset)
                }
                _ => bail!(InvalidPtx, "cannot evaluate the initial value of `{name}`"),
            };
            to_bytes(bits, slot);
        }
        Ok(())
    }

    pub fn unload(&mut self, module: Module) -> Result<()> {
        module.variables.into_iter().try_for_each(|address| self.free(address))
    }

    /// Runs `kernel` to its end. `arguments` holds the bytes of each parameter.
    pub fn launch(
        &mut self,
        kernel: &Kernel,
        launch: &Launch,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<()> {
        let result = launch.check(self.chip, kernel).and_then(|()| {
            let parameters = pack(kernel, arguments)?;
            machine::run(kernel, launch, &parameters, &mut self.memory, self.seed)
        });
        let place = format_args!("kernel `{}`, seed {}", kernel.name, self.seed);
        self.executed += result.map_err(|fault| fault.at(place))?;
        Ok(())
    }
}

fn pack(kernel: &Kernel, arguments: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
    let expected: Vec<_> = kernel.parameters.iter().map(|range| range.len()).collect();
    let given: Vec<_> = arguments.iter().map(|bytes| bytes.as_ref().len()).collect();
    ensure!(
        given == expected,
        InvalidValue,
        "the arguments have {given:?} bytes, not {expected:?}"
    );
    let mut packed = vec![POISON as u8; kernel.parameters.last().map_or(0, |range| range.end)];
    for (range, argument) in kernel.parameters.iter().zip(arguments) {
        packed[range.clone()].copy_from_slice(argument.as_ref());
    }
    Ok(packed)
}
