//! GPT-2, with a cache of its keys and values.

mod kernels;
mod weights;

use anyhow::{Result, ensure};
use cubecl::matmul::{Attention, Matmul};
use cubecl::prelude::*;
use cubecl::std::KvCache;
use kernels::{Gelu, GeluLaunch};
use std::path::Path;
use weights::{Block, Config, Weights};

/// Weights and what they multiply are in `E`. The residual stream, whose outliers are large, and the
/// logits are in `f32`.
pub struct Gpt2<E: Element> {
    client: Client,
    config: Config,
    weights: Weights<E>,
    caches: Vec<KvCache<E>>,
}

/// A product of `E` that is stored as `O`.
type Product<'a, E, O> = Matmul<'a, (E, E, f32, O)>;

impl<E: Element + Float> Gpt2<E> {
    /// Reads a folder's `config.json` and `model.safetensors`. The embedding is larger than some
    /// devices let a kernel use at once, so it is kept in parts of at most `part_bytes`.
    pub fn load(client: &Client, folder: &Path, part_bytes: u64) -> Result<Self> {
        let config = Config::read(&folder.join("config.json"))?;
        let weights =
            Weights::read(client, &config, &folder.join("model.safetensors"), part_bytes)?;
        let shape = [config.heads, config.context, config.width / config.heads];
        let cache = |_| KvCache::zeros(client, shape);
        let caches = (0..config.blocks).map(cache).collect::<Result<_, _>>()?;
        Ok(Self { client: client.clone(), config, weights, caches })
    }

    /// The most tokens that it can attend to.
    pub fn context(&self) -> usize {
        self.config.context
    }

    /// The token that ends a text.
    pub fn end_token(&self) -> u32 {
        self.config.end_token
    }

    /// Queues `tokens`, which follow the `start` that it has already seen, and gives the logits of
    /// the next.
    pub fn forward(&mut self, start: usize, tokens: &[u32]) -> Result<TensorHandle<f32>> {
        let (client, Config { context, vocabulary, width, .. }) = (&self.client, self.config);
        let end = start + tokens.len();
        ensure!(!tokens.is_empty(), "the prompt is empty");
        ensure!(end <= context, "the text has {end} tokens, and the model's context is {context}");
        let highest = tokens.iter().max().map_or(0, |&token| token as usize);
        ensure!(highest < vocabulary, "token {highest} is not among the model's {vocabulary}");

        let mut x = self.weights.positions.slice(0, start..end)?.cast::<f32>(client)?;
        let (tokens, dim) = (client.upload(tokens)?, CubeDim::new_1d(64));
        for (part, table) in &self.weights.embedding {
            let (count, first) = (CubeCount::covering((end - start) * width, dim), part.start);
            kernels::add_embeddings::launch::<E>(
                client, count, dim, &tokens, first, table, &mut x,
            )?;
        }
        let mut normed = TensorHandle::zeros(client, x.shape())?;
        let positions = Vec::from_iter(start as u32..end as u32);
        let positions = TensorHandle::upload(client, &positions, &[end - start])?;
        for (block, KvCache { keys, values }) in self.weights.blocks.iter().zip(&self.caches) {
            let seen = KvCache { keys: keys.slice(1, ..end)?, values: values.slice(1, ..end)? };
            self.attend(block, seen, &positions, &mut x, &mut normed)?;
            self.feed_forward(block, &mut x, &mut normed)?;
        }

        let (last, mut normed) = (x.slice(0, end - start - 1..)?, normed.slice(0, ..1)?);
        self.weights.last_norm.run_into(client, &last, &mut normed)?;
        let logits = TensorHandle::zeros(client, &[1, vocabulary])?;
        for (part, table) in &self.weights.embedding {
            let out = &mut logits.slice(1, part.clone())?;
            Product::<E, f32>::new().run_into(client, &normed, &table.transpose(0, 1)?, out)?;
        }
        Ok(logits)
    }

    /// Adds attention's result to `x`, whose rows have the last `positions` of the `cache`.
    fn attend(
        &self,
        block: &Block<E>,
        mut cache: KvCache<E>,
        positions: &TensorHandle<u32>,
        x: &mut TensorHandle<f32>,
        scratch: &mut TensorHandle<E>,
    ) -> Result<()> {
        let (client, Config { width, heads, .. }) = (&self.client, self.config);
        block.attention_norm.run_into(client, x, scratch)?;
        let project = Product::<E, E>::new().bias(&block.attention_in.bias);
        let fresh = project.run(client, scratch, &block.attention_in.weight)?;

        let by_head = |rows: &TensorHandle<E>, third: usize| {
            let columns = rows.slice(1, third * width..(third + 1) * width)?;
            columns.reshape(&[rows.shape()[0], heads, width / heads])?.transpose(0, 1)
        };
        cache.store(client, [&by_head(&fresh, 1)?, &by_head(&fresh, 2)?], positions)?;
        let (queries, out) = (by_head(&fresh, 0)?, &mut by_head(scratch, 0)?);
        Attention::new().causal(true).run_into(
            client,
            &queries,
            &cache.keys,
            &cache.values,
            out,
        )?;

        let add = Product::<E, f32>::new().bias(&block.attention_out.bias).beta(1.0);
        Ok(add.run_into(client, scratch, &block.attention_out.weight, x)?)
    }

    /// Adds the perceptron's result to `x`.
    fn feed_forward(
        &self,
        block: &Block<E>,
        x: &mut TensorHandle<f32>,
        scratch: &mut TensorHandle<E>,
    ) -> Result<()> {
        block.perceptron_norm.run_into(&self.client, x, scratch)?;
        let widen = Product::<E, E>::new().bias(&block.perceptron_in.bias);
        let widen = widen.epilogue::<Gelu>(GeluLaunch::new());
        let hidden = widen.run(&self.client, scratch, &block.perceptron_in.weight)?;
        let add = Product::<E, f32>::new().bias(&block.perceptron_out.bias).beta(1.0);
        Ok(add.run_into(&self.client, &hidden, &block.perceptron_out.weight, x)?)
    }
}
