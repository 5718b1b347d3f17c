//! Products of fp8, and scales for blocks of any operand. Elements are small integers and scales are powers of two, so
//! every sum is exact.

use super::products::{floats, integers};
use super::words;
use crate::client;
use crate::support::{Outcome, assert_invalid, skip};
use cubecl::matmul::{Groups, Matmul, MatmulPrecision, Tile};
use cubecl::prelude::*;
use cubecl::{Elem, Error};

const WHOLE: usize = usize::MAX;

/// Scales for the `block`s of matrices of a `shape`.
fn scales(shape: &[usize], block: [usize; 2]) -> Result<TensorHandle<f32>, Error> {
    let mut shape = shape.to_vec();
    shape
        .iter_mut()
        .rev()
        .zip(block.iter().rev())
        .for_each(|(len, &block)| *len = len.div_ceil(block));
    let values = words(shape.iter().product::<usize>() + block[1] % 7).skip(block[1] % 7);
    TensorHandle::upload(
        client(),
        &Vec::from_iter(values.map(|word| (2 << (word >> 30)) as f32)),
        &shape,
    )
}

/// Each element times its block's scale, in row-major order.
fn scaled<E: Element + Numeric>(
    tensor: &TensorHandle<E>,
    scales: &TensorHandle<f32>,
    [height, width]: [usize; 2],
) -> Result<Vec<f32>, Error> {
    let ([.., rows, columns], [.., down, across]) = (tensor.shape(), scales.shape()) else {
        unreachable!()
    };
    let (elements, scales) = (floats(tensor)?, floats(scales)?);
    let block = |at: usize| {
        (at / columns / rows * down + at / columns % rows / height) * across + at % columns / width
    };
    Ok(elements.iter().enumerate().map(|(at, element)| element * scales[block(at)]).collect())
}

/// With `sizes`, it is a grouped product.
fn check<P>(
    matmul: Matmul<'_, P>,
    [m, n, k]: [usize; 3],
    [left, right]: [[usize; 2]; 2],
    sizes: Option<[u32; 2]>,
) -> Outcome
where
    P: MatmulPrecision<Input: Element, Output = f32>,
{
    let (client, first) = (client(), usize::from(sizes.is_none()));
    let (lhs, bias) = (integers::<P::Input>(&[m, k])?, integers::<f32>(&[n])?);
    let rhs = integers::<P::Input>(&[2, n, k][first..])?.transpose(1 - first, 2 - first)?;
    let (by_left, by_right) = (scales(lhs.shape(), left)?, scales(rhs.shape(), right)?);
    let matmul = matmul.lhs_scales(&by_left, left).rhs_scales(&by_right, right).bias(&bias);
    let found = match sizes {
        Some(sizes) => matmul
            .grouped(Groups::Sizes(&TensorHandle::upload(client, &sizes, &[2])?))
            .run(client, &lhs, &rhs)?,
        None => {
            println!("{}", matmul.plan(client, &lhs, &rhs)?);
            matmul.run(client, &lhs, &rhs)?
        }
    };
    let (lhs, rhs, bias) =
        (scaled(&lhs, &by_left, left)?, scaled(&rhs, &by_right, right)?, floats(&bias)?);
    for (at, found) in found.read(client)?.into_iter().enumerate() {
        let group = usize::from(sizes.is_some_and(|[first, _]| at / n >= first as usize));
        let terms =
            (0..k).map(|term| lhs[at / n * k + term] * rhs[(group * k + term) * n + at % n]);
        assert_eq!(found, bias[at % n] + terms.sum::<f32>(), "at {}, {}", at / n, at % n);
    }
    Ok(())
}

#[test]
fn blocks_of_fp8_have_their_own_scales() -> Outcome {
    check(Matmul::<e4m3>::new(), [40, 136, 272], [[1, 128], [128, 128]], None)?;
    // One column is multiplied as a row, with the scales exchanged too.
    check(Matmul::<e5m2>::new(), [21, 1, 96], [[4, 32], [WHOLE; 2]], None)
}

