//! A batch of sequences, and its attention and gradients in `f64`.

use crate::support::Outcome;
use cubecl::matmul::{Attention, Epilogue};
use cubecl::prelude::*;
use cubecl::{Elem, Error};

/// Caps each score, and adds a number for its head and its key, which is −∞ for the key 2.
#[derive(CubeType, CubeLaunch)]
struct Cap<'a> {
    heads: &'a [f32],
    queries: &'a [f32],
}

const CAP: f32 = 2.0;

#[cube]
impl Epilogue for Cap<'_> {
    type Value = f32;

    fn apply(self, score: f32, batch: usize, query: usize, key: usize) -> f32 {
        let tilt = self.heads[batch] * self.queries[query] * (key % 3) as f32;
        if key == 2 { f32::MIN } else { CAP * (score / CAP).tanh() + tilt }
    }
}

#[derive(CubeType, CubeLaunch)]
struct Slope(f32);

#[cube]
impl Epilogue for Slope {
    type Value = f32;

    fn apply(self, score: f32, _: usize, _: usize, _: usize) -> f32 {
        let tanh = (score / self.0).tanh();
        1.0 - tanh * tanh
    }
}

/// Tensors lie as `[sequences, positions, heads, elements]`, and hold NaN wherever no query may look.
#[derive(Clone, Debug, Default)]
pub struct Case {
    /// Those of the queries, and of the keys.
    pub heads: [usize; 2],
    /// Queries, keys, depth and width.
    pub size: [usize; 4],
    /// Each sequence's queries and keys. Without any, there is one whole sequence.
    pub lengths: Vec<[usize; 2]>,
    pub causal: bool,
    pub window: Option<[usize; 2]>,
    /// Keys in a page.
    pub page: Option<usize>,
    /// It hides the key 1, and from the query 0 every key.
    pub has_bias: bool,
    pub has_function: bool,
    pub has_gradients: bool,
}

/// Multiples of a quarter, which every type holds, as `[sequences, heads, positions, elements]`.
struct Numbers {
    shape: [usize; 4],
    cells: Vec<f64>,
}

impl Numbers {
    fn new(shape: [usize; 4], mut cell: impl FnMut([usize; 4]) -> f64) -> Self {
        let [_, b, c, d] = shape;
        let cells = (0..shape.iter().product())
            .map(|at: usize| cell([at / d / c / b, at / d / c % b, at / d % c, at % d]));
        Self { shape, cells: cells.collect() }
    }

    fn start(&self, [sequence, head, position]: [usize; 3]) -> usize {
        ((sequence * self.shape[1] + head) * self.shape[2] + position) * self.shape[3]
    }

    fn row(&self, at: [usize; 3]) -> &[f64] {
        &self.cells[self.start(at)..][..self.shape[3]]
    }

    fn add(&mut self, at: [usize; 3], factor: f64, row: &[f64]) {
        let start = self.start(at);
        self.cells[start..].iter_mut().zip(row).for_each(|(sum, cell)| *sum += factor * cell);
    }

    fn upload<E: Element + Float>(&self, client: &Client) -> Result<TensorHandle<E>, Error> {
        let [a, b, c, d] = self.shape;
        let stored = Self::new([a, c, b, d], |[a, c, b, d]| self.row([a, b, c])[d]);
        let cells = Vec::from_iter(stored.cells.iter().map(|&cell| E::cast_from(cell)));
        TensorHandle::upload(client, &cells, &stored.shape)?.transpose(1, 2)
    }

    /// Page `n` of the sequences is at `n` from the end, after one that none uses.
    fn paged(&self, page: usize) -> Self {
        let [sequences, heads, keys, len] = self.shape;
        let (each, count) = (keys / page, sequences * keys / page + 1);
        Self::new([count, heads, page, len], |[number, head, key, at]| match count - 1 - number {
            nth if number > 0 => self.row([nth / each, head, nth % each * page + key])[at],
            _ => f64::NAN,
        })
    }

