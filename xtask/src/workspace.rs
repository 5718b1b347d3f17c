//! Asks cargo about the workspace, and has it build programs.

use crate::process;
use anyhow::{Context, Result};
use serde_json::Value;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Workspace {
    pub root: PathBuf,
    /// The folder for what these tasks install and write, inside cargo's target folder.
    pub scratch: PathBuf,
    packages: Vec<Value>,
}

/// The executables and libraries of one build, by their targets' names.
pub struct Artifacts(HashMap<String, PathBuf>);

impl Workspace {
    pub fn locate() -> Result<Self> {
        let json = process::stdout(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_str(&json)?;
        let path = |key| metadata[key].as_str().map(PathBuf::from).context("bad cargo metadata");
        Ok(Self {
            root: path("workspace_root")?,
            scratch: path("target_directory")?.join("xtask"),
            packages: items(&metadata["packages"]).cloned().collect(),
        })
    }

    /// `cargo ARGUMENTS`, in the workspace's root.
    pub fn cargo(&self, arguments: &[&str]) -> Command {
        let mut command = cargo();
        command.args(arguments).current_dir(&self.root);
        command
    }

    /// Builds some targets. The whole workspace is selected, so that every task resolves the same
    /// features and shares its built dependencies with `cargo test`.
    pub fn build(&self, targets: &[&str]) -> Result<Artifacts> {
        Artifacts::of(self.cargo(&["build", "--workspace"]).args(targets))
    }

    /// The names of the targets under each package's `tests/`.
    pub fn integration_tests(&self) -> impl Iterator<Item = &str> {
        let targets = self.packages.iter().flat_map(|package| items(&package["targets"]));
        targets.filter(|target| target["kind"][0] == "test").filter_map(|t| t["name"].as_str())
    }

    /// The names of the product's crates.
    pub fn published(&self) -> impl Iterator<Item = &str> {
        let published = self.packages.iter().filter(|package| package["publish"].is_null());
        published.filter_map(|package| package["name"].as_str())
    }

    /// A package's features, other than `default`.
    pub fn features(&self, package: &str) -> impl Iterator<Item = &str> {
        let package = self.packages.iter().find(|candidate| candidate["name"] == package);
        let features = package.and_then(|package| package["features"].as_object());
        features.into_iter().flatten().map(|(name, _)| &**name).filter(|name| *name != "default")
    }
}

impl Artifacts {
    /// Runs a `cargo build`, and collects what it made.
    pub fn of(build: &mut Command) -> Result<Self> {
        let messages = process::stdout(build.arg("--message-format=json-render-diagnostics"))?;
        let artifact = |line: &str| {
            let message: Value = serde_json::from_str(line).ok()?;
            let files = || items(&message["filenames"]).filter_map(Value::as_str);
            let ending = |suffix| files().find(|file| file.ends_with(suffix));
            let library =
                [std::env::consts::DLL_SUFFIX, ".rlib", ".rmeta"].into_iter().find_map(ending);
            let file = message["executable"].as_str().or(library)?;
            Some((message["target"]["name"].as_str()?.into(), file.into()))
        };
        Ok(Self(messages.lines().filter_map(artifact).collect()))
    }

    pub fn get(&self, target: &str) -> Result<&Path> {
        Ok(self.0.get(target).with_context(|| format!("cargo did not build `{target}`"))?)
    }
}

/// Makes `folder`, or empties it.
pub fn fresh_folder(folder: &Path) -> Result<()> {
    let removed = if folder.exists() { std::fs::remove_dir_all(folder) } else { Ok(()) };
    let made = removed.and_then(|()| std::fs::create_dir_all(folder));
    made.with_context(|| format!("cannot empty {}", folder.display()))
}

/// What is in `folder`, in order. A missing folder is empty.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The files in `folder` that have this extension, in order.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths = entries(folder);
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths
}

/// The elements of a JSON array.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}
