//! Descriptions of devices.

use std::fmt;

/// The backend that drives a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// NVIDIA's driver, running CUDA C++.
    Cuda,
    /// A Vulkan driver, running SPIR-V.
    Vulkan,
    /// wgpu, running WGSL.
    Wgpu,
    /// The interpreter.
    Cpu,
    /// The host's processor, running C.
    Native,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
            Self::Wgpu => "wgpu",
            Self::Cpu => "cpu",
            Self::Native => "native",
        })
    }
}

/// What runs a device's kernels, fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceClass {
    /// A GPU with its own memory.
    DiscreteGpu,
    /// A GPU that shares the host's memory.
    IntegratedGpu,
    /// The host's processor, with no driver between.
    Processor,
    /// A driver that compiles kernels for the host's processor, such as lavapipe.
    Software,
    /// An interpreter or a simulator, which has a GPU's shapes and none of its speed.
    Interpreter,
}

/// A device that can be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend.
    pub kind: DeviceKind,
    /// The position among that backend's devices.
    pub index: usize,
    /// The name that the driver gives it.
    pub name: String,
    /// What runs its kernels.
    pub class: DeviceClass,
    /// The driver and its version.
    pub driver: String,
}

impl DeviceInfo {
    #[doc(hidden)]
    pub fn new(
        kind: DeviceKind,
        index: usize,
        name: String,
        class: DeviceClass,
        driver: String,
    ) -> Self {
        Self { kind, index, name, class, driver }
    }

    /// The name that opens this device, such as `vulkan:0`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.kind, self.index)
    }

    /// Whether this is a GPU, and not software in its place.
    pub fn is_gpu(&self) -> bool {
        self.class <= DeviceClass::IntegratedGpu
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.is_gpu() { "" } else { ", not a GPU" };
        write!(f, "{} ({}{note})", self.id(), self.name)
    }
}
