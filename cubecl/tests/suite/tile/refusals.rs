//! Shapes that a device cannot do, and parts that do not fit each other.

use super::{Input, Output};
use crate::support::{ONE_CUBE, Outcome, assert_miswritten, assert_unsupported};
use cubecl::Elem::{F16, F32, F64};
use cubecl::prelude::*;
use cubecl::tile::*;

#[test]
fn a_layout_that_the_device_cannot_run_is_refused_by_name() -> Outcome {
    let client = cubecl::open("cpu")?;
    let exact = |kind, input, shape, workers| {
        MmaLayout::with_workers(client.capabilities(), kind, [input, F32], shape, workers)
    };
    if client.capabilities().planes.is_some() {
        assert_unsupported(
            exact(MmaKind::Cmma, F64, [64; 3], [2, 2]),
            "no tensor-core product of f64",
        );
        assert_unsupported(exact(MmaKind::Cmma, F16, [72, 64, 64], [2, 2]), "tiles 36x32x64");
    }
    assert_unsupported(exact(MmaKind::Wgmma, F16, [32, 64, 64], [1, 1]), "warpgroups");
    assert_unsupported(exact(MmaKind::Unit, F32, [10, 8, 8], [4, 4]), "10x8x8 is not a multiple");
    assert_unsupported(exact(MmaKind::Unit, F32, [64; 3], [64, 64]), "4096 units");
    assert_unsupported(exact(MmaKind::Unit, F32, [4096, 4096, 1], [1, 1]), "would hold");
    assert_unsupported(
        MmaLayout::new::<f32, f32>(client.capabilities(), [0, 8, 8]),
        "outside 1 to 4096",
    );
    assert_unsupported(exact(MmaKind::Unit, F32, [8; 3], [2, 4])?.followed_by(6), "8x6x8");
    Ok(())
}

#[cube(launch)]
fn misfit(
    x: Input<'_>,
    mut out: Output<'_, Const<1>>,
    left: u32,
    #[comptime] (layout, mistake): (MmaLayout, u32),
) {
    let stages = comptime!(match mistake {
        1 => [layout.lhs_stages(2), layout.rhs_stages(3)],
        2 => [layout.lhs_stages(1), layout.rhs_stages(1)],
        3 => [layout.rhs_stages(2), layout.rhs_stages(2)],
        5 => [layout.lhs_stages(2), layout.rhs_stages(2).col_major()],
        6 => [layout.followed_by(32).unwrap().lhs_stages(2), layout.rhs_stages(2)],
        _ => [layout.lhs_stages(2), layout.rhs_stages(2)],
    });
    let loaders =
        (AsyncLoader::new(&x, (0, left), stages[0]), AsyncLoader::new(&x, (0, 0), stages[1]));
    let mut accumulator = Accumulator::filled(layout, 0.0f32);
    Pipeline::new(loaders).run(1, |_, (a, b)| accumulator.mma(&a, &b));
    if mistake == 4 {
        accumulator
            .zip(&Accumulator::filled(comptime!(layout.followed_by(64).unwrap()), 0.0), |a, b| {
                a + b
            });
    }
    if mistake == 7 && UNIT_POS.is_multiple_of(2) {
        accumulator.zip_rows(&accumulator.row_sum(), |_, sum| sum);
    }
    accumulator.store(&mut out, (0, 0));
}

#[test]
fn parts_that_do_not_fit_are_refused_at_the_callers_line() -> Outcome {
    let client = cubecl::open("cpu")?;
    let layout = |shape| {
        MmaLayout::with_workers(client.capabilities(), MmaKind::Unit, [F16, F32], shape, [8, 4])
    };
    let (x, mut out) =
        (TensorHandle::zeros(&client, &[64, 64])?, TensorHandle::zeros(&client, &[8, 8])?);
    let mut launch = |units, left, layout, mistake| {
        misfit::launch(
            &client,
            ONE_CUBE,
            CubeDim::new_1d(units),
            &x,
            &mut out,
            left,
            (layout, mistake),
        )
    };
    let (usual, odd) = (layout([32, 32, 16])?, layout([24, 32, 16])?);
    for (outcome, words) in [
        (launch(64, 0, usual, 0), "needs its `cube_dim()`, of 32 units"),
        (launch(32, 0, odd, 0), "powers of two, and has a stage of 24x16"),
        (launch(32, 0, usual, 1), "different numbers of stages: [2, 3]"),
        (launch(32, 0, usual, 2), "2 to 16 stages, and not 1"),
        (launch(32, 0, usual, 3), "a left operand is 32x16, and its stage is 16x32"),
        (launch(32, 0, usual, 4), "do not hold their elements alike"),
        (launch(32, 0, usual, 6), "a left operand is 32x16, and its stage is 32x32"),
        (launch(32, 0, layout([32; 3])?, 3), "a left operand has the stages of a right operand"),
    ] {
        assert_miswritten(outcome.clone(), file!());
        assert_miswritten(outcome, words);
    }
    launch(32, 8, usual, 0).and_then(|()| client.sync())?;
    let of_kind =
        |kind| MmaLayout::of_kind(client.capabilities(), kind, [F16, F32], [64, 32, 16], true).ok();
    let mut faults = vec![
        (32, 3, usual, 0, "does not start at a whole vector"),
        (32, 0, usual, 5, "vectors do not run along its tile's contiguous axis"),
    ];
    faults.extend(of_kind(MmaKind::Plane).map(|one| (one.units(), 0, one, 7, "part of a plane")));
    faults.extend(of_kind(MmaKind::Wgmma).map(|one| (256, 0, one, 0, "Pipeline::specialized")));
    for (units, left, layout, mistake, words) in faults {
        let outcome = launch(units, left, layout, mistake).and_then(|()| client.sync());
        let error = outcome.expect_err(words).to_string();
        assert!(error.contains(words) && error.contains(file!()), "{error}");
    }
    Ok(())
}
