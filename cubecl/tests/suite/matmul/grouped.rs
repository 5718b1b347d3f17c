//! Grouped products. One kernel serves every set of sizes, so each is run with several.

use super::reference::*;
use crate::support::{Outcome, assert_invalid, assert_unsupported};
use crate::{client, own_client};
use cubecl::Error;
use cubecl::matmul::{
    Activation, Conv2d, Epilogue, Groups, Matmul, MatmulPrecision, grouped_matmul,
};
use cubecl::prelude::*;

/// Operands among guards, and their elements in row-major order.
struct Experts<E: Element> {
    /// Groups, m, n and k.
    size: [usize; 4],
    tensors: [TensorHandle<E>; 2],
    values: [Vec<f64>; 2],
}

fn tensor<E: Element + Numeric>(
    client: &Client,
    shape: &[usize],
    storage: Storage,
    random: &mut fastrand::Rng,
) -> Result<(Vec<f64>, TensorHandle<E>), Error> {
    let (buffer, tensor) = filled(client, shape, storage.strides(shape), random)?;
    let places = offsets(shape, shape, tensor.strides());
    Ok((places.into_iter().map(|at| buffer[at]).collect(), tensor))
}

impl<E: Element + Numeric> Experts<E> {
    fn new(client: &Client, size: [usize; 4], [left, right]: [Storage; 2]) -> Result<Self, Error> {
        let ([groups, m, n, k], mut random) = (size, random());
        let (a, lhs) = tensor(client, &[m, k], left, &mut random)?;
        let (b, rhs) = tensor(client, &[groups, k, n], right, &mut random)?;
        Ok(Self { size, tensors: [lhs, rhs], values: [a, b] })
    }

    /// The result, where `epilogue` takes each sum with its group, row and column.
    fn product(&self, sizes: &[u32], epilogue: impl Fn(f64, [usize; 3]) -> f64) -> Vec<f64> {
        let ([_, m, n, k], [a, b]) = (self.size, &self.values);
        let repeated = |(group, &size)| std::iter::repeat_n(group, size as usize);
        let mut result = vec![0.0; m * n];
        for (row, group) in sizes.iter().enumerate().flat_map(repeated).enumerate() {
            for column in 0..n {
                let term = |term| a[row * k + term] * b[(group * k + term) * n + column];
                result[row * n + column] = epilogue((0..k).map(term).sum(), [group, row, column]);
            }
        }
        result
    }

    /// Runs `matmul`, and checks every element of the output's buffer.
    fn check<P: MatmulPrecision<Input = E, Output: Element>>(
        &self,
        matmul: &Matmul<'_, P>,
        sizes: &[u32],
        storage: Storage,
        epilogue: impl Fn(f64, [usize; 3]) -> f64,
    ) -> Outcome {
        let (client, shape, [lhs, rhs]) = (client(), &self.size[1..3], &self.tensors);
        let (strides, len) = storage.strides(shape);
        let mut expected = vec![guard::<P::Output>(); len];
        let mut out = TensorHandle::from_buffer(client.upload(&expected)?, shape, &strides)?;
        let groups = TensorHandle::upload(client, sizes, &[sizes.len()])?;
        let grouped = matmul.clone().grouped(Groups::Sizes(&groups));
        grouped.run_into(client, lhs, rhs, &mut out)?;
        for (at, sum) in
            offsets(shape, shape, &strides).into_iter().zip(self.product(sizes, epilogue))
        {
            expected[at] = P::Output::cast_from(sum);
        }
        let is_nan = |x: P::Output| x.partial_cmp(&x).is_none();
        let found = client.read(out.buffer())?;
        for (at, (found, expected)) in found.into_iter().zip(expected).enumerate() {
            assert!(
                found == expected || is_nan(found) && is_nan(expected),
                "{found:?} at {at} should be {expected:?}, in {:?} with {sizes:?} by {}",
                self.size,
                grouped.plans(client, lhs, rhs)?[0],
            );
        }
        Ok(())
    }
}

fn bare(sum: f64, _: [usize; 3]) -> f64 {
    sum
}

/// Of 150 rows: groups that end within tiles and on their edges, empty ones, and rows in none.
const SIZES: [[u32; 5]; 4] = [[3, 0, 70, 64, 1], [0, 0, 0, 150, 0], [64, 1, 1, 17, 67], [0; 5]];

