//! Products on cuBLAS, in the device's primary context, which our CUDA runtime uses too.
//!
//! The types are cudarc's. The functions come from the library that `find_library` loads, since
//! cudarc looks only on the loader's path, and for only some versions.

use super::Contender;
use super::gemm::Gemm;
use super::trial::{Real, Trial};
use crate::workload::{Dtype, Product};
use anyhow::{Context, Result, ensure};
use cudarc::cublas::sys::{
    cublasComputeType_t as Compute, cublasGemmAlgo_t as Algorithm, cublasHandle_t as Handle,
    cublasOperation_t as Operation, cublasStatus_t as Status, cudaDataType as Type,
};
use cudarc::driver::result as driver;
use cudarc::driver::sys::{CUcontext, CUdeviceptr, CUevent, CUevent_flags, CUstream};
use std::ffi::c_void;
use std::time::Duration;

/// What NVIDIA recommends for Hopper, which wants the most.
const WORKSPACE_BYTES: usize = 32 << 20;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($parameter:ty),*);)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl Functions {
            fn load() -> Result<Self> {
                let library = cubecl_cuda::find_library("cublas", "cublasLt")?.library;
                // SAFETY: these are the symbols' signatures, and the library is never unloaded.
                unsafe { Ok(Self { $($field: *library.get($symbol).context($symbol)?,)* }) }
            }
        }
    };
}

type Scalar = *const f32;

functions! {
    create = "cublasCreate_v2" (*mut Handle);
    version = "cublasGetVersion_v2" (Handle, *mut i32);
    set_stream = "cublasSetStream_v2" (Handle, CUstream);
    set_workspace = "cublasSetWorkspace_v2" (Handle, *mut c_void, usize);
    gemm = "cublasGemmEx" (
        Handle, Operation, Operation, i32, i32, i32,
        Scalar, *mut c_void, Type, i32, *mut c_void, Type, i32,
        Scalar, *mut c_void, Type, i32, Compute, Algorithm
    );
    gemm_batched = "cublasGemmStridedBatchedEx" (
        Handle, Operation, Operation, i32, i32, i32,
        Scalar, *mut c_void, Type, i32, i64, *mut c_void, Type, i32, i64,
        Scalar, *mut c_void, Type, i32, i64, i32, Compute, Algorithm
    );
}

fn succeeded(status: Status, activity: &str) -> Result<()> {
    ensure!(status == Status::CUBLAS_STATUS_SUCCESS, "{activity}: {status:?}");
    Ok(())
}

/// A handle, with its stream and workspace. They last until the process ends.
pub struct Cublas {
    functions: Functions,
    context: CUcontext,
    stream: CUstream,
    events: [CUevent; 2],
    handle: Handle,
    version: i32,
}

impl Cublas {
    /// The CUDA driver must be present.
    pub fn start(ordinal: usize) -> Result<Self> {
        let functions = Functions::load()?;
        driver::init()?;
        let (mut handle, mut version) = (std::ptr::null_mut(), 0);
        let event = || driver::event::create(CUevent_flags::CU_EVENT_DEFAULT);
        // SAFETY: each call takes only what an earlier one made, and none of that is ever freed.
        unsafe {
            let context = driver::primary_ctx::retain(driver::device::get(ordinal.try_into()?)?)?;
            driver::ctx::set_current(context)?;
            let stream = driver::stream::create(driver::stream::StreamKind::NonBlocking)?;
            let workspace = driver::malloc_sync(WORKSPACE_BYTES)? as *mut c_void;
            succeeded((functions.create)(&mut handle), "starting cuBLAS")?;
            succeeded((functions.version)(handle, &mut version), "asking cuBLAS's version")?;
            // In this order, since setting the stream resets the workspace.
            succeeded((functions.set_stream)(handle, stream), "setting cuBLAS's stream")?;
            let status = (functions.set_workspace)(handle, workspace, WORKSPACE_BYTES);
            succeeded(status, "setting cuBLAS's workspace")?;
            Ok(Self { functions, context, stream, events: [event()?, event()?], handle, version })
        }
    }

    pub fn name(&self) -> String {
        let version = self.version;
        format!("cuBLAS {}.{}.{}", version / 10000, version / 100 % 100, version % 100)
    }

