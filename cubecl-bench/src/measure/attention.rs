//! Attention on this library, in each of its variants.

use super::Contender;
use super::ours::Clock;
use super::trial::{Real, Trial};
use crate::workload::{Heads, Variant};
use anyhow::{Context, Result};
use cubecl::matmul::{Attention, AttentionGradients, AttentionOutput};
use cubecl::prelude::*;
use std::time::Duration;

/// Keys in a page.
const PAGE: usize = 16;

pub struct Attending<'a, E: Element> {
    clock: &'a Clock,
    attention: Attention,
    inputs: [TensorHandle<E>; 3],
    pass: Pass<E>,
}

enum Pass<E: Element> {
    Forward(TensorHandle<E>),
    Backward(Box<Backward<E>>),
}

struct Backward<E: Element> {
    forward: AttentionOutput<E>,
    gradient: TensorHandle<E>,
    last: Option<AttentionGradients<E>>,
}

impl<'a, E: Real> Attending<'a, E> {
    pub fn new(clock: &'a Clock, heads: Heads, trial: &Trial<E>) -> Result<Self> {
        let (client, Heads { count, queries, keys, depth, .. }) = (&clock.client, heads);
        let upload = |data: &[E], shape: &[usize]| TensorHandle::upload(client, data, shape);
        let (shape, mut attention) = ([1, count, queries, depth], Attention::new().causal(true));
        if heads.has(Variant::Window) {
            attention = attention.window(heads.window() - 1, 0);
        }
        if heads.has(Variant::Bias) {
            attention = attention.bias(&upload(&trial.inputs[3], &[queries, keys])?);
        }
        if heads.has(Variant::Lengths) || heads.has(Variant::Paged) {
            attention = attention.key_lengths(&TensorHandle::upload(client, &[keys as u32], &[])?);
        }
        let room = if heads.has(Variant::Lengths) { 2 * keys } else { keys };
        let page = if heads.has(Variant::Paged) { PAGE } else { room };
        let mut table = Vec::from_iter(0..room.div_ceil(page) as u32);
        fastrand::shuffle(&mut table);
        if heads.has(Variant::Paged) {
            attention = attention.pages(&TensorHandle::upload(client, &table, &[1, table.len()])?);
        }
        let cache = |lines: &[E]| {
            let shape = [table.len(), heads.key_heads(), page, depth];
            let mut cache = vec![E::NAN; shape.iter().product()];
            for (nth, line) in lines.chunks(depth).enumerate() {
                let (head, key) = (nth / keys, nth % keys);
                let at = (table[key / page] as usize * shape[1] + head) * page + key % page;
                cache[at * depth..][..depth].copy_from_slice(line);
            }
            upload(&cache, &shape)
        };
        let inputs =
            [upload(&trial.inputs[0], &shape)?, cache(&trial.inputs[1])?, cache(&trial.inputs[2])?];
        let pass = if heads.has(Variant::Backward) {
            let forward = attention.forward(client, &inputs[0], &inputs[1], &inputs[2])?;
            let gradient = upload(&trial.inputs[4], &shape)?;
            Pass::Backward(Box::new(Backward { forward, gradient, last: None }))
        } else {
            Pass::Forward(upload(&trial.poison(), &shape)?)
        };
        client.sync()?;
        Ok(Self { clock, attention, inputs, pass })
    }
}

impl<E: Real> Contender<E> for Attending<'_, E> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Self { clock, attention, inputs: [queries, keys, values], pass } = self;
        let client = &clock.client;
        clock.time(calls, || match pass {
            Pass::Forward(out) => attention.run_into(client, queries, keys, values, out),
            Pass::Backward(state) => {
                let Backward { forward, gradient, last } = &mut **state;
                *last = Some(attention.backward(client, queries, keys, values, forward, gradient)?);
                Ok(())
            }
        })
    }

    fn output(&mut self) -> Result<Vec<E>> {
        let tensors = match &self.pass {
            Pass::Forward(out) => vec![out],
            Pass::Backward(state) => {
                let last = state.last.as_ref().context("there has been no call")?;
                vec![&last.queries, &last.keys, &last.values]
            }
        };
        let read = tensors.into_iter().map(|tensor| tensor.read(&self.clock.client));
        Ok(read.collect::<Result<Vec<_>, _>>()?.concat())
    }
}
