//! `cargo xtask web`: builds pages for a browser, and serves them on loopback.

use crate::process;
use crate::tools;
use crate::workspace::{Artifacts, Workspace, files, fresh_folder, rustc};
use anyhow::{Context, Result, anyhow};
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitCode};
use tiny_http::{Header, Response, Server};

const TARGET: &str = "wasm32-unknown-unknown";

pub const BINDGEN: [&str; 2] = ["--bin", "cubecl-bindgen"];

/// A crate that has an `index.html`.
#[derive(Clone, Copy)]
pub struct Page {
    folder: &'static str,
    package: &'static str,
    /// Its library's, and that of its folder on the site.
    pub name: &'static str,
}

pub const EXAMPLE: Page =
    Page { folder: "examples/web", package: "cubecl-web-example", name: "web" };
pub const SUITE: Page =
    Page { folder: "cubecl-web-suite", package: "cubecl-web-suite", name: "web_suite" };

#[derive(clap::Args)]
pub struct Options {
    /// The port on 127.0.0.1, or 0 for any that is free
    #[arg(long, default_value_t = 8000)]
    port: u16,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    // A port that is taken is better told before the build.
    let server = listen(options.port)?;
    let (modules, site) = (compile(workspace, &[EXAMPLE], "web")?, workspace.scratch.join("site"));
    let folder = assemble(workspace, EXAMPLE, &modules, &workspace.build(&BINDGEN)?, &site)?;
    println!("Serving http://{}/ until Ctrl-C", server.server_addr());
    serve(&server, &folder);
    Ok(ExitCode::SUCCESS)
}

/// Builds the `pages`' modules in a `profile`.
pub fn compile(workspace: &Workspace, pages: &[Page], profile: &str) -> Result<Artifacts> {
    let mut cargo = cargo_with_target(workspace)?;
    cargo.args(["build", "--target", TARGET, "--profile", profile]);
    // A folder of its own lets it run beside the host's build, and keeps two toolchains' files apart.
    cargo.arg("--target-dir").arg(workspace.scratch.join("wasm-target"));
    Artifacts::of(cargo.args(pages.iter().flat_map(|page| ["--package", page.package])))
}

/// The machine's cargo if it can build for the web, or else that of `ci/wasm.txt`.
fn cargo_with_target(workspace: &Workspace) -> Result<Command> {
    let libraries =
        process::stdout(rustc().args(["--print", "target-libdir", "--target", TARGET]))?;
    if Path::new(libraries.trim()).exists() {
        return Ok(workspace.cargo(&[]));
    }
    let prefix = tools::install(workspace, "wasm");
    let programs = prefix.with_context(|| format!("run `rustup target add {TARGET}`"))?.join("bin");
    let environment = process::Environment::default().prepend("PATH", &programs);
    let mut cargo =
        environment.set("RUSTC", programs.join("rustc")).command(programs.join("cargo"));
    cargo.current_dir(&workspace.root);
    Ok(cargo)
}

/// Puts a `page`, its module and its JavaScript in a folder of the `site`, and returns that.
pub fn assemble(
    workspace: &Workspace,
    page: Page,
    modules: &Artifacts,
    programs: &Artifacts,
    site: &Path,
) -> Result<PathBuf> {
    let folder = site.join(page.name);
    fresh_folder(&folder)?;
    process::stdout(
        Command::new(programs.get(BINDGEN[1])?).arg(modules.get(page.name)?).arg(&folder),
    )?;
    for path in
        ["html", "js"].iter().flat_map(|kind| files(&workspace.root.join(page.folder), kind))
    {
        fs::copy(&path, folder.join(path.file_name().unwrap_or_default()))?;
    }
    Ok(folder)
}

pub fn listen(port: u16) -> Result<Server> {
    let refusal =
        |why| anyhow!("cannot listen on port {port}, so choose another with --port: {why}");
    Server::http((Ipv4Addr::LOCALHOST, port)).map_err(refusal)
}

/// Answers with the files of a `folder`, until the `server` is unblocked.
pub fn serve(server: &Server, folder: &Path) {
    for request in server.incoming_requests() {
        let response = match file(folder, request.url()) {
            Some((contents, kind)) => Response::from_data(contents)
                .with_header(Header::from_bytes("Content-Type", kind).expect("it is ASCII")),
            None => Response::from_data("There is no such file.").with_status_code(404),
        };
        // The browser may have gone.
        let _ = request.respond(response);
    }
}

/// The contents and the type of the file that a `url` names within a `folder`.
fn file(folder: &Path, url: &str) -> Option<(Vec<u8>, &'static str)> {
    let path = Path::new(url.split('?').next()?.strip_prefix('/')?);
    path.components().all(|part| matches!(part, Component::Normal(_))).then_some(())?;
    let path = folder.join(path);
    let path = if path.is_dir() { path.join("index.html") } else { path };
    let kind = match path.extension()?.to_str()? {
        "html" => "text/html",
        "js" => "text/javascript",
        "json" => "application/json",
        "wasm" => "application/wasm",
        _ => return None,
    };
    Some((fs::read(path).ok()?, kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folders_files_are_served() -> Result<()> {
        let outer = tempfile::tempdir()?;
        let folder = outer.path().join("site");
        fs::create_dir(&folder)?;
        fs::write(folder.join("index.html"), "page")?;
        fs::write(outer.path().join("other.js"), "other")?;
        assert_eq!(file(&folder, "/?only=x"), Some((b"page".into(), "text/html")));
        let absolute = format!("/{}", outer.path().join("other.js").display());
        for url in ["/../other.js", &absolute, "/missing.js", ""] {
            assert_eq!(file(&folder, url), None, "{url}");
        }
        Ok(())
    }
}
