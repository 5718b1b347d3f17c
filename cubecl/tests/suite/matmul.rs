//! Products against an f64 reference.
//!
//! Operands are small integers, so every sum is exact and any wrong term shows. They lie among
//! NaNs, or large numbers, which spoil any sum that strays. `CUBECL_TEST_SEED` picks the random
//! problems, and `CUBECL_TEST_EVERY_PLAN` runs each plan in place of one of each kind.

use crate::client;
use crate::support::{Outcome, assert_invalid, assert_unsupported};
use cubecl::matmul::{Matmul, MatmulPlan, MatmulPrecision, Tile, Tiling, matmul};
use cubecl::prelude::*;
use cubecl::{DeviceClass, DeviceKind, Elem, Error, MatrixShape};
use fastrand::Rng;
use std::collections::HashSet;

fn random() -> Rng {
    let seed =
        ["CUBECL_TEST_SEED", "CUBECL_SIM_SEED"].iter().find_map(|name| std::env::var(name).ok());
    Rng::with_seed(seed.map_or(0, |seed| seed.parse().expect("a seed is a number")))
}

/// How a tensor lies in its buffer.
#[derive(Clone, Copy, Debug)]
struct Storage {
    col_major: bool,
    /// Lines are padded to a multiple of this, and then by as much again.
    pitch: usize,
    /// Elements from one in a line to the next.
    step: usize,
}

const ROWS: Storage = Storage { col_major: false, pitch: 16, step: 1 };
const COLUMNS: Storage = Storage { col_major: true, ..ROWS };

