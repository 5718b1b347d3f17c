//! Perplexity and speed, by the methods of llama.cpp's tools.

use crate::model::Llama;
use crate::report::note;
use anyhow::{Result, ensure};
use std::io::{Write, stdout};
use std::time::Instant;

/// The text is cut into whole contexts, and the second half of each is scored. Each starts with the
/// model's `first` token, if it has one.
pub fn perplexity(model: &mut Llama, tokens: &[u32], first: Option<u32>) -> Result<f64> {
    let (context, len) = (model.context(), tokens.len());
    ensure!(context >= 4, "perplexity needs a --context of 4 or more");
    ensure!(len >= context, "the text has {len} tokens, and must fill the --context of {context}");
    let (half, mut surprise, mut scored) = (context / 2, 0.0, 0.0);
    for (index, window) in tokens.chunks_exact(context).enumerate() {
        model.predict(0, &[&[first.unwrap_or(window[0])], &window[1..half]].concat())?;
        let mut next = half;
        model.score(half, &window[half..context - 1], |logits| {
            next += 1;
            let most = logits.iter().copied().fold(f32::MIN, f32::max);
            let total: f64 = logits.iter().map(|logit| f64::from((logit - most).exp())).sum();
            surprise += total.ln() - f64::from(logits[window[next] as usize] - most);
            scored += 1.0;
            Ok(())
        })?;
        note!("{} of {}: {:.4}", index + 1, len / context, (surprise / scored).exp());
    }
    Ok((surprise / scored).exp())
}

pub const PROMPT: usize = 128;
const GENERATED: usize = 32;

/// Prints the tokens in a second, for a prompt and for generating, each from an empty cache.
pub fn speed(model: &mut Llama, vocabulary: usize, runs: u32) -> Result<()> {
    ensure!(model.context() >= PROMPT, "--bench needs a --context of {PROMPT} or more");
    let tokens = Vec::from_iter((1..=PROMPT).map(|at| (at * 7919 % vocabulary) as u32));
    for (name, len, chunk) in [("prompt", PROMPT, PROMPT), ("generation", GENERATED, 1)] {
        model.predict(0, &tokens[..chunk])?;
        let mut rates = Vec::new();
        for _ in 0..runs {
            let began = Instant::now();
            for start in (0..len).step_by(chunk) {
                model.predict(start, &tokens[start..start + chunk])?;
            }
            rates.push(len as f64 / began.elapsed().as_secs_f64());
        }
        rates.sort_by(f64::total_cmp);
        let [least, median, most] = [0, rates.len() / 2, rates.len() - 1].map(|at| rates[at]);
        writeln!(stdout(), "{name} of {len}: {median:.2} tokens/s, from {least:.2} to {most:.2}")?;
    }
    Ok(())
}