    pub fn prepare<E: Real>(&self, product: Product, trial: &Trial<E>) -> Result<Prepared<'_>> {
        self.enter()?;
        let [lhs, rhs] = [0, 1].map(|index| Memory::holding(&trial.inputs[index]));
        let matrices = [rhs?, lhs?, Memory::holding(&trial.poison())?];
        // A copy from the host may return before it lands, and this stream does not wait for it.
        driver::ctx::synchronize()?;
        Ok(Prepared { cublas: self, gemm: Gemm::of(product), dtype: product.dtype, matrices })
    }

    fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained.
        Ok(unsafe { driver::ctx::set_current(self.context) }?)
    }
}

struct Memory {
    address: CUdeviceptr,
    len: usize,
}

impl Memory {
    fn holding<E: Real>(data: &[E]) -> Result<Self> {
        // SAFETY: the copy fills the new allocation exactly.
        unsafe {
            let memory = Self { address: driver::malloc_sync(size_of_val(data))?, len: data.len() };
            driver::memcpy_htod_sync(memory.address, data)?;
            Ok(memory)
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: nothing else owns the memory, and the driver's free waits for its users.
        let _ = unsafe { driver::free_sync(self.address) };
    }
}

pub struct Prepared<'a> {
    cublas: &'a Cublas,
    gemm: Gemm,
    dtype: Dtype,
    /// `A`, `B` and `C`.
    matrices: [Memory; 3],
}

impl Prepared<'_> {
    fn call(&self) -> Result<()> {
        // In the default math mode, f32 is rounded to tf32 only under the compute type that says so.
        let (ty, compute) = match self.dtype {
            Dtype::Bf16 => (Type::CUDA_R_16BF, Compute::CUBLAS_COMPUTE_32F),
            Dtype::F16 => (Type::CUDA_R_16F, Compute::CUBLAS_COMPUTE_32F),
            Dtype::Tf32 => (Type::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F_FAST_TF32),
            Dtype::F32 => (Type::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F),
        };
        let Gemm { transpose_a, size: [m, n, k], leading: [lda, ldb, ldc], strides, batch } =
            self.gemm;
        let op_b = Operation::CUBLAS_OP_N;
        let op_a = if transpose_a { Operation::CUBLAS_OP_T } else { op_b };
        let [a, b, c] = self.matrices.each_ref().map(|memory| memory.address as *mut c_void);
        let (Cublas { functions, handle, .. }, algorithm) =
            (self.cublas, Algorithm::CUBLAS_GEMM_DFALT);
        // SAFETY: the matrices are as `gemm` describes. Alpha and beta are f32 on the host, as these
        // compute types and the default pointer mode require.
        #[rustfmt::skip]
        let status = unsafe {
            match batch {
                1 => (functions.gemm)(
                    *handle, op_a, op_b, m, n, k,
                    &1.0, a, ty, lda, b, ty, ldb,
                    &0.0, c, ty, ldc, compute, algorithm,
                ),
                _ => (functions.gemm_batched)(
                    *handle, op_a, op_b, m, n, k,
                    &1.0, a, ty, lda, strides[0], b, ty, ldb, strides[1],
                    &0.0, c, ty, ldc, strides[2], batch, compute, algorithm,
                ),
            }
        };
        succeeded(status, "multiplying on cuBLAS")
    }
}

impl<E: Real> Contender<E> for Prepared<'_> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Cublas { stream, events: [start, stop], .. } = *self.cublas;
        self.cublas.enter()?;
        // SAFETY: the stream and the events are never destroyed.
        let milliseconds = unsafe {
            driver::event::record(start, stream)?;
            (0..calls).try_for_each(|_| self.call())?;
            driver::event::record(stop, stream)?;
            driver::event::synchronize(stop)?;
            driver::event::elapsed(start, stop)?
        };
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3)?)
    }

    fn output(&mut self) -> Result<Vec<E>> {
        let Memory { address, len } = self.matrices[2];
        let mut output = vec![E::NAN; len];
        self.cublas.enter()?;
        // SAFETY: the allocation holds `len` elements, and `time` has waited for their writers.
        unsafe { driver::memcpy_dtoh_sync(&mut output, address) }?;
        Ok(output)
    }
}
