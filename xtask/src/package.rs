//! `cargo xtask package-check`: installs the library as users do, and runs a program on it.

use crate::process;
use crate::tools::Tools;
use crate::workspace::{Workspace, files, fresh_folder};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::process::{Command, ExitCode};

/// What turns the README's program into one for the library crates and the Vulkan backend.
const WITHOUT_FACADE: [(&str, &str); 4] = [
    ("use cubecl::prelude::*;", "use cubecl_core::prelude::*;\nuse cubecl_std::TensorHandle;"),
    ("cubecl::Error", "cubecl_core::Error"),
    ("cubecl::client()", "cubecl_spirv::open(0)"),
    ("cubecl::matmul::", "cubecl_matmul::"),
];

pub fn check(workspace: &Workspace) -> Result<ExitCode> {
    let readme = std::fs::read_to_string(workspace.root.join("README.md"))?;
    let program = readme.split("```rust").nth(1).and_then(|rest| rest.split("```").next());
    let program = program.context("the README has no program")?;
    let (outside, tools) = (tempfile::tempdir()?, Tools::provide(workspace));
    let run = |name: &str, dependencies: &str, program: &str| -> Result<()> {
        let root = outside.path().join(name);
        std::fs::create_dir_all(root.join("src"))?;
        let package = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[workspace]");
        std::fs::write(
            root.join("Cargo.toml"),
            format!("{package}\n\n[dependencies]\n{dependencies}"),
        )?;
        std::fs::write(root.join("src/main.rs"), program)?;
        let mut cargo = tools.lavapipe().apply(workspace.cargo(&["run", "--quiet"]));
        cargo.env("CARGO_TARGET_DIR", workspace.scratch.join("package-check"));
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
        process::stdout(cargo.current_dir(root)).with_context(|| format!("`{name}` failed"))?;
        println!("ok  {name}");
        Ok(())
    };

    let url = format!("file:///{}", toml_path(&workspace.root).trim_start_matches('/'));
    run("from-git", &format!("cubecl = {{ git = \"{url}\" }}"), program)?;

    let unpacked = unpack(workspace, &outside.path().join("archives"))?;
    let version = format!("\"={}\"", env!("CARGO_PKG_VERSION"));
    let patched = |names: &[&str]| {
        let lines = names.iter().map(|name| format!("{name} = {version}\n"));
        format!("{}\n[patch.crates-io]\n{unpacked}", lines.collect::<String>())
    };
    run("from-archives", &patched(&["cubecl"]), program)?;

    let crates = ["cubecl-core", "cubecl-std", "cubecl-matmul", "cubecl-spirv"];
    let lines = crates.map(|name| format!("{name} = {{ git = \"{url}\" }}"));
    let replace = |program: String, (old, new): &(&str, &str)| program.replace(old, new);
    run("without-facade", &lines.join("\n"), &WITHOUT_FACADE.iter().fold(program.into(), replace))?;
    Ok(ExitCode::SUCCESS)
}

/// Packages the product's crates and unpacks them in `folder`. Gives a path dependency on each.
fn unpack(workspace: &Workspace, folder: &Path) -> Result<String> {
    let target = workspace.scratch.join("archives");
    [&*target, folder].into_iter().try_for_each(fresh_folder)?;
    let mut package = workspace.cargo(&["package", "--quiet", "--no-verify", "--allow-dirty"]);
    package.args(workspace.published_names().flat_map(|name| ["--package", name]));
    process::stdout(package.arg("--target-dir").arg(&target))?;
    let archives = files(&target.join("package"), "crate");
    ensure!(archives.len() == workspace.published_names().count(), "cargo made only {archives:?}");
    for archive in archives {
        process::stdout(Command::new("tar").arg("-xzf").arg(archive).current_dir(folder))?;
    }
    let dependency = |name| {
        let path = folder.join(format!("{name}-{}", env!("CARGO_PKG_VERSION")));
        format!("{name} = {{ path = \"{}\" }}\n", toml_path(&path))
    };
    Ok(workspace.published_names().map(dependency).collect())
}

fn toml_path(path: &Path) -> String {
    path.to_string_lossy().replace('\\', "/")
}
