//! The names and descriptions of error codes.

use std::ffi::{CStr, c_char};

use super::state::report;
use super::{Out, Status, put};
use crate::fault::fault;

const ERRORS: &[(Status, &CStr, &CStr)] = &[
    (0, c"CUDA_SUCCESS", c"no error"),
    (1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
    (2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
    (3, c"CUDA_ERROR_NOT_INITIALIZED", c"the driver is not initialised"),
    (101, c"CUDA_ERROR_INVALID_DEVICE", c"no such device"),
    (201, c"CUDA_ERROR_INVALID_CONTEXT", c"no valid context"),
    (209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"the simulator runs only PTX"),
    (218, c"CUDA_ERROR_INVALID_PTX", c"the PTX was refused"),
    (222, c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", c"the PTX is newer than the driver"),
    (400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid handle"),
    (500, c"CUDA_ERROR_NOT_FOUND", c"no such name"),
    (700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"the kernel used an illegal address"),
    (702, c"CUDA_ERROR_LAUNCH_TIMEOUT", c"the kernel would never finish"),
    (715, c"CUDA_ERROR_ILLEGAL_INSTRUCTION", c"the kernel ran an illegal instruction"),
    (716, c"CUDA_ERROR_MISALIGNED_ADDRESS", c"the kernel used a misaligned address"),
    (719, c"CUDA_ERROR_LAUNCH_FAILED", c"the kernel failed"),
    (801, c"CUDA_ERROR_NOT_SUPPORTED", c"not simulated"),
    (912, c"CUDA_ERROR_INVALID_CLUSTER_SIZE", c"invalid cluster size"),
];

fn look_up(
    code: Status,
    out: Out<*const c_char>,
    pick: fn([&'static CStr; 2]) -> &'static CStr,
) -> Status {
    let entry = ERRORS.iter().find(|entry| entry.0 == code);
    let text = entry.map_or(std::ptr::null(), |&(_, name, text)| pick([name, text]).as_ptr());
    report(
        put(out, text)
            .and(entry.map(drop).ok_or_else(|| fault!(InvalidValue, "unknown error code {code}"))),
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorName(code: Status, name: Out<*const c_char>) -> Status {
    look_up(code, name, |[name, _]| name)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorString(code: Status, text: Out<*const c_char>) -> Status {
    look_up(code, text, |[_, text]| text)
}
