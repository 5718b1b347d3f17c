//! Products on cuBLAS or cuBLASLt, whichever way is fastest. They run in the device's primary
//! context, which our CUDA runtime uses too.
//!
//! The types are cudarc's. The functions come from the library that `find_library` loads, since
//! cudarc looks only on the loader's path, and for only some versions.

use super::Contender;
use super::cublas_lt::{Lt, Matmul};
use super::gemm::Gemm;
use super::trial::{Real, Trial};
use crate::workload::{Dtype, Product};
use anyhow::{Context, Result, ensure};
use cudarc::cublas::sys::{
    self, cublasComputeType_t as Compute, cublasGemmAlgo_t as Algorithm, cublasHandle_t as Handle,
    cublasOperation_t as Operation, cublasStatus_t as Status, cudaDataType as Type,
};
use cudarc::driver::result as driver;
use cudarc::driver::sys::{
    CUcontext, CUdeviceptr, CUevent, CUevent_flags, CUgraphExec, CUstream, CUstreamCaptureMode,
    cuGraphInstantiateWithFlags,
};
use std::ffi::c_void;
use std::time::Duration;

/// What NVIDIA recommends for Hopper, which wants the most.
pub const WORKSPACE_BYTES: usize = 32 << 20;

/// In the search, each way runs for about this long in each of so many rounds.
const TRIAL: Duration = Duration::from_millis(2);
const ROUNDS: usize = 3;

/// Declares `Functions`, loaded from a library. `sys` has their signatures, which are checked.
macro_rules! functions {
    ($library:literal: $($field:ident = $symbol:ident ($($parameter:ty),*);)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        $(const _: unsafe fn($($parameter),*) -> Status = sys::$symbol;)*

        impl Functions {
            fn load() -> Result<Self> {
                let library = cubecl_cuda::find_library($library, "cublasLt")?.library;
                // SAFETY: these are the symbols' signatures, and the library is never unloaded.
                unsafe {
                    Ok(Self { $($field: *library.get(stringify!($symbol)).context(stringify!($symbol))?,)* })
                }
            }
        }
    };
}

pub(super) use functions;

pub type Read = *const c_void;
pub type Written = *mut c_void;

/// Alpha and beta, which are `f32` on the host for these compute types.
pub const ONE: Read = std::ptr::from_ref(&1.0_f32).cast();
pub const ZERO: Read = std::ptr::from_ref(&0.0_f32).cast();

functions! { "cublas":
    create = cublasCreate_v2 (*mut Handle);
    version = cublasGetVersion_v2 (Handle, *mut i32);
    set_stream = cublasSetStream_v2 (Handle, sys::cudaStream_t);
    set_workspace = cublasSetWorkspace_v2 (Handle, Written, usize);
    gemm = cublasGemmEx (
        Handle, Operation, Operation, i32, i32, i32,
        Read, Read, Type, i32, Read, Type, i32,
        Read, Written, Type, i32, Compute, Algorithm
    );
    gemm_batched = cublasGemmStridedBatchedEx (
        Handle, Operation, Operation, i32, i32, i32,
        Read, Read, Type, i32, i64, Read, Type, i32, i64,
        Read, Written, Type, i32, i64, i32, Compute, Algorithm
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
    lt: Lt,
    workspace: Written,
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
            succeeded((functions.set_stream)(handle, stream.cast()), "setting cuBLAS's stream")?;
            let status = (functions.set_workspace)(handle, workspace, WORKSPACE_BYTES);
            succeeded(status, "setting cuBLAS's workspace")?;
            let (events, lt) = ([event()?, event()?], Lt::start()?);
            Ok(Self { functions, context, stream, events, handle, lt, workspace, version })
        }
    }

    pub fn name(&self) -> String {
        let version = self.version;
        format!("cuBLAS and cuBLASLt {}.{}.{}", version / 10000, version / 100 % 100, version % 100)
    }

    /// Finds the fastest way to do `product`, in graphs of so many calls if it is to be replayed.
    pub fn prepare<E: Real>(
        &self,
        product: Product,
        calls_in_graph: Option<u32>,
        trial: &Trial<E>,
    ) -> Result<Prepared<'_>> {
        self.enter()?;
        let [lhs, rhs] = [0, 1].map(|index| Memory::holding(&trial.inputs[index]));
        let matrices = [rhs?, lhs?, Memory::holding(&trial.poison())?];
        // A copy from the host may return before it lands, and this stream does not wait for it.
        driver::ctx::synchronize()?;
        let (gemm, dtype) = (Gemm::of(product), product.dtype);
        let matmul = self.lt.matmul(&gemm, dtype)?;
        let mut prepared =
            Prepared { cublas: self, gemm, dtype, matrices, matmul, way: Way::default() };
        // The fastest that is as accurate as ours must be. If none is, the case reports the last.
        for way in prepared.search(calls_in_graph)? {
            prepared.way = way;
            // SAFETY: the copy fills the allocation exactly, and its writers have been waited for.
            unsafe { driver::memcpy_htod_sync(prepared.matrices[2].address, &trial.poison()) }?;
            driver::ctx::synchronize()?;
            Contender::<E>::time(&mut prepared, 1)?;
            if trial.check(&prepared.output()?).is_ok() {
                break;
            }
        }
        Ok(prepared)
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
    matmul: Matmul<'a>,
    way: Way,
}

