//! Hopper's plans: repacking, stores by units, tiles of any width, stream-K and ping-pong.

use super::epilogue::{BIAS_FIRST, IN_PLACE};
use super::fused::run_fused;
use super::reference::*;
use crate::client;
use crate::support::{Outcome, assert_unsupported, skip};
use cubecl::matmul::{Conv2d, Matmul, MatmulPrecision, Tile};
use cubecl::prelude::*;

const DENSE: Storage = Storage { pitch: 1, ..ROWS };

/// Runs a case whose plan must say these `words`.
fn run_as<P: MatmulPrecision<Input: Element, Output: Element>>(
    tiling: &str,
    case: &Case,
    words: &str,
) -> Outcome {
    let (matmul, operands) = (forced::<P>(tiling), operands(client(), case)?);
    let plan = matmul.plan(client(), &operands.tensors[0], &operands.tensors[1])?;
    assert!(plan.to_string().contains(words), "{plan}");
    check(client(), &matmul, case, &operands)
}

/// The tiling in clusters of two, where the device has them.
fn paired(tiling: &str) -> String {
    format!("{tiling}{}", if client().capabilities().max_cluster > 1 { ":cluster2" } else { "" })
}

#[test]
fn operands_without_a_tensor_map_are_repacked() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    const HALVES: &str = "warpgroup:64x32x32:1x1:tma2";
    let odd = Case::new([70, 72, 130], DENSE, Storage { step: 2, ..DENSE });
    run_as::<f16>(HALVES, &odd.clone().batched(&[2, 1], &[3]), "both operands repacked")?;
    run_as::<f16>(HALVES, &odd.clone().batched(&[2, 3], &[1, 1]), "both operands repacked")?;
    let across = Case::new([70, 72, 44], ROWS, ROWS);
    run_as::<tf32>("warpgroup:64x32x16:1x1:tma2", &across, "one operand repacked")?;
    // The interpreter compiles these in no time, and they have no instruction that is new.
    if client().capabilities().is_checker {
        run_as::<i8>("warpgroup:64x32x32:1x1:tma2", &odd, "both operands repacked")?;
        run_as::<(f32, bf16, f32, f32)>(HALVES, &across, "both operands repacked")?;
        for size in [[1, 1, 1], [5, 3, 1], [1, 9, 7]] {
            run(client(), forced::<f16>(HALVES), &Case::new(size, DENSE, DENSE))?;
        }
    }
    Ok(())
}

#[test]
fn a_result_without_a_tensor_map_is_stored_by_units() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let odd = Case { storage: [ROWS, COLUMNS, DENSE], ..Case::new([135, 50, 72], ROWS, ROWS) };
    run_fused(forced::<f16>("warpgroup:128x48x32:2x1:tma2"), &IN_PLACE, &odd.batched(&[2], &[]))?;
    if client().capabilities().is_checker {
        // Its lines start at multiples of 16 bytes, and end inside them.
        let short = Case::new([72, 250, 72], ROWS, ROWS);
        run_as::<f16>("warpgroup:64x64x32:1x1:tma2", &short, "stored in vectors of 2")?;
        run_as::<f16>("warpgroup:64x64x32:1x1:tma2:split2", &short, "stored in vectors of 2")?;
        let bytes = Case::new([72, 48, 80], ROWS, COLUMNS);
        let matmul = forced::<(i8, i8, i32, i8)>("warpgroup:64x32x32:1x1:tma2");
        let operands = operands_from([-1, 0, 0, 0, 0, 0, 1], client(), &bytes)?;
        check(client(), &matmul, &bytes, &operands)?;
    }
    Ok(())
}

#[test]
fn tiles_of_any_width_take_both_layouts() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    // Lines across k are then cut into slabs of 64, 32 and 16 elements.
    for n in [192, 96, 80] {
        let tiling = paired(&format!("warpgroup:64x{n}x16:1x1:tma2"));
        run(client(), forced::<bf16>(&tiling), &Case::new([72, 200, 40], ROWS, ROWS))?;
        if client().capabilities().is_checker {
            run(client(), forced::<bf16>(&tiling), &Case::new([72, 200, 40], COLUMNS, COLUMNS))?;
        }
    }
    Ok(())
}

#[test]
fn a_swapped_product_is_the_same_and_spares_tf32_its_copy() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let few = Case::new([12, 136, 104], ROWS, COLUMNS).batched(&[2], &[]);
    run_fused(forced::<f16>("warpgroup:64x16x32:1x1:tma3:swapab"), &BIAS_FIRST, &few)?;
    let across = Case::new([70, 136, 44], ROWS, ROWS);
    run_as::<tf32>("warpgroup:128x32x16:2x1:tma2:swapab", &across, " 0 of workspace")?;
    if client().capabilities().is_checker {
        run_fused(forced::<f16>("warpgroup:64x16x32:1x1:tma2:split2:swapab"), &IN_PLACE, &few)?;
        let long = Case::new([12, 136, 520], ROWS, ROWS);
        run_fused(forced::<f16>("warpgroup:64x16x32:1x1:tma2:streamk:swapab"), &IN_PLACE, &long)?;
        run_fused(forced::<f16>("cmma:32x32x32:2x2:shared:swapab"), &BIAS_FIRST, &few)?;
    }
    Ok(())
}

