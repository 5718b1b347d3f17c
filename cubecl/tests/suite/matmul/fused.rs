//! Products with an epilogue.

use super::epilogue::{BARE, BIAS_FIRST, Expected, Fused, IN_PLACE, activate, check_epilogue};
use super::reference::*;
use crate::support::{Outcome, assert_invalid, assert_miswritten, has};
use crate::{client, own_client};
use cubecl::matmul::{Activation, Epilogue, Matmul, MatmulPrecision, Tile};
use cubecl::prelude::*;
use cubecl::{DeviceKind, Error};

fn check_fused<P: MatmulPrecision<Input: Element, Output: Element>>(
    matmul: Matmul<'static, P>,
    fused: &Fused,
    case: &Case,
    operands: &Operands<P::Input>,
) -> Outcome {
    let ([.., shape], [m, n, _], [lhs, rhs]) = (case.shapes(), case.size, &operands.tensors);
    let expected = Expected {
        shape: &shape,
        strides: case.storage[2].strides(&shape),
        sums: &operands.product,
        size: [shape[..shape.len() - 2].iter().product(), m, n],
        rows_last: false,
    };
    let context = format!("{case:?} by {}", matmul.plan(client(), lhs, rhs)?.tiling());
    let run = |matmul: &Matmul<'_, P>, out: &mut _| matmul.run_into(client(), lhs, rhs, out);
    check_epilogue(client(), (matmul, fused), &expected, &run, &context)
}

pub fn run_fused<P: MatmulPrecision<Input: Element, Output: Element>>(
    matmul: Matmul<'static, P>,
    fused: &Fused,
    case: &Case,
) -> Outcome {
    check_fused(matmul, fused, case, &operands_from(SMALL, client(), case)?)
}

/// The case with its output stored down the columns, which transposes the problem.
fn down_columns(case: &Case) -> Case {
    Case { storage: [case.storage[0], case.storage[1], COLUMNS], ..case.clone() }
}

#[test]
fn each_kind_of_tile_runs_the_epilogue() -> Outcome {
    let (device, case) =
        (client().capabilities(), Case::new([72, 40, 72], ROWS, ROWS).batched(&[2], &[]));
    let cmma = small_cmma();
    let mut runs = vec![
        ("unit:8x16x8:4x8:shared", BIAS_FIRST, down_columns(&case)),
        ("dot:1x16x16:2x8:direct", BIAS_FIRST, case.clone()),
        ("unit:8x16x8:4x8:shared:split2", IN_PLACE, case.clone()),
    ];
    if let Some(cmma) = &cmma {
        let biased = Fused { bias: Some(1), ..BARE };
        runs.push((cmma, BIAS_FIRST, case.clone()));
        runs.push((cmma, biased, down_columns(&case)));
    }
    if device.warpgroups {
        // Only the cluster's second cube passes the last row.
        let tiling = match device.max_cluster {
            1 => "warpgroup:64x32x32:1x1:tma2",
            _ => "warpgroup:64x32x32:1x1:tma2:cluster2",
        };
        runs.push((tiling, BIAS_FIRST, Case::new([64, 40, 72], ROWS, ROWS)));
        runs.push(("warpgroup:64x16x32:1x1:tma2", IN_PLACE, down_columns(&case)));
    }
    runs.iter().try_for_each(|(tiling, fused, case)| run_fused(forced::<f16>(tiling), fused, case))
}

#[test]
fn every_plan_runs_the_epilogue() -> Outcome {
    fn each<P: MatmulPrecision<Input: Element, Output: Element>>(
        case: &Case,
        fused: &Fused,
    ) -> Outcome {
        let operands = operands_from(SMALL, client(), case)?;
        let [lhs, rhs] = &operands.tensors;
        let plans = Matmul::<P>::new().plans(client(), lhs, rhs)?;
        for plan in &plans[..if every_plan() { plans.len() } else { 1 }] {
            check_fused(Matmul::<P>::new().tiling(plan.tiling()), fused, case, &operands)?;
        }
        Ok(())
    }
    each::<f32>(&Case::new([70, 1, 2200], ROWS, ROWS), &BIAS_FIRST)?;
    if every_plan() {
        let cases = four_layouts([136, 264, 280]);
        each::<f16>(&cases[0], &BIAS_FIRST)?;
        each::<f16>(&down_columns(&cases[1]), &IN_PLACE)?;
        each::<f32>(&Case::new([1, 72, 2200], ROWS, ROWS), &IN_PLACE)?;
    }
    Ok(())
}

