//! Fetches the default model, and quantises it to a GGUF file.

use crate::download;
use crate::report::note;
use crate::tokenizer::CONTROL;
use anyhow::{Context, Result, ensure};
use cubecl::prelude::*;
use cubecl::quant::{Format, QuantizedTensor};
use gguf_rs_lib::format::{GGUFTensorType, GGUFValueType, MetadataArray, MetadataValue as Value};
use gguf_rs_lib::prelude::GGUFBuilder;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value as Json;
use std::path::{Path, PathBuf};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILES: [&str; 4] =
    ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];

/// GGUF's names for the parts of Hugging Face's.
const NAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// The file is made once, beside the download.
pub fn default_model(client: &Client) -> Result<PathBuf> {
    let folder = download::folder(MODEL, &FILES)?;
    let path = folder.join("cubecl-Q8_0.gguf");
    if !path.exists() {
        note!("Quantising {MODEL} to {}", path.display());
        let model = convert(client, &folder).with_context(|| format!("cannot convert {MODEL}"))?;
        // A file that is cut short must not pass for the model.
        let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
        model.build_to_writer(&mut partial)?;
        partial.persist(&path)?;
        client.release_memory()?;
    }
    Ok(path)
}

fn convert(client: &Client, folder: &Path) -> Result<GGUFBuilder> {
    let json = |name| -> Result<Json> {
        serde_json::from_slice(&std::fs::read(folder.join(name))?).context(name)
    };
    let config = json(FILES[0])?;
    let number = |name| config[name].as_f64().with_context(|| format!("`{name}` is missing"));
    let mut model = tokenizer(&json(FILES[1])?, &json(FILES[2])?)?
        .add_metadata("general.architecture", Value::String("llama".into()))
        .add_metadata("general.quantization_version", Value::U32(2))
        .add_metadata("llama.rope.freq_base", Value::F32(number("rope_theta")? as f32))
        .add_metadata(
            "llama.attention.layer_norm_rms_epsilon",
            Value::F32(number("rms_norm_eps")? as f32),
        );
    for (key, name) in [
        ("llama.block_count", "num_hidden_layers"),
        ("llama.context_length", "max_position_embeddings"),
        ("llama.embedding_length", "hidden_size"),
        ("llama.feed_forward_length", "intermediate_size"),
        ("llama.attention.head_count", "num_attention_heads"),
        ("llama.attention.head_count_kv", "num_key_value_heads"),
        ("tokenizer.ggml.bos_token_id", "bos_token_id"),
        ("tokenizer.ggml.eos_token_id", "eos_token_id"),
    ] {
        model = model.add_metadata(key, Value::U32(number(name)? as u32));
    }

    let pairs = ((number("hidden_size")? / number("num_attention_heads")?) as usize / 2).max(1);
    let file = std::fs::read(folder.join(FILES[3]))?;
    let mut tensors = SafeTensors::deserialize(&file).context(FILES[3])?.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    for (name, tensor) in tensors {
        let name = NAMES.iter().fold(name, |name, (theirs, ours)| name.replace(theirs, ours));
        ensure!(tensor.dtype() == Dtype::BF16, "`{name}` is in {}", tensor.dtype());
        let values = tensor.data().as_chunks().0.iter().copied().map(bf16::from_le_bytes);
        let (of_type, bytes) = if let &[rows, width] = tensor.shape() {
            let mut matrix = TensorHandle::upload(client, &Vec::from_iter(values), &[rows, width])?;
            if name.contains("attn_q") || name.contains("attn_k") {
                // RoPE pairs the halves of a head there, and its neighbours in GGUF.
                let halves = matrix.reshape(&[rows / (2 * pairs), 2, pairs, width])?;
                matrix =
                    halves.transpose(1, 2)?.into_contiguous(client)?.reshape(&[rows, width])?;
            }
            let quantized = QuantizedTensor::quantize(client, &matrix, Format::Q8_0)?;
            (GGUFTensorType::Q8_0, quantized.read(client)?)
        } else {
            (GGUFTensorType::F32, values.flat_map(|value| value.to_f32().to_le_bytes()).collect())
        };
        let shape = tensor.shape().iter().rev().map(|&len| len as u64).collect();
        model = model.add_tensor(name, shape, of_type, bytes)?;
    }
    Ok(model)
}

/// A model that has only its tokenizer.
fn tokenizer(tokenizer: &Json, settings: &Json) -> Result<GGUFBuilder> {
    use serde_json::from_value;
    let vocabulary: std::collections::BTreeMap<String, u32> =
        from_value(tokenizer["model"]["vocab"].clone())?;
    let merges: Vec<String> = from_value(tokenizer["model"]["merges"].clone())?;
    let added: Vec<Json> = from_value(tokenizer["added_tokens"].clone())?;
    let mut tokens = Vec::from_iter(vocabulary);
    tokens.sort_by_key(|(_, id)| *id);
    let type_of = |id| if added.iter().any(|token| token["id"] == id) { CONTROL } else { 1 };
    let types = tokens.iter().map(|(_, id)| Value::I32(type_of(*id) as i32)).collect();
    let array = |of, values| MetadataArray::new(of, values).map(|it| Value::Array(it.into()));
    let texts =
        |it: Vec<String>| array(GGUFValueType::String, it.into_iter().map(Value::String).collect());
    let template = from_value(settings["chat_template"].clone())?;
    Ok(GGUFBuilder::new()
        .add_metadata("tokenizer.ggml.model", Value::String("gpt2".into()))
        .add_metadata("tokenizer.ggml.pre", Value::String("smollm".into()))
        .add_metadata("tokenizer.ggml.token_type", array(GGUFValueType::I32, types)?)
        .add_metadata("tokenizer.ggml.tokens", texts(tokens.into_iter().map(|it| it.0).collect())?)
        .add_metadata("tokenizer.ggml.merges", texts(merges)?)
        .add_metadata("tokenizer.chat_template", Value::String(template)))
}
