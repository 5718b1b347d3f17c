//! Asks `cubecl-bench devices` what a program would find in some environment.

use crate::process::{self, Environment};
use crate::workspace::items;
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::Path;
use std::time::Duration;

pub const VALIDATION_LAYER: &str = "VK_LAYER_KHRONOS_validation";

pub struct Survey {
    found: Value,
    /// The loader ignores a layer that it cannot find, so only its trace shows that one is on.
    pub validated: bool,
}

/// A device that opened.
pub struct Found<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub is_gpu: bool,
    pub plane_width: Option<u64>,
}

impl Survey {
    pub fn take(bench: &Path, environment: &Environment) -> Result<Self> {
        let mut command = environment.command(bench);
        command.arg("devices").env("VK_LOADER_DEBUG", "layer").env_remove("CUBECL_DISABLE");
        let inserted = format!("Insert instance layer \"{VALIDATION_LAYER}\"");
        let (mut found, mut validated) = (None, false);
        process::watch(command, Duration::from_secs(120), |line| {
            validated |= line.contains(&inserted);
            found = serde_json::from_str(line).ok().filter(Value::is_object).or(found.take());
        })?;
        Ok(Self { found: found.context("`cubecl-bench devices` printed no list")?, validated })
    }

    pub fn devices(&self) -> impl Iterator<Item = Found<'_>> {
        items(&self.found["devices"]).map(|device| Found {
            id: device["id"].as_str().unwrap_or_default(),
            name: device["name"].as_str().unwrap_or_default(),
            is_gpu: device["is_gpu"] == true,
            plane_width: device["plane_width"].as_u64(),
        })
    }

    /// The backend's first device that is not a GPU, or why it has none.
    pub fn stand_in(&self, backend: &str) -> Result<Found<'_>, String> {
        let found = self.devices().find(|device| device.id.starts_with(backend) && !device.is_gpu);
        found.ok_or_else(|| match self.found["missing"][backend].as_str() {
            Some(reason) => reason.into(),
            None => format!("{backend} has no software device"),
        })
    }
}
