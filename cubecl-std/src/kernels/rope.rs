//! Rotary position embeddings, and the cache that attention's keys and values go to.

mod kernel;

use super::lines::{check_apart, check_output, filled, invalid};
use crate::{RawTensor, TensorHandle};
use cubecl_core::Error;
use cubecl_core::prelude::*;

/// Which two of a head's first `2 * n` elements the frequency `i` of `n` rotates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pairing {
    /// `2 * i` and `2 * i + 1`, as in GPT-J and in GGUF's Llama.
    Neighbors,
    /// `i` and `i + n`, as in GPT-NeoX and in Hugging Face's Llama.
    Halves,
}

/// Rotates pairs of each head's elements by their row's position times their frequency.
///
/// Tensors are `[heads, rows, depth]`, with any strides, and positions are `[rows]`. Elements past the
/// last pair are copied. Everything is computed in `f32`, the angle too.
#[derive(Clone, Debug)]
pub struct Rope {
    frequencies: TensorHandle<f32>,
    pairing: Pairing,
}

impl Rope {
    /// The usual frequencies for rotating `dimensions` elements: `base^(-2i / dimensions)`.
    pub fn frequencies(base: f32, dimensions: usize) -> Vec<f32> {
        let frequency = |pair| f64::from(base).powf(-2.0 * pair as f64 / dimensions as f64) as f32;
        (0..dimensions / 2).map(frequency).collect()
    }

    /// Uploads a frequency for each pair, in radians for each position.
    pub fn new(client: &Client, pairing: Pairing, frequencies: &[f32]) -> Result<Self, Error> {
        if let Some(bad) = frequencies.iter().find(|frequency| !frequency.is_finite()) {
            return invalid("RoPE", format_args!("a frequency is {bad}"));
        }
        let frequencies = TensorHandle::upload(client, frequencies, &[frequencies.len()])?;
        Ok(Self { frequencies, pairing })
    }

    /// Queues the work, into a new row-major tensor.
    pub fn run<E: Element + Float>(
        &self,
        client: &Client,
        input: &TensorHandle<E>,
        positions: &TensorHandle<u32>,
    ) -> Result<TensorHandle<E>, Error> {
        filled(client, input.shape(), |out| self.run_into(client, input, positions, out))
    }

    /// Queues the work, into `out`, which has the input's shape.
    pub fn run_into<E: Element + Float, O: Element + Float>(
        &self,
        client: &Client,
        input: &TensorHandle<E>,
        positions: &TensorHandle<u32>,
        out: &mut TensorHandle<O>,
    ) -> Result<(), Error> {
        let queries = Some((input.raw(), out.raw_mut()));
        queue(client, "RoPE", Some(self), positions, [queries, None, None])
    }
}

/// The keys and the values of earlier positions, as attention takes them.
///
/// Only the device reads where new rows go, so one recording serves every step. The positions of one
/// call must differ, and one that is past the cache's end is a fault.
#[derive(Clone, Debug)]
pub struct KvCache<E: Element> {
    /// `[heads, positions, depth]`, with any strides.
    pub keys: TensorHandle<E>,
    /// `[heads, positions, width]`, with any strides.
    pub values: TensorHandle<E>,
}

impl<E: Element + Float> KvCache<E> {
    /// With keys and values that are both `[heads, positions, depth]`.
    pub fn zeros(client: &Client, shape: [usize; 3]) -> Result<Self, Error> {
        let zeros = || TensorHandle::zeros(client, &shape);
        Ok(Self { keys: zeros()?, values: zeros()? })
    }

    /// Writes keys and values of `[heads, rows, ..]` at their rows' `positions`, in one launch.
    pub fn store<I: Element + Float>(
        &mut self,
        client: &Client,
        [keys, values]: [&TensorHandle<I>; 2],
        positions: &TensorHandle<u32>,
    ) -> Result<(), Error> {
        let keys = Some((keys.raw(), self.keys.raw_mut()));
        let values = Some((values.raw(), self.values.raw_mut()));
        queue(client, "KV cache", None, positions, [None, keys, values])
    }

    /// [`store`](Self::store), whose launch also rotates the keys and the queries. It gives the
    /// queries, in the cache's type.
    pub fn rotate_and_store<I: Element + Float>(
        &mut self,
        client: &Client,
        rope: &Rope,
        [queries, keys, values]: [&TensorHandle<I>; 3],
        positions: &TensorHandle<u32>,
    ) -> Result<TensorHandle<E>, Error> {
        filled(client, queries.shape(), |out| {
            let moves = [(queries, out), (keys, &mut self.keys), (values, &mut self.values)];
            let moves = moves.map(|(from, to)| Some((from.raw(), to.raw_mut())));
            queue(client, "KV cache", Some(rope), positions, moves)
        })
    }
}

/// An input and where it goes.
type Move<'a> = (RawTensor<'a>, RawTensor<'a>);

/// The `moves` are those of the queries, the keys and the values.
fn queue(
    client: &Client,
    name: &str,
    rope: Option<&Rope>,
    positions: &TensorHandle<u32>,
    moves: [Option<Move<'_>>; 3],
) -> Result<(), Error> {
    let rotated = rope.map_or(0, |rope| 2 * rope.frequencies.shape()[0]);
    let (mut extent, mut is_dense, mut types) = ([0; 3], true, None);
    for (index, (from, to)) in
        moves.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)))
    {
        let (shape, wanted) = (from.shape(), positions.shape());
        let [heads, rows, depth] = shape[..] else {
            return invalid(name, format_args!("the shape {shape:?} is not [heads, rows, depth]"));
        };
        if wanted != [rows] {
            let needs = format_args!("an input of {shape:?} needs [{rows}]");
            return invalid(name, format_args!("the positions are {wanted:?}, and {needs}"));
        }
        if index < 2 && rotated > depth {
            return invalid(name, format_args!("{rotated} elements of {depth} cannot be rotated"));
        }
        let len = to.axes.get(1).filter(|_| index > 0).map_or(rows, |axis| axis.0);
        if let [own_heads, _, own_depth] = to.shape()[..]
            && index > 0
            && [own_heads, own_depth] != [heads, depth]
        {
            let (what, needs) = (["keys", "values"][index - 1], [own_heads, rows, own_depth]);
            return invalid(
                name,
                format_args!("the {what} are {shape:?}, and the cache takes {needs:?}"),
            );
        }
        check_output(name, to, &[heads, len, depth])?;
        check_apart(name, from, to)?;
        extent = [extent[0].max(depth), extent[1].max(heads), rows];
        is_dense &= from.axes[2].1 == 1 && to.axes[2].1 == 1;
        types = Some((from.binding.elem, to.binding.elem));
    }
    let Some((input_type, output_type)) = types.filter(|_| !extent.contains(&0)) else {
        return Ok(());
    };
    let [Ok(depth), Ok(heads), Ok(rows)] = extent.map(u32::try_from) else {
        return invalid(name, format_args!("an axis has 2³² elements or more"));
    };
    // A processor has no latency to hide, so there a unit's sine and cosine serve every head.
    let head_cubes = if client.capabilities().costs.serial_cubes { 1 } else { heads };
    let [queries, keys, values] = moves;
    kernel::rotate_and_store::launch(
        client,
        CubeCount::new_3d(depth.div_ceil(64), head_cubes, rows),
        CubeDim::new_1d(64),
        positions,
        rope.map(|rope| &rope.frequencies),
        queries,
        keys.zip(values),
        (rope.map_or(Pairing::Neighbors, |rope| rope.pairing), is_dense),
        input_type,
        output_type,
    )
}