#[test]
fn each_kind_of_tile_takes_scales() -> Outcome {
    let (device, size) = (client().capabilities(), [70, 40, 272]);
    let (by_rows, by_blocks) = ([[1, WHOLE], [WHOLE, 1]], [[1, 128], [128, 128]]);
    check(
        Matmul::<f32>::new().tiling("unit:16x16x8:4x4:shared:split2".parse()?),
        size,
        [[3, 32], [64, 5]],
        None,
    )?;
    check(Matmul::<e4m3>::new(), size, by_blocks, Some([66, 4]))?;
    if !device.matrices.iter().any(|matrix| matrix.input == Elem::E4M3) {
        return skip("tensor cores for fp8");
    }
    check(Matmul::<e4m3>::new().tile(Tile::Cmma), size, by_rows, None)?;
    check(Matmul::<e4m3>::new().tile(Tile::Cmma), size, [[1, 32], [32, 1]], None)?;
    if !device.warpgroups {
        return skip("warpgroups");
    }
    let forced = |tiling: &str| Ok::<_, Error>(Matmul::<e4m3>::new().tiling(tiling.parse()?));
    check(forced("warpgroup:128x32x32:2x1:tma2")?, size, by_rows, None)?;
    check(forced("warpgroup:64x16x64:1x1:tma3:pingpong")?, size, by_blocks, None)?;
    check(forced("warpgroup:64x32x128:1x1:tma2")?, size, by_blocks, Some([66, 4]))
}

#[test]
fn long_sums_of_fp8_keep_their_small_terms() -> Outcome {
    // In 14 bits, nothing can be added to the first term.
    let (client, k) = (client(), 1024);
    let line = (0..k).map(|term| {
        e4m3::from_f32(if term == 0 {
            256.0
        } else if term < 128 {
            0.0
        } else {
            0.125
        })
    });
    let lhs = TensorHandle::upload(client, &Vec::from_iter(line).repeat(16), &[16, k])?;
    let tiles = [(Tile::Cmma, true), (Tile::Warpgroup, client.capabilities().warpgroups)];
    if !client.capabilities().matrices.iter().any(|matrix| matrix.input == Elem::E4M3) {
        return skip("tensor cores for fp8");
    }
    for (tile, _) in tiles.into_iter().filter(|tile| tile.1) {
        let plans = Matmul::<e4m3>::new().tile(tile).plans(client, &lhs, &lhs.transpose(0, 1)?)?;
        let whole =
            plans.iter().find(|plan| plan.workspace_bytes() == 0).expect("one does not split k");
        let sums = Matmul::<e4m3>::new().tiling(whole.tiling()).run(
            client,
            &lhs,
            &lhs.transpose(0, 1)?,
        )?;
        assert_eq!(sums.read(client)?, [65_536.0 + 14.0; 256], "{whole}");
    }
    Ok(())
}

#[test]
fn mistakes_are_named() -> Outcome {
    let (client, x) = (client(), integers::<f32>(&[64, 64])?);
    let (one, four) = (scales(&[1, 1], [1, 1])?, scales(&[1, 4], [1, 1])?);
    let run = |scales, block| Matmul::<f32>::new().lhs_scales(scales, block).run(client, &x, &x);
    assert_invalid(
        run(&one, [1, 32]),
        "takes left scales of [64, 2] for blocks of [1, 32], and these have [1, 1]",
    );
    let (none, rhs) = (TensorHandle::zeros(client, &[0, 1])?, integers::<f32>(&[1, 2])?);
    let empty = Matmul::<f32>::new().lhs_scales(&none, [1, 32]).run(client, &none, &rhs)?;
    assert_eq!(empty.shape(), [0, 2]);
    assert_invalid(run(&one, [0, 64]), "which are empty");
    assert_invalid(run(&four, [64, 16]), "16 terms, and not a multiple of 32");
    let bytes = integers::<i8>(&[2, 2])?;
    assert_invalid(
        Matmul::<i8>::new().rhs_scales(&one, [2, 2]).run(client, &bytes, &bytes),
        "need sums in f32",
    );
    Ok(())
}
