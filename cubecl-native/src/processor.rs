//! The host's instruction set, and the device that it makes.

use cubecl_ir::{Capabilities, Elem, MatrixShape, PlaneWidths};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InstructionSet {
    Avx512,
    Avx2,
    Neon,
    /// What the compiler assumes of every processor of the architecture.
    Baseline,
}

use InstructionSet::*;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Processor {
    set: InstructionSet,
    pub lanes: u32,
}

/// Declares the features that each set's code may use, so that the flags are the ones that were detected.
macro_rules! x86_features {
    ($($flags:ident $detected:ident: $($flag:literal $feature:tt),*;)*) => {$(
        const $flags: &[&str] = &[$($flag),*];

        fn $detected() -> bool {
            #[cfg(target_arch = "x86_64")]
            return $(std::is_x86_feature_detected!($feature))&&*;
            #[cfg(not(target_arch = "x86_64"))]
            false
        }
    )*};
}

x86_features! {
    AVX2_FLAGS has_avx2: "-mavx2" "avx2", "-mfma" "fma", "-mf16c" "f16c", "-mbmi" "bmi1",
        "-mbmi2" "bmi2", "-mlzcnt" "lzcnt", "-mpopcnt" "popcnt";
    AVX512_FLAGS has_avx512: "-mavx512f" "avx512f", "-mavx512bw" "avx512bw", "-mavx512dq" "avx512dq",
        "-mavx512vl" "avx512vl";
}

impl Processor {
    /// The host, with planes of so many `lanes`, or else as wide as its registers.
    pub(crate) fn of_host(lanes: Option<u32>) -> Self {
        let (set, widest) = match has_avx2() {
            true if has_avx512() && lanes.is_none_or(|lanes| lanes == 16) => (Avx512, 16),
            true => (Avx2, 8),
            false if cfg!(target_arch = "aarch64") => (Neon, 4),
            false => (Baseline, 4),
        };
        Self { set, lanes: lanes.unwrap_or(widest) }
    }

    /// They name every feature that the code may use, and so key the cache. `-march=native` would not.
    pub(crate) fn flags(self) -> Vec<&'static str> {
        match self.set {
            // The generic tuning of older compilers splits each unaligned access in two.
            Avx512 => {
                [AVX2_FLAGS, AVX512_FLAGS, &["-mtune=skylake-avx512", "-mprefer-vector-width=512"]]
                    .concat()
            }
            Avx2 => [AVX2_FLAGS, &["-mtune=haswell"]].concat(),
            Neon | Baseline => Vec::new(),
        }
    }

    pub(crate) fn capabilities(self, threads: u32) -> Capabilities {
        use Elem::*;
        let mut device = Capabilities::default();
        // Emulating `bf16` takes only a shift, and no processor converts 8-bit floats.
        device.types =
            Elem::VALUES.iter().copied().filter(|&elem| elem != BF16 && !elem.is_fp8()).collect();
        device.atomics = [I32, U32, I64, U64].into_iter().collect();
        (device.float_atomics, device.mixed_widths, device.masked_accesses) = (true, true, true);
        (device.math_library, device.scalar_maths, device.traps) = (true, true, true);
        (device.fences, device.sequential_consistency) = (true, true);
        (device.planes, device.full_planes) =
            (Some(PlaneWidths::new(self.lanes, self.lanes)), true);
        let products = [
            (F16, F16, 16),
            (F16, F32, 16),
            (BF16, F32, 16),
            (TF32, F32, 8),
            (I8, I32, 16),
            (U8, I32, 16),
        ];
        device.matrices =
            products.map(|(input, sum, k)| MatrixShape::new(input, sum, [16, 16, k])).into();
        device.any_float_accumulator = true;
        device.multiprocessors = Some(threads);
        // A unit has one lane of each register, and only one plane is in the registers at a time.
        device.registers = if matches!(self.set, Avx512 | Neon) { 32 } else { 16 };
        device.registers_with_planes = device.registers;
        device.multiprocessor_registers = 64 << 10;
        device.costs = cubecl_ir::Costs::PROCESSOR;
        device.costs.simd_planes = true;
        (device.max_shared_bytes, device.max_units) = (4 << 20, 1024);
        (device.max_cube_dim, device.max_cube_count) = ([1024; 3], [u32::MAX >> 1, 65_535, 65_535]);
        device.max_bindings = 256;
        (device.max_buffer_bytes, device.max_binding_bytes) = (physical_bytes(), u64::MAX);
        device
    }
}

/// The system may grant more, and then end the process when it is touched.
fn physical_bytes() -> u64 {
    #[cfg(unix)]
    // SAFETY: `sysconf` has no preconditions.
    let sizes =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    #[cfg(not(unix))]
    let sizes = [-1; 2];
    sizes
        .into_iter()
        .fold(1, |bytes, size| bytes.saturating_mul(size.try_into().unwrap_or(u64::MAX)))
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = match self.set {
            Avx512 => " with AVX-512",
            Avx2 => " with AVX2",
            Neon => " with NEON",
            Baseline => "",
        };
        write!(f, "{} processor{set}", std::env::consts::ARCH)
    }
}
