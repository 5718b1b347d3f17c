//! What a device can do, as plain data.

use crate::{Elem, ElemSet};
use std::fmt;

/// What a device does natively, and its limits. The compiler emulates or refuses the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The types that the device holds in registers and in every kind of memory.
    pub types: ElemSet,
    /// The integer types with atomics in global and shared memory.
    pub atomics: ElemSet,
    /// Whether `f32` has atomic loads, stores, swaps and additions in both.
    pub float_atomics: bool,
    /// Whether there are fences, and so atomics with other orderings than `Relaxed`.
    pub fences: bool,
    /// Whether `SeqCst` is among those orderings.
    pub sequential_consistency: bool,
    /// Whether `dp4a` is one operation. Elsewhere it is emulated.
    pub dp4a: bool,
    /// Whether a kernel may hold PTX.
    pub inline_ptx: bool,
    /// Whether every float function exists, for `f32` and `f64`, with C's special cases.
    pub math_library: bool,
    /// Whether one memory can be accessed at several widths, of up to 16 bytes.
    pub mixed_widths: bool,
    /// The widths that a plane may have, if there are plane operations.
    pub planes: Option<PlaneWidths>,
    /// Whether every plane is full, and holds consecutive units, in a cube whose units are a
    /// multiple of the widest.
    pub full_planes: bool,
    /// The matrix products that the device's tensor cores compute.
    pub matrices: Vec<MatrixShape>,
    /// Whether an accumulator may hold `f16`, `bf16` or `f32` even if no matrix product has that type.
    pub any_float_accumulator: bool,
    /// Whether each unit holds the elements of a matrix that `mma.sync` gives it. Elsewhere a kernel
    /// learns which it has as it runs.
    pub fragment_layouts: bool,
    /// Whether an accumulator can be converted to an operand, without passing through memory.
    pub matrix_conversions: bool,
    /// Whether an accumulator's rows can be reduced, without passing through memory.
    pub matrix_reductions: bool,
    /// Whether the device tells a running kernel each element's row and column. Otherwise, and without
    /// `fragment_layouts`, the kernel loads them from shared memory.
    pub matrix_positions: bool,
    /// Whether a copy to shared memory runs beside its unit. Elsewhere it is emulated.
    pub async_copies: bool,
    /// Whether shared memory can be swizzled. Elsewhere a swizzle is ignored.
    pub swizzles: bool,
    /// Whether there are mbarriers: barriers in shared memory, with separate arrival and waiting.
    pub barriers: bool,
    /// Whether TMA moves tiles through tensor maps.
    pub tensor_maps: bool,
    /// Whether warpgroups multiply from shared memory, with `wgmma`, and trade registers.
    pub warpgroups: bool,
    /// Cubes in one cluster: 1 if there are no clusters.
    pub max_cluster: u32,
    /// How many multiprocessors a GPU spreads cubes over: NVIDIA's SMs, AMD's compute units,
    /// Intel's Xe-cores or Apple's cores. If the driver does not say, it is typical of the maker.
    /// On `native`, it is the threads.
    pub multiprocessors: Option<u32>,
    /// The 32-bit registers that one unit can have before it spills.
    pub registers: u32,
    /// The same, in a kernel that uses planes. Intel's run others on narrower planes, with more.
    pub registers_with_planes: u32,
    /// The 32-bit registers that the units on one multiprocessor share.
    pub multiprocessor_registers: u32,
    /// What is quick and what is slow, which changes no result.
    pub costs: Costs,
    /// Bytes of shared memory for one cube.
    pub max_shared_bytes: u32,
    /// Bytes in all of one unit's own arrays, but for constant tables and those that are indexed by
    /// constants alone.
    pub max_local_bytes: u32,
    /// Units in one cube.
    pub max_units: u32,
    /// Units in one cube, along each axis.
    pub max_cube_dim: [u32; 3],
    /// Cubes in one dispatch, along each axis. A larger grid is run in pieces.
    pub max_cube_count: [u32; 3],
    /// Buffers in one launch.
    pub max_bindings: u32,
    /// Bytes in a buffer, however much memory is free.
    pub max_buffer_bytes: u64,
    /// Bytes in a buffer that a kernel uses, unless there are device addresses.
    pub max_binding_bytes: u64,
    /// Whether a kernel reaches a buffer past that limit by its address.
    pub device_addresses: bool,
    /// Whether the device stops a launch at its first fault, and says which unit that was.
    pub traps: bool,
    /// Whether it checks every access as it runs. Its times are then those of its checks, and it finds
    /// more in fresh memory of the exact size.
    #[doc(hidden)]
    pub is_checker: bool,
    /// Whether eight 16-bit scalars can be one item of a buffer or of shared memory.
    #[doc(hidden)]
    pub packs_halves: bool,
    /// Whether an access takes a mask, and so keeps its guard.
    #[doc(hidden)]
    pub masked_accesses: bool,
    /// Whether the maths library takes one unit's number at a time. The `f32` functions are then
    /// built from arithmetic, which a whole plane does at once.
    #[doc(hidden)]
    pub scalar_maths: bool,
    /// Whether a barrier can take a vote as it waits, so that a cube can [stop](crate::Step::Stop).
    #[doc(hidden)]
    pub barrier_votes: bool,
    /// Whether a constant table can be part of the generated code.
    #[doc(hidden)]
    pub embeds_tables: bool,
    /// Whether a constant table can be one more binding, which the runtime fills.
    #[doc(hidden)]
    pub binds_tables: bool,
    /// Whether the driver is SwiftShader, whose loops need care.
    #[doc(hidden)]
    pub fragile_loops: bool,
    /// Whether the driver is a lavapipe that ends loops early.
    #[doc(hidden)]
    pub capped_loops: bool,
    /// The float operations that the driver gets wrong if it knows an operand to be zero.
    #[doc(hidden)]
    pub folds_zeros: &'static [crate::BinaryOp],
    /// Whether the compiler is NVIDIA's, which decides a comparison by a float's range, even for a NaN.
    #[doc(hidden)]
    pub bounds_nans: bool,
    /// Whether it is also their compiler of shaders, which gets more idioms wrong.
    #[doc(hidden)]
    pub fragile_idioms: bool,
    /// How deep branches and loops may nest in legal form.
    #[doc(hidden)]
    pub max_nesting: usize,
}

