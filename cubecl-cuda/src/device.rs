//! Lists and opens devices.

use crate::arch::Arch;
use crate::compiler::CudaCompiler;
use crate::driver::{self, Context, Outcome, Stream};
use crate::nvrtc::Nvrtc;
use crate::queue::CudaQueue;
use cubecl_runtime::{Client, DeviceClass, DeviceInfo, DeviceKind, Error};
use cudarc::driver::result;
use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUdevice_attribute::*};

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
    Nvrtc::get().map(|_| usable)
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
    Nvrtc::get()?;
    let stream = Stream::new(Context::retain(device.handle)?)?;
    client(device, stream)
}

/// A client of `device`, whose first stream is `stream`.
pub fn client(Device { handle, chip, info }: Device, stream: Stream) -> Result<Client, Error> {
    let compiler = CudaCompiler::new(stream.context.clone(), chip)?;
    let mut capabilities = compiler.arch().capabilities();
    capabilities.max_shared_bytes =
        attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    capabilities.multiprocessors =
        Some(attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?);
    Client::from_backend(info, capabilities, compiler, CudaQueue::new(stream)?)
}

fn count() -> Result<usize, Error> {
    driver::version()?;
    Ok(result::device::get_count().during("counting devices")? as usize)
}

fn attribute(device: CUdevice, attribute: CUdevice_attribute) -> Result<u32, Error> {
    // SAFETY: the driver checks the device's number.
    let value = unsafe { result::device::get_attribute(device, attribute) };
    Ok(value.during("querying the device")? as u32)
}

/// A device that is new enough.
pub struct Device {
    handle: CUdevice,
    chip: Arch,
    info: DeviceInfo,
}

impl Device {
    pub fn describe(index: usize) -> Result<Self, Error> {
        let handle = result::device::get(index as i32).during("finding the device")?;
        let name = result::device::get_name(handle).during("naming the device")?;
        let major = attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let chip = Arch(major * 10 + minor);
        if chip < Arch::TURING {
            return Err(Error::NoDevice(format!(
                "cuda:{index} ({name}) is {chip}, and the CUDA backend needs {} or later. Open it \
                 through Vulkan instead",
                Arch::TURING
            )));
        }
        let class = match attribute(handle, CU_DEVICE_ATTRIBUTE_INTEGRATED)? {
            _ if name.to_lowercase().contains("simulator") => DeviceClass::Interpreter,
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