#[test]
fn ragged_and_empty_groups_are_right_and_rows_in_none_are_zeros() -> Outcome {
    let experts = Experts::new(client(), [5, 150, 24, 40], [ROWS, COLUMNS])?;
    SIZES.iter().try_for_each(|sizes| experts.check(&Matmul::<f16>::new(), sizes, ROWS, bare))
}

#[test]
fn each_kind_of_tile_takes_groups() -> Outcome {
    let device = client().capabilities();
    let mut tilings = vec!["unit:4x16x8:2x8:shared".into(), "dot:1x16x16:2x8:direct".into()];
    tilings.extend(small_cmma());
    tilings.extend(device.warpgroups.then(|| "warpgroup:64x16x32:1x1:tma2".into()));
    tilings.extend(device.warpgroups.then(|| "warpgroup:128x32x32:2x1:tma2".into()));
    if device.warpgroups && device.is_checker {
        let others = ["warpgroup:64x48x16:1x1:tma3:pingpong", "warpgroup:64x32x16:1x1:cyclic4"];
        tilings.extend(others.map(String::from));
    }
    let experts = Experts::new(client(), [5, 150, 24, 40], [ROWS, ROWS])?;
    if every_plan() {
        let ([lhs, rhs], sizes) = (&experts.tensors, TensorHandle::zeros(client(), &[5])?);
        let plans =
            Matmul::<f16>::new().grouped(Groups::Sizes(&sizes)).plans(client(), lhs, rhs)?;
        tilings.extend(plans.iter().map(|plan| plan.tiling().to_string()));
    }
    for tiling in &tilings {
        SIZES[..2]
            .iter()
            .try_for_each(|sizes| experts.check(&forced::<f16>(tiling), sizes, ROWS, bare))?;
    }
    Ok(())
}

#[test]
fn any_strides_and_more_groups_than_rows_are_right() -> Outcome {
    let (matmul, odd) = (Matmul::<f32>::new(), Storage { col_major: false, pitch: 1, step: 2 });
    // Its columns would be whole vectors, but for where groups start.
    let experts = Experts::new(client(), [3, 72, 13, 9], [COLUMNS, odd])?;
    experts.check(&matmul, &[5, 34, 31], COLUMNS, bare)?;
    let sizes = Vec::from_iter((0..131).map(|group| [0, 0, 0, 0, 1, 0, 0, 0, 2][group % 9]));
    Experts::new(client(), [131, 45, 13, 9], [ROWS, odd])?.check(&matmul, &sizes, ROWS, bare)
}

#[test]
fn sizes_of_zero_are_right() -> Outcome {
    let matmul = forced::<f32>("dot:1x16x16:2x8:direct");
    for (size, sizes) in [
        ([0, 3, 5, 7], &[][..]),
        ([2, 0, 5, 7], &[0, 0]),
        ([2, 3, 0, 7], &[1, 2]),
        ([2, 3, 5, 0], &[1, 1]),
    ] {
        let experts = Experts::new(client(), size, [ROWS; 2])?;
        experts.check(&matmul, sizes, ROWS, bare)?;
        let ([lhs, rhs], groups) = (&experts.tensors, TensorHandle::zeros(client(), &size[..1])?);
        Matmul::<f32>::new().grouped(Groups::Ends(&groups)).plans(client(), lhs, rhs)?;
    }
    Ok(())
}

/// Scales each row, and shows its group.
#[derive(CubeType, CubeLaunch)]
struct Gate<'a> {
    weights: &'a [f32],
}

#[cube]
impl Epilogue for Gate<'_> {
    type Value = f32;

    fn apply(self, value: f32, group: usize, row: usize, _column: usize) -> f32 {
        value * self.weights[row] + group as f32
    }
}

#[test]
fn each_group_has_its_bias_and_the_epilogue_knows_it() -> Outcome {
    let experts = Experts::new(client(), [5, 150, 24, 40], [ROWS, COLUMNS])?;
    let (biases, bias) = tensor(client(), &[5, 24], ROWS, &mut random())?;
    let weights = client().upload(&Vec::from_iter((0..150).map(|row| (row % 3) as f32)))?;
    let matmul = Matmul::<f16>::new().alpha(2.0).bias(&bias).activation(Activation::Relu);
    let gated = matmul.epilogue::<Gate>(GateLaunch::new(&weights));
    experts.check(&gated, &SIZES[0], ROWS, |sum, [group, row, column]| {
        (2.0 * sum + biases[group * 24 + column]).max(0.0) * (row % 3) as f64 + group as f64
    })?;

    let (biases, bias) = tensor(client(), &[24], ROWS, &mut random())?;
    let shared = Matmul::<f16>::new().bias(&bias);
    experts.check(&shared, &SIZES[0], ROWS, |sum, [.., column]| sum + biases[column])
}

