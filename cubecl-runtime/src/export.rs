//! A client that generates code and runs nothing, for programs that launch kernels themselves.

use crate::client::Target;
use crate::queue::{At, Compiler, Download, Queue};
use crate::{Client, DeviceClass, DeviceInfo, DeviceKind, Error};
use cubecl_ir::{Capabilities, Elem, Kernel, MatrixShape, PlaneWidths, Space};

/// A kernel's code, and all that one launch of it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Export {
    /// The Rust function's name.
    pub name: String,
    /// The function's name in the code.
    pub entry_point: String,
    /// UTF-8 text, or SPIR-V's words in little-endian order.
    pub code: Vec<u8>,
    /// The cubes to dispatch.
    pub cube_count: [u32; 3],
    /// The block to launch on CUDA. A shader states its own.
    pub cube_dim: [u32; 3],
    /// The dynamic shared memory to ask for on CUDA. A shader declares its own.
    pub shared_bytes: u32,
    /// The subgroup size that a Vulkan pipeline must require, with full subgroups, if it must.
    pub plane_width: Option<u32>,
    /// On CUDA, the first arguments. In a shader, the storage buffers of set or group 0, from binding
    /// 0. They are those of the Rust arguments in order, then `prints` and `faults` if it has them.
    pub buffers: Vec<ExportedBuffer>,
    /// On CUDA, the arguments after the buffers.
    pub tensor_maps: Vec<ExportedTensorMap>,
    /// This launch's parameter words. On CUDA they are the last argument, as one struct.
    pub params: Vec<u32>,
    /// The binding of the buffer that holds the words: a storage buffer in SPIR-V, and a uniform one
    /// in WGSL. Without one, SPIR-V takes them as push constants.
    pub params_binding: Option<u32>,
}

/// A buffer that an [`Export`] uses. Its start and its size are multiples of 16 bytes, and it is not empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportedBuffer {
    /// The Rust parameter's name, with the fields' if it is in a struct, as in `lhs.tensor`.
    pub name: Option<String>,
    /// The same in every launch that uses this buffer. Buffers are numbered as they are made:
    /// `faults` is 0, and the first that `work` makes is 1. The library makes its own workspaces.
    pub id: usize,
    /// Its size, rounded up to a positive multiple of 16.
    pub bytes: u64,
    /// Whether the kernel may write to it. If so, it may not be bound twice.
    pub writable: bool,
}

/// The arguments of `cuTensorMapEncodeTiled` for one map. Axes are innermost first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportedTensorMap {
    /// The position of its buffer.
    pub buffer: usize,
    /// The elements' type.
    pub elem: Elem,
    /// The box.
    pub tile: Vec<u32>,
    /// The swizzle's span in bytes, or 0.
    pub swizzle: u32,
    /// The position in the parameter words of 64-bit numbers: the offset in bytes, and then each
    /// axis's length and its stride in bytes.
    pub first_word: usize,
}

impl Export {
    /// What is the same for every target, of a kernel in legal form.
    #[doc(hidden)]
    pub fn new(kernel: &Kernel, code: Vec<u8>) -> Self {
        let mut buffers = Vec::from_iter(kernel.memories.iter().filter_map(|memory| {
            let Space::Global { binding, writable } = memory.space else { return None };
            Some((binding, ExportedBuffer { name: memory.path(), id: 0, bytes: 0, writable }))
        }));
        buffers.sort_by_key(|&(binding, _)| binding);
        let tensor_maps = kernel.tensor_maps.iter().map(|map| ExportedTensorMap {
            buffer: map.binding as usize,
            elem: map.elem,
            tile: map.tile.to_vec(),
            swizzle: map.swizzle,
            first_word: map.first_word as usize,
        });
        Self {
            name: kernel.name.clone(),
            entry_point: kernel.entry_point(),
            code,
            cube_count: [0; 3],
            cube_dim: kernel.cube_dim,
            shared_bytes: 0,
            plane_width: None,
            buffers: buffers.into_iter().map(|(_, buffer)| buffer).collect(),
            tensor_maps: tensor_maps.collect(),
            params: vec![0; kernel.param_words as usize],
            params_binding: None,
        }
    }
}

impl Client {
    /// Whether a kernel may rely on the ranges of its arguments. Exported code may be given others.
    #[doc(hidden)]
    pub fn guards_assumptions(&self) -> bool {
        self.device.state().guards_assumptions
    }

    /// Makes an export's code what a launch would compile, so that it can be measured.
    #[doc(hidden)]
    pub fn export_as_launched(&self) {
        self.device.state().guards_assumptions = true;
    }
}

