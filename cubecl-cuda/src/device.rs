//! Lists and opens devices.

use crate::api::{self, Attribute, Status, made};
use crate::arch::Arch;
use crate::compiler::CudaCompiler;
use crate::driver::{self, Context, Outcome, Stream, Version};
use crate::library::remedy;
use crate::nvrtc::Nvrtc;
use crate::queue::CudaQueue;
use cubecl_runtime::{Client, DeviceClass, DeviceInfo, DeviceKind, Error};
use std::ffi::CStr;

/// The CUDA devices that can be opened, which leaves out those older than sm_75.
///
/// If there are none, or NVRTC is missing, the error says why and what to install.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    let described: Vec<_> = (0..count()?).map(Device::describe).collect();
    let usable: Vec<_> = described.iter().flatten().map(|device| device.info.clone()).collect();
    if usable.is_empty() {
        let refusal = described.into_iter().find_map(Result::err);
        return Err(refusal.unwrap_or(Error::NoDevice("NVIDIA's driver lists no GPU".into())));
    }
    check_nvrtc().map(|()| usable)
}

/// Opens the device that CUDA numbers `index`. Each call makes a client with its own stream.
pub fn open(index: usize) -> Result<Client, Error> {
    let count = count()?;
    if index >= count {
        return Err(Error::NoDevice(format!(
            "there is no cuda:{index}; NVIDIA's driver lists {count}, numbered from 0"
        )));
    }
    let device = Device::describe(index)?;
    let stream = Stream::new(Context::retain(device.handle)?)?;
    client(device, stream)
}

/// A client of `device`, whose first stream is `stream`.
pub(crate) fn client(
    Device { handle, chip, info }: Device,
    stream: Stream,
) -> Result<Client, Error> {
    check_nvrtc()?;
    let compiler = CudaCompiler::new(stream.context.clone(), chip)?;
    let mut capabilities = compiler.arch().capabilities();
    capabilities.max_shared_bytes = attribute(handle, Attribute::MaxSharedBytes)?;
    capabilities.multiprocessors = Some(attribute(handle, Attribute::Multiprocessors)?);
    let queue = CudaQueue::new(stream, chip, &capabilities)?;
    Client::from_backend(info, capabilities, compiler, queue)
}

/// Whether the machine has NVIDIA's driver, and it does not say that there is no GPU.
pub fn has_gpu() -> bool {
    api::absence().is_none() && driver::start() != Err(Status::NO_DEVICE) && count() != Ok(0)
}

fn check_nvrtc() -> Result<(), Error> {
    let nvrtc = Nvrtc::get()?;
    check_versions(&nvrtc.path.to_string_lossy(), nvrtc.version, driver::version()?)
}

/// A driver loads neither the cubins nor the PTX of a later major version.
fn check_versions(file: &str, nvrtc: Version, driver: Version) -> Result<(), Error> {
    let remedy = match driver.major {
        major if major >= nvrtc.major => return Ok(()),
        major @ 12.. => format!(", or use NVRTC {major}. {}", remedy("nvrtc", major)),
        _ => String::new(),
    };
    Err(Error::NoDevice(format!(
        "{file} is NVRTC {nvrtc}, and NVIDIA's driver runs code only up to CUDA {driver}. Update \
         the driver{remedy}"
    )))
}

fn count() -> Result<usize, Error> {
    driver::version()?;
    // SAFETY: it writes an integer.
    let count = unsafe { made(|to| api::cuDeviceGetCount(to)) };
    Ok(count.during("counting devices")? as usize)
}

fn attribute(device: i32, attribute: Attribute) -> Result<u32, Error> {
    // SAFETY: it writes an integer, and checks the device's number.
    unsafe { made(|to| api::cuDeviceGetAttribute(to, attribute, device)) }
        .during("querying the device")
}

fn name(device: i32) -> Result<String, Error> {
    let mut name = [0; 256];
    // SAFETY: there is room for that many bytes.
    unsafe { api::cuDeviceGetName(name.as_mut_ptr(), 255, device) }.during("naming the device")?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
}

/// A device that is new enough.
pub(crate) struct Device {
    handle: i32,
    chip: Arch,
    info: DeviceInfo,
}

impl Device {
    pub(crate) fn describe(index: usize) -> Result<Self, Error> {
        // SAFETY: it writes an integer, and checks the index.
        let handle = unsafe { made(|to| api::cuDeviceGet(to, index as i32)) };
        let handle = handle.during("finding the device")?;
        let name = name(handle)?;
        let major = attribute(handle, Attribute::Major)?;
        let minor = attribute(handle, Attribute::Minor)?;
        let chip = Arch(major * 10 + minor);
        if chip < Arch::TURING {
            return Err(Error::NoDevice(format!(
                "cuda:{index} ({name}) is {chip}, and the CUDA backend needs {} or later. Open it \
                 through Vulkan instead",
                Arch::TURING
            )));
        }
        let class = match attribute(handle, Attribute::Integrated)? {
            _ if api::is_simulator() => DeviceClass::Interpreter,
            0 => DeviceClass::DiscreteGpu,
            _ => DeviceClass::IntegratedGpu,
        };
        let driver = format!("CUDA {}", driver::version()?);
        Ok(Self {
            handle,
            chip,
            info: DeviceInfo::new(DeviceKind::Cuda, index, name, class, driver),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvrtc_may_be_ahead_of_the_driver_by_a_minor_version_only() {
        let check = |[nvrtc, driver]: [(u32, u32); 2]| {
            let [nvrtc, driver] = [nvrtc, driver].map(|(major, minor)| Version { major, minor });
            check_versions("libnvrtc", nvrtc, driver).map_err(|error| error.to_string())
        };
        assert_eq!([check([(12, 9), (12, 2)]), check([(12, 0), (13, 0)])], [Ok(()), Ok(())]);
        let refusal = check([(13, 0), (12, 8)]).unwrap_err();
        assert!(refusal.contains("up to CUDA 12.8") && refusal.contains("nvrtc-cu12"), "{refusal}");
        assert!(check([(12, 0), (11, 8)]).unwrap_err().ends_with("Update the driver"));
    }
}
