//! Installs the pinned drivers and validators, and points programs at them.

use crate::process::{self, Environment};
use crate::workspace::{Workspace, files};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// The variable with which lavapipe compiles in about half the time.
pub const NO_LLVM_OPTIMISER: (&str, &str) = ("GALLIVM_PERF", "nopt");

const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// The tools that `ci/tools.txt` pins, or else whatever the system has.
pub struct Tools {
    prefix: Option<PathBuf>,
}

impl Tools {
    /// Installs the tools unless they are there. If that fails, it says why and uses the system's.
    pub fn provide(workspace: &Workspace) -> Self {
        let note = |error: &_| eprintln!("note: using the system's drivers and tools: {error:#}");
        Self { prefix: install(workspace, "tools").inspect_err(note).ok() }
    }

    pub fn are_pinned(&self) -> bool {
        self.prefix.is_some()
    }

    /// The validators and disassemblers.
    pub fn programs(&self) -> Environment {
        self.adding(Environment::default(), |base, prefix| {
            base.prepend("PATH", &prefix.join("bin"))
        })
    }

    /// The programs and NVRTC.
    pub fn nvrtc(&self) -> Environment {
        self.adding(self.programs(), |base, prefix| {
            base.set("CUBECL_CUDA_LIBS", prefix.join("lib"))
        })
    }

    /// The programs, and lavapipe as the only Vulkan driver. Its cache is off, so that every run
    /// compiles its shaders.
    pub fn lavapipe(&self) -> Environment {
        self.adding(self.programs().set("MESA_SHADER_CACHE_DISABLE", "true"), |base, prefix| {
            let drivers = files(&prefix.join("share/vulkan/icd.d"), "json");
            base.prepend("LD_LIBRARY_PATH", &prefix.join("lib"))
                .set("VK_DRIVER_FILES", drivers.first().unwrap_or(prefix))
                .set("VK_ADD_LAYER_PATH", prefix.join("share/vulkan/explicit_layer.d"))
        })
    }

    /// The system's drivers. The pinned NVRTC is only one more candidate, since the driver may be
    /// too old for it.
    pub fn hardware(&self) -> Environment {
        self.adding(self.programs(), |base, prefix| {
            base.set("CUDA_HOME", std::env::var_os("CUDA_HOME").unwrap_or(prefix.into()))
        })
    }

    fn adding(
        &self,
        base: Environment,
        add: impl FnOnce(Environment, &PathBuf) -> Environment,
    ) -> Environment {
        match &self.prefix {
            Some(prefix) => add(base, prefix),
            None => base,
        }
    }
}

/// Installs the packages of `ci/NAME.txt` unless they are there, and returns their folder.
pub fn install(workspace: &Workspace, name: &str) -> Result<PathBuf> {
    let file = format!("ci/{name}.txt");
    ensure!(cfg!(target_os = "linux"), "those of {file} are for Linux");
    let (list, prefix) = (workspace.root.join(&file), workspace.scratch.join(name));
    let pins = fs::read_to_string(&list).with_context(|| format!("cannot read {file}"))?;
    // The installed files hold their own absolute paths, so a folder that has moved is stale too.
    // A link to another checkout's tools has not moved.
    let stamp = prefix.join("installed");
    let wanted = || format!("{}\n{pins}", prefix.canonicalize().unwrap_or_default().display());
    fs::create_dir_all(&workspace.scratch)?;
    let lock = fs::File::create(workspace.scratch.join("tools.lock"))?;
    lock.lock()?;
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted()) {
        return Ok(prefix);
    }
    let installer = INSTALLERS.into_iter().find(|name| process::exists(Command::new(name)));
    let installer = installer.context("none of micromamba, mamba and conda is on the PATH")?;
    eprintln!("installing {file} into {} with {installer}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    let mut create = Command::new(installer);
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    process::stdout(create.arg("--prefix").arg(&prefix).arg("--file").arg(list))?;
    fs::write(stamp, wanted())?;
    Ok(prefix)
}