/// What `generate` makes of each launch of `work`, on a GPU with these capabilities.
pub fn export(
    kind: DeviceKind,
    mut capabilities: Capabilities,
    generate: impl Fn(&Kernel) -> Result<Export, Error> + Send + Sync + 'static,
    work: impl FnOnce(&Client) -> Result<(), Error>,
) -> Result<Vec<Export>, Error> {
    check_limits(&capabilities)?;
    // They may be a device's of another kind.
    capabilities.embeds_tables &= kind == DeviceKind::Cuda;
    let info = DeviceInfo::new(kind, 0, "export".into(), DeviceClass::DiscreteGpu, String::new());
    let (generator, launches) = (Generator(generate), Launches::default());
    let client = Client::from_backend(info, capabilities.clone(), generator, launches)?;
    // `CUBECL_DISABLE` is for this machine's devices.
    let client = Client { target: Target::without(capabilities, "")?, ..client };
    // Reused memory would give two buffers one number.
    client.device.state().pools = false;
    client.device.state().runs = false;
    client.device.state().guards_assumptions = false;
    work(&client)?;
    client.with_queue(|launches: &mut Launches| Ok(std::mem::take(&mut launches.exports)))
}

/// A program may have set them by hand, and launches and plans divide by them.
fn check_limits(device: &Capabilities) -> Result<(), Error> {
    let refuse = |what| Err(Error::InvalidArgument(format!("no device has {what}")));
    let counts: [(_, &[u32]); _] = [
        ("max_cube_count", &device.max_cube_count),
        ("max_cube_dim", &device.max_cube_dim),
        ("max_units", &[device.max_units]),
        ("max_cluster", &[device.max_cluster]),
        ("registers", &[device.registers, device.registers_with_planes]),
        ("multiprocessor_registers", &[device.multiprocessor_registers]),
        ("multiprocessors", device.multiprocessors.as_slice()),
    ];
    if let Some((name, _)) = counts.iter().find(|(_, counts)| counts.contains(&0)) {
        return refuse(format!("a zero in `{name}`"));
    }
    if let Some(PlaneWidths { min, max, .. }) = device.planes
        && !(min.is_power_of_two() && max.is_power_of_two() && min <= max && max <= 128)
    {
        return refuse(format!("planes of {min} to {max}: they are powers of two from 1 to 128"));
    }
    let is_sized = |matrix: &&MatrixShape| matrix.shape.iter().all(|side| (1..=256).contains(side));
    match device.matrices.iter().find(|matrix| !is_sized(matrix)) {
        Some(matrix) => refuse(format!("the matrix product {matrix}: each side is from 1 to 256")),
        None => Ok(()),
    }
}

struct Generator<F>(F);

impl<F: Fn(&Kernel) -> Result<Export, Error> + Send + Sync + 'static> Compiler for Generator<F> {
    type Program = Export;

    fn compile(&self, kernel: &Kernel) -> Result<Export, Error> {
        self.0(kernel)
    }
}

#[derive(Default)]
struct Launches {
    exports: Vec<Export>,
    buffers: usize,
}

struct Memory {
    id: usize,
    bytes: u64,
}

impl Queue for Launches {
    type Program = Export;
    type Memory = Memory;
    type Graph = ();

    fn allocate(&mut self, bytes: u64) -> Result<Memory, Error> {
        self.buffers += 1;
        Ok(Memory { id: self.buffers - 1, bytes })
    }

    fn free(&mut self, _: Memory) {}

    fn clear(&mut self, _: &Memory, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn write(&mut self, _: At<Memory>, _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn copy(&mut self, _: At<Memory>, _: At<Memory>, _: u64) -> Result<(), Error> {
        Err(Error::InvalidArgument("a copy is not a kernel, and cannot be exported".into()))
    }

    fn launch(
        &mut self,
        program: &Export,
        cube_count: [u32; 3],
        memories: &[&Memory],
        params: &[u32],
    ) -> Result<(), Error> {
        let mut launch = Export { cube_count, ..program.clone() };
        launch.params[..params.len()].copy_from_slice(params);
        for (buffer, memory) in launch.buffers.iter_mut().zip(memories) {
            (buffer.id, buffer.bytes) = (memory.id, memory.bytes);
        }
        self.exports.push(launch);
        Ok(())
    }

    fn download(&mut self, _: &[(At<Memory>, u64)]) -> Result<Box<dyn Download>, Error> {
        Err(Error::InvalidArgument("an export runs nothing, so it cannot read or wait".into()))
    }
}
