//! OpenBLAS, loaded at run time.

use crate::Outcome;
use crate::product::Product;
use libloading::Library;
use std::ffi::{CStr, c_char, c_int};

const FILE: &str = if cfg!(windows) {
    "libopenblas.dll"
} else if cfg!(target_os = "macos") {
    "libopenblas.dylib"
} else {
    "libopenblas.so.0"
};

/// Its idle threads spin for 2 to this power of cycles, which is under a millisecond. That bridges
/// the calls of one sample, and ends before another side's turn.
const SPIN: &str = "20";

const ROW_MAJOR: c_int = 101;
const AS_STORED: c_int = 111;
const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    order: c_int, transpose_a: c_int, transpose_b: c_int, m: c_int, n: c_int, k: c_int,
    alpha: f32, a: *const f32, lda: c_int, b: *const f32, ldb: c_int,
    beta: f32, c: *mut f32, ldc: c_int,
);
#[rustfmt::skip]
type Sgemv = unsafe extern "C" fn(
    order: c_int, transpose: c_int, rows: c_int, columns: c_int,
    alpha: f32, a: *const f32, lda: c_int, x: *const f32, x_step: c_int,
    beta: f32, y: *mut f32, y_step: c_int,
);
type Text = unsafe extern "C" fn() -> *const c_char;

pub struct OpenBlas {
    /// Its version and options, and the processor whose kernels it chose.
    pub name: String,
    sgemm: Sgemm,
    sgemv: Sgemv,
    /// Keeps the functions loaded.
    _library: Library,
}

impl OpenBlas {
    /// # Safety
    ///
    /// It sets environment variables, so the process must have no other thread.
    pub unsafe fn load(threads: c_int) -> Outcome<Self> {
        // SAFETY: the caller has no other thread.
        unsafe {
            std::env::set_var("OPENBLAS_NUM_THREADS", threads.to_string());
            std::env::set_var("OPENBLAS_THREAD_TIMEOUT", SPIN);
            // These would hold it to another processor's kernels.
            std::env::remove_var("OPENBLAS_CORETYPE");
            std::env::remove_var("OPENBLAS_L2_SIZE");
        }
        // SAFETY: loading OpenBLAS only picks its kernels and starts its threads.
        let library = unsafe { Library::new(FILE) }.map_err(|error| {
            let reason = std::error::Error::source(&error).unwrap_or(&error);
            format!("it did not load: {reason}")
        })?;
        let text = |name: &str| -> Outcome<String> {
            // SAFETY: both functions take nothing, and return a static C string.
            Ok(unsafe { CStr::from_ptr(library.get::<Text>(name)?()) }.to_string_lossy().into())
        };
        let (config, core) = (text("openblas_get_config")?, text("openblas_get_corename")?);
        if config.contains("USE64BITINT") {
            return Err(format!("{FILE} takes 64-bit integers").into());
        }
        // SAFETY: these are the signatures in cblas.h, where integers have 32 bits.
        let (running, sgemm, sgemv) = unsafe {
            library.get::<unsafe extern "C" fn(c_int)>("openblas_set_num_threads")?(threads);
            let running =
                library.get::<unsafe extern "C" fn() -> c_int>("openblas_get_num_threads");
            (running?(), *library.get("cblas_sgemm")?, *library.get("cblas_sgemv")?)
        };
        if running != threads {
            return Err(format!("it runs {running} threads when asked for {threads}").into());
        }
        let config = config.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self { name: format!("{config} (kernels for {core})"), sgemm, sgemv, _library: library })
    }

    pub fn multiply(&self, product: Product<'_>) {
        let [m, n, k] = product.size.map(|size| size as c_int);
        let (lhs, rhs, out) =
            (product.lhs.as_ptr(), product.rhs.as_ptr(), product.out.as_mut_ptr());
        // A column-major matrix, read as row-major, is its own transpose.
        let ([rows, columns], for_sgemm, for_sgemv) = match product.rhs_col_major {
            true => ([n, k], TRANSPOSED, AS_STORED),
            false => ([k, n], AS_STORED, TRANSPOSED),
        };
        let Self { sgemm, sgemv, .. } = self;
        // SAFETY: `Product::new` checked that the buffers have these sizes.
        unsafe {
            match m {
                1 => sgemv(
                    ROW_MAJOR, for_sgemv, rows, columns, 1.0, rhs, columns, lhs, 1, 0.0, out, 1,
                ),
                _ => sgemm(
                    ROW_MAJOR, AS_STORED, for_sgemm, m, n, k, 1.0, lhs, k, rhs, columns, 0.0, out,
                    n,
                ),
            }
        }
    }
}