#[test]
fn ping_pong_consumers_take_any_number_of_tiles_and_steps() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let tiling = paired("warpgroup:64x48x16:1x1:tma3") + ":pingpong";
    // A cube has one tile, or two or three, whose steps go round the ring not once, or twice.
    for (batches, k) in [(1, 40), (150, 8), (150, 104)] {
        let case = Case::new([9, 8, k], ROWS, COLUMNS).batched(&[batches], &[]);
        run(client(), forced::<f16>(&tiling), &case)?;
    }
    let odd = Case { storage: [ROWS, ROWS, DENSE], ..Case::new([70, 51, 104], ROWS, ROWS) };
    let odd = odd.batched(&[if client().capabilities().is_checker { 9 } else { 35 }], &[]);
    run_fused(forced::<f16>(&format!("{tiling}:streamk")), &BIAS_FIRST, &odd)?;
    if client().capabilities().is_checker {
        run_fused(
            forced::<f16>(&tiling),
            &BIAS_FIRST,
            &Case { storage: [ROWS; 3], size: [70, 56, 40], ..odd },
        )?;
    }
    Ok(())
}

#[test]
fn stream_k_cuts_the_last_round_anywhere() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let tiling = paired("warpgroup:64x48x16:1x1:tma2") + ":streamk";
    // Shares of four steps cross tiles of seven, with no round before them and after one.
    let few = Case::new([130, 56, 100], ROWS, COLUMNS);
    run_as::<f16>(&tiling, &few, "tiles streamed")?;
    let many = Case::new([9, 8, 100], ROWS, COLUMNS).batched(&[69], &[]);
    run_as::<f16>(&tiling, &many, "of 69 tiles streamed")?;
    if client().capabilities().is_checker {
        run_fused(forced::<f16>(&tiling), &BIAS_FIRST, &many)?;
        let odd = Case { storage: [DENSE; 3], size: [67, 51, 300], ..few };
        run_fused(forced::<f16>(&tiling), &IN_PLACE, &odd)?;
    }
    Ok(())
}

#[test]
fn stream_k_adds_sums_that_round_in_one_order() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let mut random = random();
    let mut noise = |shape: [usize; 2]| {
        let cells = (0..shape[0] * shape[1]).map(|_| f16::from_f32(random.f32() * 200.0 - 100.0));
        TensorHandle::upload(client(), &Vec::from_iter(cells), &shape)
    };
    let (lhs, rhs) = (noise([64, 400])?, noise([48, 400])?.transpose(0, 1)?);
    let sums =
        |tiling| forced::<(f16, f16, f32, f32)>(tiling).run(client(), &lhs, &rhs)?.read(client());
    let first = sums("warpgroup:64x48x16:1x1:tma2:streamk")?;
    assert_eq!(first, sums("warpgroup:64x48x16:1x1:tma2:streamk")?);
    if client().capabilities().is_checker {
        assert_ne!(first, sums("warpgroup:64x48x16:1x1:tma2")?, "the order would not show");
    }
    Ok(())
}

#[test]
fn an_h100_multiplies_awkward_shapes_by_warpgroups() -> Outcome {
    if !client().capabilities().is_checker {
        return skip("the interpreter, as no device is used");
    }
    fn planned<P: MatmulPrecision<Input: Element, Output: Element>>(
        matmul: Matmul<'_, P>,
        shapes: [&[usize]; 2],
    ) -> Result<cubecl::matmul::MatmulPlan, cubecl::Error> {
        let mut plan = None;
        cubecl::cuda::export(90, |client| {
            let [lhs, rhs] = shapes.map(|shape| TensorHandle::zeros(client, shape));
            matmul.plan(client, &lhs?, &rhs?).map(|found| plan = Some(found))
        })?;
        Ok(plan.expect("the export has planned it"))
    }
    let conv = Matmul::<f16>::new().convolution(Conv2d::nhwc().padding([1, 1]));
    let plans = [
        planned(Matmul::<bf16>::new(), [&[4095, 4093], &[4093, 4097]])?,
        planned(Matmul::<bf16>::new(), [&[4096, 768], &[768, 50257]])?,
        planned(Matmul::<tf32>::new(), [&[4096, 4096], &[4096, 4096]])?,
        planned(conv, [&[32, 56, 56, 128], &[256, 3, 3, 128]])?,
    ];
    assert!(plans.iter().all(|plan| plan.tiling().tile() == Tile::Warpgroup), "{plans:?}");
    assert_eq!(plans[3].workspace_bytes(), 0);
    // A copy would take longer than these products do.
    for shapes in [[&[255, 253][..], &[253, 257]], [&[16, 8191], &[8191, 8191]]] {
        let plan = planned(Matmul::<bf16>::new(), shapes)?;
        assert!(!plan.to_string().contains("repacked"), "{plan}");
    }
    Ok(())
}

#[test]
fn tilings_that_warpgroups_cannot_run_are_explained() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let one = TensorHandle::upload(client(), &[1.0], &[])?;
    let refuses = |tiling, side, words| {
        let square = one.broadcast(&[side, side])?;
        assert_unsupported(forced::<tf32>(tiling).plan(client(), &square, &square), words);
        Ok(())
    };
    refuses("warpgroup:64x32x16:1x1:tma2", 1 << 15, "it would repack 8589934592 bytes")?;
    refuses("warpgroup:64x32x16:1x1:tma2", 0, "an empty tensor has no tensor map")?;
    refuses("warpgroup:64x32x16:1x1:tma2:split2:streamk", 64, "cannot go with a split")?;
    refuses("warpgroup:64x32x16:1x1:cyclic2:streamk", 64, "only `tma` has stream-K")?;
    refuses("warpgroup:128x32x16:2x1:tma2:pingpong", 64, "a tile of one warpgroup")?;
    refuses("warpgroup:64x32x16:1x1:cyclic2:pingpong", 64, "only `tma` has ping-pong")?;
    refuses("warpgroup:64x48x16:1x1:cyclic2", 64, "only `tma` loads 48 columns")?;
    refuses("warpgroup:64x32x16:1x1:cyclic2", 64, "must be contiguous along k")
}
