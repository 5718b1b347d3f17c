//! Reads a GGUF file's header, and refuses by name what the model would not compute.

use crate::model::{Config, Stored, Tensors};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cubecl::quant::Format;
use gguf_rs_lib::format::{GGUFTensorType as Type, Metadata, MetadataValue as Value};
use gguf_rs_lib::{GGUFError, prelude::GGUFFileReader};
use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::Path;

/// The reader checks that every tensor lies in the file, and apart from the others.
pub fn open(path: &Path) -> Result<(Keys, Tensors<File>)> {
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    let reader = GGUFFileReader::new(BufReader::new(&file)).map_err(|error| match error {
        GGUFError::InvalidMagic { .. } => anyhow!("it is not a GGUF file"),
        GGUFError::Io(error) if error.kind() != ErrorKind::UnexpectedEof => error.into(),
        GGUFError::Io(_) | GGUFError::UnexpectedEof => anyhow!("it is truncated, at {len} bytes"),
        other => other.into(),
    })?;
    let mut keys = Keys(reader.metadata().clone());
    let architecture: String = keys.need("general.architecture")?;
    ensure!(architecture == "llama", "the architecture `{architecture}` is not supported");
    let parts: usize = keys.take("split.count")?.unwrap_or(1);
    ensure!(parts <= 1, "it is split into {parts} files: join them with llama-gguf-split");

    let index = reader.tensor_infos().iter().map(|tensor| {
        let format = match tensor.tensor_type() {
            Type::F32 => Format::F32,
            Type::F16 => Format::F16,
            Type::BF16 => Format::BF16,
            Type::Q8_0 => Format::Q8_0,
            Type::Q4_0 => Format::Q4_0,
            Type::Q5_0 => Format::Q5_0,
            Type::Q4_K => Format::Q4_K,
            Type::Q5_K => Format::Q5_K,
            Type::Q6_K => Format::Q6_K,
            Type::MXFP4 => Format::MXFP4,
            other => bail!("the format {} of `{}` is not supported", other.name(), tensor.name()),
        };
        let shape = tensor.shape().dims().iter().rev().map(|&len| len as usize).collect();
        let offset = reader.tensor_data_offset() + tensor.data_offset();
        Ok((tensor.name().into(), Stored { format, shape, offset }))
    });
    let index = index.collect::<Result<_>>()?;
    Ok((keys, Tensors { file, index }))
}

/// The metadata that has not been taken yet.
pub struct Keys(Metadata);

impl Keys {
    pub fn take<T: FromValue>(&mut self, key: &str) -> Result<Option<T>> {
        let convert =
            |value| T::from_value(value).ok_or(anyhow!("`{key}` has a bad type or value"));
        self.0.remove(key).map(convert).transpose()
    }

    pub fn need<T: FromValue>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.with_context(|| format!("`{key}` is missing"))
    }

    fn size(&mut self, key: &str, default: Option<usize>) -> Result<usize> {
        let size = self.take(key)?.or(default).with_context(|| format!("`{key}` is missing"))?;
        ensure!(size > 0, "`{key}` is 0");
        Ok(size)
    }

    fn positive(&mut self, key: &str, default: f32) -> Result<f32> {
        let number = self.take(key)?.unwrap_or(default);
        ensure!(number > 0.0 && number.is_finite(), "`{key}` is {number}");
        Ok(number)
    }

    /// The model's sizes, and the context that it was trained for.
    pub fn config(&mut self, vocabulary: usize) -> Result<(Config, usize)> {
        let width = self.size("llama.embedding_length", None)?;
        let heads = self.size("llama.attention.head_count", None)?;
        let kv_heads = self.size("llama.attention.head_count_kv", Some(heads))?;
        ensure!(heads % kv_heads == 0, "{heads} heads cannot share {kv_heads} heads of keys");
        let depth = self.size("llama.attention.key_length", Some(width / heads))?;
        let values = self.size("llama.attention.value_length", Some(width / heads))?;
        ensure!(values == depth, "keys of {depth} with values of {values} are not supported");
        let rope_dimensions = self.size("llama.rope.dimension_count", Some(depth))?;
        let fits = rope_dimensions <= depth && rope_dimensions % 2 == 0;
        ensure!(fits, "RoPE cannot rotate {rope_dimensions} dimensions of {depth}");
        let rope_scale = self.positive("llama.rope.scale_linear", 1.0)?;
        let rope_scale = self.positive("llama.rope.scaling.factor", rope_scale)?;
        let config = Config {
            vocabulary,
            blocks: self.size("llama.block_count", None)?,
            width,
            hidden: self.size("llama.feed_forward_length", None)?,
            heads,
            kv_heads,
            depth,
            epsilon: self.need("llama.attention.layer_norm_rms_epsilon")?,
            rope_dimensions,
            rope_base: self.positive("llama.rope.freq_base", 10_000.0)?,
            rope_scale: match self.take::<String>("llama.rope.scaling.type")?.as_deref() {
                None | Some("linear") => rope_scale,
                Some("none") => 1.0,
                Some(other) => bail!("the RoPE scaling `{other}` is not supported"),
            },
        };
        let context = self.size("llama.context_length", None)?;
        for key in ["llama.expert_count", "llama.expert_used_count"] {
            ensure!(self.take(key)?.unwrap_or(0usize) == 0, "experts are not supported");
        }
        // These change no result, and any other key might.
        let harmless =
            ["vocab_size", "rope.scaling.original_context_length", "rope.scaling.finetuned"];
        let left = self.0.keys().filter_map(|key| key.strip_prefix("llama."));
        match left.filter(|key| !harmless.contains(key)).min() {
            Some(key) => bail!("`llama.{key}` is not supported"),
            None => Ok((config, context)),
        }
    }
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

/// It has at most 32 bits, so that the product of two does not overflow.
impl FromValue for usize {
    fn from_value(value: Value) -> Option<Self> {
        let number = value.as_u64().or_else(|| value.as_i64()?.try_into().ok())?;
        Some(u32::try_from(number).ok()? as usize)
    }
}

impl FromValue for f32 {
    fn from_value(value: Value) -> Option<Self> {
        value.as_f64().map(|number| number as f32)
    }
}

impl FromValue for bool {
    fn from_value(value: Value) -> Option<Self> {
        value.as_bool()
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::String(text) = value { Some(text) } else { None }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Option<Self> {
        let Value::Array(array) = value else { return None };
        array.values.into_iter().map(T::from_value).collect()
    }
}
