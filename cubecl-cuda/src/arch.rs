//! What each generation of chip can do.

use cubecl_ir::{Capabilities, Elem, MatrixShape, PlaneWidths};
use std::fmt;

/// Units in a warp.
pub(crate) const PLANE_WIDTH: u32 = 32;

/// A compute capability, as NVRTC numbers it: 86 for 8.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arch(pub u32);

impl Arch {
    /// The oldest that is supported.
    pub(crate) const TURING: Self = Self(75);
    pub(crate) const AMPERE: Self = Self(80);
    pub(crate) const ADA: Self = Self(89);
    pub(crate) const HOPPER: Self = Self(90);
    pub(crate) const BLACKWELL: Self = Self(100);

    pub(crate) fn has_bf16(self) -> bool {
        self >= Self::AMPERE
    }

    /// Whether one instruction rounds two `f32`s to a word of 16-bit floats.
    pub(crate) fn converts_pairs(self) -> bool {
        self >= Self::AMPERE
    }

    pub(crate) fn is_blackwell(self) -> bool {
        (Self::BLACKWELL..Self(130)).contains(&self)
    }

    /// The products that the tensor cores compute.
    pub(crate) fn matrices(self) -> Vec<MatrixShape> {
        use Elem::*;
        const PRODUCTS: [(Arch, Elem, Elem, [u32; 3]); 11] = [
            (Arch::TURING, F16, F32, [16, 16, 16]),
            (Arch::TURING, F16, F32, [16, 8, 16]),
            (Arch::TURING, F16, F16, [16, 16, 16]),
            (Arch::TURING, F16, F16, [16, 8, 16]),
            (Arch::AMPERE, BF16, F32, [16, 16, 16]),
            (Arch::AMPERE, BF16, F32, [16, 8, 16]),
            (Arch::AMPERE, TF32, F32, [16, 16, 8]),
            (Arch::TURING, I8, I32, [16, 16, 32]),
            (Arch::TURING, U8, I32, [16, 16, 32]),
            (Arch::ADA, E4M3, F32, [16, 16, 32]),
            (Arch::ADA, E5M2, F32, [16, 16, 32]),
        ];
        let offered = PRODUCTS.into_iter().filter(|&(since, ..)| self >= since);
        offered
            .map(|(_, input, accumulator, shape)| MatrixShape::new(input, accumulator, shape))
            .collect()
    }

    /// How much of A the largest `mma.sync` takes, in blocks of 8 rows by 16 bytes: down, and across.
    pub(crate) fn mma_blocks(self, input: Elem) -> (u32, u32) {
        match input {
            _ if self >= Self::AMPERE => (2, 2),
            Elem::F16 => (2, 1),
            _ => (1, 1),
        }
    }

    /// What every chip of this architecture does. The driver has the last word on limits, and on
    /// the multiprocessors, which here are those of the best-known chip.
    pub(crate) fn capabilities(self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        let types = Elem::VALUES.iter().copied();
        capabilities.types = types.filter(|elem| !elem.is_fp8() || self >= Self::ADA).collect();
        capabilities.types.set(Elem::BF16, self.has_bf16());
        capabilities.atomics = [Elem::I32, Elem::U32, Elem::I64, Elem::U64].into_iter().collect();
        capabilities.float_atomics = true;
        (capabilities.fences, capabilities.sequential_consistency) = (true, true);
        (capabilities.dp4a, capabilities.inline_ptx) = (true, true);
        capabilities.math_library = true;
        capabilities.mixed_widths = true;
        capabilities.embeds_tables = true;
        capabilities.planes = Some(PlaneWidths::new(PLANE_WIDTH, PLANE_WIDTH));
        capabilities.full_planes = true;
        capabilities.matrices = self.matrices();
        capabilities.any_float_accumulator = true;
        capabilities.fragment_layouts = true;
        capabilities.async_copies = self >= Self::AMPERE;
        capabilities.swizzles = true;
        capabilities.barrier_votes = true;
        capabilities.bounds_nans = true;
        capabilities.barriers = self >= Self::HOPPER;
        capabilities.tensor_maps = self >= Self::HOPPER;
        capabilities.warpgroups = self == Self::HOPPER;
        // The most that every chip with clusters allows.
        capabilities.max_cluster = if self >= Self::HOPPER { 8 } else { 1 };
        (capabilities.registers, capabilities.registers_with_planes) = (255, 255);
        capabilities.multiprocessor_registers = 64 << 10;
        // Those of a T4, an A100, an RTX 3090, an RTX 4090, an H100, a B200 and an RTX 5090.
        capabilities.multiprocessors = Some(match self.0 {
            ..80 => 40,
            80..86 => 108,
            86..89 => 82,
            89 => 128,
            90..100 => 132,
            100..120 => 148,
            _ => 170,
        });
        capabilities.max_shared_bytes = match self.0 {
            75 => 64 << 10,
            80 | 87 => 163 << 10,
            90 | 100 => 227 << 10,
            _ => 99 << 10,
        };
        capabilities.max_units = 1024;
        capabilities.max_cube_dim = [1024, 1024, 64];
        capabilities.max_cube_count = [i32::MAX as u32, 65_535, 65_535];
        // Their pointers take half of the bytes that a launch passes.
        capabilities.max_bindings = 256;
        capabilities.max_binding_bytes = u64::MAX;
        capabilities
    }
}

/// The name of the instruction set. Hopper's own instructions are only in `sm_90a`.
impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.0, if *self == Self::HOPPER { "a" } else { "" })
    }
}