/// What a library chooses its plans by. The defaults are a GPU's, and all are false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Costs {
    /// Whether shared memory is as slow as a buffer, since the same caches serve both. Staging an
    /// operand then gains nothing, and a shuffle is cheaper than a load.
    pub shared_memory_is_cached: bool,
    /// Whether matrix products are ordinary arithmetic, and slower than asking for that.
    pub emulated_tensor_cores: bool,
    /// Whether a few threads run the cubes one after another, so that a few cubes fill the device.
    pub serial_cubes: bool,
    /// Whether the driver takes seconds over a kernel that unrolls a few hundred loads or stores.
    pub slow_compiler: bool,
    /// Whether a plane is one SIMD register. It loads fastest when its units take consecutive scalars,
    /// so a `Vector` gains nothing, and what they all share takes no vector register.
    pub simd_planes: bool,
    /// Whether the driver overlaps an emulated copy with other work, so that a pipeline of copies feeds
    /// tensor cores better than loading ahead through registers.
    pub overlaps_copies: bool,
}

impl Costs {
    /// Those of a driver that compiles kernels for the host's processor.
    pub const PROCESSOR: Self = Self {
        shared_memory_is_cached: true,
        emulated_tensor_cores: true,
        serial_cubes: true,
        slow_compiler: true,
        simd_planes: false,
        overlaps_copies: false,
    };
}

