//! Finds devices and opens them.

use cubecl_core::{Client, DeviceClass, DeviceInfo, Error};

struct Backend {
    kind: &'static str,
    devices: fn() -> Result<Vec<DeviceInfo>, Error>,
    open: fn(usize) -> Result<Client, Error>,
}

/// In order of preference, among devices of one class.
const BACKENDS: &[Backend] = &[
    #[cfg(feature = "cuda")]
    Backend { kind: "cuda", devices: cubecl_cuda::devices, open: cubecl_cuda::open },
    #[cfg(feature = "vulkan")]
    Backend { kind: "vulkan", devices: cubecl_spirv::devices, open: cubecl_spirv::open },
    #[cfg(feature = "wgpu")]
    Backend { kind: "wgpu", devices: cubecl_wgpu::devices, open: cubecl_wgpu::open },
    Backend { kind: "cpu", devices: cubecl_cpu::devices, open: cubecl_cpu::open },
];

impl Backend {
    fn present(&self) -> Vec<DeviceInfo> {
        let missing = |error: &Error| tracing::info!(backend = self.kind, %error, "not available");
        (self.devices)().inspect_err(missing).unwrap_or_default()
    }
}

/// Every device that can be opened, best first. The last is always `cpu`, the interpreter.
///
/// To learn why a backend has none, [`open`] it.
pub fn devices() -> Vec<DeviceInfo> {
    let mut devices: Vec<_> = BACKENDS.iter().flat_map(Backend::present).collect();
    devices.sort_by_key(|device| device.class);
    devices
}

/// Opens `cuda`, `vulkan`, `wgpu` or `cpu`, with an optional index as in `vulkan:1`. A device that
/// is missing is an error, which says why.
///
/// Each call gives a separate client, which does not accept another's buffers.
pub fn open(name: &str) -> Result<Client, Error> {
    let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
    let Some(backend) = BACKENDS.iter().find(|backend| backend.kind == kind) else {
        return Err(match kind {
            "cuda" | "vulkan" | "wgpu" => {
                Error::NoDevice(format!("this program was built without cubecl's `{kind}` feature"))
            }
            _ => Error::InvalidArgument(format!("`{name}` is not cuda, vulkan, wgpu or cpu")),
        });
    };
    let not_a_number = |_| Error::InvalidArgument(format!("the index in `{name}` is not a number"));
    (backend.open)(index.parse().map_err(not_a_number)?)
}

/// Opens the device that `CUBECL_DEVICE` names, or else the first of [`devices`].
///
/// If that is the interpreter, a line on standard error says so, once.
pub fn client() -> Result<Client, Error> {
    if let Some(name) = std::env::var_os("CUBECL_DEVICE").filter(|name| !name.is_empty()) {
        return open(&name.to_string_lossy());
    }
    // Loading a driver is slow, and none can beat a discrete GPU that is already found.
    let mut found = Vec::new();
    for backend in BACKENDS {
        found.extend(backend.present());
        if found.iter().any(|device| device.class == DeviceClass::DiscreteGpu) {
            break;
        }
    }
    let best =
        found.iter().min_by_key(|device| device.class).map_or("cpu:0".into(), DeviceInfo::id);
    if best.starts_with("cpu") {
        static NOTICE: std::sync::Once = std::sync::Once::new();
        NOTICE.call_once(|| {
            eprintln!(
                "cubecl: no GPU driver was found, so kernels run on a slow interpreter. \
                 Set CUBECL_DEVICE to cuda, vulkan or wgpu to see why, or to cpu to hide this."
            );
        });
    }
    open(&best)
}