#[test]
fn random_epilogues_are_right() -> Outcome {
    let mut random = random();
    for round in 0..if every_plan() { 40 } else { 1 } {
        let (case, fused) = (Case::random(&mut random), Fused::random(&mut random));
        match round % 2 {
            0 => run_fused(Matmul::<f32>::new(), &fused, &case)?,
            _ => run_fused(Matmul::<f16>::new(), &fused, &case)?,
        }
    }
    Ok(())
}

/// The smallest kernel, for tests that are not about plans.
fn tiny<P: MatmulPrecision<Input: Element, Output: Element>>() -> Matmul<'static, P> {
    forced("dot:1x32x1:1x32:direct")
}

#[test]
fn a_column_takes_a_fused_addition() -> Outcome {
    let upload = |data: &[f32], shape: &[usize]| TensorHandle::upload(client(), data, shape);
    let lhs = upload(&Vec::from_iter((1..13).map(|x| x as f32)), &[4, 3])?;
    let (rhs, addend) =
        (upload(&[1.0, 0.0, 2.0], &[3, 1])?, upload(&[0.5, 1.5, 2.5, 3.5], &[4, 1])?);
    let sum = Matmul::<f32>::new().addend(&addend).run(client(), &lhs, &rhs)?;
    assert_eq!(sum.read(client())?, [7.5, 17.5, 27.5, 37.5]);
    Ok(())
}

#[test]
fn no_terms_leave_the_epilogue() -> Outcome {
    run_fused(tiny::<f32>(), &IN_PLACE, &Case::new([5, 7, 0], ROWS, ROWS))?;
    run_fused(tiny::<f32>(), &IN_PLACE, &Case::new([0, 7, 3], ROWS, ROWS))
}

#[test]
fn a_beta_of_zero_reads_nothing() -> Outcome {
    let upload = |value: f32| TensorHandle::upload(client(), &[value], &[1, 1]);
    let (three, nan, mut out) = (upload(3.0)?, upload(f32::NAN)?, upload(f32::NAN)?);
    tiny::<f32>().beta(0.0).run_into(client(), &three, &three, &mut out)?;
    let other = tiny::<f32>().addend(&nan).beta(0.0).run(client(), &three, &three)?;
    assert_eq!((out.read(client())?, other.read(client())?), (vec![9.0], vec![9.0]));
    Ok(())
}

#[test]
fn activations_meet_their_bounds() -> Outcome {
    let mut inputs: Vec<_> = (-800..800).map(|x| x as f32 * 0.0101).collect();
    inputs.extend([1e-9, -30.0, 30.0, 6e4, -6e4, -1e30]);
    // wgpu may compute as if there were none.
    inputs.extend((client().info().kind != DeviceKind::Wgpu).then_some(f32::NAN));
    let one = TensorHandle::upload(client(), &[1.0], &[1, 1])?;
    let row = TensorHandle::upload(client(), &inputs, &[1, inputs.len()])?;
    let compare = |activation, found: Vec<f64>, (absolute, relative): (f64, f64)| {
        for (&x, found) in inputs.iter().zip(found) {
            let wanted = activate(x.into(), activation);
            let right = (found - wanted).abs() <= absolute + relative * wanted.abs();
            assert!(
                right || found.is_nan() && x.is_nan(),
                "{activation:?}({x}) is {found}, not {wanted}"
            );
        }
    };
    for activation in [Activation::Relu, Activation::Gelu, Activation::Silu] {
        let found =
            tiny::<f32>().activation(activation).run(client(), &one, &row)?.read(client())?;
        compare(activation, found.into_iter().map(f64::from).collect(), (2e-8, 1e-6));
    }
    let short = tiny::<(f32, f32, f32, f16)>().activation(Activation::Gelu);
    let found = short.run(client(), &one, &row)?.read(client())?;
    compare(Activation::Gelu, found.into_iter().map(f64::from).collect(), (6.3e-7, 5e-4));
    Ok(())
}

