//! The bare product, and its plans.

use super::reference::*;
use crate::client;
use crate::support::{Outcome, assert_invalid, assert_unsupported};
use cubecl::matmul::{Matmul, Tile, Tiling, matmul};
use cubecl::prelude::*;
use cubecl::{DeviceKind, Elem, MatrixShape};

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
fn panels_are_right_past_every_edge_and_for_few_rows() -> Outcome {
    let Some(lanes) = client().capabilities().planes.and_then(|planes| planes.fixed()) else {
        return crate::support::skip("planes of a fixed width");
    };
    let columns = 2 * lanes as usize;
    let panel = |rows: u32, rest| format!("panel:{rows}x{}x{rest}", 2 * lanes).parse();
    let cases = [
        (
            panel(16, "8:1x1:direct")?,
            Case::new([37, 2 * columns + 5, 21], ROWS, ROWS).batched(&[2], &[]),
        ),
        (panel(16, "8:1x1:direct:split2")?, Case::new([17, columns - 1, 35], COLUMNS, COLUMNS)),
        (panel(4, "4:1x1:direct")?, Case::new([7, columns + 1, 9], ROWS, ROWS)),
        (panel(1, "4:1x1:direct")?, Case::new([1, 3 * columns, 8], ROWS, ROWS)),
    ];
    cases
        .iter()
        .try_for_each(|(tiling, case)| run(client(), Matmul::<f32>::new().tiling(*tiling), case))
}

#[test]
fn random_problems_are_right() -> Outcome {
    let mut random = random();
    for _ in 0..if every_plan() { 40 } else { 2 } {
        let case = Case::random(&mut random);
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
    // A processor's compiler takes seconds to compile each of these.
    for (input, rhs) in [(Elem::TF32, ROWS), (Elem::I8, ROWS), (Elem::I8, COLUMNS)] {
        let case = Case::new([72, 48, 80], ROWS, rhs);
        match input {
            _ if !has_product(input) || client().capabilities().costs.slow_compiler => {}
            Elem::I8 => run(client(), Matmul::<i8>::new().tile(Tile::Cmma), &case)?,
            _ => run(client(), Matmul::<tf32>::new().tile(Tile::Cmma), &case)?,
        }
    }
    Ok(())
}

#[test]
fn the_operands_would_expose_a_narrow_accumulator() -> Outcome {
    fn rounds<E: Element + Numeric, Narrow: Element + Numeric>() -> Result<bool, cubecl::Error> {
        let Operands { tensors: [lhs, rhs], product } =
            operands::<E>(client(), &Case::new([8, 8, 80], ROWS, ROWS))?;
        let narrow = forced::<(E, E, Narrow, f32)>("unit:8x8x1:8x8:direct");
        let found = narrow.run(client(), &lhs, &rhs)?.read(client())?;
        let differs = |(&found, &sum)| f16::from_f32(found) != f16::from_f64(sum);
        Ok(found.iter().zip(&product).filter(|&pair| differs(pair)).count() > 8)
    }
    assert!(rounds::<f16, f16>()? && rounds::<i8, i16>()? && !rounds::<f16, f32>()?);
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
    let pair = forced::<bf16>(match client().capabilities().max_cluster {
        1 => "warpgroup:128x32x32:2x1:tma2",
        _ => "warpgroup:128x256x64:2x1:tma3:cluster2",
    });
    if !client().capabilities().warpgroups {
        assert_unsupported(run(client(), pair, &Case::new([64; 3], ROWS, ROWS)), "no warpgroups");
        return crate::support::skip("warpgroups");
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
fn tuning_allows_for_what_the_types_lose() -> Outcome {
    let (client, row) = (client(), [0.3, 0.3, 1e5, 0.0]);
    let lhs = TensorHandle::upload(client, &row, &[2, 2])?;
    let rhs = TensorHandle::upload(client, &[3.0; 4], &[2, 2])?;
    let tuned = Matmul::<(f32, f16, f32, i32)>::new().tile(Tile::Dot).autotune(true);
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
    let tuned = || Matmul::<f32>::new().tile(Tile::Dot).autotune(true);
    for size in [[1, 128, 32], [1, 126, 32], [1, 128, 48]] {
        run(client(), tuned(), &Case::new(size, ROWS, ROWS))?;
    }
    Ok(())
}

#[test]
fn other_vendors_tensor_cores_get_plans() -> Outcome {
    if client().info().kind != DeviceKind::Cpu || client().capabilities().planes.is_none() {
        return crate::support::skip("the interpreter, with planes");
    }
    let vendors = [
        (32, [16, 8, 8], 48),
        (32, [16, 16, 16], 48),
        (64, [16, 16, 16], 64),
        (16, [8, 16, 16], 64),
        (8, [8, 8, 16], 32),
    ];
    for (width, shape, kibibytes) in vendors {
        let matrices = [MatrixShape::new(Elem::BF16, Elem::F32, shape)];
        let options = cubecl::cpu::Options::new()
            .plane_width(width)
            .matrices(matrices)
            .max_shared_bytes(kibibytes << 10);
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
fn the_operands_and_the_output_may_be_parts_of_one_tensor() -> Outcome {
    let data = [[1.0f32, 2.0, 3.0, 4.0], [9.0; 4], [0.0, 1.0, 1.0, 0.0]].concat();
    let arena = TensorHandle::upload(client(), &data, &[3, 2, 2])?;
    let part = |at| arena.slice(0, at..=at);
    Matmul::<f32>::new().run_into(client(), &part(0)?, &part(2)?, &mut part(1)?)?;
    assert_eq!(arena.read(client())?, [&data[..4], &[2.0, 1.0, 4.0, 3.0], &data[8..]].concat());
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
        "warpgroup:128x208x64:2x1:tma4:cluster2:streamk",
    ] {
        assert_eq!(text.parse::<Tiling>().map(|tiling| tiling.to_string()).as_deref(), Ok(text));
    }
    for text in [
        "",
        "cmma:64x64:2x2:shared",
        "cmma:48x64x32:2x2:shared",
        "cmma:64x48x32:2x2:shared",
        "warpgroup:64x40x32:1x1:tma2",
        "unit:8x8x8:1x1:cyclic1",
        "unit:8x8x8:1x1:direct:split0",
    ] {
        assert_invalid(text.parse::<Tiling>(), "is not a tiling");
    }
}
