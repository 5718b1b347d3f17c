//! Takes a kernel through NVRTC and into the driver.

use crate::arch::Arch;
use crate::codegen;
use crate::driver::{self, Context, Handle, Outcome, Version};
use crate::library::remedy;
use crate::nvrtc::{Compiled, Nvrtc};
use cubecl_ir::{Kernel, TensorMap};
use cubecl_runtime::Error;
use cubecl_runtime::backend::{Compiler, dump};
use cudarc::driver::sys::{self, CUfunction_attribute, CUresult};
use cudarc::driver::{DriverError, result};
use std::ffi::CString;
use std::sync::Arc;

/// The shared memory that a kernel gets without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// From this version NVRTC has a cache, which is turned off. It drops ptxas's report, and goes
/// through a private interface of the driver, crashing under a stand-in that lacks it.
const FIRST_CACHING_NVRTC: Version = Version { major: 12, minor: 9 };

/// Floats follow IEEE. Some warnings are off, since the IR may ignore a result, such as a lane of
/// a load, or compare an unsigned number with zero.
const OPTIONS: [&str; 6] = [
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--diag-suppress=177,186,550",
];

pub struct CudaCompiler {
    context: Arc<Context>,
    nvrtc: &'static Nvrtc,
    chip: Arch,
    /// The chip's own architecture, or the newest before it that NVRTC knows.
    arch: Arch,
}

/// A loaded kernel, and what its every launch needs.
pub struct Program {
    pub name: String,
    pub function: Handle<sys::CUfunc_st>,
    pub cube_dim: [u32; 3],
    pub shared_bytes: u32,
    pub tensor_maps: Vec<TensorMap>,
    _module: Module,
}

struct Module {
    context: Arc<Context>,
    handle: Handle<sys::CUmod_st>,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: a program outlives the queue that launches it, which waits when it is dropped.
        self.context
            .release("unloading a kernel", || unsafe { result::module::unload(self.handle.0) });
    }
}

impl CudaCompiler {
    pub fn new(context: Arc<Context>, nvrtc: &'static Nvrtc, chip: Arch) -> Result<Self, Error> {
        // Code for sm_90a runs on nothing newer, so a chip that NVRTC predates gets sm_89's.
        let runs = |&arch: &Arch| arch == chip || (arch < chip && arch != Arch::HOPPER);
        let known = nvrtc.archs.iter().copied().filter(|&arch| arch >= Arch::TURING);
        match known.filter(runs).max() {
            Some(arch) => Ok(Self { context, nvrtc, chip, arch }),
            None => Err(Error::NoDevice(format!(
                "NVRTC {} cannot compile for {chip}. {}",
                nvrtc.version,
                remedy("nvrtc", driver::version()?.major)
            ))),
        }
    }

    /// The architecture that kernels are generated for.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Makes PTX, and a cubin if NVRTC knows the chip.
    fn build(&self, kernel: &Kernel, source: &str) -> Result<Compiled, Error> {
        let mut dumping = false;
        dump(kernel, "cu", || {
            dumping = true;
            source
        })?;
        let target = match self.arch == self.chip {
            true => format!("--gpu-architecture={}", self.arch),
            false => format!("--gpu-architecture=compute_{}", self.arch.0),
        };
        let report = dumping.then_some("--ptxas-options=-v");
        let afresh = (self.nvrtc.version >= FIRST_CACHING_NVRTC).then_some("--no-cache");
        let options: Vec<_> =
            OPTIONS.into_iter().chain([&*target]).chain(report).chain(afresh).collect();
        let compiled = self.nvrtc.compile(source, &options);
        dump(kernel, "log", || compiled.as_ref().map_or_else(|log| log, |compiled| &compiled.log))?;
        let compiled =
            compiled.map_err(|reason| Error::Compile { kernel: kernel.name.clone(), reason })?;
        dump(kernel, "ptx", || compiled.ptx.as_bytes())?;
        if !compiled.cubin.is_empty() {
            dump(kernel, "cubin", || &compiled.cubin)?;
        }
        Ok(compiled)
    }

    /// Loads the cubin, or else has the driver compile the PTX.
    fn load(&self, kernel: &Kernel, compiled: &Compiled) -> Result<Module, Error> {
        let load = |image: &[u8]| {
            // SAFETY: the image is a whole cubin, or PTX that ends in NUL.
            let handle = unsafe { result::module::load_data(image.as_ptr().cast()) }?;
            Ok::<_, DriverError>(Module { context: self.context.clone(), handle: Handle(handle) })
        };
        if !compiled.cubin.is_empty() {
            match load(&compiled.cubin) {
                Ok(module) => return Ok(module),
                Err(error) => tracing::debug!(reason = driver::describe(error), "cubin declined"),
            }
        }
        let error = match load(compiled.ptx.as_bytes_with_nul()) {
            Ok(module) => return Ok(module),
            Err(error) => error,
        };
        let mut reason = format!("the driver declined it: {}", driver::describe(error));
        let (nvrtc, supported) = (self.nvrtc.version, driver::version()?);
        let may_be_too_new = matches!(
            error.0,
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUresult::CUDA_ERROR_INVALID_PTX
        );
        if may_be_too_new && nvrtc > supported {
            reason += &format!(
                ". {} is NVRTC {nvrtc}, and the driver supports CUDA up to {supported}. Update \
                 NVIDIA's driver, or use NVRTC {supported}: `conda install -c conda-forge \
                 cuda-nvrtc cuda-version={supported}`, with CUBECL_CUDA_LIBS set to its folder",
                self.nvrtc.path.display()
            );
        }
        Err(Error::Compile { kernel: kernel.name.clone(), reason })
    }
}

impl Compiler for CudaCompiler {
    type Program = Program;

    fn compile(&self, kernel: &Kernel) -> Result<Program, Error> {
        let codegen::Source { text, shared_bytes } = codegen::generate(kernel, self.arch)?;
        let compiled = tracing::debug_span!("nvrtc").in_scope(|| self.build(kernel, &text))?;
        self.context.enter()?;
        let module = self.load(kernel, &compiled)?;
        let entry = CString::new(kernel.entry_point()).expect("an identifier has no NUL");
        // SAFETY: the module is loaded.
        let function = unsafe { result::module::get_function(module.handle.0, entry) }
            .during(&format!("loading kernel `{}`", kernel.name))?;
        if shared_bytes > DEFAULT_SHARED_BYTES {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = shared_bytes.try_into().unwrap_or(i32::MAX);
            // SAFETY: the function's module is loaded.
            let raised =
                unsafe { result::function::set_function_attribute(function, limit, bytes) };
            raised.map_err(|error| Error::Unsupported {
                kernel: kernel.name.clone(),
                reason: format!(
                    "it needs {shared_bytes} bytes of shared memory: {}",
                    driver::describe(error)
                ),
            })?;
        }
        let (name, cube_dim) = (kernel.name.clone(), kernel.cube_dim);
        let (function, tensor_maps) = (Handle(function), kernel.tensor_maps.clone());
        Ok(Program { name, function, cube_dim, shared_bytes, tensor_maps, _module: module })
    }
}
