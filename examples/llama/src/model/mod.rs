//! Llama's forward pass, with a cache of its keys and values.

mod matrix;
mod weights;

use anyhow::{Result, ensure};
use cubecl::matmul::Attention;
use cubecl::prelude::*;
use cubecl::std::{KvCache, Sampler};
use cubecl::{Error, Recording};
use matrix::Finish;
use std::io::{Read, Seek};
use weights::Weights;
pub use weights::{Config, Stored, Tensors};

/// The sizes that the file does not decide.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most tokens that it can attend to.
    pub context: usize,
    /// The most tokens in one pass.
    pub chunk: usize,
    /// The most of a matrix that one launch may use.
    pub part_bytes: u64,
}

pub struct Llama {
    client: Client,
    network: Network,
    /// The pass for one token.
    step: Recording,
}

impl Llama {
    /// Uploads the weights, and records the pass that draws a token with the `sampler`.
    pub fn load(
        client: &Client,
        config: Config,
        tensors: Tensors<impl Read + Seek>,
        limits: Limits,
        sampler: Sampler,
    ) -> Result<Self> {
        let weights = Weights::read(client, &config, tensors, limits.part_bytes)?;
        let mut network = Network::new(client, config, weights, limits, sampler)?;
        // This compiles the kernels before the caches exist, so that they reuse the compiler's memory.
        let cache = || KvCache::zeros(client, [config.kv_heads, limits.context, config.depth]);
        network.caches = vec![cache()?; config.blocks];
        network.record(client, limits.chunk)?;
        network.record(client, 1)?;
        for shared in &mut network.caches[1..] {
            *shared = cache()?;
        }
        let step = network.record(client, 1)?;
        Ok(Self { client: client.clone(), network, step })
    }

    /// The most tokens that it can attend to.
    pub fn context(&self) -> usize {
        self.network.limits.context
    }

    /// Draws the token after `tokens`, which follow the `start` that it has already seen.
    pub fn predict(&mut self, start: usize, tokens: &[u32]) -> Result<u32> {
        self.check(start, tokens)?;
        let Self { client, network, step } = self;
        if tokens.len() == 1 {
            network.feed(client, start, tokens)?;
            step.replay()?;
        } else {
            let len = network.limits.chunk;
            for (start, chunk) in (start..).step_by(len).zip(tokens.chunks(len)) {
                network.feed(client, start, chunk)?;
                network.blocks(client, chunk.len())?;
            }
            network.draw(client, (tokens.len() - 1) % len)?;
        }
        Ok(network.token.read(client)?[0])
    }

