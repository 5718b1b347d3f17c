//! Runs a kernel of cudarc's between two of ours, on one stream and one buffer, with no copy.

use cubecl::prelude::*;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

#[cube(launch)]
fn double(x: &mut [u32]) {
    x[ABSOLUTE_POS] *= 2;
}

/// `x[threadIdx.x] += 1`.
const INCREMENT: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry increment(.param .u64 x) {
    .reg .b32 unit, value;
    .reg .b64 start, item;
    ld.param.u64 start, [x];
    mov.u32 unit, %tid.x;
    mad.wide.u32 item, unit, 4, start;
    ld.u32 value, [item];
    add.u32 value, value, 1;
    st.u32 [item], value;
    ret;
}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // cudarc panics without a driver, where this says what to install.
    cubecl::open("cuda")?;
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let increment = context.load_module(INCREMENT.into())?.load_function("increment")?;

    // SAFETY: the stream is of the context, and both are dropped after the client and its buffer.
    let client =
        unsafe { cubecl::cuda::open_on(context.cu_ctx().cast(), stream.cu_stream().cast()) }?;
    let mut x = client.upload(&[1, 2, 3, 4])?;
    let (count, dim) = (CubeCount::new_single(), CubeDim::new_1d(4));
    double::launch(&client, count, dim, &mut x)?;

    let address = cubecl::cuda::lend(&client, &x)?;
    let grid = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (4, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel takes one pointer, and the buffer has an element for each thread.
    unsafe { stream.launch_builder(&increment).arg(&address).launch(grid) }?;

    double::launch(&client, count, dim, &mut x)?;
    let x = client.read(&x)?;
    println!("{x:?} on {}", client.info());
    assert_eq!(x, [6, 10, 14, 18]);
    Ok(())
}