#[test]
fn activations_have_their_limits() -> Outcome {
    fn check<F: Element + Float, O: Element + Float>(huge: F) -> Outcome {
        let infinity = F::cast_from(f32::INFINITY);
        let sizes = [infinity, huge, F::cast_from(1e19f32), F::cast_from(120.0f32)];
        let row = TensorHandle::upload(client(), &sizes, &[1, 4])?;
        let signs = TensorHandle::upload(client(), &[1.0, -1.0].map(F::new), &[2, 1])?;
        for activation in [Activation::Relu, Activation::Gelu, Activation::Silu] {
            let matmul = tiny::<(F, F, F, O)>().activation(activation);
            let found = matmul.run(client(), &signs, &row)?.read(client())?;
            assert_eq!(found[..4], sizes.map(O::cast_from), "{activation:?}");
            let vanish = found[4..].iter().all(|&x| f64::cast_from(x).abs() < 1e-48);
            assert!(vanish, "{activation:?} gives {found:?}");
        }
        Ok(())
    }
    check::<f32, f32>(f32::MAX)?;
    if matches!(client().info().kind, DeviceKind::Cpu | DeviceKind::Cuda) && has::<f64>() {
        check::<f32, bf16>(3e38)?;
        check::<f64, f64>(f64::MAX)?;
    }
    Ok(())
}

#[test]
fn double_sums_keep_their_precision() -> Outcome {
    // The others refuse `f64` functions.
    if !has::<f64>() || !matches!(client().info().kind, DeviceKind::Cpu | DeviceKind::Cuda) {
        return crate::support::skip("f64, on the interpreter or CUDA");
    }
    let x = TensorHandle::upload(client(), &[0.7], &[1, 1])?;
    for activation in [Activation::Gelu, Activation::Silu] {
        let matmul = tiny::<(f64, f64, f64, f64)>().alpha(-1.1).activation(activation);
        let found = matmul.run(client(), &x, &x)?.read(client())?[0];
        assert!((found - activate(0.7 * 0.7 * -1.1, activation)).abs() < 1e-15, "{found}");
    }
    Ok(())
}

#[test]
fn integers_stay_exact_unless_the_result_is_a_float() -> Outcome {
    let client = client();
    let lhs = TensorHandle::upload(client, &[3i8], &[1, 1])?;
    let rhs = TensorHandle::upload(client, &[5i8, -7], &[1, 2])?;
    let bias = TensorHandle::upload(client, &[(1 << 30) + 1, 4], &[2])?;
    let exact = tiny::<i8>().alpha(2.0).bias(&bias).activation(Activation::Relu);
    assert_eq!(exact.run(client, &lhs, &rhs)?.read(client)?, [(1 << 30) + 31, 0]);
    let halves = TensorHandle::upload(client, &[0.5, 0.25], &[2])?;
    let scaled = tiny::<(i8, i8, i32, f32)>().bias(&halves);
    assert_eq!(scaled.run(client, &lhs, &rhs)?.read(client)?, [15.5, -20.75]);

    assert_invalid(
        tiny::<i8>().alpha(0.5).run(client, &lhs, &rhs),
        "alpha is 0.5, and this product is of i32",
    );
    assert_invalid(tiny::<i8>().alpha(3e9).run(client, &lhs, &rhs), "alpha is 3000000000");
    assert_invalid(
        tiny::<i8>().activation(Activation::Gelu).run(client, &lhs, &rhs),
        "Gelu needs floats",
    );
    Ok(())
}

/// Its key has the same type and values as [`Power`]'s.
#[derive(CubeType, CubeLaunch)]
struct Multiple {
    #[cube(comptime)]
    count: i32,
}

#[cube]
impl Epilogue for Multiple {
    type Value = i32;

    fn apply(self, value: i32, _: usize, _: usize, _: usize) -> i32 {
        value * self.count
    }
}

#[derive(CubeType, CubeLaunch)]
struct Power {
    #[cube(comptime)]
    count: i32,
}

#[cube]
impl Epilogue for Power {
    type Value = i32;

