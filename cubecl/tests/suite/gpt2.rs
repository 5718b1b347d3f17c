//! The GPT-2 example's model, with tiny random weights, against a plain one on the host.

#[path = "../../../examples/gpt2/src/model/mod.rs"]
mod model;

use crate::client;
use anyhow::Result;
use cubecl::DeviceKind;
use cubecl::prelude::*;
use model::Gpt2;
use safetensors::tensor::TensorView;
use std::collections::BTreeMap;
use tempfile::TempDir;

const VOCABULARY: usize = 37;
const CONTEXT: usize = 20;
const WIDTH: usize = 16;
const HEADS: usize = 2;
const BLOCKS: usize = 2;

type Rows = Vec<Vec<f64>>;

/// Each tensor's shape and elements, by its name.
struct Weights(BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Weights {
    fn random() -> Self {
        let mut shapes = vec![
            ("wte.weight".into(), vec![VOCABULARY, WIDTH]),
            ("wpe.weight".into(), vec![CONTEXT, WIDTH]),
        ];
        let mut layer = |name: String, shape: &[usize]| {
            shapes.push((format!("{name}.weight"), shape.to_vec()));
            shapes.push((format!("{name}.bias"), vec![shape[shape.len() - 1]]));
        };
        layer("ln_f".into(), &[WIDTH]);
        for block in 0..BLOCKS {
            layer(format!("h.{block}.ln_1"), &[WIDTH]);
            layer(format!("h.{block}.ln_2"), &[WIDTH]);
            layer(format!("h.{block}.attn.c_attn"), &[WIDTH, 3 * WIDTH]);
            layer(format!("h.{block}.attn.c_proj"), &[WIDTH, WIDTH]);
            layer(format!("h.{block}.mlp.c_fc"), &[WIDTH, 4 * WIDTH]);
            layer(format!("h.{block}.mlp.c_proj"), &[4 * WIDTH, WIDTH]);
        }
        let mut random = fastrand::Rng::with_seed(crate::support::seed());
        let tensor = |(name, shape): (String, Vec<usize>)| {
            let values = (0..shape.iter().product()).map(|_: usize| 1.6 * random.f32() - 0.8);
            let values = values.collect();
            (name, (shape, values))
        };
        Self(shapes.into_iter().map(tensor).collect())
    }

    fn save(&self) -> Result<TempDir> {
        let folder = tempfile::tempdir()?;
        let config = serde_json::json!({
            "vocab_size": VOCABULARY, "n_positions": CONTEXT, "n_embd": WIDTH, "n_head": HEADS,
            "n_layer": BLOCKS, "eos_token_id": 36, "layer_norm_epsilon": 1e-5,
            "activation_function": "gelu_new",
        });
        std::fs::write(folder.path().join("config.json"), config.to_string())?;
        let views = self.0.iter().map(|(name, (shape, values))| {
            let bytes = bytemuck::cast_slice(values);
            Ok((name, TensorView::new(safetensors::Dtype::F32, shape.clone(), bytes)?))
        });
        let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?;
        std::fs::write(folder.path().join("model.safetensors"), bytes)?;
        Ok(folder)
    }

    fn rows(&self, name: &str, part: &str) -> Rows {
        let (shape, values) = &self.0[&format!("{name}.{part}")];
        let rows = values.chunks(shape[shape.len() - 1]);
        rows.map(|row| row.iter().copied().map(f64::from).collect()).collect()
    }

    fn linear(&self, name: &str, x: &Rows) -> Rows {
        let (weight, bias) = (self.rows(name, "weight"), self.rows(name, "bias").remove(0));
        x.iter().map(|row| mix(bias.clone(), row, &weight)).collect()
    }

    fn norm(&self, name: &str, x: &Rows) -> Rows {
        let [weight, bias] = ["weight", "bias"].map(|part| self.rows(name, part).remove(0));
        let normed = |row: &Vec<f64>| {
            let mean = row.iter().sum::<f64>() / WIDTH as f64;
            let deviation = (dot(row, row) / WIDTH as f64 - mean * mean + 1e-5).sqrt();
            (0..WIDTH).map(|at| (row[at] - mean) / deviation * weight[at] + bias[at]).collect()
        };
        x.iter().map(normed).collect()
    }

    /// The logits after each token.
    fn logits(&self, tokens: &[u32]) -> Rows {
        let (embedding, mut x) = (self.rows("wte", "weight"), self.rows("wpe", "weight"));
        add(&mut x, tokens.iter().map(|&token| embedding[token as usize].clone()).collect());
        for block in 0..BLOCKS {
            let name = |part| format!("h.{block}.{part}");
            let projected = self.linear(&name("attn.c_attn"), &self.norm(&name("ln_1"), &x));
            let attended = (1..=x.len()).map(|seen| attend(&projected[..seen])).collect();
            add(&mut x, self.linear(&name("attn.c_proj"), &attended));
            let mut hidden = self.linear(&name("mlp.c_fc"), &self.norm(&name("ln_2"), &x));
            for x in hidden.iter_mut().flatten() {
                let inner = std::f64::consts::FRAC_2_PI.sqrt() * (*x + 0.044715 * x.powi(3));
                *x *= 0.5 + 0.5 * inner.tanh();
            }
            add(&mut x, self.linear(&name("mlp.c_proj"), &hidden));
        }
        let logits = |row| embedding.iter().map(|token| dot(row, token)).collect();
        self.norm("ln_f", &x).iter().map(|row| logits(row)).collect()
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `sum`, plus each of `rows` times its weight.
fn mix(mut sum: Vec<f64>, weights: &[f64], rows: &[Vec<f64>]) -> Vec<f64> {
    for (weight, row) in weights.iter().zip(rows) {
        sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
    }
    sum
}

fn add(x: &mut Rows, more: Rows) {
    x.iter_mut().flatten().zip(more.concat()).for_each(|(x, more)| *x += more);
}

/// What the last of these rows, each a query, a key and a value, takes from all of them.
fn attend(rows: &[Vec<f64>]) -> Vec<f64> {
    let depth = WIDTH / HEADS;
    let head = |head: usize| {
        let part = |third| {
            rows.iter().map(move |row| row[third * WIDTH + head * depth..][..depth].to_vec())
        };
        let query = part(0).next_back().expect("there is a row");
        let weights =
            Vec::from_iter(part(1).map(|key| (dot(&query, &key) / (depth as f64).sqrt()).exp()));
        let total: f64 = weights.iter().sum();
        mix(vec![0.0; depth], &weights, &Vec::from_iter(part(2)))
            .into_iter()
            .map(move |sum| sum / total)
    };
    (0..HEADS).flat_map(head).collect()
}

/// A prompt and then single tokens, up to the context's end, with the embedding in two parts.
fn check<E: Element + Float>(tolerance: f64) -> Result<()> {
    let (weights, tokens) = (Weights::random(), Vec::from_iter((0..20).map(|at| at * 11 % 37)));
    let (expected, part_bytes) = (weights.logits(&tokens), 20 * WIDTH * size_of::<E>());
    let mut model = Gpt2::<E>::load(client(), weights.save()?.path(), part_bytes as u64)?;
    assert_eq!((model.context(), model.end_token()), (CONTEXT, 36));
    for step in [0..18, 18..19, 19..20] {
        let found = model.forward(step.start, &tokens[step.clone()])?.read(client())?;
        let expected = &expected[step.end - 1];
        let limit = tolerance * expected.iter().fold(0.0, |most, logit| logit.abs().max(most));
        assert_eq!(found.len(), VOCABULARY);
        for (token, (&found, expected)) in found.iter().zip(expected).enumerate() {
            let error = (f64::from(found) - expected).abs();
            assert!(error < limit, "after {step:?}, token {token} has {found}, not {expected}");
        }
    }
    Ok(())
}

#[test]
fn its_logits_are_the_hosts() -> Result<()> {
    check::<f32>(1e-4)?;
    // Drivers take long over another set of kernels, which other tests run there.
    match client().info().kind {
        DeviceKind::Cpu => check::<f16>(1e-2),
        _ => Ok(()),
    }
}

#[track_caller]
pub fn assert_says<T>(outcome: Result<T>, words: &str) {
    let error = format!("{:#}", outcome.err().expect(words));
    assert!(error.contains(words), "`{error}` does not say `{words}`");
}

#[test]
fn bad_files_and_prompts_are_named() -> Result<()> {
    let mut weights = Weights::random();
    let load = |folder: &TempDir| Gpt2::<f32>::load(client(), folder.path(), u64::MAX);
    let folder = weights.save()?;
    let mut model = load(&folder)?;
    assert_says(model.forward(0, &[0; 21]), "21 tokens, and the model's context is 20");
    assert_says(model.forward(0, &[]), "the prompt is empty");
    assert_says(model.forward(0, &[1, 37]), "token 37 is not among the model's 37");

    let path = folder.path().join("model.safetensors");
    for len in [9000, 100, 0] {
        std::fs::File::options().write(true).open(&path)?.set_len(len)?;
        assert_says(load(&folder), &format!("model.safetensors is truncated or damaged, at {len}"));
    }
    std::fs::remove_file(&path)?;
    assert_says(load(&folder), &format!("cannot read {}", path.display()));
    let path = folder.path().join("config.json");
    let untied = std::fs::read_to_string(&path)?.replace('{', r#"{"tie_word_embeddings":false,"#);
    std::fs::write(path, untied)?;
    assert_says(load(&folder), "`tie_word_embeddings` must be true");
    weights.0.insert("ln_f.bias".into(), (vec![1], vec![0.0]));
    assert_says(
        load(&weights.save()?),
        "`ln_f.bias` has the shape [1], and config.json needs [16]",
    );
    weights.0.remove("h.1.ln_2.weight");
    assert_says(load(&weights.save()?), "`h.1.ln_2.weight` not found");
    Ok(())
}
