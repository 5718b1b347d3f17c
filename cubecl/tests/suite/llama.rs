//! The Llama example's model, with tiny random weights, against a plain one on the host.

#[path = "../../../examples/llama/src/model/mod.rs"]
mod model;

use crate::client;
use crate::gpt2::assert_says;
use anyhow::Result;
use cubecl::prelude::*;
use cubecl::quant::Format;
use cubecl::std::Sampler;
use model::{Config, Limits, Llama, Stored, Tensors};
use std::collections::BTreeMap;
use std::io::Cursor;

const CONFIG: Config = Config {
    vocabulary: 64,
    blocks: 2,
    width: 32,
    hidden: 32,
    heads: 2,
    kv_heads: 1,
    depth: 16,
    epsilon: 1e-5,
    rope_dimensions: 12,
    rope_base: 100.0,
    rope_scale: 2.0,
};

/// The embedding is in two parts.
const LIMITS: Limits = Limits { context: 6, chunk: 2, part_bytes: 32 * 34 };

/// A file whose matrices are in Q8_0, and each tensor's numbers.
struct Weights {
    tensors: Tensors<Cursor<Vec<u8>>>,
    values: BTreeMap<String, Vec<f64>>,
}

impl Weights {
    fn random() -> Self {
        let mut random = fastrand::Rng::with_seed(crate::support::seed());
        let (mut file, mut index, mut values) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let optional = [("rope_freqs.weight", vec![6]), ("output.weight", vec![64, 32])];
        for (name, shape) in CONFIG.tensors().chain(optional.map(|it| (it.0.into(), it.1))) {
            let (offset, mut numbers) = (file.len() as u64, Vec::new());
            for _ in 0..shape[0] {
                if shape.len() == 1 {
                    let number = 0.5 + random.f32();
                    file.extend(number.to_le_bytes());
                    numbers.push(f64::from(number));
                    continue;
                }
                let scale = f16::from_f32((1.0 + random.f32()) / 512.0);
                file.extend(scale.to_le_bytes());
                for _ in 0..32 {
                    let step = random.i8(..);
                    file.push(step as u8);
                    numbers.push(f64::from(scale) * f64::from(step));
                }
            }
            let format = if shape.len() == 1 { Format::F32 } else { Format::Q8_0 };
            index.insert(name.clone(), Stored { format, shape, offset });
            values.insert(name.replace(".weight", ""), numbers);
        }
        Self { tensors: Tensors { file: Cursor::new(file), index }, values }
    }

    fn load(self) -> Result<Llama> {
        Llama::load(client(), CONFIG, self.tensors, LIMITS, Sampler::new(0).temperature(0.0))
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        self.values[name].chunks(x.len()).map(|row| dot(row, x)).collect()
    }

    fn norm(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let root = (dot(x, x) / x.len() as f64 + 1e-5).sqrt();
        x.iter().zip(&self.values[name]).map(|(x, weight)| x / root * weight).collect()
    }

    fn rotated(&self, mut x: Vec<f64>, position: usize) -> Vec<f64> {
        for head in x.chunks_mut(CONFIG.depth) {
            for (pair, factor) in self.values["rope_freqs"].iter().enumerate() {
                let frequency = 100f64.powf(pair as f64 / -6.0) / factor / 2.0;
                let ((sin, cos), at) = ((position as f64 * frequency).sin_cos(), 2 * pair);
                let (a, b) = (head[at], head[at + 1]);
                (head[at], head[at + 1]) = (a * cos - b * sin, a * sin + b * cos);
            }
        }
        x
    }

