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
        let (step, ()) = client.record(|client| {
            network.blocks(client, 1)?;
            network.draw(client, 0)
        })?;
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
    /// The queries, the keys and the values, side by side.
    projected: TensorHandle<f32>,
    attended: TensorHandle<f32>,
    gate: TensorHandle<f32>,
    hidden: TensorHandle<f32>,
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
        let cache = |_| KvCache::zeros(client, [kv_heads, limits.context, depth]);
        let rows = |width| TensorHandle::zeros(client, &[limits.chunk, width]);
        let lookups = weights.embedding.lookups(&vec![0; limits.chunk]).len();
        Ok(Self {
            caches: (0..config.blocks).map(cache).collect::<Result<_, _>>()?,
            inputs: TensorHandle::zeros(client, &[1 + limits.chunk + lookups])?,
            residual: rows(width)?,
            normed: rows(width)?,
            projected: rows((heads + 2 * kv_heads) * depth)?,
            attended: rows(heads * depth)?,
            gate: rows(hidden)?,
            hidden: rows(hidden)?,
            logits: TensorHandle::zeros(client, &[1, config.vocabulary])?,
            token: TensorHandle::zeros(client, &[1])?,
            config,
            limits,
            weights,
            sampler,
        })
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
        let Config { heads, kv_heads, depth, .. } = self.config;
        let used = |activations: &TensorHandle<f32>| activations.slice(0, ..rows);
        let (mut x, mut normed) = (used(&self.residual)?, used(&self.normed)?);
        let (projected, attended) = (used(&self.projected)?, used(&self.attended)?);
        let (gate, hidden) = (used(&self.gate)?, used(&self.hidden)?);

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