    fn apply(self, value: i32, _: usize, row: usize, _: usize) -> i32 {
        if self.count == 0 {
            unimplemented!("a power of zero");
        } else if value == 0 && row == 9 {
            panic!("a power of nothing");
        }
        value.pow(self.count as u32)
    }
}

#[test]
fn different_epilogues_never_share_a_kernel() -> Outcome {
    let two = TensorHandle::upload(client(), &[2.0], &[1, 1])?;
    let run = |matmul: Matmul<'_, f32>| matmul.run(client(), &two, &two)?.read(client());
    assert_eq!(run(tiny().epilogue::<Multiple>(MultipleLaunch::new(3)))?, [12.0]);
    assert_eq!(run(tiny().epilogue::<Multiple>(MultipleLaunch::new(2)))?, [8.0]);
    assert_eq!(run(tiny().epilogue::<Power>(PowerLaunch::new(3)))?, [64.0]);
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Lookup<'a> {
    table: &'a [Vector<f32, Const<2>>],
}

#[cube]
impl Epilogue for Lookup<'_> {
    type Value = f32;

    fn apply(self, _: f32, _: usize, _: usize, column: usize) -> f32 {
        self.table[column].extract(1)
    }
}

#[test]
fn an_epilogue_faults_as_any_kernel_does() -> Outcome {
    let client = own_client();
    let zeros = TensorHandle::<f16>::zeros(&client, &[16, 16])?;
    let fault = |matmul: Matmul<'_, f16>, words: &str| {
        let error = matmul.run(&client, &zeros, &zeros).and_then(|out| out.read(&client));
        let error = error.expect_err(words);
        assert!(matches!(error, Error::Fault { .. }), "{error:?}");
        assert!([words, file!()].iter().all(|part| error.to_string().contains(part)), "{error}");
    };
    let (short, odd) = (client.zeros(30)?, client.zeros(33)?);
    fault(tiny().epilogue::<Lookup>(LookupLaunch::new(&short)), "index out of range");
    // The units go on to barriers for which others wait.
    let hopper = client.capabilities().warpgroups;
    let matmul = || if hopper { forced("warpgroup:64x16x16:1x1:tma2") } else { tiny() };
    fault(matmul().epilogue::<Power>(PowerLaunch::new(0)), "a power of zero");
    fault(matmul().epilogue::<Power>(PowerLaunch::new(2)), "a power of nothing");
    if hopper {
        // The other consumer is waiting for its turn, and the producer for a stage.
        let many = zeros.broadcast(&[400, 16, 16])?;
        let turns = forced::<f16>("warpgroup:64x16x16:1x1:tma2:pingpong");
        let out = turns.epilogue::<Power>(PowerLaunch::new(2)).run(&client, &many, &zeros);
        let error = out.and_then(|out| out.read(&client)).expect_err("the epilogue panics");
        assert!(error.to_string().contains("a power of nothing"), "{error}");
    }
    let uneven = tiny::<f16>().epilogue::<Lookup>(LookupLaunch::new(&odd));
    assert_invalid(uneven.run(&client, &zeros, &zeros), "33 elements at offset 0 do not divide");
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Unruly {
    #[cube(comptime)]
    waits: bool,
}

#[cube]
impl Epilogue for Unruly {
    type Value = f32;

    fn apply(self, value: f32, _: usize, row: usize, _: usize) -> f32 {
        if self.waits {
            sync_cube();
        } else if row == 1 {
            terminate!();
        }
        value
    }
}

#[test]
fn an_epilogue_cannot_hold_up_other_units() -> Outcome {
    let zeros = TensorHandle::<f32>::zeros(client(), &[2, 2])?;
    for (waits, words) in [(true, "cannot synchronise"), (false, "cannot `terminate!`")] {
        let run = || {
            tiny::<f32>().epilogue::<Unruly>(UnrulyLaunch::new(waits)).run(client(), &zeros, &zeros)
        };
        assert_miswritten(run(), words);
        assert_miswritten(run(), file!());
    }
    Ok(())
}

