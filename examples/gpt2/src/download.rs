//! Fetches a model from Hugging Face, into the cache that its other clients use.

use anyhow::{Context, Result};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::PathBuf;

/// The folder of a model's files. Each is downloaded once.
pub fn folder(model: &str) -> Result<PathBuf> {
    let (owner, name) = hf_hub::split_id(model);
    let repository = HFClientSync::new()?.model(owner, name);
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let mut path = PathBuf::new();
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        let bar = ProgressBar::no_length().with_style(style.clone()).with_message(file);
        let progress = Bar(bar.with_finish(ProgressFinish::AndClear));
        let download = repository.download_file().filename(file).progress(progress);
        path = download.send().with_context(|| format!("cannot download {model}'s {file}"))?;
    }
    Ok(path.with_file_name(""))
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => {}
        }
    }
}