#[derive(Default)]
struct Way {
    /// Which of cuBLASLt's algorithms, or else cuBLAS's own choice.
    algorithm: Option<usize>,
    /// With its number of calls.
    graph: Option<(CUgraphExec, u32)>,
}

impl Drop for Way {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let _ = self.graph.map(|(graph, _)| unsafe { driver::graph::exec_destroy(graph) });
    }
}

impl Prepared<'_> {
    /// The ways that run, fastest first. They are timed in turns, just as the winner will be.
    fn search(&self, calls_in_graph: Option<u32>) -> Result<Vec<Way>> {
        let start = |algorithm| -> Result<_> {
            self.call(algorithm)?;
            let graph = calls_in_graph.map(|calls| self.capture(algorithm, calls)).transpose()?;
            let way = Way { algorithm, graph };
            let calls = TRIAL.div_duration_f64(self.time_by(&way, 1)?).clamp(1.0, 2e3) as u32;
            Ok((way, calls, Duration::MAX))
        };
        let mut ways = vec![start(None)?];
        ways.extend((0..self.matmul.algorithms()).filter_map(|index| start(Some(index)).ok()));
        for _ in 0..ROUNDS {
            for (way, calls, best) in &mut ways {
                *best = (self.time_by(way, *calls)? / *calls).min(*best);
            }
        }
        ways.sort_by_key(|way| way.2);
        Ok(ways.into_iter().map(|way| way.0).collect())
    }

    fn capture(&self, algorithm: Option<usize>, calls: u32) -> Result<(CUgraphExec, u32)> {
        let (stream, mut graph) = (self.cublas.stream, std::ptr::null_mut());
        // SAFETY: the stream is live, and an executable graph does not need its source.
        unsafe {
            driver::stream::begin_capture(
                stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
            )?;
            let called = (0..calls).try_for_each(|_| self.call(algorithm));
            let source = driver::stream::end_capture(stream)?;
            let made = called
                .and_then(|()| Ok(cuGraphInstantiateWithFlags(&mut graph, source, 0).result()?));
            driver::graph::destroy(source)?;
            made.map(|()| (graph, calls))
        }
    }

    fn time_by(&self, way: &Way, calls: u32) -> Result<Duration> {
        let Cublas { stream, events: [start, stop], .. } = *self.cublas;
        let each = way.graph.map_or(1, |(_, calls)| calls);
        let turns = calls.div_ceil(each);
        // SAFETY: the stream and the events are never destroyed, and the graph's memory is this one's.
        let milliseconds = unsafe {
            driver::event::record(start, stream)?;
            (0..turns).try_for_each(|_| match way.graph {
                Some((graph, _)) => Ok(driver::graph::launch(graph, stream)?),
                None => self.call(way.algorithm),
            })?;
            driver::event::record(stop, stream)?;
            driver::event::synchronize(stop)?;
            driver::event::elapsed(start, stop)?
        };
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3)? * calls / (turns * each))
    }

    fn call(&self, algorithm: Option<usize>) -> Result<()> {
        let matrices @ [a, b, c] = self.matrices.each_ref().map(|memory| memory.address as Written);
        if let Some(index) = algorithm {
            let Cublas { workspace, stream, .. } = *self.cublas;
            // SAFETY: the matrices are those that it was made for, and the workspace has that size.
            return unsafe { self.matmul.call(index, matrices, workspace, stream.cast()) };
        }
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
        let (Cublas { functions, handle, .. }, algorithm) =
            (self.cublas, Algorithm::CUBLAS_GEMM_DFALT);
        // SAFETY: the matrices are as `gemm` describes.
        #[rustfmt::skip]
        let status = unsafe {
            match batch {
                1 => (functions.gemm)(
                    *handle, op_a, op_b, m, n, k,
                    ONE, a, ty, lda, b, ty, ldb,
                    ZERO, c, ty, ldc, compute, algorithm,
                ),
                _ => (functions.gemm_batched)(
                    *handle, op_a, op_b, m, n, k,
                    ONE, a, ty, lda, strides[0], b, ty, ldb, strides[1],
                    ZERO, c, ty, ldc, strides[2], batch, compute, algorithm,
                ),
            }
        };
        succeeded(status, "multiplying on cuBLAS")
    }
}

impl<E: Real> Contender<E> for Prepared<'_> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        self.cublas.enter().and_then(|()| self.time_by(&self.way, calls))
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
