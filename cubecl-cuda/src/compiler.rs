//! Compiles a kernel, and loads it into the driver.

use crate::arch::Arch;
use crate::codegen;
use crate::driver::{self, Context, Handle, Outcome};
use crate::nvrtc::Compiled;
use crate::toolchain::Toolchain;
use cubecl_ir::{Kernel, TensorMap};
use cubecl_runtime::Error;
use cubecl_runtime::backend::Compiler;
use cudarc::driver::sys::{self, CUfunction_attribute, CUresult};
use cudarc::driver::{DriverError, result};
use std::ffi::CString;
use std::sync::Arc;

/// The shared memory that a kernel gets without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

pub struct CudaCompiler {
    context: Arc<Context>,
    toolchain: Toolchain,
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
    pub fn new(context: Arc<Context>, chip: Arch) -> Result<Self, Error> {
        Ok(Self { context, toolchain: Toolchain::new(chip)? })
    }

    /// The architecture that kernels are generated for.
    pub fn arch(&self) -> Arch {
        self.toolchain.arch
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
        match Err::<Module, _>(error).during("loading a kernel") {
            Err(Error::Device(_)) => {}
            not_the_kernels_fault => return not_the_kernels_fault,
        }
        let mut reason = format!("the driver declined it: {}", driver::describe(error));
        let (nvrtc, supported) = (self.toolchain.nvrtc.version, driver::version()?);
        let may_be_too_new = matches!(
            error.0,
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUresult::CUDA_ERROR_INVALID_PTX
        );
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
        let codegen::Source { text, shared_bytes } = codegen::generate(kernel, self.arch())?;
        let compiled = self.toolchain.build(kernel, &text)?;
        let _entered = self.context.enter()?;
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
            raised.map_err(|error| {
                let why = driver::describe(error);
                let reason = format!("it needs {shared_bytes} bytes of shared memory: {why}");
                Error::unsupported(&kernel.name, reason)
            })?;
        }
        let (name, cube_dim) = (kernel.name.clone(), kernel.cube_dim);
        let (function, tensor_maps) = (Handle(function), kernel.tensor_maps.clone());
        Ok(Program { name, function, cube_dim, shared_bytes, tensor_maps, _module: module })
    }
}
