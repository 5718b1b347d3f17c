//! The program's own CUDA context, stream, memory and launches, through cudarc.

use super::{accumulate, is_on};
use crate::support::*;
use crate::{client, own_client};
use cubecl::prelude::*;
use cubecl::{DeviceClass, DeviceKind, Error, cuda};
use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg, result};

type Anything = Result<(), Box<dyn std::error::Error>>;

#[test]
fn memory_is_shared_on_the_programs_stream() -> Anything {
    if !is_on(DeviceKind::Cuda) {
        assert_invalid(cuda::stream(client()), "another backend");
        return skip("CUDA");
    }
    let context = CudaContext::new(client().info().index)?;
    let stream = context.new_stream()?;
    let theirs = stream.clone_htod(&[5u32, 6, 7, 8])?;
    let (address, raw) = (theirs.device_ptr(&stream).0, stream.cu_stream());
    // SAFETY: the handles and the memory belong together, and outlive the client and its buffers.
    unsafe {
        let client = cuda::open_on(context.cu_ctx().cast(), raw.cast())?;
        assert_eq!(
            (cuda::context(&client)?, cuda::stream(&client)?),
            (context.cu_ctx().cast(), raw.cast())
        );
        assert_invalid(cuda::wrap::<u32>(&client, address + 4, 1), "multiple of 16");
        let (mut wrapped, ours) = (cuda::wrap(&client, address, 3)?, client.zeros::<u32>(3)?);
        result::memcpy_dtod_async(cuda::lend(&client, &ours)?, address, 12, raw)?;
        accumulate::launch(&client, ONE_CUBE, CubeDim::new_1d(3), &ours, &mut wrapped)?;
        let elsewhere = std::thread::spawn(move || {
            client.sync().unwrap();
            result::ctx::get_current().unwrap().is_some()
        });
        assert!(!elsewhere.join().unwrap(), "the program's context was left on another thread");
    }
    assert_eq!(stream.clone_dtoh(&theirs)?, [20, 24, 28, 8]);
    Ok(())
}

#[test]
fn exported_ptx_runs_by_its_layout() -> Anything {
    if !is_on(DeviceKind::Cuda) {
        return skip("CUDA");
    }
    let device = client().capabilities();
    let capability = if device.warpgroups {
        90
    } else if device.async_copies {
        80
    } else {
        75
    };
    let export = cuda::export_ptx(capability, super::exported_work)?.remove(0);
    let context = CudaContext::new(client().info().index)?;
    let stream = context.default_stream();
    let module = context.load_module(String::from_utf8(export.code)?.into())?;
    let function = module.load_function(&export.entry_point)?;
    let buffers = super::EXPORTED_INPUTS.map(|data| stream.clone_htod(&data).unwrap());
    let words = Words(export.params[..].try_into()?);
    let (grid_dim, block_dim) = (export.cube_count.into(), export.cube_dim.into());
    let mut launch = stream.launch_builder(&function);
    launch.arg(&buffers[0]).arg(&buffers[1]).arg(&buffers[2]).arg(&words);
    // SAFETY: these are the arguments that the export lists.
    unsafe {
        launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: export.shared_bytes })
    }?;
    assert_eq!(stream.clone_dtoh(&buffers[1])?, super::EXPORTED_RESULT);
    Ok(())
}

#[repr(C)]
struct Words([u32; 9]);

// SAFETY: it is plain data, laid out as in C.
unsafe impl cudarc::driver::DeviceRepr for Words {}

#[cube(launch_unchecked)]
fn stray(x: &mut [u32], at: usize) {
    x[at] = 1;
}

fn is_simulated() -> bool {
    is_on(DeviceKind::Cuda) && client().info().class == DeviceClass::Interpreter
}

/// On hardware this would end CUDA for the other tests, and the simulator has only 2 GiB.
#[test]
fn a_simulated_device_can_run_out_of_memory_and_be_lost() -> Outcome {
    if !is_simulated() {
        return skip("the simulator");
    }
    let client = own_client();
    assert_eq!(client.zeros::<u8>(3 << 30).unwrap_err(), Error::out_of_memory(3 << 30));
    let mut x = client.zeros(1)?;
    // SAFETY: the simulator stops the access.
    let launched = unsafe { stray::launch_unchecked(&client, ONE_CUBE, ONE_UNIT, &mut x, 1 << 10) };
    super::assert_lost(launched.and(client.sync()), &client, &["stray"]);
    Ok(())
}

/// Only the simulator's times are exact enough to name the winner.
#[test]
fn a_simulated_device_tunes_by_time_and_remembers_the_winner() -> Outcome {
    if !is_simulated() {
        return skip("the simulator");
    }
    let client = own_client();
    let (x, mut runs) = (client.zeros(1)?, 0);
    let mut tune = || {
        let run = |&launches: &u32, total: &mut Buffer<u32>| {
            runs += 1;
            (0..launches)
                .try_for_each(|_| accumulate::launch(&client, ONE_CUBE, ONE_UNIT, &x, &mut *total))
        };
        let winner =
            client.tune("launches", "", &[3, 1, 2], || client.zeros(1), run, |_, _| Ok(true));
        winner.map(|&winner| (winner, std::mem::take(&mut runs) > 0))
    };
    assert_eq!([tune()?, tune()?], [(1, true), (1, false)]);
    Ok(())
}
