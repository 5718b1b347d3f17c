//! Operands, their product on the host, and comparing that with a device's.

use crate::support::Outcome;
use cubecl::matmul::{Matmul, MatmulPlan, MatmulPrecision, Tile};
use cubecl::prelude::*;
use cubecl::{Elem, Error};
use fastrand::Rng;
use std::collections::HashSet;

pub fn random() -> Rng {
    let seed =
        ["CUBECL_TEST_SEED", "CUBECL_SIM_SEED"].iter().find_map(|name| std::env::var(name).ok());
    Rng::with_seed(seed.map_or(0, |seed| seed.parse().expect("a seed is a number")))
}

pub fn every_plan() -> bool {
    std::env::var_os("CUBECL_TEST_EVERY_PLAN").is_some()
}

/// How a tensor lies in its buffer.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    pub col_major: bool,
    /// Lines are padded to a multiple of this, and then by as much again.
    pub pitch: usize,
    /// Elements from one in a line to the next.
    pub step: usize,
}

pub const ROWS: Storage = Storage { col_major: false, pitch: 16, step: 1 };
pub const COLUMNS: Storage = Storage { col_major: true, ..ROWS };

impl Storage {
    pub fn random(random: &mut Rng) -> Self {
        Self {
            col_major: random.bool(),
            pitch: 1 << random.u32(..5),
            step: 1 + usize::from(random.u8(..6) == 0),
        }
    }

    pub fn strides(self, shape: &[usize]) -> (Vec<usize>, usize) {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if self.col_major && shape.len() > 1 {
            order.swap(0, 1);
        }
        let (mut strides, mut reach) = (vec![0; shape.len()], self.step);
        for axis in order {
            strides[axis] = reach;
            reach = (reach * shape[axis]).next_multiple_of(self.pitch)
                + self.pitch * usize::from(reach == self.step);
        }
        (strides, reach + 5)
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub batches: [Vec<usize>; 2],
    pub size: [usize; 3],
    pub storage: [Storage; 3],
}

impl Case {
    pub fn new(size: [usize; 3], lhs: Storage, rhs: Storage) -> Self {
        Self { batches: [vec![], vec![]], size, storage: [lhs, rhs, ROWS] }
    }

    pub fn random(random: &mut Rng) -> Self {
        let storage = [(); 3].map(|()| Storage::random(random));
        let size = [(); 3].map(|()| random.usize(1..20) << random.u32(..4));
        let batches = [(); 2].map(|()| {
            [2, 3].map(|len| if random.bool() { len } else { 1 })[random.usize(..3)..].to_vec()
        });
        Self { batches, size, storage }
    }

    pub fn batched(self, lhs: &[usize], rhs: &[usize]) -> Self {
        Self { batches: [lhs.into(), rhs.into()], ..self }
    }

