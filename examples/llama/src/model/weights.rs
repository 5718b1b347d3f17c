//! Checks a file's tensors, and uploads them one at a time.

use super::matrix::Matrix;
use anyhow::{Context, Result, bail, ensure};
use cubecl::prelude::*;
use cubecl::quant::{Format, QuantizedTensor};
use cubecl::std::{Pairing, RmsNorm, Rope};
use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};

/// No size is zero, or needs over 32 bits.
#[derive(Clone, Copy)]
pub struct Config {
    pub vocabulary: usize,
    pub blocks: usize,
    pub width: usize,
    /// The width inside a feed-forward layer.
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    /// The width of a head.
    pub depth: usize,
    pub epsilon: f32,
    pub rope_dimensions: usize,
    pub rope_base: f32,
    /// What divides every position.
    pub rope_scale: f32,
}

/// A file, and where each tensor lies in it.
pub struct Tensors<R> {
    pub file: R,
    pub index: BTreeMap<String, Stored>,
}

pub struct Stored {
    pub format: Format,
    /// With the fastest axis last.
    pub shape: Vec<usize>,
    pub offset: u64,
}

pub struct Weights {
    pub embedding: Matrix,
    /// Without it, the embedding serves.
    pub output: Option<Matrix>,
    pub last_norm: RmsNorm<f32>,
    pub rope: Rope,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub attention_norm: RmsNorm<f32>,
    /// The queries' rows, then the keys' and the values'.
    pub attention_in: Matrix,
    pub attention_out: Matrix,
    pub feed_forward_norm: RmsNorm<f32>,
    pub gate: Matrix,
    pub up: Matrix,
    pub down: Matrix,
}

impl Config {
    /// The name and the shape of each tensor that a file must have.
    pub fn tensors(&self) -> impl Iterator<Item = (String, Vec<usize>)> {
        let Self { width, hidden, .. } = *self;
        let (queries, keys) = (self.heads * self.depth, self.kv_heads * self.depth);
        let block = move |index| {
            let shapes = [
                ("attn_norm", vec![width]),
                ("attn_q", vec![queries, width]),
                ("attn_k", vec![keys, width]),
                ("attn_v", vec![keys, width]),
                ("attn_output", vec![width, queries]),
                ("ffn_norm", vec![width]),
                ("ffn_gate", vec![hidden, width]),
                ("ffn_up", vec![hidden, width]),
                ("ffn_down", vec![width, hidden]),
            ];
            shapes.map(|(part, shape)| (format!("blk.{index}.{part}.weight"), shape))
        };
        let ends = [(EMBEDDING.into(), vec![self.vocabulary, width]), (NORM.into(), vec![width])];
        ends.into_iter().chain((0..self.blocks).flat_map(block))
    }

    fn check(&self, index: &BTreeMap<String, Stored>) -> Result<()> {
        let Self { vocabulary, width, rope_dimensions, .. } = *self;
        let optional = [(OUTPUT, vec![vocabulary, width]), (FACTORS, vec![rope_dimensions / 2])];
        let optional = optional.into_iter().filter(|(name, _)| index.contains_key(*name));
        let mut unused = BTreeMap::from_iter(index);
        for (name, shape) in self.tensors().chain(optional.map(|it| (it.0.into(), it.1))) {
            let Some(Stored { format, shape: found, .. }) = unused.remove(&name) else {
                bail!("the tensor `{name}` is missing");
            };
            ensure!(*found == shape, "`{name}` has the shape {found:?}, and needs {shape:?}");
            let (row, block) = (shape[shape.len() - 1], format.block_len());
            match shape.len() {
                1 => ensure!(*format == Format::F32, "`{name}` is in {format}, and not in F32"),
                _ => ensure!(row % block == 0, "`{name}` has rows of {row}, in blocks of {block}"),
            }
        }
        let blocks = self.blocks;
        unused.keys().try_for_each(|name| {
            bail!("the tensor `{name}` is not supported, or is past the block_count of {blocks}")
        })
    }
}

const EMBEDDING: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";
const NORM: &str = "output_norm.weight";
/// What divides each of RoPE's frequencies.
const FACTORS: &str = "rope_freqs.weight";