/// The range of powers of two from which the device picks a kernel's plane width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlaneWidths {
    /// The narrowest.
    pub min: u32,
    /// The widest.
    pub max: u32,
}

impl PlaneWidths {
    /// The widths from `min` to `max`.
    pub const fn new(min: u32, max: u32) -> Self {
        Self { min, max }
    }

    /// The width, if there is only one.
    pub fn fixed(self) -> Option<u32> {
        (self.min == self.max).then_some(self.min)
    }
}

/// A product `m×k · k×n + m×n` that one plane computes on tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MatrixShape {
    /// The type of both operands.
    pub input: Elem,
    /// The type of the accumulator.
    pub accumulator: Elem,
    /// `[m, n, k]`.
    pub shape: [u32; 3],
}

impl MatrixShape {
    /// The product of `input`s, summed in `accumulator`, whose `shape` is `[m, n, k]`.
    pub const fn new(input: Elem, accumulator: Elem, shape: [u32; 3]) -> Self {
        Self { input, accumulator, shape }
    }
}

impl fmt::Display for MatrixShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.shape;
        write!(f, "{m}x{n}x{k} {} to {}", self.input, self.accumulator)
    }
}

/// A name that [`Capabilities::remove`] does not know.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{0}` is not a capability; they are {known}", known = Capabilities::OPTIONAL.join(", "))]
pub struct UnknownCapability(String);

/// What every device has: WebGPU's minimum.
impl Default for Capabilities {
    fn default() -> Self {
        Self {
            types: [Elem::Bool, Elem::I32, Elem::U32, Elem::F32].into_iter().collect(),
            atomics: [Elem::I32, Elem::U32].into_iter().collect(),
            float_atomics: false,
            fences: false,
            sequential_consistency: false,
            dp4a: false,
            inline_ptx: false,
            math_library: false,
            mixed_widths: false,
            planes: None,
            full_planes: false,
            matrices: Vec::new(),
            any_float_accumulator: false,
            fragment_layouts: false,
            matrix_conversions: false,
            matrix_reductions: false,
            matrix_positions: false,
            async_copies: false,
            swizzles: false,
            barriers: false,
            tensor_maps: false,
            warpgroups: false,
            max_cluster: 1,
            multiprocessors: None,
            registers: 128,
            registers_with_planes: 128,
            multiprocessor_registers: 32 << 10,
            costs: Costs::default(),
            max_shared_bytes: 16 << 10,
            max_local_bytes: 512 << 10,
            max_units: 256,
            max_cube_dim: [256, 256, 64],
            max_cube_count: [65_535; 3],
            max_bindings: 8,
            max_buffer_bytes: u64::MAX,
            max_binding_bytes: 128 << 20,
            device_addresses: false,
            traps: false,
            is_checker: false,
            packs_halves: false,
            masked_accesses: false,
            scalar_maths: false,
            barrier_votes: false,
            embeds_tables: false,
            binds_tables: false,
            fragile_loops: false,
            capped_loops: false,
            folds_zeros: &[],
            bounds_nans: false,
            fragile_idioms: false,
            max_nesting: crate::MAX_DEPTH,
        }
    }
}

impl Capabilities {
    /// The names that `Client::without` and `CUBECL_DISABLE` take, besides `all`. `_` does for `-`.
    pub const OPTIONAL: &[&str] = &[
        "int8",
        "int16",
        "int64",
        "f16",
        "bf16",
        "fp8",
        "f64",
        "float-atomics",
        "fences",
        "dp4a",
        "inline-ptx",
        "math-library",
        "mixed-widths",
        "planes",
        "matrices",
        "fragment-layouts",
        "matrix-conversions",
        "matrix-reductions",
        "matrix-positions",
        "async-copies",
        "swizzles",
        "barriers",
        "tensor-maps",
        "warpgroups",
        "clusters",
        "device-addresses",
        "traps",
    ];

