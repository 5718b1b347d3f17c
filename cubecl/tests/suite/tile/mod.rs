//! The tile layer, as a user's kernels take it. Operands are small integers, so every result is exact.

mod accumulator;
pub mod fp8;
pub mod loaders;
mod persistent;
mod refusals;

use cubecl::prelude::*;
use cubecl::std::{Coords2d, View, ViewMut};
use cubecl::tile::{MmaKind, MmaLayout};
use cubecl::{Elem, Error};

type Input<'a> = View<'a, Vector<f16, Const<8>>, Coords2d>;
type Output<'a, N> = ViewMut<'a, Vector<f32, N>, Coords2d>;

/// A row-major matrix on the host.
#[derive(Clone)]
struct Host {
    shape: [usize; 2],
    values: Vec<f32>,
}

impl Host {
    fn from_fn(shape: [usize; 2], f: impl Fn(usize, usize) -> f32) -> Self {
        let values = (0..shape[0] * shape[1]).map(|at| f(at / shape[1], at % shape[1]));
        Self { shape, values: values.collect() }
    }

    /// Of -1, 0 and 1.
    fn random(shape: [usize; 2], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self { shape, values: (0..shape[0] * shape[1]).map(|_| random.i8(-1..=1).into()).collect() }
    }

    fn at(&self, row: usize, column: usize) -> f32 {
        self.values[row * self.shape[1] + column]
    }

    fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        (0..self.shape[1]).map(move |column| self.at(row, column))
    }

    fn times(&self, other: &Self) -> Self {
        let dot = |row, column| self.row(row).zip(0..).map(|(a, k)| a * other.at(k, column)).sum();
        Self::from_fn([self.shape[0], other.shape[1]], dot)
    }

    fn upload(&self, client: &Client) -> Result<TensorHandle<f16>, Error> {
        let halves = Vec::from_iter(self.values.iter().copied().map(f16::from_f32));
        TensorHandle::upload(client, &halves, &self.shape)
    }

    /// The same matrix, with its columns contiguous.
    fn upload_by_columns(&self, client: &Client) -> Result<TensorHandle<f16>, Error> {
        let [rows, columns] = self.shape;
        Self::from_fn([columns, rows], |column, row| self.at(row, column))
            .upload(client)?
            .transpose(0, 1)
    }

    #[track_caller]
    fn assert_is(&self, found: &[f32], case: impl std::fmt::Display) {
        let wrong = self.values.iter().zip(found).position(|(a, b)| a != b);
        let wrong =
            wrong.map(|at| (at / self.shape[1], at % self.shape[1], found[at], self.values[at]));
        assert_eq!(
            (wrong, found.len()),
            (None, self.values.len()),
            "(row, column, found, right) in {case}"
        );
    }
}

/// A layout of each kind that the device has, for `f16`.
fn layouts(client: &Client, shape: [u32; 3], whole_rows: bool) -> Vec<MmaLayout> {
    let kinds = [MmaKind::Wgmma, MmaKind::Cmma, MmaKind::Plane, MmaKind::Unit];
    let (device, types) = (client.capabilities(), [Elem::F16, Elem::F32]);
    let of_kind = |kind| {
        // Lavapipe's time to compile grows with what a unit holds, so it gets many units.
        let workers = match kind {
            MmaKind::Cmma => [shape[0] / 8, if whole_rows { 1 } else { shape[1] / 8 }],
            MmaKind::Unit => [shape[0], 4],
            _ => [shape[0] / 2, 1],
        };
        let small = MmaLayout::with_workers(device, kind, types, shape, workers).ok();
        let small = small.filter(|_| device.costs.slow_compiler);
        small.map_or_else(|| MmaLayout::of_kind(device, kind, types, shape, whole_rows), Ok)
    };
    let layouts = Vec::from_iter(kinds.into_iter().filter_map(|kind| of_kind(kind).ok()));
    let has_f16 =
        device.matrices.iter().any(|one| (one.input, one.accumulator) == (Elem::F16, Elem::F32));
    let able = [device.warpgroups, has_f16, device.planes.is_some(), true];
    assert_eq!(layouts.len(), able.into_iter().filter(|&able| able).count(), "{layouts:?}");
    layouts
}