impl Weights {
    pub fn read(
        client: &Client,
        config: &Config,
        Tensors { file, index }: Tensors<impl Read + Seek>,
        part_bytes: u64,
    ) -> Result<Self> {
        config.check(&index)?;
        let mut loader = Loader { client, file, index: &index, config, part_bytes };
        // The largest go first, while there is room for their copies on the host.
        let embedding = loader.matrix(&[EMBEDDING.into()])?;
        let output = index.contains_key(OUTPUT).then(|| loader.matrix(&[OUTPUT.into()]));
        Ok(Self {
            embedding,
            output: output.transpose()?,
            last_norm: loader.norm(NORM)?,
            rope: loader.rope()?,
            blocks: (0..config.blocks).map(|index| loader.block(index)).collect::<Result<_>>()?,
        })
    }
}

struct Loader<'a, R> {
    client: &'a Client,
    file: R,
    index: &'a BTreeMap<String, Stored>,
    config: &'a Config,
    part_bytes: u64,
}

impl<R: Read + Seek> Loader<'_, R> {
    fn block(&mut self, index: usize) -> Result<Block> {
        let name = |part: &str| format!("blk.{index}.{part}.weight");
        Ok(Block {
            attention_norm: self.norm(&name("attn_norm"))?,
            attention_in: self.matrix(&["attn_q", "attn_k", "attn_v"].map(name))?,
            attention_out: self.matrix(&[name("attn_output")])?,
            feed_forward_norm: self.norm(&name("ffn_norm"))?,
            gate: self.matrix(&[name("ffn_gate")])?,
            up: self.matrix(&[name("ffn_up")])?,
            down: self.matrix(&[name("ffn_down")])?,
        })
    }

    /// The tensors' rows, one after another. Neighbours of one format share their parts, and so a launch.
    fn matrix(&mut self, names: &[String]) -> Result<Matrix> {
        let (index, mut parts, mut first) = (self.index, Vec::new(), 0);
        for run in names.chunk_by(|a, b| index[a].format == index[b].format) {
            let (format, width) = (index[&run[0]].format, index[&run[0]].shape[1]);
            let row_bytes = width / format.block_len() * format.block_bytes();
            let mut bytes = Vec::new();
            for name in run {
                self.append(name, index[name].shape[0] * row_bytes, &mut bytes)?;
            }
            let most = (self.part_bytes.min(bytes.len() as u64) as usize / row_bytes).max(1);
            for part in bytes.chunks(most * row_bytes) {
                let rows = first..first + part.len() / row_bytes;
                let part = QuantizedTensor::upload(self.client, format, part, &[rows.len(), width]);
                first = rows.end;
                parts.push((rows, part.with_context(|| format!("cannot upload `{}`", run[0]))?));
            }
        }
        Ok(Matrix(parts))
    }

    fn norm(&mut self, name: &str) -> Result<RmsNorm<f32>> {
        let weight = TensorHandle::upload(self.client, &self.vector(name)?, &[self.config.width])?;
        Ok(RmsNorm::new().epsilon(self.config.epsilon).weight(&weight))
    }

    fn rope(&mut self) -> Result<Rope> {
        let Config { rope_base, rope_dimensions, rope_scale, .. } = *self.config;
        let mut frequencies = Rope::frequencies(rope_base, rope_dimensions);
        let factors = self.index.contains_key(FACTORS).then(|| self.vector(FACTORS)).transpose()?;
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            *frequency /= rope_scale * factors.as_ref().map_or(1.0, |factors| factors[pair]);
        }
        Ok(Rope::new(self.client, Pairing::Neighbors, &frequencies)?)
    }

    fn vector(&mut self, name: &str) -> Result<Vec<f32>> {
        let mut bytes = Vec::new();
        self.append(name, 4 * self.index[name].shape[0], &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }

    fn append(&mut self, name: &str, len: usize, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.try_reserve_exact(len).with_context(|| format!("`{name}` has {len} bytes"))?;
        self.file.seek(SeekFrom::Start(self.index[name].offset))?;
        let found = self.file.by_ref().take(len as u64).read_to_end(bytes)?;
        ensure!(found == len, "it is truncated, inside `{name}`");
        Ok(())
    }
}
