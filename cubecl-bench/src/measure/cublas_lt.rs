//! The algorithms that cuBLASLt's heuristics offer for a product.

use super::cublas::{ONE, Read, WORKSPACE_BYTES, Written, ZERO, functions};
use super::gemm::Gemm;
use crate::workload::Dtype;
use anyhow::{Context, Result, ensure};
use cudarc::cublas::sys::cublasOperation_t as Operation;
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t as Compute, cublasLtHandle_t as Handle,
    cublasLtMatmulAlgo_t as Algorithm, cublasLtMatmulDesc_t as Description,
    cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulHeuristicResult_t as Offer,
    cublasLtMatmulPreference_t as Preference,
    cublasLtMatmulPreferenceAttributes_t as PreferenceAttribute, cublasLtMatrixLayout_t as Layout,
    cublasLtMatrixLayoutAttribute_t as LayoutAttribute, cublasStatus_t as Status,
    cudaDataType as Type, cudaStream_t as Stream,
};
use std::ptr::{from_ref, null_mut};

/// The most algorithms that are asked for.
const OFFERS: usize = 16;

functions! { "cublasLt":
    create = cublasLtCreate (*mut Handle);
    describe = cublasLtMatmulDescCreate (*mut Description, Compute, Type);
    set = cublasLtMatmulDescSetAttribute (Description, Attribute, Read, usize);
    destroy = cublasLtMatmulDescDestroy (Description);
    lay_out = cublasLtMatrixLayoutCreate (*mut Layout, Type, u64, u64, i64);
    set_layout = cublasLtMatrixLayoutSetAttribute (Layout, LayoutAttribute, Read, usize);
    destroy_layout = cublasLtMatrixLayoutDestroy (Layout);
    prefer = cublasLtMatmulPreferenceCreate (*mut Preference);
    set_preference = cublasLtMatmulPreferenceSetAttribute (Preference, PreferenceAttribute, Read, usize);
    heuristic = cublasLtMatmulAlgoGetHeuristic (
        Handle, Description, Layout, Layout, Layout, Layout, Preference, i32, *mut Offer, *mut i32
    );
    matmul = cublasLtMatmul (
        Handle, Description, Read, Read, Layout, Read, Layout, Read, Read, Layout, Written, Layout,
        *const Algorithm, Written, usize, Stream
    );
}

fn succeeded(status: Status) -> Result<()> {
    ensure!(status == Status::CUBLAS_STATUS_SUCCESS, "cuBLASLt: {status:?}");
    Ok(())
}

/// A handle, which lasts until the process ends.
pub struct Lt {
    functions: Functions,
    handle: Handle,
    preference: Preference,
}

/// One product, with the algorithms that suit it.
pub struct Matmul<'a> {
    lt: &'a Lt,
    description: Description,
    /// Of `A`, `B` and `C`.
    layouts: [Layout; 3],
    algorithms: Vec<Algorithm>,
}

impl Lt {
    /// In the thread's context.
    pub fn start() -> Result<Self> {
        let (functions, mut handle, mut preference) = (Functions::load()?, null_mut(), null_mut());
        let (limit, bytes) =
            (PreferenceAttribute::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES as u64);
        // SAFETY: each call takes only what an earlier one made, and that attribute has 8 bytes.
        unsafe {
            succeeded((functions.create)(&mut handle))?;
            succeeded((functions.prefer)(&mut preference))?;
            succeeded((functions.set_preference)(preference, limit, from_ref(&bytes).cast(), 8))?;
        }
        Ok(Self { functions, handle, preference })
    }

    pub fn matmul(&self, gemm: &Gemm, dtype: Dtype) -> Result<Matmul<'_>> {
        use LayoutAttribute::*;
        let (ty, compute) = match dtype {
            Dtype::Bf16 => (Type::CUDA_R_16BF, Compute::CUBLAS_COMPUTE_32F),
            Dtype::F16 => (Type::CUDA_R_16F, Compute::CUBLAS_COMPUTE_32F),
            Dtype::Tf32 => (Type::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F_FAST_TF32),
            Dtype::F32 => (Type::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F),
        };
        let (Self { functions, .. }, mut count) = (self, 0);
        let mut made = Matmul {
            lt: self,
            description: null_mut(),
            layouts: [null_mut(); 3],
            algorithms: vec![],
        };
        let op = if gemm.transpose_a { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        let mut offers = Vec::<Offer>::with_capacity(OFFERS);
        // SAFETY: each call takes only what an earlier one made, each attribute has the size that
        // is given, and the heuristic writes `count` offers, of at most `OFFERS`.
        unsafe {
            succeeded((functions.describe)(&mut made.description, compute, Type::CUDA_R_32F))?;
            let transposition = Attribute::CUBLASLT_MATMUL_DESC_TRANSA;
            succeeded((functions.set)(made.description, transposition, from_ref(&op).cast(), 4))?;
            for (at, layout) in made.layouts.iter_mut().enumerate() {
                let [rows, columns] = gemm.stored()[at].map(|len| len as u64);
                succeeded((functions.lay_out)(layout, ty, rows, columns, gemm.leading[at].into()))?;
                let set = |attribute, value, bytes| {
                    succeeded((functions.set_layout)(*layout, attribute, value, bytes))
                };
                if gemm.batch > 1 {
                    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, from_ref(&gemm.batch).cast(), 4)?;
                    set(
                        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                        from_ref(&gemm.strides[at]).cast(),
                        8,
                    )?;
                }
            }
            let ([a, b, c], room) = (made.layouts, offers.as_mut_ptr());
            let Self { handle, preference, .. } = *self;
            let status = (functions.heuristic)(
                handle,
                made.description,
                a,
                b,
                c,
                c,
                preference,
                OFFERS as i32,
                room,
                &mut count,
            );
            if status != Status::CUBLAS_STATUS_NOT_SUPPORTED {
                succeeded(status)?;
                offers.set_len(count as usize);
            }
        }
        offers.retain(|offer| offer.state == Status::CUBLAS_STATUS_SUCCESS);
        made.algorithms = offers.iter().map(|offer| offer.algo).collect();
        Ok(made)
    }
}

impl Matmul<'_> {
    pub fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    /// # Safety
    ///
    /// The matrices are as they were described, and the workspace has [`WORKSPACE_BYTES`].
    pub unsafe fn call(
        &self,
        algorithm: usize,
        [a, b, c]: [Written; 3],
        workspace: Written,
        stream: Stream,
    ) -> Result<()> {
        let (Lt { functions, handle, .. }, [of_a, of_b, of_c]) = (self.lt, self.layouts);
        // SAFETY: the descriptions are live, and the caller vouches for the rest.
        #[rustfmt::skip]
        let status = unsafe {
            (functions.matmul)(
                *handle, self.description, ONE, a, of_a, b, of_b, ZERO, c, of_c, c, of_c,
                &self.algorithms[algorithm], workspace, WORKSPACE_BYTES, stream,
            )
        };
        succeeded(status)
    }
}

impl Drop for Matmul<'_> {
    fn drop(&mut self) {
        // SAFETY: each was made, and is not used again.
        unsafe {
            for layout in self.layouts.into_iter().filter(|layout| !layout.is_null()) {
                (self.lt.functions.destroy_layout)(layout);
            }
            if !self.description.is_null() {
                (self.lt.functions.destroy)(self.description);
            }
        }
    }
}