#[test]
fn one_recording_serves_any_ends_and_bad_ones_are_faults() -> Outcome {
    let client = &own_client();
    let experts = Experts::<f16>::new(client, [5, 150, 24, 40], [ROWS, COLUMNS])?;
    let ([lhs, rhs], mut numbers) = (&experts.tensors, TensorHandle::zeros(client, &[5])?);
    let record = |groups| client.record(|client| grouped_matmul(client, lhs, rhs, groups));
    let (by_sizes, by_ends) = (record(Groups::Sizes(&numbers))?, record(Groups::Ends(&numbers))?);
    let mut replay = |(recording, out): &(cubecl::Recording, TensorHandle<f16>),
                      given: [u32; 5]| {
        numbers.write(client, &given)?;
        recording.replay()?;
        Ok::<_, Error>(Vec::from_iter(out.read(client)?.into_iter().map(f64::from)))
    };
    for (recorded, given, cause) in [
        (&by_sizes, [100, 0, 50, 1, 0], "sizes add up to more than"),
        (&by_sizes, [7, u32::MAX, 1 << 31, 1 << 31, 3], "sizes add up to more than"),
        (&by_ends, [1, 2, 3, 4, 151], "past the left operand's last row"),
        (&by_ends, [10, 20, 19, 30, 30], "before the previous group's"),
    ] {
        let error = replay(recorded, given).expect_err(cause);
        assert!(
            matches!(error, Error::Fault { .. }) && error.to_string().contains(cause),
            "{error}"
        );
    }
    for sizes in SIZES {
        let ends = [1, 2, 3, 4, 5].map(|count| sizes[..count].iter().sum());
        assert_eq!(replay(&by_ends, ends)?, experts.product(&sizes, bare));
    }
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused() -> Outcome {
    let client = client();
    let zeros = |shape: &[usize]| TensorHandle::<f32>::zeros(client, shape);
    let (lhs, rhs, sizes) =
        (zeros(&[6, 32])?, zeros(&[2, 32, 8])?, TensorHandle::zeros(client, &[2])?);
    let (matmul, groups) = (Matmul::<f32>::new, Groups::Sizes(&sizes));
    let run = |matmul: Matmul<'_, f32>| matmul.grouped(groups).run(client, &lhs, &rhs);
    assert_invalid(grouped_matmul(client, &lhs, &lhs, groups), "must be [m, k] and [groups, k, n]");
    assert_invalid(grouped_matmul(client, &zeros(&[6, 5])?, &rhs, groups), "has 5 columns");
    assert_invalid(
        grouped_matmul(client, &lhs, &zeros(&[3, 32, 8])?, groups),
        "takes sizes of [3]",
    );
    let short = matmul().grouped(groups).run_into(client, &lhs, &rhs, &mut zeros(&[5, 8])?);
    assert_invalid(short, "the output has [5, 8]");
    assert_invalid(run(matmul().bias(&zeros(&[3, 8])?)), "a bias of [8] or [2, 8]");
    assert_invalid(run(matmul().bias(&zeros(&[2, 8])?).addend(&zeros(&[8])?)), "cannot add both");
    assert_invalid(run(matmul().beta(1.0)), "no addend");
    assert_invalid(run(matmul().autotune(true)), "cannot be tuned");
    assert_invalid(run(matmul().convolution(Conv2d::nhwc())), "cannot be a convolution");
    assert_unsupported(run(forced("unit:4x16x8:2x8:shared:split2")), "neither shares a sum");

    let plans = |k| matmul().grouped(groups).plans(client, &zeros(&[6, k])?, &zeros(&[2, k, 1])?);
    assert_eq!(plans(1 << 16)?[0].workspace_bytes(), 0);
    assert_invalid(plans((1 << 16) + 1), "would drift");
    Ok(())
}
