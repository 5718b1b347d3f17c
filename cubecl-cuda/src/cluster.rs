//! How many clusters run at once. A cluster cannot span two of a chip's processing clusters (GPCs),
//! whose sizes only the driver knows.

use crate::api::{self, LaunchAttribute, LaunchConfig, Status, made};
use crate::compiler::{Module, allow_shared};
use crate::driver::Context;
use std::sync::Arc;

/// An empty kernel, since the driver's occupancy query needs one.
const PROBE: &[u8] =
    b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry probe() { ret; }\n\0";

/// The clusters of `cubes` that run at once, if each cube takes `shared_bytes`.
pub(crate) fn max_active(
    context: &Arc<Context>,
    cubes: u32,
    shared_bytes: u32,
) -> Result<u32, Status> {
    // SAFETY: the PTX ends in NUL.
    let module = unsafe { Module::load(context, PROBE) }?;
    let function = module.function(c"probe")?;
    allow_shared(&function, shared_bytes)?;
    let mut size = LaunchAttribute { id: api::LAUNCH_CLUSTER_DIMENSION, ..Default::default() };
    size.value[..3].copy_from_slice(&[cubes, 1, 1]);
    let config = LaunchConfig {
        grid: [cubes, 1, 1],
        block: [128, 1, 1],
        shared_bytes,
        stream: std::ptr::null_mut(),
        attributes: &size,
        attribute_count: 1,
    };
    // SAFETY: it writes an integer, the function is loaded, and there is one attribute.
    unsafe { made(|to| api::cuOccupancyMaxActiveClusters(to, function.0, &config)) }
}