impl Storage {
    fn strides(self, shape: &[usize]) -> (Vec<usize>, usize) {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        order.swap(0, usize::from(self.col_major));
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
struct Case {
    batches: [Vec<usize>; 2],
    size: [usize; 3],
    storage: [Storage; 3],
}

impl Case {
    fn new(size: [usize; 3], lhs: Storage, rhs: Storage) -> Self {
        Self { batches: [vec![], vec![]], size, storage: [lhs, rhs, ROWS] }
    }

    fn batched(self, lhs: &[usize], rhs: &[usize]) -> Self {
        Self { batches: [lhs.into(), rhs.into()], ..self }
    }

    fn shapes(&self) -> [Vec<usize>; 3] {
        let ([m, n, k], [lhs, rhs]) = (self.size, &self.batches);
        let from_end = |batch: &[usize], back| batch.iter().rev().nth(back).copied().unwrap_or(1);
        let both =
            |back| if from_end(lhs, back) == 1 { from_end(rhs, back) } else { from_end(lhs, back) };
        let batch: Vec<_> = (0..lhs.len().max(rhs.len())).rev().map(both).collect();
        [[lhs, &[m, k][..]].concat(), [rhs, &[k, n][..]].concat(), [&batch, &[m, n][..]].concat()]
    }
}

/// Each position's offset under `strides`, in row-major order, with axes of one broadcast.
fn offsets(over: &[usize], shape: &[usize], strides: &[usize]) -> Vec<usize> {
    let own = |back: usize| shape.iter().zip(strides).rev().nth(back).filter(|(len, _)| **len != 1);
    over.iter().rev().enumerate().fold(vec![0], |inner, (back, &len)| {
        let stride = own(back).map_or(0, |(_, &stride)| stride);
        (0..len).flat_map(|at| inner.iter().map(move |offset| offset + at * stride)).collect()
    })
}

/// What a buffer holds outside its tensor: NaN, or an integer that no product reaches.
fn guard<E: Numeric>() -> E {
    if f64::cast_from(E::cast_from(f64::NAN)).is_nan() {
        E::cast_from(f64::NAN)
    } else {
        E::max_value()
    }
}

struct Operands<I: Element> {
    tensors: [TensorHandle<I>; 2],
    product: Vec<f64>,
}

fn operands<I: Element + Numeric>(client: &Client, case: &Case) -> Result<Operands<I>, Error> {
    let (shapes, mut random) = (case.shapes(), random());
    let palette = [-3, -2, -1, 0, 1, 2, 3].map(|value| (f64::from(value), I::cast_from(value)));
    let mut make = |side: usize| {
        let (shape, (strides, len)) = (&shapes[side], case.storage[side].strides(&shapes[side]));
        let (mut exact, mut stored) = (vec![f64::NAN; len], vec![guard::<I>(); len]);
        for offset in offsets(shape, shape, &strides) {
            (exact[offset], stored[offset]) = palette[random.usize(..7)];
        }
        Ok::<_, Error>((
            exact,
            TensorHandle::from_buffer(client.upload(&stored)?, shape, &strides)?,
        ))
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
fn check<P>(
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

fn run<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    matmul: Matmul<P>,
    case: &Case,
) -> Outcome {
    check(client, &matmul, case, &operands(client, case)?)
}

fn forced<P: MatmulPrecision<Input: Element, Output: Element>>(tiling: &str) -> Matmul<P> {
    Matmul::new().tiling(tiling.parse().expect("the tiling is well formed"))
}

/// Runs the plans that the library weighs for each case: one of each kind, or all.
fn weighed<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    tile: Option<Tile>,
    cases: &[Case],
) -> Outcome {
    let every = std::env::var_os("CUBECL_TEST_EVERY_PLAN").is_some();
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
            if every || seen.insert(kind) {
                check(client, &Matmul::<P>::new().tiling(tiling), case, &operands)?;
            }
        }
    }
    Ok(())
}

fn four_layouts(size: [usize; 3]) -> Vec<Case> {
    let mut cases = [(ROWS, ROWS), (ROWS, COLUMNS), (COLUMNS, ROWS), (COLUMNS, COLUMNS)]
        .map(|(lhs, rhs)| Case::new(size, lhs, rhs));
    random().shuffle(&mut cases);
    cases.into()
}

fn has_product(input: Elem) -> bool {
    client().capabilities().matrices.iter().any(|matrix| matrix.input == input)
}

#[test]
fn plans_are_right_past_every_edge() -> Outcome {
    // An odd number of steps at every depth, with a tail.
    weighed::<f16>(client(), None, &four_layouts([136, 264, 152]))
}

#[test]
fn plans_are_right_for_one_row_and_long_sums() -> Outcome {
    let cases = [Case::new([1, 72, 2200], ROWS, ROWS), Case::new([1, 72, 2200], ROWS, COLUMNS)];
    weighed::<f32>(client(), Some(Tile::Dot), &cases)?;
    run(client(), Matmul::<bf16>::new(), &Case::new([70, 2, 520], ROWS, ROWS))
}

#[test]
fn random_problems_are_right() -> Outcome {
    let mut random = random();
    let count = if std::env::var_os("CUBECL_TEST_EVERY_PLAN").is_some() { 40 } else { 2 };
    for _ in 0..count {
        let mut storage = || Storage {
            col_major: random.bool(),
            pitch: 1 << random.u32(..5),
            step: 1 + usize::from(random.u8(..6) == 0),
        };
        let storage = [storage(), storage(), storage()];
        let size = [(); 3].map(|()| random.usize(1..20) << random.u32(..4));
        let batches = [(); 2].map(|()| {
            [2, 3].map(|len| if random.bool() { len } else { 1 })[random.usize(..3)..].to_vec()
        });
        let case = Case { batches, size, storage };
        run(client(), Matmul::<f32>::new(), &case)?;
        run(client(), Matmul::<bf16>::new(), &case)?;
    }
    Ok(())
}

#[test]
fn every_precision_is_right() -> Outcome {
    let case = Case::new([72, 48, 80], ROWS, COLUMNS).batched(&[2], &[]);
    run(client(), Matmul::<tf32>::new(), &case)?;
    run(client(), Matmul::<i8>::new(), &case)?;
    run(client(), Matmul::<(f32, f16, f32, f32)>::new(), &case)?;
    // lavapipe takes seconds to compile each of these.
    for (input, rhs) in [(Elem::TF32, ROWS), (Elem::I8, ROWS), (Elem::I8, COLUMNS)] {
        let case = Case::new([72, 48, 80], ROWS, rhs);
        match input {
            _ if !has_product(input) || client().info().class == DeviceClass::Software => {}
            Elem::I8 => run(client(), Matmul::<i8>::new().tile(Tile::Cmma), &case)?,
            _ => run(client(), Matmul::<tf32>::new().tile(Tile::Cmma), &case)?,
        }
    }
    Ok(())
}

#[test]
fn every_loader_is_right() -> Outcome {
    let cases = four_layouts([20, 24, 44]);
    for (loading, case) in ["shared", "cyclic2", "cooperative3", "slices3", "segments4"]
        .iter()
        .zip(cases.iter().cycle())
    {
        run(client(), forced::<f32>(&format!("unit:16x16x8:4x4:{loading}")), case)?;
    }
    run(client(), forced::<(f16, f32, f32, f32)>("unit:16x16x8:4x4:cyclic3:split2"), &cases[0])
}

#[test]
fn a_loader_explains_what_it_cannot_serve() -> Outcome {
    let refused =
        run(client(), forced::<f32>("unit:32x32x8:2x2:segments3"), &Case::new([32; 3], ROWS, ROWS));
    assert_unsupported(refused, "a unit's 16 vectors do not fit a line of 2");
    Ok(())
}

#[test]
fn warpgroups_take_every_layout_many_tiles_and_batches() -> Outcome {
    let pair = forced::<bf16>("warpgroup:128x256x64:2x1:tma3:cluster2");
    if !client().capabilities().warpgroups {
        assert_unsupported(run(client(), pair, &Case::new([64; 3], ROWS, ROWS)), "no warpgroups");
        return Ok(());
    }
    for case in four_layouts([264, 136, 264]) {
        check(client(), &pair, &case, &operands(client(), &case)?)?;
    }
    // More tiles than multiprocessors, so that cubes stay for another.
    let many = Case::new([40, 40, 72], ROWS, ROWS).batched(&[3, 50], &[]);
    run(client(), pair, &many)?;
    run(client(), forced::<f16>("warpgroup:64x16x32:1x1:tma2:split2"), &many)
}

#[test]
fn a_result_whose_lines_end_inside_16_bytes_is_not_stored_by_tiles() -> Outcome {
    for size in [[72, 250, 64], [33, 1, 1024]] {
        let (case, matmul) =
            (Case::new(size, ROWS, ROWS), Matmul::<f16>::new().tile(Tile::Warpgroup));
        let able = client().capabilities().warpgroups;
        assert_unsupported(
            run(client(), matmul, &case),
            if able { "has no tensor map" } else { "no warpgroups" },
        );
    }
    Ok(())
}

#[test]
fn tuning_allows_for_what_the_types_lose() -> Outcome {
    let (client, row) = (client(), [0.3, 0.3, 1e5, 0.0]);
    let lhs = TensorHandle::upload(client, &row, &[2, 2])?;
    let rhs = TensorHandle::upload(client, &[3.0; 4], &[2, 2])?;
    let tuned = Matmul::<(f32, f16, f32, i32)>::new().tile(Tile::Dot).autotune();
    assert_eq!(tuned.run(client, &lhs, &rhs)?.read(client)?, [1, 1, i32::MAX, i32::MAX]);
    Ok(())
}

#[test]
fn sizes_of_zero_and_one_are_right() -> Outcome {
    for size in [[0, 5, 3], [5, 0, 3], [5, 5, 0], [1, 1, 1]] {
        run(client(), Matmul::<f32>::new(), &Case::new(size, ROWS, ROWS))?;
    }
    run(client(), Matmul::<f32>::new(), &Case::new([5, 5, 3], ROWS, ROWS).batched(&[0], &[1]))
}

#[test]
fn a_transposed_view_and_a_column_multiply() -> Outcome {
    let client = client();
    let wide = TensorHandle::upload(client, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?;
    let square = TensorHandle::upload(client, &[1.0, 0.5, 0.0, 2.0], &[2, 2])?;
    let product = matmul(client, &wide.transpose(0, 1)?, &square)?;
    assert_eq!(product.read(client)?, [1.0, 8.5, 2.0, 11.0, 3.0, 13.5]);
    run(client, Matmul::<f32>::new(), &Case::new([4, 1, 3], ROWS, ROWS))
}

#[test]
fn f32_keeps_every_bit_unless_tf32_is_asked_for() -> Outcome {
    let (client, fine) = (client(), 1.0 + f32::EPSILON);
    let identity: Vec<_> = (0..64 * 64).map(|at| f32::from(at % 65 == 0)).collect();
    let lhs = TensorHandle::upload(client, &[fine; 64 * 64], &[64, 64])?;
    let product = matmul(client, &lhs, &TensorHandle::upload(client, &identity, &[64, 64])?)?;
    assert!(product.read(client)?.iter().all(|&found| found == fine));
    Ok(())
}

#[test]
fn a_tall_ragged_product_of_long_lines_is_right() -> Outcome {
    let client = client();
    let ramp =
        |len: usize, at: fn(usize) -> usize| (0..len).map(|i| at(i) as f32).collect::<Vec<_>>();
    let lhs = TensorHandle::upload(client, &ramp(535 * 1024, |i| i / 1024 % 7), &[535, 1024])?;
    let rhs = TensorHandle::upload(client, &ramp(1024 * 1024, |i| i % 1024 % 5), &[1024, 1024])?;
    let expected = ramp(535 * 1024, |i| i / 1024 % 7 * (i % 1024 % 5) * 1024);
    assert!(matmul(client, &lhs, &rhs)?.read(client)? == expected);
    Ok(())
}

#[test]
fn a_tuned_plan_is_never_used_where_it_does_not_fit() -> Outcome {
    let tuned = || Matmul::<f32>::new().tile(Tile::Dot).autotune();
    for size in [[1, 128, 32], [1, 126, 32], [1, 128, 48]] {
        run(client(), tuned(), &Case::new(size, ROWS, ROWS))?;
    }
    Ok(())
}

#[test]
fn other_vendors_tensor_cores_get_plans() -> Outcome {
    if client().info().kind != DeviceKind::Cpu || client().capabilities().planes.is_none() {
        return Ok(());
    }
    let vendors = [
        (32, [16, 8, 8], 48),
        (32, [16, 16, 16], 48),
        (64, [16, 16, 16], 64),
        (16, [8, 16, 16], 64),
        (8, [8, 8, 16], 32),
    ];
    for (width, shape, kibibytes) in vendors {
        let matrices = [MatrixShape { input: Elem::BF16, accumulator: Elem::F32, shape }];
        let options = cubecl::cpu::Options::new()
            .plane_width(width)
            .matrices(matrices)
            .shared_bytes(kibibytes << 10);
        let posing = cubecl::cpu::open_with(options)?.without("async-copies")?;
        let big = TensorHandle::<bf16>::zeros(&posing, &[1024, 1024])?;
        let plan = Matmul::<bf16>::new().plan(&posing, &big, &big)?;
        assert_eq!(plan.tiling().tile(), Tile::Cmma, "{plan}");
        let cases = four_layouts([136, 72, 88]);
        run(&posing, Matmul::<bf16>::new().tiling(plan.tiling()), &cases[1])?;
        weighed::<bf16>(&posing, Some(Tile::Cmma), &cases[..1])?;
    }
    Ok(())
}

#[test]
fn mismatched_shapes_are_both_shown() -> Outcome {
    let zeros = |shape: &[usize]| TensorHandle::<f32>::zeros(client(), shape);
    let product = |lhs: &[usize], rhs: &[usize]| matmul(client(), &zeros(lhs)?, &zeros(rhs)?);
    assert_invalid(product(&[2, 3], &[4, 5]), "cannot multiply [2, 3] by [4, 5]");
    assert_invalid(product(&[3], &[3, 1]), "at least two axes");
    assert_invalid(product(&[2, 1, 1], &[3, 1, 1]), "do not broadcast");
    let (lhs, rhs) = (zeros(&[2, 3])?, zeros(&[3, 3])?);
    let into = |out: &mut _| Matmul::<f32>::new().run_into(client(), &lhs, &rhs, out);
    assert_invalid(into(&mut zeros(&[3, 2])?), "has the shape [2, 3], and the output has [3, 2]");
    assert_invalid(into(&mut lhs.clone()), "also another of its arguments");
    assert_invalid(
        into(&mut TensorHandle::from_buffer(client().zeros(3)?, &[2, 3], &[0, 1])?),
        "overlap",
    );
    let mut one_for_all = TensorHandle::from_buffer(client().zeros(6)?, &[4, 2, 3], &[0, 3, 1])?;
    let by_tiles = Matmul::<tf32>::new().tile(Tile::Warpgroup);
    assert_invalid(
        by_tiles.run_into(client(), &zeros(&[4, 2, 3])?, &rhs, &mut one_for_all),
        "overlap",
    );
    assert_unsupported(Matmul::<f32>::new().tile(Tile::Cmma).run(client(), &lhs, &rhs), "cmma");
    Ok(())
}

#[test]
fn a_tiling_reads_back_as_it_prints() {
    for text in [
        "dot:1x64x512:64x8:direct",
        "cmma:64x64x32:2x2:shared",
        "warpgroup:128x256x64:2x1:tma4:cluster2:split8",
    ] {
        assert_eq!(text.parse::<Tiling>().map(|tiling| tiling.to_string()).as_deref(), Ok(text));
    }
    for text in [
        "",
        "cmma:64x64:2x2:shared",
        "cmma:48x64x32:2x2:shared",
        "unit:8x8x8:1x1:cyclic1",
        "unit:8x8x8:1x1:direct:split0",
    ] {
        assert_invalid(text.parse::<Tiling>(), "is not a tiling");
    }
}