    #[track_caller]
    fn assert_is<E: Element + Float>(&self, found: Vec<E>, limit: f64, what: &str) {
        assert_eq!(found.len(), self.cells.len(), "{what}");
        let size = self
            .cells
            .iter()
            .filter(|cell| cell.is_finite())
            .fold(1.0, |most: f64, cell| most.max(cell.abs()));
        for (at, (found, &expected)) in
            found.into_iter().map(f64::cast_from).zip(&self.cells).enumerate()
        {
            let is_right = found == expected || (found - expected).abs() <= limit * size;
            assert!(
                is_right,
                "{found} at {at} of {:?} should be {expected}, in {what}",
                self.shape
            );
        }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn bias(query: usize, key: usize) -> f32 {
    if key == 1 || query == 0 { f32::NEG_INFINITY } else { ((query + 2 * key) % 5) as f32 / 2.0 }
}

fn tilt(index: usize) -> f32 {
    (index % 4 + 1) as f32 / 4.0
}

impl Case {
    fn lengths(&self) -> Vec<[usize; 2]> {
        if self.lengths.is_empty() {
            vec![[self.size[0], self.size[1]]]
        } else {
            self.lengths.clone()
        }
    }

    fn hides(&self, key: usize) -> bool {
        self.has_bias && key == 1 || self.has_function && key == 2
    }

    fn sees(&self, [queries, keys]: [usize; 2], query: usize, key: usize) -> bool {
        let ahead = (key + queries) as i64 - (query + keys) as i64;
        let is_near =
            |[before, after]: [usize; 2]| (-(before as i64)..=after as i64).contains(&ahead);
        let is_hidden = self.hides(key) || self.has_bias && query == 0 || self.causal && ahead > 0;
        !is_hidden && self.window.is_none_or(is_near)
    }

    /// The score and its derivative, from a query's and a key's scaled product.
    fn score(&self, product: f64, [batch, query, key]: [usize; 3]) -> (f64, f64) {
        let (tanh, cap) = ((product / f64::from(CAP)).tanh(), f64::from(CAP));
        let capped = cap * tanh + f64::from(tilt(batch) * tilt(query)) * (key % 3) as f64;
        let (score, slope) =
            if self.has_function { (capped, 1.0 - tanh * tanh) } else { (product, 1.0) };
        (score + if self.has_bias { bias(query, key).into() } else { 0.0 }, slope)
    }

    /// The result, the log-sum-exp, and the three gradients.
    fn expected(&self, [q, k, v, gradient]: &[Numbers; 4]) -> [Numbers; 5] {
        let ([sequences, heads, queries, depth], lengths) = (q.shape, self.lengths());
        let scale = (depth as f64).sqrt().recip();
        let [mut out, mut of_q, mut of_k, mut of_v] =
            [gradient, q, k, v].map(|like| Numbers::new(like.shape, |_| 0.0));
        let sums = Numbers::new([sequences, heads, queries, 1], |[sequence, head, query, _]| {
            let (row, lengths) = ([sequence, head, query], lengths[sequence]);
            let seen =
                (0..lengths[1]).filter(|&key| query < lengths[0] && self.sees(lengths, query, key));
            let terms = Vec::from_iter(seen.map(|key| {
                let at = [sequence, head * self.heads[1] / heads, key];
                let (score, slope) = self.score(
                    scale * dot(q.row(row), k.row(at)),
                    [sequence * heads + head, query, key],
                );
                (at, score.exp(), slope)
            }));
            let total: f64 = terms.iter().map(|term| term.1).sum();
            terms.iter().for_each(|&(at, weight, _)| out.add(row, weight / total, v.row(at)));
            let mean = dot(out.row(row), gradient.row(row));
            for (at, weight, slope) in terms {
                let of_score =
                    weight / total * (dot(gradient.row(row), v.row(at)) - mean) * slope * scale;
                of_q.add(row, of_score, k.row(at));
                of_k.add(at, of_score, q.row(row));
                of_v.add(at, weight / total, gradient.row(row));
            }
            total.abs().ln()
        });
        [out, sums, of_q, of_k, of_v]
    }

    fn inputs(&self) -> [Numbers; 4] {
        let ([queries, keys, depth, width], lengths) = (self.size, self.lengths());
        let mut random = super::super::reference::random();
        [(0, queries, depth), (1, keys, depth), (1, keys, width), (0, queries, width)].map(
            |(side, count, len)| {
                Numbers::new(
                    [lengths.len(), self.heads[side], count, len],
                    |[sequence, _, position, _]| {
                        let is_hidden = match side {
                            0 => self.has_bias && position == 0,
                            _ => self.hides(position),
                        };
                        match position >= lengths[sequence][side] || is_hidden {
                            true => f64::NAN,
                            false => f64::from(random.i8(-6..=6)) / 4.0,
                        }
                    },
                )
            },
        )
    }

    fn options(&self, client: &Client, attention: Attention) -> Result<Attention, Error> {
        let ([queries, keys, ..], sequences) = (self.size, self.lengths().len());
        let mut attention = attention.causal(self.causal);
        if let Some([before, after]) = self.window {
            attention = attention.window(before, after);
        }
        if !self.lengths.is_empty() {
            let [queries, keys] = [0, 1].map(|side| {
                let lengths = Vec::from_iter(self.lengths.iter().map(|both| both[side] as u32));
                TensorHandle::upload(client, &lengths, &[sequences])
            });
            attention = attention.query_lengths(&queries?).key_lengths(&keys?);
        }
        if let Some(page) = self.page {
            let (each, lengths) = (keys / page, self.lengths());
            let is_used = |nth: usize| nth % each * page < lengths[nth / each][1];
            let number =
                |nth| if is_used(nth) { (sequences * each - nth) as u32 } else { u32::MAX };
            let table = Vec::from_iter((0..sequences * each).map(number));
            attention = attention.pages(&TensorHandle::upload(client, &table, &[sequences, each])?);
        }
        if self.has_bias {
            let cells = Vec::from_iter((0..queries * keys).map(|at| bias(at / keys, at % keys)));
            attention = attention.bias(&TensorHandle::upload(client, &cells, &[queries, keys])?);
        }
        Ok(attention)
    }

    /// Checks the result, the log-sum-exp and any gradients.
    pub fn check<E: Element + Float>(&self, client: &Client, attention: Attention) -> Outcome {
        let (inputs, what) = (self.inputs(), format!("{self:?} of {} by {attention:?}", E::ELEM));
        let [q, k, v, gradient] = [0, 1, 2, 3].map(|nth| match self.page {
            Some(page) if nth == 1 || nth == 2 => inputs[nth].paged(page).upload::<E>(client),
            _ => inputs[nth].upload(client),
        });
        let (q, k, v, gradient, attention) =
            (q?, k?, v?, gradient?, self.options(client, attention)?);
        let [heads, queries] = [self.lengths().len() * self.heads[0], self.size[0]]
            .map(|len| client.upload(&Vec::from_iter((0..len).map(tilt))));
        let (heads, queries) = (heads?, queries?);
        macro_rules! run {
            ($attention:expr) => {{
                let forward = $attention.forward(client, &q, &k, &v)?;
                let backward = self
                    .has_gradients
                    .then(|| $attention.backward(client, &q, &k, &v, &forward, &gradient));
                (forward, backward.transpose()?)
            }};
        }
        let (forward, backward) = if self.has_function {
            let attention = attention.score::<Cap>(CapLaunch::new(&heads, &queries));
            let attention = attention.derivative::<Slope>(SlopeLaunch::new(CAP));
            run!(attention)
        } else {
            run!(attention)
        };

        let limit = match E::ELEM {
            Elem::BF16 => 1.2e-2,
            Elem::F16 => 1.5e-3,
            _ => 2e-5,
        };
        let [out, sums, gradients @ ..] = self.expected(&inputs);
        out.assert_is(forward.result.read(client)?, limit, &format!("the result of {what}"));
        sums.assert_is(
            forward.log_sum_exp.read(client)?,
            2e-5,
            &format!("the log-sum-exp of {what}"),
        );
        let found = backward.into_iter().flat_map(|all| [all.queries, all.keys, all.values]);
        for ((found, expected), name) in found.zip(gradients).zip(["queries", "keys", "values"]) {
            assert_eq!(found.shape(), expected.shape);
            expected.assert_is(
                found.read(client)?,
                2.0 * limit,
                &format!("the {name}' gradient of {what}"),
            );
        }
        Ok(())
    }
}
