use super::problem::{assert_close, is_thorough};
use crate::support::{Outcome, assert_invalid};
use crate::{client, own_client};
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::std::Sampler;

const LIKELY: [(usize, f32); 4] = [(69, 0.4), (3, 0.25), (40, 0.25), (0, 0.1)];

/// A row whose weights at a temperature of 2 are [`LIKELY`], and otherwise zero.
fn logits(client: &Client) -> Result<TensorHandle<f32>, Error> {
    let mut logits = [[f32::NEG_INFINITY, f32::MIN]; 35].concat();
    LIKELY.iter().for_each(|&(token, share)| logits[token] = 1000.0 + 2.0 * share.ln());
    TensorHandle::upload(client, &logits, &[1, 70])
}

#[test]
fn draws_follow_the_weights_that_are_left() -> Outcome {
    const ROWS: usize = 300;
    let logits = logits(client())?.broadcast(&[ROWS, 70])?;
    let (counters, warm) =
        (TensorHandle::zeros(client(), &[ROWS])?, Sampler::new(7).temperature(2.0));
    for (sampler, kept) in [
        (warm, 4),
        (warm.top_k(2), 2),
        (warm.top_p(0.7), 3),
        (warm.top_k(3).top_p(0.3), 1),
        (warm.temperature(1e-30), 1),
        (warm.temperature(0.0), 1),
    ] {
        let tokens = sampler.run(client(), &logits, &counters)?.read(client())?;
        let count = |&(token, _): &_| tokens.iter().filter(|&&it| it as usize == token).count();
        let counts = Vec::from_iter(LIKELY[..kept].iter().map(count));
        assert_eq!(counts.iter().sum::<usize>(), ROWS, "{sampler:?} drew a token of no weight");
        let total: f32 = LIKELY[..kept].iter().map(|(_, share)| share).sum();
        let expected = Vec::from_iter(LIKELY[..kept].iter().map(|it| f64::from(it.1 / total)));
        let shares = Vec::from_iter(counts.iter().map(|&count| count as f64 / ROWS as f64));
        // That is three standard errors.
        assert_close(&shares, &expected, [0.085, 0.0], &format!("{sampler:?}"));
    }
    Ok(())
}

#[test]
fn a_replay_draws_by_its_counter() -> Outcome {
    let logits = TensorHandle::<f32>::zeros(client(), &[1, 70])?;
    let mut counters = TensorHandle::zeros(client(), &[1])?;
    let mut draws = |seed| -> Result<Vec<_>, Error> {
        let (step, token) = client().record(|it| Sampler::new(seed).run(it, &logits, &counters))?;
        let draw = |counter| {
            counters.write(client(), &[counter])?;
            step.replay()?;
            token.read(client())
        };
        [0, 1, 2, 0].into_iter().map(draw).collect()
    };
    let first = draws(1)?;
    assert!(first[0] == first[3] && first[0] != first[1] && first[1] != first[2], "{first:?}");
    assert_ne!(first, draws(1 << 40 | 1)?);
    let greedy = Sampler::new(1).temperature(0.0);
    assert_eq!(greedy.run(client(), &logits, &counters)?.read(client())?, [0]);
    Ok(())
}

/// On a GPU, a real vocabulary has a larger cube, and so other kernels.
#[test]
fn a_long_row_keeps_to_its_top_k() -> Outcome {
    let len = if is_thorough() { 40_000 } else { 2000 };
    let logits = Vec::from_iter((0..len).map(|token| (token * 7919 % len) as f32 / len as f32));
    let rows = TensorHandle::upload(client(), &logits, &[1, len])?.broadcast(&[2, len])?;
    let tokens =
        Sampler::new(3).top_k(5).run(client(), &rows, &TensorHandle::zeros(client(), &[2])?)?;
    for token in tokens.read(client())? {
        let rank = logits.iter().filter(|&&logit| logit > logits[token as usize]).count();
        assert!(rank < 5, "token {token} has {rank} above it");
    }
    Ok(())
}

#[test]
fn bad_logits_and_options_are_named() -> Outcome {
    let (client, sampler) = (&own_client(), Sampler::new(0).top_k(2));
    let counters = TensorHandle::zeros(client, &[1])?;
    for (row, words) in [
        ([0.0, f32::NAN], "a logit is NaN or +∞"),
        ([f32::INFINITY, 0.0], "a logit is NaN or +∞"),
        ([f32::NEG_INFINITY; 2], "every logit is -∞"),
    ] {
        let token =
            sampler.run(client, &TensorHandle::upload(client, &row, &[1, 2])?, &counters)?;
        let fault = token.read(client).expect_err(words);
        assert!(fault.to_string().contains(words), "{fault}");
    }
    let logits = logits(client)?;
    assert_invalid(sampler.temperature(-1.0).run(client, &logits, &counters), "temperature is -1");
    assert_invalid(sampler.top_k(0).run(client, &logits, &counters), "a top-k of 0");
    assert_invalid(sampler.top_p(0.0).run(client, &logits, &counters), "top-p is 0");
    assert_invalid(sampler.run(client, &logits.slice(1, ..0)?, &counters), "logits are [1, 0]");
    assert_invalid(sampler.run(client, &logits.broadcast(&[2, 70])?, &counters), "need [2]");
    Ok(())
}
