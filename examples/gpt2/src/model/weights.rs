//! Reads a model's files, as Hugging Face stores them, onto the device.

use anyhow::{Context, Result, bail, ensure};
use cubecl::prelude::*;
use cubecl::std::LayerNorm;
use safetensors::{Dtype, SafeTensors};
use std::ops::Range;
use std::path::Path;

#[derive(Clone, Copy, serde::Deserialize)]
pub struct Config {
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    #[serde(rename = "n_positions")]
    pub context: usize,
    #[serde(rename = "n_embd")]
    pub width: usize,
    #[serde(rename = "n_head")]
    pub heads: usize,
    #[serde(rename = "n_layer")]
    pub blocks: usize,
    #[serde(rename = "eos_token_id")]
    pub end_token: u32,
    #[serde(rename = "layer_norm_epsilon")]
    epsilon: f32,
    #[serde(rename = "activation_function")]
    _activation: Activation,
    scale_attn_weights: Option<bool>,
    scale_attn_by_inverse_layer_idx: Option<bool>,
    tie_word_embeddings: Option<bool>,
}

/// The only one that the model computes, so that any other is an error.
#[derive(Clone, Copy, serde::Deserialize)]
enum Activation {
    #[serde(rename = "gelu_new")]
    GeluNew,
}

pub struct Weights<E: Element> {
    /// Each range of tokens, and its rows.
    pub embedding: Vec<(Range<usize>, TensorHandle<E>)>,
    pub positions: TensorHandle<E>,
    pub blocks: Vec<Block<E>>,
    pub last_norm: LayerNorm<f32>,
}

pub struct Block<E: Element> {
    pub attention_norm: LayerNorm<f32>,
    pub attention_in: Linear<E, E>,
    pub attention_out: Linear<E, f32>,
    pub perceptron_norm: LayerNorm<f32>,
    pub perceptron_in: Linear<E, E>,
    pub perceptron_out: Linear<E, f32>,
}

/// The bias has the type of the result.
pub struct Linear<E: Element, O: Element> {
    pub weight: TensorHandle<E>,
    pub bias: TensorHandle<O>,
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let not_gpt2 = || format!("{} does not describe a GPT-2", path.display());
        let config: Self = serde_json::from_slice(&contents(path)?).with_context(not_gpt2)?;
        let Self { width, heads, .. } = config;
        let divides = width > 0 && width.is_multiple_of(heads);
        ensure!(divides, "{}: {heads} heads cannot share a width of {width}", not_gpt2());
        for (name, found, usual) in [
            ("scale_attn_weights", config.scale_attn_weights, true),
            ("scale_attn_by_inverse_layer_idx", config.scale_attn_by_inverse_layer_idx, false),
            ("tie_word_embeddings", config.tie_word_embeddings, true),
        ] {
            ensure!(found != Some(!usual), "{}: `{name}` must be {usual}", path.display());
        }
        Ok(config)
    }
}

impl<E: Element + Float> Weights<E> {
    pub fn read(client: &Client, config: &Config, path: &Path, part_bytes: u64) -> Result<Self> {
        let bytes = contents(path)?;
        let tensors = SafeTensors::deserialize(&bytes).with_context(|| {
            format!("{} is truncated or damaged, at {} bytes", path.display(), bytes.len())
        })?;
        let file = File { client, config, tensors };
        file.weights(part_bytes).with_context(|| format!("cannot load {}", path.display()))
    }
}

struct File<'a> {
    client: &'a Client,
    config: &'a Config,
    tensors: SafeTensors<'a>,
}

impl File<'_> {
    fn weights<E: Element + Float>(&self, part_bytes: u64) -> Result<Weights<E>> {
        let Config { vocabulary, context, width, blocks, .. } = *self.config;
        let table = self.values::<E>("wte.weight", &[vocabulary, width])?;
        let rows = (part_bytes / size_of::<E>() as u64 / width as u64).min(vocabulary as u64).max(1)
            as usize;
        let parts = (0..).step_by(rows).zip(table.chunks(rows * width)).map(|(first, part)| {
            let rows = part.len() / width;
            Ok((first..first + rows, TensorHandle::upload(self.client, part, &[rows, width])?))
        });
        Ok(Weights {
            embedding: parts.collect::<Result<_>>()?,
            positions: self.tensor("wpe.weight", &[context, width])?,
            blocks: (0..blocks).map(|index| self.block(index)).collect::<Result<_>>()?,
            last_norm: self.norm("ln_f")?,
        })
    }

    fn block<E: Element + Float>(&self, index: usize) -> Result<Block<E>> {
        let (width, name) = (self.config.width, |part| format!("h.{index}.{part}"));
        Ok(Block {
            attention_norm: self.norm(&name("ln_1"))?,
            attention_in: self.linear(&name("attn.c_attn"), [width, 3 * width])?,
            attention_out: self.linear(&name("attn.c_proj"), [width, width])?,
            perceptron_norm: self.norm(&name("ln_2"))?,
            perceptron_in: self.linear(&name("mlp.c_fc"), [width, 4 * width])?,
            perceptron_out: self.linear(&name("mlp.c_proj"), [4 * width, width])?,
        })
    }

    fn linear<E: Element + Float, O: Element + Float>(
        &self,
        name: &str,
        shape: [usize; 2],
    ) -> Result<Linear<E, O>> {
        let weight = self.tensor(&format!("{name}.weight"), &shape)?;
        Ok(Linear { weight, bias: self.tensor(&format!("{name}.bias"), &shape[1..])? })
    }

    fn norm(&self, name: &str) -> Result<LayerNorm<f32>> {
        let table = |part| self.tensor(&format!("{name}.{part}"), &[self.config.width]);
        let norm = LayerNorm::new().epsilon(self.config.epsilon);
        Ok(norm.weight(&table("weight")?).bias(&table("bias")?))
    }

    fn tensor<T: Element + Float>(&self, name: &str, shape: &[usize]) -> Result<TensorHandle<T>> {
        Ok(TensorHandle::upload(self.client, &self.values(name, shape)?, shape)?)
    }

    fn values<T: Float>(&self, name: &str, shape: &[usize]) -> Result<Vec<T>> {
        // A model that was saved with its head has a prefix.
        let tensor = self.tensors.tensor(&format!("transformer.{name}"));
        let tensor = tensor.or_else(|_| self.tensors.tensor(name))?;
        let (found, data) = (tensor.shape(), tensor.data());
        ensure!(
            found == shape,
            "`{name}` has the shape {found:?}, and config.json needs {shape:?}"
        );
        let (pairs, words) = (data.as_chunks().0.iter(), data.as_chunks().0.iter());
        Ok(match tensor.dtype() {
            Dtype::F32 => words.map(|&bytes| T::cast_from(f32::from_le_bytes(bytes))).collect(),
            Dtype::F16 => pairs.map(|&bytes| T::cast_from(f16::from_le_bytes(bytes))).collect(),
            other => bail!("`{name}` is in {other}, and not in F32 or F16"),
        })
    }
}
