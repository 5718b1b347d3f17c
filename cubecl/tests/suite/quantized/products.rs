//! Products by quantised weights, and of two types, against the f64 product of the expanded weights.

use super::{Levels, bytes, words};
use crate::client;
use crate::support::{Outcome, assert_invalid, assert_unsupported, skip};
use cubecl::matmul::{
    Activation, Conv2d, Epilogue, Groups, Matmul, MatmulPrecision, Quantized, RightOperand, Tile,
};
use cubecl::prelude::*;
use cubecl::quant::{Format, QuantizedTensor};
use cubecl::{Elem, Error};

type Single<'a> = Matmul<'a, f32, Quantized>;
type Half<'a> = Matmul<'a, (f16, f16, f32, f32), Quantized>;

/// Small whole numbers, which differ for each shape.
pub(super) fn integers<E: Element + Numeric>(shape: &[usize]) -> Result<TensorHandle<E>, Error> {
    let words = words(shape.iter().product::<usize>() + shape[0]).skip(shape[0]);
    let values = words.map(|word| E::cast_from((word >> 8) as i32 % 9 - 4));
    TensorHandle::upload(client(), &Vec::from_iter(values), shape)
}

/// The transpose of random blocks, whose scales are near 1.
fn weights(format: Format, shape: &[usize]) -> Result<QuantizedTensor, Error> {
    let client = client();
    if [Format::UINT4, Format::INT8].contains(&format) {
        return Ok(QuantizedTensor::quantize_groups(client, &integers::<f32>(shape)?, format, 32)?
            .0
            .transpose());
    }
    let mut bytes =
        bytes(shape.iter().product::<usize>() / format.block_len() * format.block_bytes());
    let exponents = match &*format.to_string() {
        "Q4_K" | "Q5_K" => vec![(1, 0x20), (3, 0x20)],
        "Q6_K" => vec![(209, 0x14)],
        "MXFP4" => vec![(0, 0x7c)],
        "F16" => (0..16).map(|nth| (2 * nth + 1, 0x38)).collect(),
        _ => vec![(1, 0x38)],
    };
    for block in bytes.chunks_mut(format.block_bytes()) {
        exponents.iter().for_each(|&(at, exponent)| block[at] = exponent + block[at] % 4);
    }
    Ok(QuantizedTensor::upload(client, format, &bytes, shape)?.transpose())
}

/// Compares `found` with `finish` of each row of `lhs` times its `matrix` of `rhs`. The terms' errors do not all lean
/// one way, so the bound is a share of their norm.
#[track_caller]
fn assert_product(
    (lhs, rhs, found): (&[f32], &[f32], &[f32]),
    [n, k]: [usize; 2],
    share: f64,
    matrix: impl Fn(usize) -> usize,
    finish: impl Fn(f64, usize, usize) -> f64,
) {
    assert_eq!(found.len() * k, lhs.len() * n);
    for (at, &found) in found.iter().enumerate() {
        let (row, column) = (at / n, at % n);
        let term = |term| {
            f64::from(lhs[row * k + term]) * f64::from(rhs[(matrix(row) * k + term) * n + column])
        };
        let (sum, squares) = (0..k).map(term).fold((0.0, 0.0), |(a, b), x| (a + x, b + x * x));
        let expected = finish(sum, row, column);
        let error = (f64::from(found) - expected).abs();
        assert!(
            error <= share * f64::sqrt(squares),
            "{found} and not {expected}, at {row}, {column}"
        );
    }
}

fn expanded(weights: &QuantizedTensor) -> Result<Vec<f32>, Error> {
    weights.dequantize(client())?.read(client())
}

pub(super) fn floats<E: Element + Numeric>(tensor: &TensorHandle<E>) -> Result<Vec<f32>, Error> {
    Ok(tensor.read(client())?.into_iter().map(f32::cast_from).collect())
}

