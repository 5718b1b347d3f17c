//! Runs a Llama model, on the best device or the one that `CUBECL_DEVICE` names.

mod chat;
mod convert;
#[path = "../../common/download.rs"]
mod download;
mod generate;
mod gguf;
mod measure;
mod model;
#[path = "../../common/report.rs"]
mod report;
mod tokenizer;

use anyhow::{Context, Result, ensure};
use chat::Conversation;
use clap::{ArgGroup, Parser, value_parser};
use cubecl::std::Sampler;
use generate::Generator;
use model::{Limits, Llama};
use report::note;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Continues a text or chats, with a model of the Llama architecture.
#[derive(Parser)]
#[command(group = ArgGroup::new("work").required(true).multiple(true))]
struct Options {
    /// A GGUF file. Without one, SmolLM2-135M-Instruct is fetched and quantised
    model: Option<PathBuf>,
    /// The text to continue, or a chat's first message
    #[arg(long, group = "work", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Replies to each line of standard input
    #[arg(long, group = "work")]
    chat: bool,
    /// A chat's system message
    #[arg(long, requires = "chat")]
    system: Option<String>,
    /// The most tokens to add, or in each reply
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    tokens: u32,
    /// How freely tokens are drawn. With 0, each is the likeliest
    #[arg(long, default_value_t = 0.7, value_parser = temperature)]
    temperature: f32,
    /// Draws among so many of the likeliest tokens
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    top_k: Option<u32>,
    /// Draws among the likeliest tokens that have this share of the weight
    #[arg(long, default_value_t = 0.95, value_parser = share)]
    top_p: f32,
    /// The same seed draws the same tokens [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The most tokens in the cache [default: up to 4096, or 512 for --perplexity]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    context: Option<u32>,
    /// Also writes the logits after every token to this file, as little-endian f32
    #[arg(long, value_name = "FILE", conflicts_with_all = ["perplexity", "bench"])]
    logits: Option<PathBuf>,
    /// Only prints the prompt's tokens
    #[arg(long, requires = "prompt")]
    tokenize: bool,
    /// Prints the perplexity of a text file
    #[arg(long, group = "work", value_name = "FILE")]
    #[arg(conflicts_with_all = ["prompt", "chat", "bench"])]
    perplexity: Option<PathBuf>,
    /// Times a prompt of 128 tokens, and generating 32, so many times
    #[arg(long, group = "work", value_name = "RUNS", num_args = 0..=1, default_missing_value = "5")]
    #[arg(conflicts_with_all = ["prompt", "chat"], value_parser = value_parser!(u32).range(1..))]
    bench: Option<u32>,
}

fn temperature(text: &str) -> Result<f32> {
    let number = text.parse().ok().filter(|number| (0.0..f32::INFINITY).contains(number));
    number.context("it must be a number from 0 up")
}

fn share(text: &str) -> Result<f32> {
    let number = text.parse().ok().filter(|&number| number > 0.0 && number <= 1.0);
    number.context("it must be above 0, and up to 1")
}

fn main() -> ExitCode {
    report::exit(run(Options::parse()))
}

fn run(options: Options) -> Result<()> {
    let client = cubecl::client()?;
    let path = options.model.map_or_else(|| convert::default_model(&client), Ok)?;
    let (began, cannot_load) = (Instant::now(), || format!("cannot load {}", path.display()));
    let (mut keys, tensors) = gguf::open(&path).with_context(cannot_load)?;
    let (encoder, decoder) = tokenizer::read(&mut keys).with_context(cannot_load)?;
    let (config, trained) = keys.config(decoder.vocabulary()).with_context(cannot_load)?;

    let text = options.prompt.as_deref().unwrap_or_default();
    let (first, mut tokens) = (encoder.first, encoder.encode(text)?);
    if let Some(path) = &options.perplexity {
        let text = fs::read_to_string(path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        tokens = encoder.encode(&encoder.escape(text.strip_suffix('\n').unwrap_or(&text)))?;
    }
    // Only a chat keeps the encoder, so otherwise the weights take its memory.
    let template = keys.take("tokenizer.chat_template")?;
    let conversation = options.chat.then_some(encoder).map(|it| Conversation::new(it, template));
    let mut conversation = conversation.transpose()?;
    if let Some((conversation, system)) = conversation.as_mut().zip(options.system) {
        conversation.add("system", &system);
    }
    if options.tokenize {
        if let Some(conversation) = &mut conversation {
            conversation.add("user", text);
            tokens = conversation.tokens()?;
        }
        return Ok(writeln!(stdout(), "{tokens:?}")?);
    }

    let usual = match (&options.perplexity, options.bench) {
        (Some(_), _) => 512,
        (_, Some(_)) => 2 * measure::PROMPT,
        _ => 4096,
    };
    let context = options.context.map_or(trained.min(usual), |context| context as usize);
    ensure!(context <= trained, "--context is {context}, and the model's is {trained}");
    let mut chunk = context.min(if client.info().is_gpu() { 512 } else { 128 });
    if options.prompt.is_some() && !options.chat {
        // Chunks of about one size have the same kernels.
        let len = tokens.len().max(1);
        chunk = len.div_ceil(len.div_ceil(chunk));
    }
    let limits = Limits { context, chunk, part_bytes: client.capabilities().max_binding_bytes };
    let sampler = Sampler::new(options.seed.unwrap_or_else(|| RandomState::new().hash_one(0)))
        .temperature(options.temperature)
        .top_k(options.top_k.unwrap_or(u32::MAX))
        .top_p(options.top_p);
    note!("device      {}", client.info());
    let model = Llama::load(&client, config, tensors, limits, sampler);
    let mut model = model.with_context(cannot_load)?;
    note!("loading     {:.1?}, compiling included", began.elapsed());

    if options.perplexity.is_some() {
        let perplexity = measure::perplexity(&mut model, &tokens, first)?;
        return Ok(writeln!(stdout(), "{perplexity:.4}")?);
    }
    if let Some(runs) = options.bench {
        return measure::speed(&mut model, config.vocabulary, runs);
    }
    let create = |path: PathBuf| {
        File::create(&path).with_context(|| format!("cannot write {}", path.display()))
    };
    let (most, logits) = (options.tokens as usize, options.logits.map(create).transpose()?);
    let mut generator = Generator { model, decoder, most, logits, seen: Vec::new() };
    match conversation {
        Some(conversation) => generator.chat(conversation, options.prompt),
        None => {
            generator.model.check(0, &tokens)?;
            write!(stdout(), "{text}")?;
            generator.complete(&tokens).map(drop)
        }
    }
}
