//! Reads the source files of the workspace's published crates.

use super::tokens::Source;
use crate::workspace::{Workspace, entries, items};
use anyhow::{Context, Result};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub struct File {
    pub path: PathBuf,
    pub source: Source,
}

fn package<'a>(workspace: &'a Workspace, name: &str) -> Option<&'a Value> {
    workspace.published().find(|package| package["name"] == name)
}

/// The workspace's crates that `name` depends on, directly or not.
pub fn dependencies<'a>(workspace: &'a Workspace, name: &str) -> BTreeSet<&'a str> {
    let all = package(workspace, name).into_iter().flat_map(|one| items(&one["dependencies"]));
    let ours = all.filter(|one| one["kind"].is_null() && one["path"].is_string());
    let direct = ours.filter_map(|one| one["name"].as_str());
    direct.flat_map(|name| dependencies(workspace, name).into_iter().chain([name])).collect()
}

/// A crate's sources, less the files of its tests.
pub fn files_of(workspace: &Workspace, name: &str) -> Result<Vec<File>> {
    let manifest = package(workspace, name).and_then(|one| one["manifest_path"].as_str());
    let manifest = Path::new(manifest.with_context(|| format!("`{name}` is not published"))?);
    let (mut waiting, mut files) = (vec![manifest.with_file_name("src")], Vec::new());
    let mut tests = Vec::new();
    while let Some(path) = waiting.pop() {
        waiting.extend(entries(&path).into_iter().rev());
        if path.extension().is_some_and(|extension| extension == "rs") {
            let source = Source::parse(&std::fs::read_to_string(&path)?);
            let source = source.with_context(|| format!("cannot read {}", path.display()))?;
            let is_root = path.ends_with("lib.rs") || path.ends_with("mod.rs");
            let folder = if is_root { path.with_file_name("") } else { path.with_extension("") };
            tests.extend(source.test_modules.iter().map(|module| folder.join(module)));
            files.push(File { path, source });
        }
    }
    files.retain(|file| !tests.iter().any(|test| file.path.with_extension("").starts_with(test)));
    Ok(files)
}

/// The name of every trait that the crates define, documented or not.
pub fn traits(workspace: &Workspace) -> Result<BTreeSet<String>> {
    let mut traits = BTreeSet::new();
    for name in workspace.published_names() {
        let all = files_of(workspace, name)?.into_iter().flat_map(|file| file.source.definitions);
        traits.extend(all.filter(|one| one.keyword == "trait").map(|one| one.name));
    }
    Ok(traits)
}
