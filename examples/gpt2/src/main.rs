//! Continues a text with GPT-2, on the best device or the one that `CUBECL_DEVICE` names.

#[path = "../../common/download.rs"]
mod download;
mod model;
#[path = "../../common/report.rs"]
mod report;

use anyhow::{Context, Result, anyhow};
use clap::{Parser, ValueEnum};
use cubecl::prelude::*;
use cubecl::std::Sampler;
use model::Gpt2;
use report::note;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use tokenizers::Tokenizer;

/// Continues a text with GPT-2.
#[derive(Parser)]
struct Options {
    /// The text to continue
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// How freely tokens are drawn. With 0, each is the likeliest
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    /// The same seed draws the same tokens
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The weights' type on the device
    #[arg(long, default_value = "f32")]
    dtype: Dtype,
    /// A model on Hugging Face
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// A folder with config.json, model.safetensors and tokenizer.json, in place of a download
    #[arg(long, conflicts_with = "model")]
    folder: Option<PathBuf>,
    /// Also writes each new token and its logits to this file, as JSON
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    F32,
    F16,
}

#[derive(serde::Serialize)]
struct Step {
    token: u32,
    logits: Vec<f32>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    report::exit(match options.dtype {
        Dtype::F32 => run::<f32>(&options),
        Dtype::F16 => run::<f16>(&options),
    })
}

fn run<E: Element + Float>(options: &Options) -> Result<()> {
    let client = cubecl::client()?;
    let files = ["config.json", "tokenizer.json", "model.safetensors"];
    let fetch = || download::folder(&options.model, &files);
    let folder = options.folder.clone().map_or_else(fetch, Ok)?;
    let path = folder.join("tokenizer.json");
    let mut tokenizer = Tokenizer::from_file(&path)
        .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
    // The file may keep these from training, and either would silently change the prompt.
    tokenizer.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
    let prompt = tokenizer.encode(&*options.prompt, false).map_err(anyhow::Error::from_boxed)?;
    let mut model = Gpt2::<E>::load(&client, &folder, client.capabilities().max_binding_bytes)?;
    let (prompt, context, end_token) = (prompt.get_ids(), model.context(), model.end_token());

    let sampler = Sampler::new(options.seed).temperature(options.temperature);
    let mut predict = |start: usize, tokens: &[u32]| -> Result<(Step, Duration)> {
        let began = Instant::now();
        let logits = model.forward(start, tokens)?;
        let counter = TensorHandle::upload(&client, &[start as u32], &[1])?;
        let token = sampler.run(&client, &logits, &counter)?.read(&client)?[0];
        let time = began.elapsed();
        let logits = if options.logits.is_some() { logits.read(&client)? } else { Vec::new() };
        Ok((Step { token, logits }, time))
    };
    // A rehearsal compiles the kernels, which the rates then leave out.
    let compiling = predict(0, prompt)?.1 + predict(prompt.len().min(context - 1), &[0])?.1;

    let (mut out, mut text) = (std::io::stdout(), tokenizer.decode_stream(true));
    write!(out, "{}", options.prompt)?;
    let (mut step, reading) = predict(0, prompt)?;
    let (mut steps, mut writing) = (Vec::new(), Duration::ZERO);
    loop {
        let (token, position) = (step.token, prompt.len() + steps.len());
        steps.push(step);
        let piece = text.step(token).map_err(anyhow::Error::from_boxed)?;
        write!(out, "{}", piece.unwrap_or_default()).and_then(|()| out.flush())?;
        if token == end_token || steps.len() == options.tokens as usize || position == context {
            break;
        }
        let time;
        (step, time) = predict(position, &[token])?;
        writing += time;
    }
    writeln!(out, "\n")?;

    let rate = |tokens: usize, time: Duration| {
        let per_second = tokens as f64 / time.as_secs_f64().max(1e-9);
        format!("{tokens} tokens in {time:.2?}, {per_second:.1} tokens/s")
    };
    note!("device      {}", client.info());
    note!("rehearsal   {compiling:.1?}, compiling included");
    note!("prompt      {}", rate(prompt.len(), reading));
    if steps.len() > 1 {
        note!("generation  {}", rate(steps.len() - 1, writing));
    }
    if prompt.len() + steps.len() > context {
        note!("The text has filled the model's context of {context} tokens.");
    }
    options.logits.iter().try_for_each(|path| {
        let json = serde_json::to_vec(&steps)?;
        std::fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))
    })
}