fn check<P>(matmul: &Matmul<'_, P, Quantized>, format: Format, [m, n, k]: [usize; 3]) -> Outcome
where
    P: MatmulPrecision<Input: Element, Output = f32>,
{
    let (lhs, rhs) = (integers::<P::Input>(&[m, k])?, weights(format, &[n, k])?);
    println!("{}", matmul.plan(client(), &lhs, &rhs)?);
    let found = matmul.run(client(), &lhs, &rhs)?.read(client())?;
    let share = if P::Input::ELEM == Elem::F32 { 2e-5 } else { 2e-3 };
    assert_product(
        (&floats(&lhs)?, &expanded(&rhs)?, &found),
        [n, k],
        share,
        |_| 0,
        |sum, _, _| sum,
    );
    Ok(())
}

#[test]
fn one_row_is_right() -> Outcome {
    check(&Single::new(), Format::Q4_0, [1, 70, 96])?;
    check(&Single::new(), Format::Q4_K, [1, 37, 512])
}

#[test]
fn many_rows_are_right() -> Outcome {
    check(&Half::new(), Format::Q8_0, [37, 70, 160])
}

#[test]
fn every_format_multiplies() -> Outcome {
    for format in [Format::Q5_0, Format::Q5_K, Format::MXFP4, Format::UINT4, Format::of::<Levels>()]
    {
        check(&Single::new(), format, [1, 37, 512])?;
    }
    for format in [Format::Q6_K, Format::F16, Format::INT8] {
        check(&Half::new(), format, [3, 37, 256])?;
    }
    check(&Single::new(), Format::MXFP4, [21, 37, 96])?;
    check(&Half::new(), Format::Q6_K, [21, 37, 512])
}

#[test]
fn each_kind_of_tile_decodes() -> Outcome {
    let (device, size) = (client().capabilities(), [21, 37, 288]);
    let forced = |tiling: &str| Ok::<_, Error>(Half::new().tiling(tiling.parse()?));
    check(&forced("dot:2x16x128:4x8:direct:split2")?, Format::Q5_0, size)?;
    check(&forced("unit:16x16x16:4x4:shared")?, Format::Q4_0, size)?;
    check(&forced("unit:16x16x64:4x4:cyclic2:split2")?, Format::UINT4, size)?;
    if device.planes.is_some_and(|planes| planes.fixed().is_some())
        && device.max_shared_bytes >= 48 << 10
    {
        check(&forced("panel:16x64x32:1x1:direct")?, Format::Q4_K, [21, 70, 256])?;
    }
    if device.matrices.iter().any(|matrix| matrix.input == Elem::F16) {
        check(&Half::new().tile(Tile::Cmma), Format::Q4_K, [21, 37, 512])?;
    }
    if !device.warpgroups {
        return skip("warpgroups");
    }
    check(&Half::new().tile(Tile::Warpgroup), Format::Q4_0, [70, 72, 288])
}

#[test]
fn options_apply_to_batches_that_share_their_weights() -> Outcome {
    #[derive(CubeType, CubeLaunch)]
    struct Position;

    #[cube]
    impl Epilogue for Position {
        type Value = f32;

        fn apply(self, value: f32, batch: usize, row: usize, _column: usize) -> f32 {
            value + (100 * batch + 10 * row) as f32
        }
    }

    let (client, [n, k]) = (client(), [40, 64]);
    let (lhs, rhs) = (integers::<f32>(&[3, 2, k])?, weights(Format::Q4_0, &[n, k])?);
    let (bias, mut out) = (integers::<f32>(&[n])?, integers::<f32>(&[3, 2, n])?);
    let (biases, before) = (bias.read(client)?, out.read(client)?);
    let layer = Single::new().alpha(0.5).beta(2.0).bias(&bias).activation(Activation::Relu);
    layer.epilogue::<Position>(Position).run_into(client, &lhs, &rhs, &mut out)?;
    let finish = |sum: f64, row: usize, column: usize| {
        let added = f64::from(biases[column] + 2.0 * before[row * n + column]);
        (0.5 * sum + added).max(0.0) + (row / 2 * 100 + row % 2 * 10) as f64
    };
    assert_product(
        (&floats(&lhs)?, &expanded(&rhs)?, &out.read(client)?),
        [n, k],
        2e-5,
        |_| 0,
        finish,
    );
    Ok(())
}

#[test]
fn groups_and_batches_have_their_own_weights() -> Outcome {
    let (client, [n, k]) = (client(), [40, 64]);
    let (lhs, rhs) = (integers::<f32>(&[6, k])?, weights(Format::Q8_0, &[3, n, k])?);
    let (left, right) = (floats(&lhs)?, expanded(&rhs)?);
    let sizes = TensorHandle::upload(client, &[5, 0, 1], &[3])?;
    let found =
        Single::new().grouped(Groups::Sizes(&sizes)).run(client, &lhs, &rhs)?.read(client)?;
    assert_product((&left, &right, &found), [n, k], 2e-5, |row| row / 5 * 2, |sum, _, _| sum);
    let found = Single::new().run(client, &lhs.reshape(&[2, 3, 1, k])?, &rhs)?.read(client)?;
    assert_product((&left, &right, &found), [n, k], 2e-5, |row| row % 3, |sum, _, _| sum);
    Ok(())
}

#[test]
fn tuning_finds_a_right_plan() -> Outcome {
    check(&Half::new().tile(Tile::Dot).autotune(true), Format::of::<Levels>(), [1, 20, 48])
}

#[test]
fn operands_of_two_types_are_converted() -> Outcome {
    fn check<P, R, E>(matmul: Matmul<'_, P, R>, [m, n, k]: [usize; 3], is_k_major: bool) -> Outcome
    where
        P: MatmulPrecision<Input: Element, Output: Element>,
        R: RightOperand<Tensor = TensorHandle<E>>,
        E: Element + Numeric,
    {
        let rhs =
            if is_k_major { integers::<E>(&[n, k])?.transpose(0, 1)? } else { integers(&[k, n])? };
        let lhs = integers::<P::Input>(&[m, k])?;
        println!("{}", matmul.plan(client(), &lhs, &rhs)?);
        let found = floats(&matmul.run(client(), &lhs, &rhs)?)?;
        assert_product(
            (&floats(&lhs)?, &floats(&rhs)?, &found),
            [n, k],
            0.0,
            |_| 0,
            |sum, _, _| sum,
        );
        Ok(())
    }
    check(Matmul::<f16, i8>::new(), [1, 40, 96], true)?;
    check(Matmul::<f16, i8>::new(), [40, 24, 80], true)?;
    check(Matmul::<(u8, i16, i32, i32), i8>::new(), [1, 8, 32], true)?;
    // One column is multiplied as a row, with the operands exchanged.
    check(Matmul::<f32, f16>::new(), [40, 1, 80], false)
}

#[test]
fn a_weight_at_its_zero_point_adds_nothing() -> Outcome {
    let (client, bytes) = (client(), [[200u8; 32], [201; 32]].concat());
    let rhs = QuantizedTensor::upload(client, Format::UINT8, &bytes, &[2, 32])?
        .with_zero_points(client, &TensorHandle::upload(client, &[200u8], &[1])?)?
        .with_scales(client, &TensorHandle::upload(client, &[3.0f32, 0.5], &[2])?)?;
    let lhs = TensorHandle::upload(client, &[1234.567; 32], &[1, 32])?;
    let found = Single::new().run(client, &lhs, &rhs.transpose())?.read(client)?;
    assert!(found[0] == 0.0 && (found[1] - 16.0 * 1234.567).abs() < 0.02, "{found:?}");
    Ok(())
}

#[test]
fn one_row_is_finite_or_infinite_as_its_expanded_product_is() -> Outcome {
    let client = client();
    let small = TensorHandle::upload(client, &[1e-3f32; 5 * 64], &[5, 64])?;
    let rhs = QuantizedTensor::quantize(client, &small, Format::Q8_0)?.transpose();
    let lhs = TensorHandle::upload(client, &[1e37; 64], &[1, 64])?;
    let found = Single::new().tile(Tile::Dot).run(client, &lhs, &rhs)?.read(client)?;
    assert!(found.iter().all(|sum| (sum / 6.4e35 - 1.0).abs() < 1e-2), "{found:?}");

    // Both of the block's factors are 1, and each of its first weights is 15 · 1 - 1.
    let block = [&[0, 0x3c, 0, 0x3c][..], &[1; 12], &[0xff; 128]].concat();
    let rhs = QuantizedTensor::upload(client, Format::Q4_K, &block, &[1, 256])?.transpose();
    let terms = [&[f32::INFINITY][..], &[0.0; 255]].concat();
    let lhs = TensorHandle::upload(client, &terms, &[1, 256])?;
    assert_eq!(
        Single::new().tile(Tile::Dot).run(client, &lhs, &rhs)?.read(client)?,
        [f32::INFINITY]
    );
    Ok(())
}

#[test]
fn mistakes_are_named() -> Outcome {
    let (client, rhs) = (client(), weights(Format::Q4_0, &[32, 32])?);
    let lhs = integers::<f32>(&[2, 32])?;
    let stored = weights(Format::Q4_0, &[3, 32])?.transpose();
    assert_invalid(Single::new().run(client, &lhs, &stored), "pass its `transpose()`");
    let (unsigned, signed) = (integers(&[2, 2])?, integers(&[2, 2])?);
    assert_invalid(Matmul::<u8, i8>::new().run(client, &unsigned, &signed), "such as i16");
    assert_invalid(
        Single::new().run(client, &integers(&[2, 64])?, &rhs),
        "has 64 columns and the second 32 rows",
    );
    assert_invalid(
        Matmul::<i8, Quantized>::new().run(client, &integers(&[2, 32])?, &rhs),
        "has i8 and i32",
    );
    let filters = Single::new().convolution(Conv2d::nhwc());
    assert_invalid(
        filters.run_into(client, &lhs, &rhs, &mut lhs.clone()),
        "neither quantised filters nor scales",
    );
    let forced = Single::new().tiling("unit:16x16x16:4x4:cyclic3".parse()?);
    assert_unsupported(forced.run(client, &lhs, &rhs), "decoded into two stages");
    let empty = Single::new().run(client, &integers(&[2, 0])?, &weights(Format::Q4_0, &[3, 0])?)?;
    assert_eq!(empty.read(client)?, [0.0; 6]);
    Ok(())
}