    pub fn shapes(&self) -> [Vec<usize>; 3] {
        let ([m, n, k], [lhs, rhs]) = (self.size, &self.batches);
        let from_end = |batch: &[usize], back| batch.iter().rev().nth(back).copied().unwrap_or(1);
        let both =
            |back| if from_end(lhs, back) == 1 { from_end(rhs, back) } else { from_end(lhs, back) };
        let batch: Vec<_> = (0..lhs.len().max(rhs.len())).rev().map(both).collect();
        [[lhs, &[m, k][..]].concat(), [rhs, &[k, n][..]].concat(), [&batch, &[m, n][..]].concat()]
    }
}

/// Each position's offset under `strides`, in row-major order, with axes of one broadcast.
pub fn offsets(over: &[usize], shape: &[usize], strides: &[usize]) -> Vec<usize> {
    let own = |back: usize| shape.iter().zip(strides).rev().nth(back).filter(|(len, _)| **len != 1);
    over.iter().rev().enumerate().fold(vec![0], |inner, (back, &len)| {
        let stride = own(back).map_or(0, |(_, &stride)| stride);
        (0..len).flat_map(|at| inner.iter().map(move |offset| offset + at * stride)).collect()
    })
}

/// What a buffer holds outside its tensor: NaN, or an integer that no product reaches.
pub fn guard<E: Numeric>() -> E {
    if f64::cast_from(E::cast_from(f64::NAN)).is_nan() {
        E::cast_from(f64::NAN)
    } else {
        E::max_value()
    }
}

/// The numbers that a tensor's elements are drawn from.
pub type Palette = [i32; 7];

pub const SMALL: Palette = [-3, -2, -1, 0, 1, 2, 3];

/// Every type holds these, and an `f32` their sums, but no type of 16 bits holds those exactly.
pub fn large<E: Element>() -> Palette {
    if E::ELEM.is_float() { [-53, -27, -1, 0, 7, 23, 51] } else { [-128, -91, -1, 0, 53, 113, 127] }
}

/// A tensor of small integers with these strides, among guards, and its buffer as the host sees it.
pub fn filled<E: Element + Numeric>(
    client: &Client,
    shape: &[usize],
    strides: (Vec<usize>, usize),
    random: &mut Rng,
) -> Result<(Vec<f64>, TensorHandle<E>), Error> {
    filled_from(SMALL, client, shape, strides, random)
}

pub fn filled_from<E: Element + Numeric>(
    palette: Palette,
    client: &Client,
    shape: &[usize],
    (strides, len): (Vec<usize>, usize),
    random: &mut Rng,
) -> Result<(Vec<f64>, TensorHandle<E>), Error> {
    let palette = palette.map(|value| (f64::from(value), E::cast_from(value)));
    let (mut exact, mut stored) = (vec![f64::NAN; len], vec![guard::<E>(); len]);
    for offset in offsets(shape, shape, &strides) {
        (exact[offset], stored[offset]) = palette[random.usize(..7)];
    }
    Ok((exact, TensorHandle::from_buffer(client.upload(&stored)?, shape, &strides)?))
}

pub struct Operands<I: Element> {
    pub tensors: [TensorHandle<I>; 2],
    pub product: Vec<f64>,
}

pub fn operands<I: Element + Numeric>(client: &Client, case: &Case) -> Result<Operands<I>, Error> {
    operands_from(large::<I>(), client, case)
}

pub fn operands_from<I: Element + Numeric>(
    palette: Palette,
    client: &Client,
    case: &Case,
) -> Result<Operands<I>, Error> {
    let (shapes, mut random) = (case.shapes(), random());
    let mut make = |side: usize| {
        filled_from(
            palette,
            client,
            &shapes[side],
            case.storage[side].strides(&shapes[side]),
            &mut random,
        )
    };
    let ((a, lhs), (b, rhs)) = (make(0)?, make(1)?);
    let ([m, n, k], batch) = (case.size, &shapes[2][..shapes[2].len() - 2]);
    let [(a_starts, a_strides), (b_starts, b_strides)] = [&lhs, &rhs].map(|tensor| {
        let (batch_strides, strides) = tensor.strides().split_at(tensor.shape().len() - 2);
        (
            offsets(batch, &tensor.shape()[..batch_strides.len()], batch_strides),
            [strides[0], strides[1]],
        )
    });
    let mut product = Vec::new();
    for (a_start, b_start) in a_starts.into_iter().zip(b_starts) {
        for at in 0..m * n {
            let (mut left, mut right) =
                (a_start + at / n * a_strides[0], b_start + at % n * b_strides[1]);
            let (mut sum, mut terms) = (0.0, k);
            // A plain loop, as this is built without optimisation.
            while terms > 0 {
                sum += a[left] * b[right];
                (left, right, terms) = (left + a_strides[1], right + b_strides[0], terms - 1);
            }
            product.push(sum);
        }
    }
    Ok(Operands { tensors: [lhs, rhs], product })
}

/// Runs `matmul`, and checks every element of the output's buffer.
pub fn check<P>(
    client: &Client,
    matmul: &Matmul<P>,
    case: &Case,
    operands: &Operands<P::Input>,
) -> Outcome
where
    P: MatmulPrecision<Input: Element, Output: Element>,
{
    let ([.., shape], [lhs, rhs]) = (case.shapes(), &operands.tensors);
    let (strides, len) = case.storage[2].strides(&shape);
    let mut expected = vec![guard::<P::Output>(); len];
    let mut out = TensorHandle::from_buffer(client.upload(&expected)?, &shape, &strides)?;
    matmul.run_into(client, lhs, rhs, &mut out)?;
    for (offset, &sum) in offsets(&shape, &shape, &strides).into_iter().zip(&operands.product) {
        expected[offset] = P::Output::cast_from(sum);
    }
    let is_nan = |x: P::Output| x.partial_cmp(&x).is_none();
    for (at, (found, expected)) in client.read(out.buffer())?.into_iter().zip(expected).enumerate()
    {
        let right = found == expected || is_nan(found) && is_nan(expected);
        assert!(
            right,
            "{found:?} at {at} should be {expected:?}, in {case:?} by {:?}",
            matmul.plan(client, lhs, rhs)
        );
    }
    Ok(())
}

pub fn run<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    matmul: Matmul<P>,
    case: &Case,
) -> Outcome {
    check(client, &matmul, case, &operands(client, case)?)
}

pub fn forced<P: MatmulPrecision<Input: Element, Output: Element>>(
    tiling: &str,
) -> Matmul<'static, P> {
    Matmul::new().tiling(tiling.parse().expect("the tiling is well formed"))
}

/// A tiling of two of the device's `f16` fragments, if it has any. Lavapipe is slow to compile more.
pub fn small_cmma() -> Option<String> {
    let matrices = crate::client().capabilities().matrices.iter();
    let mut halves = matrices.filter(|one| (one.input, one.accumulator) == (Elem::F16, Elem::F32));
    halves.next().map(|one| one.shape).map(|[m, n, k]| format!("cmma:{m}x{}x{k}:1x1:shared", 2 * n))
}

/// Runs the plans that the library weighs for each case: one of each kind, or all.
pub fn weighed<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    tile: Option<Tile>,
    cases: &[Case],
) -> Outcome {
    let mut seen = HashSet::new();
    for case in cases {
        let operands = operands(client, case)?;
        let [lhs, rhs] = &operands.tensors;
        let matmul = tile.map_or(Matmul::<P>::new(), |tile| Matmul::new().tile(tile));
        let mut tilings: Vec<_> =
            matmul.plans(client, lhs, rhs)?.iter().map(MatmulPlan::tiling).collect();
        random().shuffle(&mut tilings);
        for tiling in tilings {
            let kind = tiling.to_string().replace(|c: char| c.is_ascii_digit(), "");
            if every_plan() || seen.insert(kind) {
                check(client, &Matmul::<P>::new().tiling(tiling), case, &operands)?;
            }
        }
    }
    Ok(())
}

pub fn four_layouts(size: [usize; 3]) -> Vec<Case> {
    let mut cases = [(ROWS, ROWS), (ROWS, COLUMNS), (COLUMNS, ROWS), (COLUMNS, COLUMNS)]
        .map(|(lhs, rhs)| Case::new(size, lhs, rhs));
    random().shuffle(&mut cases);
    cases.into()
}
