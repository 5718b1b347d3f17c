//! A matrix of weights, whose rows may be in several parts.

use cubecl::Error;
use cubecl::matmul::{Epilogue, Matmul, Quantized};
use cubecl::prelude::*;
use cubecl::quant::QuantizedTensor;
use std::ops::Range;

/// Each range of rows, and their weights. A part has one format, and fits in one binding.
pub struct Matrix(pub Vec<(Range<usize>, QuantizedTensor)>);

/// What a product does with its result.
#[derive(Clone, Copy)]
pub enum Finish<'a> {
    Store,
    Add,
    /// Stores it times the SiLU of these.
    Gate(&'a TensorHandle<f32>),
}

#[derive(CubeType, CubeLaunch)]
struct SwiGlu<'a> {
    gate: &'a Tensor<f32>,
}

#[cube]
impl Epilogue for SwiGlu<'_> {
    type Value = f32;

    fn apply(self, value: f32, _batch: usize, row: usize, column: usize) -> f32 {
        let gate = self.gate[row * self.gate.stride(0) + column];
        value * gate / (1.0 + (-gate).exp())
    }
}

impl Matrix {
    /// Multiplies each row of `x` by each of the matrix's, into a column of `out`.
    pub fn multiply(
        &self,
        client: &Client,
        x: &TensorHandle<f32>,
        finish: Finish<'_>,
        out: &TensorHandle<f32>,
    ) -> Result<(), Error> {
        let device = client.capabilities();
        match device.costs.emulated_tensor_cores || device.matrices.is_empty() {
            true => self.multiply_in::<f32>(client, x, finish, out),
            false => self.multiply_in::<f16>(client, x, finish, out),
        }
    }

    fn multiply_in<Stage: Element + Float>(
        &self,
        client: &Client,
        x: &TensorHandle<f32>,
        finish: Finish<'_>,
        out: &TensorHandle<f32>,
    ) -> Result<(), Error> {
        self.0.iter().try_for_each(|(rows, part)| {
            let (part, out) = (&part.transpose(), &mut out.slice(1, rows.clone())?);
            let product = Matmul::<(f32, Stage, f32, f32), Quantized>::new();
            match finish {
                Finish::Store => product.run_into(client, x, part, out),
                Finish::Add => product.beta(1.0).run_into(client, x, part, out),
                Finish::Gate(gate) => {
                    let gate = gate.slice(1, rows.clone())?;
                    let gated = product.epilogue::<SwiGlu>(SwiGluLaunch::new(&gate));
                    gated.run_into(client, x, part, out)
                }
            }
        })
    }

    /// What [`gather`](Self::gather) takes for these rows. A recording cannot know which part has a row,
    /// so each part gives its nearest, and a last list picks among those.
    pub fn lookups(&self, rows: &[u32]) -> Vec<u32> {
        let mut lookups = Vec::new();
        let mut picks = vec![0; if self.0.len() > 1 { rows.len() } else { 0 }];
        for (part, _) in &self.0 {
            for (index, &row) in rows.iter().enumerate() {
                if let Some(pick) = picks.get_mut(index).filter(|_| part.contains(&(row as usize)))
                {
                    *pick = lookups.len() as u32;
                }
                lookups.push(row.clamp(part.start as u32, part.end as u32 - 1) - part.start as u32);
            }
        }
        [lookups, picks].concat()
    }

    /// Fills `out` with the rows whose [`lookups`](Self::lookups) start the tensor.
    pub fn gather(
        &self,
        client: &Client,
        lookups: &TensorHandle<u32>,
        out: &mut TensorHandle<f32>,
    ) -> Result<(), Error> {
        let (rows, width, parts) = (out.shape()[0], out.shape()[1], self.0.len());
        let list = |index: usize| index * rows..(index + 1) * rows;
        if let [(_, whole)] = &self.0[..] {
            return whole.gather_into(client, &lookups.slice(0, list(0))?, out);
        }
        let nearest = TensorHandle::<f32>::zeros(client, &[parts * rows, width])?;
        for (index, (_, part)) in self.0.iter().enumerate() {
            let out = &mut nearest.slice(0, list(index))?;
            part.gather_into(client, &lookups.slice(0, list(index))?, out)?;
        }
        let picks = lookups.slice(0, list(parts))?.reshape(&[rows, 1])?;
        cubecl::std::gather_into(client, &nearest, 0, &picks, out)
    }
}
