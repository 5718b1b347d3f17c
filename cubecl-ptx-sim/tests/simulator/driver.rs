//! The C interface, used as the CUDA runtime uses it.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::ptr::null;

use cubecl_ptx_sim::driver::*;

use crate::rig::kernel;

#[track_caller]
fn fetch<T>(call: impl FnOnce(Out<T>) -> Status) -> T {
    let mut value = MaybeUninit::uninit();
    assert_eq!(call(Some(&mut value)), 0);
    // SAFETY: a call that succeeds writes its result.
    unsafe { value.assume_init() }
}

fn enter_context() {
    assert_eq!(cuInit(0), 0);
    assert_eq!(cuCtxSetCurrent(fetch(|context| cuDevicePrimaryCtxRetain(context, 0))), 0);
}

fn launch(body: &str, data: u64) -> Status {
    launch_on(0, body, data)
}

fn launch_on(stream: Handle, body: &str, data: u64) -> Status {
    let ptx = CString::new(kernel("sm_75", body)).unwrap();
    let (pointer, map) = (data.to_le_bytes(), [0; 128]);
    let arguments = [pointer.as_ptr(), map.as_ptr()];
    // SAFETY: the strings end in a zero, and the arguments match the kernel's parameters.
    unsafe {
        let module = fetch(|module| cuModuleLoadData(module, ptx.as_ptr()));
        let function = fetch(|function| cuModuleGetFunction(function, module, c"test".as_ptr()));
        let status =
            cuLaunchKernel(function, 2, 1, 1, 2, 1, 1, 0, stream, arguments.as_ptr(), null());
        assert_eq!(cuModuleUnload(module), 0);
        assert_eq!(cuFuncSetAttribute(function, 8, 0), 400);
        status
    }
}

#[test]
fn threads_launch_at_once_and_recover_from_faults() {
    std::thread::scope(|scope| {
        for base in 0..4 {
            scope.spawn(move || {
                enter_context();
                let data = fetch(|address| cuMemAlloc_v2(address, 20));
                assert_eq!(cuMemsetD32_v2(data, base, 4), 0);
                assert_eq!(launch("st.global.u32 [data+20], 0;", data), 700);
                assert_eq!(launch("st.global.u32 [data+1], 0;", data), 716);
                assert_eq!(launch("red.global.add.u32 [mine], id;", data), 0);
                let mut words = [0_u32; 5];
                // SAFETY: `words` has 20 bytes.
                assert_eq!(unsafe { cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), data, 20) }, 0);
                assert_eq!(words, [base, base + 1, base + 2, base + 3, u32::MAX]);
                assert_eq!((cuMemFree_v2(data), cuMemFree_v2(data)), (0, 1));
                assert_eq!(launch("ld.global.u32 r0, [data];", data), 700);
            });
        }
    });
}

#[test]
fn refusals_have_the_drivers_codes() {
    assert_eq!(cuInit(0), 0);
    let allocate = |bytes| cuMemAlloc_v2(Some(&mut MaybeUninit::uninit()), bytes);
    assert_eq!(std::thread::spawn(move || allocate(4)).join().unwrap(), 201);
    enter_context();
    assert_eq!(allocate(fetch(|total| cuDeviceTotalMem_v2(total, 0)) + 1), 2);
    assert_eq!(cuDeviceGetCount(None), 1);
    for (image, code) in [(c"\x7fELF\x02\x01", 209), (c"nonsense", 218)] {
        // SAFETY: the image ends in a zero.
        let status = unsafe { cuModuleLoadData(Some(&mut MaybeUninit::uninit()), image.as_ptr()) };
        assert_eq!(status, code);
    }
    // SAFETY: error names are static C strings.
    let name = unsafe { CStr::from_ptr(fetch(|name| cuGetErrorName(209, name))) };
    assert_eq!(name, c"CUDA_ERROR_NO_BINARY_FOR_GPU");
}

#[test]
fn the_device_says_that_it_is_a_simulator() {
    enter_context();
    let mut name = [0; 64];
    // SAFETY: `name` has 64 bytes.
    assert_eq!(unsafe { cuDeviceGetName(name.as_mut_ptr(), 64, 0) }, 0);
    assert!(String::from_utf8_lossy(&name).contains("simulator"));
}

#[test]
fn events_time_the_instructions_of_their_own_stream() {
    enter_context();
    let [own, other] = [(); 2].map(|()| fetch(|stream| cuStreamCreate(stream, 0)));
    let [start, end] = [(); 2].map(|()| fetch(|event| cuEventCreate(event, 0)));
    let microseconds = |additions| {
        assert_eq!(cuEventRecord(start, own), 0);
        assert_eq!(launch_on(own, &"add.u32 r0, id, 1;".repeat(additions), 0), 0);
        assert_eq!(launch_on(other, &"add.u32 r0, id, 2;".repeat(3 * additions), 0), 0);
        assert_eq!(cuEventRecord(end, own), 0);
        (fetch(|time| cuEventElapsedTime(time, start, end)) * 1e3).round()
    };
    // Each of the two blocks is one warp.
    assert_eq!(microseconds(11) - microseconds(1), 20.0);
}
