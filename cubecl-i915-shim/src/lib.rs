//! A stand-in for Linux's i915 driver, over which Mesa's Vulkan driver starts and compiles shaders.
//! Nothing runs. Mesa has such a shim for each other maker, and Debian leaves Intel's out.
//!
//! It is preloaded, and poses as the PCI device that `CUBECL_I915_DEVICE` gives in hexadecimal. The
//! device's node is an anonymous file, of which each buffer is a range.
//!
//! # Safety
//! Each function asks of its pointers what the one that it replaces does.

#![cfg(target_os = "linux")]
#![allow(non_snake_case, reason = "the names are libdrm's")]
#![allow(clippy::missing_safety_doc, reason = "one contract, above, covers every function")]

mod query;
mod request;

use std::ffi::{CString, c_char, c_int, c_ulong, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

const INTEL: u16 = 0x8086;
const REVISION: u16 = 8;

static PCI_DEVICE: LazyLock<u16> = LazyLock::new(|| {
    let text = std::env::var("CUBECL_I915_DEVICE").expect("CUBECL_I915_DEVICE is set");
    u16::from_str_radix(&text, 16).expect("CUBECL_I915_DEVICE is hexadecimal")
});

static NODE: LazyLock<File> = LazyLock::new(|| {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"i915".as_ptr(), 0) };
    assert!(descriptor >= 0, "cannot make the device's file");
    // SAFETY: it is open, and nothing else owns it.
    unsafe { File::from_raw_fd(descriptor) }
});

/// libdrm's `drmDevice`, on a PCI bus.
#[repr(C)]
pub struct Device {
    /// The primary, control and render nodes.
    paths: &'static [*const c_char; 3],
    available_nodes: c_int,
    bus_type: c_int,
    address: &'static [u16; 3],
    ids: &'static [u16; 5],
}

fn device() -> *const Device {
    let path = CString::new(format!("/proc/self/fd/{}", NODE.as_raw_fd())).expect("it has no NUL");
    Box::leak(Box::new(Device {
        paths: Box::leak(Box::new([path.into_raw().cast_const(); 3])),
        available_nodes: 0b101,
        bus_type: 0,
        address: &[0; 3],
        ids: Box::leak(Box::new([INTEL, *PCI_DEVICE, 0, 0, REVISION])),
    }))
}

/// Lists the one device.
// SAFETY (for every `no_mangle` here): this library is preloaded in order to replace these names.
#[unsafe(no_mangle)]
pub extern "C" fn drmGetDevices2(_: u32, first: Option<&mut *const Device>, _: c_int) -> c_int {
    first.into_iter().for_each(|first| *first = device());
    1
}

/// Describes the one device.
#[unsafe(no_mangle)]
pub extern "C" fn drmGetDevice2(_: c_int, _: u32, out: &mut *const Device) -> c_int {
    *out = device();
    0
}

/// Descriptions are few, and are leaked.
#[unsafe(no_mangle)]
pub extern "C" fn drmFreeDevice(_: *mut c_void) {}

/// As [`drmFreeDevice`].
#[unsafe(no_mangle)]
pub extern "C" fn drmFreeDevices(_: *mut c_void, _: c_int) {}

/// Answers the node's requests, and passes on all others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut u8) -> c_int {
    let inode =
        |descriptor| Some(std::fs::metadata(format!("/proc/self/fd/{descriptor}")).ok()?.ino());
    let [number, kind, ..] = request.to_le_bytes();
    if kind != b'd' || inode(descriptor) != inode(NODE.as_raw_fd()) {
        // SAFETY: it is the caller's own request.
        return unsafe { libc::syscall(libc::SYS_ioctl, descriptor, request, argument) } as c_int;
    }
    // SAFETY: the argument is the structure that the request takes.
    unsafe { request::answer(number, argument) };
    0
}
