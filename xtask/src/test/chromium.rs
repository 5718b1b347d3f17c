//! Compiles the WGSL that rows have dumped in headless Chromium, whose rules are stricter than
//! naga's.

use super::log::Log;
use crate::process;
use crate::workspace::{entries, files, fresh_folder};
use anyhow::{Result, bail, ensure};
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const PROGRAM: &str = "chromium";

/// The manifest of the Vulkan driver that Chromium brings, where distributions put it.
pub fn swiftshader() -> Option<PathBuf> {
    let folders = ["/usr/lib/chromium", "/usr/lib64/chromium-browser", "/opt/google/chrome"];
    let manifests = folders.map(|folder| Path::new(folder).join("vk_swiftshader_icd.json"));
    manifests.into_iter().find(|manifest| manifest.exists())
}

/// naga accepts this, and a browser must not. It shows in every run that a shader can fail.
const CONTROL: (&str, &str) = (
    "control",
    "@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) unit: u32) {
        if unit == 0u { workgroupBarrier(); }
    }",
);

/// WGSL has only `f16` of these, and Chromium's software adapter does not offer it.
const ABSENT_TYPES: [&str; 6] = ["i16", "u16", "i64", "u64", "f16", "f64"];

/// The entry point of a test whose barrier only wgpu accepts.
const UNPROVABLE: &str = "fn unprovable_kernel(";

/// Each shader's text, by its path.
type Shaders = BTreeMap<String, String>;

/// The errors of each shader that was compiled.
type Verdicts = BTreeMap<String, Vec<String>>;

/// Compiles each distinct shader in the folders under `dumps`, using `folder` for the browser's files.
pub fn compile(dumps: &Path, folder: &Path, log: &mut Log) -> Result<String> {
    let (mut shaders, mut seen) = (Shaders::new(), HashSet::new());
    for path in entries(dumps).iter().flat_map(|row| files(row, "wgsl")) {
        let text = fs::read_to_string(&path)?;
        if !text.contains(UNPROVABLE) && seen.insert(text.clone()) && !has_absent_type(&text) {
            shaders.insert(path.display().to_string(), text);
        }
    }
    let (count, others) = (shaders.len(), seen.len() - shaders.len());
    ensure!(count > 0, "no WGSL was dumped; run the `wgpu` and `bare-wgpu` rows too");
    shaders.insert(CONTROL.0.into(), CONTROL.1.into());

    fresh_folder(folder)?;
    let page = folder.join("index.html");
    fs::write(&page, include_str!("chromium.html"))?;
    let script = format!("const shaders = {};", serde_json::to_string(&shaders)?);
    fs::write(folder.join("shaders.js"), script)?;
    let mut verdicts = Verdicts::new();
    log.run_reading(browser(folder, &page)?, |line| verdicts.extend(verdict(line)))?;
    judge(&shaders, verdicts)?;
    Ok(format!("{count} shaders, and not the {others} with 16- or 64-bit types"))
}

fn has_absent_type(shader: &str) -> bool {
    let mut words = shader.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|word| ABSENT_TYPES.contains(&word))
}

/// A browser that reaches no network and no desktop, and writes only under `folder`.
fn browser(folder: &Path, page: &Path) -> Result<Command> {
    let mut browser = Command::new(PROGRAM);
    browser.args(["--headless", "--no-first-run", "--enable-logging=stderr"]);
    browser.args(["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]);
    browser.args(["--disable-background-networking", "--disable-component-update"]);
    browser.args(["--disable-sync", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    // Chromium does not start as root with its sandbox.
    if cfg!(unix) && process::stdout(Command::new("id").arg("-u"))?.trim() == "0" {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!("--user-data-dir={}", folder.join("profile").display())).arg(page);
    browser.envs(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"].map(|name| (name, folder)));
    browser.envs(
        ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"].map(|name| (name, "disabled:")),
    );
    Ok(browser)
}

/// Reads what the page logged of one shader, from the middle of a line of the browser's.
fn verdict(line: &str) -> Option<(String, Vec<String>)> {
    let (_, json) = line.split_once("\"verdict ")?;
    serde_json::Deserializer::from_str(json).into_iter().next()?.ok()
}

fn judge(shaders: &Shaders, mut verdicts: Verdicts) -> Result<()> {
    if let Some(name) = shaders.keys().find(|name| !verdicts.contains_key(*name)) {
        bail!("Chromium said nothing of {name}");
    }
    verdicts.retain(|_, errors| !errors.is_empty());
    ensure!(verdicts.remove(CONTROL.0).is_some(), "Chromium accepted a shader that is invalid");
    match verdicts.first_key_value() {
        Some((name, errors)) => bail!("{} rejected, such as {name}:{}", verdicts.len(), errors[0]),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shader_must_be_accepted_and_the_control_rejected() {
        let shaders = Shaders::from(["a", CONTROL.0].map(|name| (name.into(), String::new())));
        let judged = |logged: &[&str]| {
            let line = |json| format!("[7:INFO:CONSOLE:15] \"verdict {json}\", source: index.html");
            let verdicts = logged.iter().filter_map(|json| verdict(&line(json))).collect();
            judge(&shaders, verdicts).map_err(|error| error.to_string())
        };
        let (accepted, control) = (r#"["a",[]]"#, r#"["control",["2: not uniform"]]"#);
        assert_eq!(judged(&[accepted, control]), Ok(()));
        for (logged, refusal) in [
            (&[control][..], "Chromium said nothing of a"),
            (&[accepted, r#"["control",[]]"#], "Chromium accepted a shader that is invalid"),
            (&[r#"["a",["3: bad"]]"#, control], "1 rejected, such as a:3: bad"),
        ] {
            assert_eq!(judged(logged), Err(refusal.into()));
        }
    }

    #[test]
    fn a_name_is_not_a_type() {
        assert!(has_absent_type("var x: array<u64>;") && !has_absent_type("let as_f16_v1_ = 1u;"));
    }
}