    /// The logits from which [`predict`](Self::predict) last drew.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.network.logits.read(&self.client)?)
    }

    /// Takes tokens as [`predict`](Self::predict) does, and visits the logits after each.
    pub fn score(
        &mut self,
        start: usize,
        tokens: &[u32],
        mut visit: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        self.check(start, tokens)?;
        let Self { client, network, .. } = self;
        let (len, vocabulary) = (network.limits.chunk, network.config.vocabulary);
        for (start, chunk) in (start..).step_by(len).zip(tokens.chunks(len)) {
            network.feed(client, start, chunk)?;
            network.blocks(client, chunk.len())?;
            let logits = TensorHandle::zeros(client, &[chunk.len(), vocabulary])?;
            network.head(client, 0, &logits)?;
            logits.read(client)?.chunks(vocabulary).try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// Fails unless the model can take these tokens.
    pub fn check(&self, start: usize, tokens: &[u32]) -> Result<()> {
        let (end, context) = (start + tokens.len(), self.context());
        ensure!(!tokens.is_empty(), "the prompt is empty");
        ensure!(end <= context, "the text has {end} tokens, and --context is {context}");
        let highest = tokens.iter().max().map_or(0, |&token| token as usize);
        let vocabulary = self.network.config.vocabulary;
        ensure!(highest < vocabulary, "token {highest} is not among the model's {vocabulary}");
        Ok(())
    }
}

/// All that a pass reads and writes. Activations have a row for each token of a chunk.
struct Network {
    config: Config,
    limits: Limits,
    weights: Weights,
    sampler: Sampler,
    caches: Vec<KvCache<f16>>,
    /// The text's length, the rows' positions, and the embedding's lookups, so that a pass takes one write.
    inputs: TensorHandle<u32>,
    residual: TensorHandle<f32>,
    normed: TensorHandle<f32>,
    /// Attention and the feed-forward layer use these in turn.
    scratch: [TensorHandle<f32>; 2],
    logits: TensorHandle<f32>,
    token: TensorHandle<u32>,
}

impl Network {
    fn new(
        client: &Client,
        config: Config,
        weights: Weights,
        limits: Limits,
        sampler: Sampler,
    ) -> Result<Self, Error> {
        let Config { width, hidden, heads, kv_heads, depth, .. } = config;
        let rows = |width| TensorHandle::zeros(client, &[limits.chunk, width]);
        let scratch =
            |width: usize| TensorHandle::zeros(client, &[limits.chunk * width.max(hidden)]);
        let lookups = weights.embedding.lookups(&vec![0; limits.chunk]).len();
        Ok(Self {
            caches: Vec::new(),
            inputs: TensorHandle::zeros(client, &[1 + limits.chunk + lookups])?,
            residual: rows(width)?,
            normed: rows(width)?,
            scratch: [scratch((heads + 2 * kv_heads) * depth)?, scratch(heads * depth)?],
            logits: TensorHandle::zeros(client, &[1, config.vocabulary])?,
            token: TensorHandle::zeros(client, &[1])?,
            config,
            limits,
            weights,
            sampler,
        })
    }

    /// A pass over `rows` that ends in a draw.
    fn record(&mut self, client: &Client, rows: usize) -> Result<Recording, Error> {
        let pass = |client: &Client| {
            self.blocks(client, rows)?;
            self.draw(client, rows - 1)
        };
        Ok(client.record(pass)?.0)
    }

    /// Writes the inputs of a pass.
    fn feed(&self, client: &Client, start: usize, tokens: &[u32]) -> Result<(), Error> {
        let end = (start + tokens.len()) as u32;
        let lookups = self.weights.embedding.lookups(tokens);
        let inputs = Vec::from_iter([end].into_iter().chain(start as u32..end).chain(lookups));
        self.inputs.slice(0, ..inputs.len())?.write(client, &inputs)
    }

    /// Takes the `rows` that were fed through every block.
    fn blocks(&mut self, client: &Client, rows: usize) -> Result<(), Error> {
        let Config { hidden, heads, kv_heads, depth, .. } = self.config;
        let (mut x, mut normed) = (self.residual.slice(0, ..rows)?, self.normed.slice(0, ..rows)?);
        let scratch = |which: usize, width: usize| {
            self.scratch[which].slice(0, ..rows * width)?.reshape(&[rows, width])
        };
        let projected = scratch(0, (heads + 2 * kv_heads) * depth)?;
        let attended = scratch(1, heads * depth)?;
        let (gate, hidden) = (scratch(0, hidden)?, scratch(1, hidden)?);

        let by_head = |all: &TensorHandle<f32>, first: usize, count: usize| {
            let columns = all.slice(1, first * depth..(first + count) * depth)?;
            columns.reshape(&[rows, count, depth])?.transpose(0, 1)
        };
        let fresh = [
            &by_head(&projected, 0, heads)?,
            &by_head(&projected, heads, kv_heads)?,
            &by_head(&projected, heads + kv_heads, kv_heads)?,
        ];
        let mut by_query = by_head(&attended, 0, heads)?;
        let (length, positions) = (self.inputs.slice(0, ..1)?, self.inputs.slice(0, 1..=rows)?);
        let attention = Attention::new().causal(true).key_lengths(&length);

        let Weights { embedding, rope, blocks, .. } = &self.weights;
        embedding.gather(client, &self.inputs.slice(0, 1 + rows..)?, &mut x)?;
        for (block, cache) in blocks.iter().zip(&mut self.caches) {
            block.attention_norm.run_into(client, &x, &mut normed)?;
            block.attention_in.multiply(client, &normed, Finish::Store, &projected)?;
            let queries = cache.rotate_and_store(client, rope, fresh, &positions)?;
            attention.run_into(client, &queries, &cache.keys, &cache.values, &mut by_query)?;
            block.attention_out.multiply(client, &attended, Finish::Add, &x)?;

            block.feed_forward_norm.run_into(client, &x, &mut normed)?;
            block.gate.multiply(client, &normed, Finish::Store, &gate)?;
            block.up.multiply(client, &normed, Finish::Gate(&gate), &hidden)?;
            block.down.multiply(client, &hidden, Finish::Add, &x)?;
        }
        Ok(())
    }

    /// Fills `logits`, with those of the pass's rows from the `first`.
    fn head(&self, client: &Client, first: usize, logits: &TensorHandle<f32>) -> Result<(), Error> {
        let (Weights { last_norm, output, embedding, .. }, rows) =
            (&self.weights, logits.shape()[0]);
        let mut normed = self.normed.slice(0, ..rows)?;
        last_norm.run_into(client, &self.residual.slice(0, first..first + rows)?, &mut normed)?;
        output.as_ref().unwrap_or(embedding).multiply(client, &normed, Finish::Store, logits)
    }

    /// Draws the token after a row of the pass. The text's length is the counter, so no two draws are alike.
    fn draw(&mut self, client: &Client, row: usize) -> Result<(), Error> {
        self.head(client, row, &self.logits)?;
        self.sampler.run_into(client, &self.logits, &self.inputs.slice(0, ..1)?, &mut self.token)
    }
}
