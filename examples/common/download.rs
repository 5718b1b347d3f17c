//! Fetches a model from Hugging Face, into the cache that its other clients use.

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

/// The folder that has a model's `files`. Each is downloaded once.
pub fn folder(model: &str, files: &[&'static str]) -> Result<PathBuf> {
    let repository = cache()?.join(format!("models--{}", model.replace(['/', '\\'], "--")));
    let main = repository.join("refs/main");
    let commit = fs::read_to_string(&main).or_else(|_| latest_commit(model));
    let commit = commit.with_context(|| format!("cannot find {model}"))?;
    let is_hash = commit.len() == 40 && commit.bytes().all(|digit| digit.is_ascii_hexdigit());
    ensure!(is_hash, "{model}'s revision `{commit}` is not a commit");

    let folder = repository.join("snapshots").join(&commit);
    for file in files {
        if !folder.join(file).exists() {
            download(&format!("{model}/resolve/{commit}"), file, &folder)
                .with_context(|| format!("cannot download {model}'s {file}"))?;
        }
    }
    if !main.exists() {
        fs::create_dir_all(repository.join("refs"))?;
        fs::write(main, commit)?;
    }
    Ok(folder)
}

fn cache() -> Result<PathBuf> {
    let under = |name, rest| Some(Path::new(&setting(name)?).join(rest));
    under("HF_HUB_CACHE", "")
        .or_else(|| under("HF_HOME", "hub"))
        .or_else(|| under("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| Some(env::home_dir()?.join(".cache/huggingface/hub")))
        .context("there is no home folder: set HF_HOME")
}

fn latest_commit(model: &str) -> Result<String> {
    let about = get(&format!("api/models/{model}/revision/main"))?.read_to_vec()?;
    let about: serde_json::Value = serde_json::from_slice(&about)?;
    Ok(about["sha"].as_str().context("the reply names no commit")?.into())
}

fn download(revision: &str, file: &'static str, folder: &Path) -> Result<()> {
    let body = get(&format!("{revision}/{file}"))?;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(file).with_finish(ProgressFinish::AndClear);
    // A download that is cut short must not pass for the file.
    fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut partial)?;
    partial.persist(folder.join(file))?;
    Ok(())
}

fn get(path: &str) -> Result<ureq::Body> {
    let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let mut request = ureq::get(format!("{}/{path}", endpoint.trim_end_matches('/')));
    if let Some(token) = setting("HF_TOKEN") {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds far sooner")]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(cryptography.into())
        .root_certs(RootCerts::PlatformVerifier);
    let config = request
        .config()
        .tls_config(tls.build())
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(Duration::from_secs(30)));
    Ok(config.build().call()?.into_body())
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