    /// The logits after each token.
    fn logits(&self, tokens: &[u32]) -> Vec<Vec<f64>> {
        let mut caches = vec![Vec::new(); CONFIG.blocks];
        let step = |(position, &token): (usize, &u32)| {
            let mut x = self.values["token_embd"][32 * token as usize..][..32].to_vec();
            for (block, cache) in caches.iter_mut().enumerate() {
                let name = |part: &str| format!("blk.{block}.{part}");
                let normed = self.norm(&name("attn_norm"), &x);
                let [q, k, v] =
                    ["attn_q", "attn_k", "attn_v"].map(|it| self.linear(&name(it), &normed));
                cache.push([self.rotated(k, position), v]);
                let queries = self.rotated(q, position);
                let attended = queries.chunks(CONFIG.depth).flat_map(|query| attend(query, cache));
                add(&mut x, self.linear(&name("attn_output"), &Vec::from_iter(attended)));

                let normed = self.norm(&name("ffn_norm"), &x);
                let [gate, up] = ["ffn_gate", "ffn_up"].map(|it| self.linear(&name(it), &normed));
                let hidden =
                    gate.iter().zip(up).map(|(gate, up)| up * gate / (1.0 + (-gate).exp()));
                add(&mut x, self.linear(&name("ffn_down"), &Vec::from_iter(hidden)));
            }
            self.linear("output", &self.norm("output_norm", &x))
        };
        tokens.iter().enumerate().map(step).collect()
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut [f64], more: Vec<f64>) {
    x.iter_mut().zip(more).for_each(|(x, more)| *x += more);
}

fn attend(query: &[f64], cache: &[[Vec<f64>; 2]]) -> Vec<f64> {
    let weights = Vec::from_iter(cache.iter().map(|[key, _]| (dot(query, key) / 4.0).exp()));
    let column = |at: usize| Vec::from_iter(cache.iter().map(|[_, value]| value[at]));
    (0..query.len()).map(|at| dot(&weights, &column(at)) / weights.iter().sum::<f64>()).collect()
}

#[test]
fn its_logits_are_the_hosts() -> Result<()> {
    let (weights, tokens) = (Weights::random(), [40, 3, 31, 32, 63, 0]);
    let expected = weights.logits(&tokens);
    let check = |position: usize, found: &[f32]| {
        let limit = 1e-2 * expected[position].iter().fold(0.0, |most, it| it.abs().max(most));
        assert_eq!(found.len(), CONFIG.vocabulary);
        for (token, (&found, expected)) in found.iter().zip(&expected[position]).enumerate() {
            let error = (f64::from(found) - expected).abs();
            assert!(error < limit, "at {position}, token {token} has {found}, not {expected}");
        }
    };
    let mut model = weights.load()?;
    // Two chunks, and then replays up to the context's end.
    for step in [0..4, 4..5, 5..6] {
        let (token, logits) = (model.predict(step.start, &tokens[step.clone()])?, model.logits()?);
        check(step.end - 1, &logits);
        assert!(logits.iter().all(|&logit| logit <= logits[token as usize]));
    }
    let mut position = 2;
    model.score(position, &tokens[position..], |logits| {
        check(position, logits);
        position += 1;
        Ok(())
    })?;
    assert_eq!(position, model.context());

    assert_says(model.predict(4, &[0; 3]), "7 tokens, and --context is 6");
    assert_says(model.predict(0, &[]), "the prompt is empty");
    assert_says(model.predict(0, &[64]), "token 64 is not among the model's 64");
    Ok(())
}

#[test]
fn bad_tensors_are_named() {
    let load = |damage: fn(&mut Tensors<Cursor<Vec<u8>>>)| {
        let mut weights = Weights::random();
        damage(&mut weights.tensors);
        weights.load()
    };
    assert_says(
        load(|it| it.file.get_mut().truncate(100)),
        "truncated, inside `token_embd.weight`",
    );
    assert_says(load(|it| drop(it.index.pop_first())), "`blk.0.attn_k.weight` is missing");
    assert_says(
        load(|it| it.index.values_mut().for_each(|stored| stored.shape[0] = 1 << 40)),
        "`token_embd.weight` has the shape [1099511627776, 32], and needs [64, 32]",
    );
    let bias = Stored { format: Format::F32, shape: vec![32], offset: 0 };
    let mut weights = Weights::random();
    weights.tensors.index.insert("blk.0.attn_q.bias".into(), bias);
    assert_says(weights.load(), "the tensor `blk.0.attn_q.bias` is not supported");
}