#[test]
fn a_bias_takes_shared_memory_only_if_there_is_room() -> Outcome {
    if client().info().kind != DeviceKind::Cpu || small_cmma().is_none() {
        return crate::support::skip("the interpreter, with tensor cores");
    }
    for (limit, taken) in [(6656, "6656 swizzled shared"), (8192, "6784 swizzled shared")] {
        let posing = cubecl::cpu::open_with(cubecl::cpu::Options::new().max_shared_bytes(limit))?;
        let Operands { tensors: [lhs, rhs], product } =
            operands_from(SMALL, &posing, &Case::new([40, 24, 20], ROWS, ROWS))?;
        let bias = TensorHandle::upload(&posing, &[f16::ONE; 24], &[24])?;
        let matmul = forced::<f16>("cmma:32x32x16:1x1:shared").bias(&bias);
        let plan = matmul.plan(&posing, &lhs, &rhs)?;
        assert!(plan.to_string().contains(taken), "{plan}");
        let found = matmul.run(&posing, &lhs, &rhs)?.read(&posing)?;
        assert!(found.into_iter().map(f64::from).eq(product.iter().map(|sum| sum + 1.0)));
    }
    Ok(())
}

#[test]
fn tuning_runs_the_epilogue_once() -> Outcome {
    let tuned = Matmul::<f32>::new().tile(Tile::Dot).autotune(true);
    // The sizes of `a_tuned_plan_is_never_used_where_it_does_not_fit`, whose trials then serve.
    let fused = Fused { activation: None, ..IN_PLACE };
    run_fused(tuned, &fused, &Case::new([1, 128, 32], ROWS, ROWS))
}

#[test]
fn epilogues_that_do_not_fit_are_shown() -> Outcome {
    let zeros = |shape: &[usize]| TensorHandle::<f32>::zeros(client(), shape);
    let (lhs, rhs, mut out) = (zeros(&[2, 3])?, zeros(&[3, 4])?, zeros(&[2, 4])?);
    let run = |matmul: Matmul<'_, f32>| matmul.run(client(), &lhs, &rhs);
    assert_invalid(
        run(tiny().bias(&zeros(&[2])?)),
        "an output of [2, 4] takes a bias of [4], and this one has [2]",
    );
    assert_invalid(run(tiny().bias(&zeros(&[1, 4])?)), "this one has [1, 4]");
    assert_invalid(
        run(tiny().addend(&zeros(&[2])?)),
        "an addend of [2] does not broadcast to an output of [2, 4]",
    );
    assert_invalid(run(tiny().addend(&zeros(&[1, 2, 4])?)), "does not broadcast");
    assert_invalid(run(tiny().beta(2.0)), "beta is 2, and there is no addend or existing output");
    let alias = out.clone();
    let aliased = tiny::<f32>().addend(&alias).run_into(client(), &lhs, &rhs, &mut out);
    assert_invalid(aliased, "also another of its arguments");
    Ok(())
}

#[test]
fn slices_may_start_anywhere() -> Outcome {
    let client = client();
    let ramp = Vec::from_iter((0..16 * 32).map(|at| f16::from_f32((at % 7) as f32 - 3.0)));
    let whole = TensorHandle::upload(client, &ramp, &[16, 32])?;
    let hopper = client.capabilities().warpgroups;
    // The shapes and strides are the same each time, and only the first start suits vectors.
    for start in [8, 3] {
        let part = |tensor: &TensorHandle<f16>| tensor.slice(1, start..start + 16);
        let (square, bias) = (part(&whole)?, part(&whole)?.slice(0, 0..1)?.reshape(&[16])?);
        let mut out = part(&TensorHandle::zeros(client, &[16, 32])?)?;
        let matmul = if hopper { Matmul::<f16>::new() } else { forced("unit:8x32x4:4x8:shared") };
        matmul.bias(&bias).addend(&square).run_into(client, &square, &square, &mut out)?;
        let at = |row: usize, column: usize| ramp[row * 32 + start + column].to_f32();
        let expected = (0..256).map(|index| {
            let (row, column) = (index / 16, index % 16);
            let sum: f32 = (0..16).map(|term| at(row, term) * at(term, column)).sum();
            f16::from_f32(sum + at(0, column) + at(row, column))
        });
        assert_eq!(out.read(client)?, Vec::from_iter(expected), "from {start}");
    }
    Ok(())
}
