//! Launches, and the tensor maps that they take.

use std::sync::Arc;

use super::state::{Driver, Node, with_context};
use super::{Handle, Out, Status, array, put};
use crate::fault::{Result, bail, ensure, fault};
use crate::{Launch, TensorMap};

/// A `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

impl LaunchConfig {
    pub(super) fn plain(
        grid: [u32; 3],
        block: [u32; 3],
        dynamic_shared: u32,
        stream: Handle,
    ) -> Self {
        Self {
            grid,
            block,
            dynamic_shared,
            stream,
            attributes: std::ptr::null(),
            attribute_count: 0,
        }
    }

    /// # Safety
    /// There are as many attributes as it says.
    unsafe fn launch(&self) -> Result<Launch> {
        let mut launch =
            Launch { dynamic_shared: self.dynamic_shared, ..Launch::new(self.grid, self.block) };
        // SAFETY: the caller vouches for the array.
        for attribute in unsafe { array(self.attributes, self.attribute_count as usize) }? {
            // SAFETY: each attribute below reads only the integers that its value has.
            let word = |at: usize| unsafe { attribute.value[at].assume_init() };
            match attribute.id {
                LaunchAttribute::IGNORE => {}
                LaunchAttribute::CLUSTER_DIMENSION => launch.cluster = Some([0, 1, 2].map(word)),
                LaunchAttribute::DEPENDENT => launch.is_dependent = word(0) != 0,
                other => bail!(Unsupported, "launch attribute {other} is not simulated"),
            }
        }
        Ok(launch)
    }
}

/// A `CUlaunchAttribute`. Only the part of the value that `id` calls for is initialised.
#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: u32,
    pub padding: std::mem::MaybeUninit<u32>,
    pub value: [std::mem::MaybeUninit<u32>; 16],
}

impl LaunchAttribute {
    pub const IGNORE: u32 = 0;
    pub const CLUSTER_DIMENSION: u32 = 4;
    pub const DEPENDENT: u32 = 6;
}

/// # Safety
/// The attributes are as `config` says, and `arguments` has a pointer to each parameter's value.
pub(super) unsafe fn prepare(
    driver: &mut Driver,
    config: &LaunchConfig,
    is_dependent: bool,
    handle: Handle,
    arguments: *const *const u8,
) -> Result<Node> {
    let function = driver.functions.get(handle)?;
    let kernel = driver.modules.get(function.module)?.kernel(&function.name)?;
    // SAFETY: the caller vouches for the attributes.
    let launch = unsafe { config.launch() }?;
    let (max_dynamic_shared, is_dependent) =
        (function.max_dynamic_shared, is_dependent || launch.is_dependent);
    let launch = Launch { max_dynamic_shared, is_dependent, ..launch };
    // SAFETY: there is a pointer for each parameter.
    let pointers = unsafe { array(arguments, kernel.parameters.len()) }?;
    let values = pointers.iter().zip(&kernel.parameters).map(|(&pointer, parameter)| {
        // SAFETY: each points at a value of its parameter's size.
        unsafe { array(pointer, parameter.len()) }.map(<[u8]>::to_vec)
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(move |driver| {
        let function = driver.functions.get(handle)?;
        let kernel = driver.modules.get(function.module)?.kernel(&function.name)?;
        driver.device.launch(kernel, &launch, &Vec::from_iter(values.iter().map(Vec::as_slice)))
    }))
}

/// It takes each block to fill a multiprocessor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuOccupancyMaxActiveClusters(
    clusters: Out<u32>,
    function: Handle,
    config: Option<&LaunchConfig>,
) -> Status {
    /// The multiprocessors in each of an H100's GPCs. They differ from card to card.
    const GPCS: [u32; 8] = [18, 18, 16, 16, 16, 16, 16, 16];
    with_context(|driver| {
        ensure!(driver.device.chip().sm >= 90, Unsupported, "clusters need sm_90");
        driver.functions.get(function)?;
        // SAFETY: the driver API asks the same of its caller.
        let launch = config.map(|config| unsafe { config.launch() }).transpose()?;
        let cluster = launch.and_then(|launch| launch.cluster);
        let blocks = cluster.map_or(0, |size| size.iter().product());
        ensure!(blocks > 0, InvalidValue, "the cluster has no size");
        put(clusters, GPCS.iter().map(|multiprocessors| multiprocessors / blocks).sum())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernelEx(
    config: Option<&LaunchConfig>,
    function: Handle,
    arguments: *const *const u8,
    extra: *const *const u8,
) -> Status {
    with_context(|driver| {
        ensure!(extra.is_null(), Unsupported, "arguments passed through `extra` are not simulated");
        let config =
            config.ok_or_else(|| fault!(InvalidValue, "the launch configuration is null"))?;
        // SAFETY: the driver API asks the same of its caller.
        let launch = unsafe { prepare(driver, config, false, function, arguments) }?;
        driver.run(config.stream, &[launch])
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared: u32,
    stream: Handle,
    arguments: *const *const u8,
    extra: *const *const u8,
) -> Status {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let config = LaunchConfig::plain(grid, block, dynamic_shared, stream);
    // SAFETY: the contract is the same, and there are no attributes.
    unsafe { cuLaunchKernelEx(Some(&config), function, arguments, extra) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuTensorMapEncodeTiled(
    map: *mut [u8; TensorMap::BYTES],
    data_type: u32,
    rank: u32,
    address: u64,
    dims: *const u64,
    strides: *const u64,
    box_dims: *const u32,
    element_strides: *const u32,
    interleave: u32,
    swizzle: u32,
    l2_promotion: u32,
    fill: u32,
) -> Status {
    with_context(|driver| {
        ensure!(driver.device.chip().sm >= 90, Unsupported, "tensor maps need sm_90");
        let aligned = !map.is_null() && map.addr().is_multiple_of(64);
        ensure!(aligned, InvalidTensorMap, "a tensor map must be 64-byte aligned");
        ensure!(interleave == 0, Unsupported, "interleaved tensor maps are not simulated");
        let known = swizzle <= 3 && l2_promotion <= 3 && fill <= 1;
        ensure!(known, InvalidTensorMap, "unknown swizzle, L2 promotion or fill");
        let rank = rank as usize;
        TensorMap::check_rank(rank)?;
        // SAFETY: the arrays have an entry for each dimension; `strides` has none for the first.
        let (dims, strides, box_dims, element_strides) = unsafe {
            (
                array(dims, rank)?,
                array(strides, rank - 1)?,
                array(box_dims, rank)?,
                array(element_strides, rank)?,
            )
        };
        let description = TensorMap {
            data_type,
            address,
            dims: dims.to_vec(),
            strides: strides.to_vec(),
            box_dims: box_dims.to_vec(),
            element_strides: element_strides.to_vec(),
            swizzle_bytes: [0, 32, 64, 128][swizzle as usize],
            fills_with_nan: fill == 1,
        };
        let bytes = description.encode()?;
        // SAFETY: `map` is not null, and has room for a tensor map.
        unsafe { map.write(bytes) };
        Ok(())
    })
}