    /// Takes a capability away, with those that depend on it.
    #[doc(hidden)]
    pub fn remove(&mut self, name: &str) -> Result<(), UnknownCapability> {
        match &*name.replace('_', "-") {
            "int8" => {
                // Without a byte to be bitcast to, a float's bits would not all survive.
                self.remove("fp8")?;
                self.remove_types(&[Elem::I8, Elem::U8]);
            }
            "int16" => {
                // An emulated bf16 matrix lives in u16 memory.
                let native = self.types.contains(Elem::BF16);
                self.matrices.retain(|matrix| native || matrix.input != Elem::BF16);
                self.remove_types(&[Elem::I16, Elem::U16]);
            }
            "int64" => {
                self.remove("barriers")?;
                self.remove_types(&[Elem::I64, Elem::U64]);
            }
            "f16" => self.remove_types(&[Elem::F16]),
            "bf16" => self.remove_types(&[Elem::BF16]),
            "fp8" => self.remove_types(&[Elem::E4M3, Elem::E5M2]),
            "f64" => self.remove_types(&[Elem::F64]),
            "float-atomics" => self.float_atomics = false,
            "fences" => (self.fences, self.sequential_consistency) = (false, false),
            "dp4a" => self.dp4a = false,
            "inline-ptx" => self.inline_ptx = false,
            "math-library" => self.math_library = false,
            "mixed-widths" => self.mixed_widths = false,
            "planes" => (self.planes, self.matrices, self.warpgroups) = (None, Vec::new(), false),
            "matrices" => (self.matrices, self.warpgroups) = (Vec::new(), false),
            "fragment-layouts" => (self.fragment_layouts, self.warpgroups) = (false, false),
            "matrix-conversions" => self.matrix_conversions = false,
            "matrix-reductions" => self.matrix_reductions = false,
            "matrix-positions" => self.matrix_positions = false,
            "async-copies" => self.async_copies = false,
            "swizzles" => (self.swizzles, self.warpgroups) = (false, false),
            "barriers" => (self.barriers, self.tensor_maps) = (false, false),
            "tensor-maps" => self.tensor_maps = false,
            "warpgroups" => self.warpgroups = false,
            "clusters" => self.max_cluster = 1,
            "device-addresses" => self.device_addresses = false,
            "traps" => {
                // After a fault, only a trap or a vote ends the waits at an mbarrier.
                if !self.barrier_votes {
                    self.remove("barriers")?;
                    self.warpgroups = false;
                }
                self.traps = false;
            }
            "all" => Self::OPTIONAL.iter().try_for_each(|name| self.remove(name))?,
            _ => return Err(UnknownCapability(name.into())),
        }
        Ok(())
    }

    /// The registers that each unit can have in a cube of `units`, which must fit on one
    /// multiprocessor.
    pub fn registers_in_cube(&self, units: u32, uses_planes: bool) -> u32 {
        let most = if uses_planes { self.registers_with_planes } else { self.registers };
        most.min(self.multiprocessor_registers / units.max(1))
    }

    /// The most scalars in one access to `memory`.
    pub(crate) fn most_lanes(&self, memory: &crate::Memory) -> u32 {
        let (size, is_local) = (memory.elem.size(), matches!(memory.space, crate::Space::Local(_)));
        let is_packed = self.packs_halves && size == 2 && !is_local;
        (16 / size as u32).min(if self.mixed_widths || is_packed { 16 } else { 4 })
    }

    /// Whether the device has `elem` itself, without emulation.
    pub fn has_type(&self, elem: Elem) -> bool {
        matches!(elem, Elem::Bool | Elem::I32 | Elem::U32 | Elem::F32) || self.types.contains(elem)
    }

    fn remove_types(&mut self, elems: &[Elem]) {
        for &elem in elems {
            self.types.set(elem, false);
            self.atomics.set(elem, false);
            self.matrices.retain(|matrix| matrix.input != elem && matrix.accumulator != elem);
        }
    }
}
