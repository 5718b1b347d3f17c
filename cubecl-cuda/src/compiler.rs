//! Compiles a kernel, and loads it into the driver.

use crate::api::{self, Status, made};
use crate::arch::Arch;
use crate::codegen;
use crate::driver::{self, Context, Handle, Outcome};
use crate::nvrtc::Compiled;
use crate::toolchain::Toolchain;
use cubecl_ir::{Kernel, TensorMap};
use cubecl_runtime::Error;
use cubecl_runtime::backend::Compiler;
use std::ffi::{CStr, CString};
use std::sync::Arc;

/// The shared memory that a kernel gets without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

pub(crate) struct CudaCompiler {
    context: Arc<Context>,
    toolchain: Toolchain,
}

/// A loaded kernel, and what its every launch needs.
pub(crate) struct Program {
    pub name: String,
    pub function: Handle,
    pub cube_dim: [u32; 3],
    pub shared_bytes: u32,
    pub tensor_maps: Vec<TensorMap>,
    /// With so many cubes for each multiprocessor, it starts before the kernel ahead of it ends.
    pub early_from: Option<u32>,
    _module: Module,
}

pub(crate) struct Module {
    context: Arc<Context>,
    handle: Handle,
}

impl Module {
    /// # Safety
    ///
    /// `image` is a whole cubin, or PTX that ends in NUL.
    pub(crate) unsafe fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self, Status> {
        // SAFETY: it writes a handle, and the caller vouches for the image.
        let handle = unsafe { made(|to| api::cuModuleLoadData(to, image.as_ptr())) }?;
        Ok(Self { context: context.clone(), handle: Handle(handle) })
    }

    /// A function that lives as long as the module.
    pub(crate) fn function(&self, name: &CStr) -> Result<Handle, Status> {
        // SAFETY: it writes a handle, and the module is loaded.
        unsafe { made(|to| api::cuModuleGetFunction(to, self.handle.0, name.as_ptr())) }.map(Handle)
    }
}

/// Lets a function be launched with so much shared memory.
pub(crate) fn allow_shared(function: &Handle, bytes: u32) -> Result<(), Status> {
    if bytes <= DEFAULT_SHARED_BYTES {
        return Ok(());
    }
    let bytes = bytes.try_into().unwrap_or(i32::MAX);
    // SAFETY: the function's module is loaded.
    unsafe { api::cuFuncSetAttribute(function.0, api::FUNCTION_MAX_DYNAMIC_SHARED_BYTES, bytes) }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: a program is dropped only once its launches have finished.
        self.context
            .release("unloading a kernel", || unsafe { api::cuModuleUnload(self.handle.0) });
    }
}

impl CudaCompiler {
    pub(crate) fn new(context: Arc<Context>, chip: Arch) -> Result<Self, Error> {
        Ok(Self { context, toolchain: Toolchain::new(chip)? })
    }

    /// The architecture that kernels are generated for.
    pub(crate) fn arch(&self) -> Arch {
        self.toolchain.arch
    }

    /// Loads the cubin, or else has the driver compile the PTX.
    fn load(&self, kernel: &Kernel, compiled: &Compiled) -> Result<Module, Error> {
        // SAFETY: each image is a whole cubin, or PTX that ends in NUL.
        let load = |image| unsafe { Module::load(&self.context, image) };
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
        match Err::<Module, _>(error).during("loading a kernel") {
            Err(Error::Device(_)) => {}
            not_the_kernels_fault => return not_the_kernels_fault,
        }
        let mut reason = format!("the driver declined it: {}", driver::describe(error));
        let (nvrtc, supported) = (self.toolchain.nvrtc.version, driver::version()?);
        let may_be_too_new = matches!(error, Status::UNSUPPORTED_PTX_VERSION | Status::INVALID_PTX);
        if may_be_too_new && nvrtc > supported {
            reason += &format!(
                ". {} is NVRTC {nvrtc}, and the driver supports CUDA up to {supported}. Update \
                 NVIDIA's driver, or use NVRTC {supported}: `conda install -c conda-forge \
                 cuda-nvrtc cuda-version={supported}`, with CUBECL_CUDA_LIBS set to its folder",
                self.toolchain.nvrtc.path.display()
            );
        }
        Err(Error::compile(&kernel.name, reason))
    }
}

impl Compiler for CudaCompiler {
    type Program = Program;

    fn compile(&self, kernel: &Kernel) -> Result<Program, Error> {
        let codegen::Source { text, shared_bytes, early_from } =
            codegen::generate(kernel, self.arch())?;
        let compiled = self.toolchain.build(kernel, &text)?;
        let _entered = self.context.enter()?;
        let module = self.load(kernel, &compiled)?;
        let entry = CString::new(kernel.entry_point()).expect("an identifier has no NUL");
        let function =
            module.function(&entry).during(&format!("loading kernel `{}`", kernel.name))?;
        allow_shared(&function, shared_bytes).map_err(|error| {
            let why = driver::describe(error);
            let reason = format!("it needs {shared_bytes} bytes of shared memory: {why}");
            Error::unsupported(&kernel.name, reason)
        })?;
        let (name, cube_dim) = (kernel.name.clone(), kernel.cube_dim);
        let tensor_maps = kernel.tensor_maps.clone();
        Ok(Program {
            name,
            function,
            cube_dim,
            shared_bytes,
            tensor_maps,
            early_from,
            _module: module,
        })
    }
}
