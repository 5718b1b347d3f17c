//! Describes the devices that this machine has.

use cubecl::{Client, DeviceClass};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// What `cubecl::open` takes.
    pub id: String,
    pub name: String,
    pub driver: String,
    pub is_gpu: bool,
    /// Whether it is the interpreter or the simulator, whose times mean nothing.
    pub is_simulated: bool,
    pub plane_width: Option<u32>,
    /// How many of the host's threads run its kernels, if it says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<u32>,
}

impl Device {
    pub fn of(client: &Client) -> Self {
        let info = client.info();
        Self {
            id: info.id(),
            name: info.name.clone(),
            driver: info.driver.clone(),
            is_gpu: info.is_gpu(),
            is_simulated: info.class == DeviceClass::Interpreter,
            plane_width: client.capabilities().planes.and_then(|planes| planes.fixed()),
            threads: client.capabilities().multiprocessors.filter(|_| is_native(&info.id())),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    /// The devices that open, best first.
    pub devices: Vec<Device>,
    /// For a backend that has no device, or one that does not open, the reason.
    pub missing: BTreeMap<String, String>,
}

impl Survey {
    pub fn take() -> Self {
        let mut names: Vec<_> = cubecl::devices().iter().map(|device| device.id()).collect();
        for backend in ["cuda", "vulkan", "wgpu", "native"] {
            if !names.iter().any(|name| name.starts_with(backend)) {
                names.push(backend.into());
            }
        }
        let mut survey = Self::default();
        for name in names {
            match cubecl::open(&name) {
                Ok(client) => survey.devices.push(Device::of(&client)),
                Err(error) => drop(survey.missing.insert(backend(&name).into(), error.to_string())),
            }
        }
        survey
    }
}

/// The part of a device's id before the index.
pub fn backend(id: &str) -> &str {
    id.split_once(':').map_or(id, |(backend, _)| backend)
}

/// Whether a device is the host's processor, with no driver in between.
pub fn is_native(id: &str) -> bool {
    backend(id) == "native"
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
impl Device {
    /// A GPU, for tests that open nothing.
    pub fn example(id: &str) -> Self {
        let (id, name, driver) = (id.into(), "Card 9".into(), "Driver 1".into());
        let (plane_width, threads) = (Some(32), None);
        Self { id, name, driver, is_gpu: true, is_simulated: false, plane_width, threads }
    }
}
