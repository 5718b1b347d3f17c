//! Modules and their functions.

use std::ffi::{CStr, c_char};

use super::state::{Driver, Function, with_context};
use super::{Handle, Out, Status, array, put, put_text};
use crate::Chip;
use crate::fault::{Result, bail, ensure, fault};

// Values of `CUfunction_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE_BYTES: u32 = 1;
const LOCAL_SIZE_BYTES: u32 = 3;
const NUM_REGS: u32 = 4;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;

/// # Safety
/// `pointer` is null, or leads to a zero byte that stays in place for `'a`.
unsafe fn bytes_until_zero<'a>(pointer: *const c_char) -> Result<&'a [u8]> {
    ensure!(!pointer.is_null(), InvalidValue, "a string pointer is null");
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

fn load(driver: &mut Driver, image: &[u8]) -> Result<Handle> {
    const ELF: &[u8] = b"\x7fELF";
    const FAT_BINARY: &[u8] = &0xba55_ed50_u32.to_le_bytes();
    let is_binary = image.starts_with(ELF) || image.starts_with(FAT_BINARY);
    ensure!(!is_binary, Cubin, "the simulator runs only PTX");
    let text = str::from_utf8(image).map_err(|_| fault!(InvalidPtx, "the image is not text"))?;
    Ok(driver.modules.insert(driver.device.load(text)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const c_char,
    option_count: u32,
    options: *const u32,
    values: *const *mut u8,
) -> Status {
    const ERROR_LOG_BUFFER: u32 = 5;
    const ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
    with_context(|driver| {
        let count = option_count as usize;
        // SAFETY: both arrays hold `count` entries. PTX ends in a zero, and so does a part of
        // each binary format's header.
        let (options, values, image) =
            unsafe { (array(options, count)?, array(values, count)?, bytes_until_zero(image)?) };
        let option =
            |wanted| options.iter().position(|&option| option == wanted).map(|at| values[at]);
        let loaded = load(driver, image);
        if let (Some(log), Some(size)) =
            (option(ERROR_LOG_BUFFER), option(ERROR_LOG_BUFFER_SIZE_BYTES))
        {
            let text = loaded.as_ref().err().map(ToString::to_string).unwrap_or_default();
            // SAFETY: the caller gave the log's size. A log with no room just stays empty.
            _ = unsafe { put_text(log, size.addr() as u32 as usize, &text) };
        }
        put(module, loaded?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> Status {
    // SAFETY: the contract is the same, and there are no options.
    unsafe { cuModuleLoadDataEx(module, image, 0, std::ptr::null(), std::ptr::null()) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuModuleUnload(module: Handle) -> Status {
    with_context(|driver| {
        driver.functions.retain(|function| function.module != module);
        driver.device.unload(driver.modules.remove(module)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Status {
    with_context(|driver| {
        // SAFETY: the caller's name is a C string.
        let name = String::from_utf8_lossy(unsafe { bytes_until_zero(name) }?).into_owned();
        driver.modules.get(module)?.kernel(&name)?;
        put(function, driver.functions.insert(Function { module, name, max_dynamic_shared: None }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuFuncGetAttribute(value: Out<u32>, attribute: u32, function: Handle) -> Status {
    with_context(|driver| {
        let function = driver.functions.get(function)?;
        let kernel = driver.modules.get(function.module)?.kernel(&function.name)?;
        let answer = match attribute {
            MAX_THREADS_PER_BLOCK => kernel.max_threads(),
            SHARED_SIZE_BYTES => kernel.static_shared,
            LOCAL_SIZE_BYTES => kernel.local_bytes,
            NUM_REGS => kernel.register_budget(),
            PTX_VERSION => kernel.target,
            BINARY_VERSION => driver.device.chip().sm,
            MAX_DYNAMIC_SHARED_SIZE_BYTES => function
                .max_dynamic_shared
                .unwrap_or(Chip::DEFAULT_SHARED.saturating_sub(kernel.static_shared)),
            _ => bail!(InvalidValue, "function attribute {attribute} is not simulated"),
        };
        put(value, answer)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) -> Status {
    with_context(|driver| {
        let function = driver.functions.get(function)?;
        let kernel = driver.modules.get(function.module)?.kernel(&function.name)?;
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let room = driver.device.chip().max_shared.saturating_sub(kernel.static_shared);
                ensure!(
                    value as u32 <= room,
                    LaunchLimit,
                    "{value} bytes of dynamic shared memory exceed {room}"
                );
                function.max_dynamic_shared = Some(value as u32);
            }
            PREFERRED_SHARED_MEMORY_CARVEOUT => {
                ensure!(
                    (-1..=100).contains(&value),
                    InvalidValue,
                    "a carve-out of {value}% is impossible"
                );
            }
            _ => bail!(InvalidValue, "function attribute {attribute} is not simulated"),
        }
        Ok(())
    })
}
