//! Sums of very many terms. Added in order, a million tenths are 1% out, and 70,000 are 0.06%.

use super::attention::has_tensor_cores;
use super::reference::{Case, ROWS, every_plan, forced, run};
use crate::client;
use crate::support::{Outcome, skip};
use cubecl::matmul::{Attention, Matmul, Tile};
use cubecl::prelude::*;
use cubecl::{DeviceClass, DeviceKind, Elem, Error};

/// Whether there is time for a million terms, on every plan.
fn is_thorough() -> bool {
    client().info().is_gpu() || every_plan()
}

/// Otherwise, just enough to be summed in blocks.
fn many() -> usize {
    if is_thorough() { 1_000_000 } else { 70_001 }
}

/// The simulator takes seconds over even those.
fn is_slow() -> bool {
    client().info().kind == DeviceKind::Cuda && !is_thorough()
}

fn repeated<E: Element + Float>(value: f32, shape: &[usize]) -> Result<TensorHandle<E>, Error> {
    TensorHandle::upload(client(), &[E::cast_from(value)], &[])?.broadcast(shape)
}

#[track_caller]
fn assert_near(found: &[f32], expected: f64, of: &str) {
    let near = |&x: &f32| (f64::from(x) / expected - 1.0).abs() < 1.5e-4;
    assert!(found.iter().all(near), "{of} gives {found:?}, not {expected}");
}

#[test]
fn every_plan_that_is_weighed_splits_a_long_k() -> Outcome {
    for (rows, k) in [(1, 1 << 30), (300, 1_000_000), (300, i32::MAX as usize)] {
        let (lhs, rhs) = (repeated::<f16>(1.0, &[rows, k])?, repeated(1.0, &[k, 256])?);
        for plan in Matmul::<f16>::new().plans(client(), &lhs, &rhs)? {
            let splits = plan.workspace_bytes() as usize / (4 * rows * 256);
            assert!(splits >= k.min(1 << 27) >> 16, "{plan} for {k} terms");
        }
    }
    Ok(())
}

#[test]
fn a_long_product_does_not_drift() -> Outcome {
    fn check<E: Element + Float>() -> Outcome {
        let (lhs, rhs) = (repeated::<E>(0.1, &[3, many()])?, repeated(1.0, &[many(), 3])?);
        let matmul = Matmul::<(E, E, f32, f32)>::new();
        let count = if every_plan() { usize::MAX } else { 1 };
        for plan in matmul.plans(client(), &lhs, &rhs)?.into_iter().take(count) {
            let found = matmul.clone().tiling(plan.tiling()).run(client(), &lhs, &rhs)?;
            let expected = many() as f64 * f64::cast_from(E::new(0.1));
            assert_near(&found.read(client())?, expected, &plan.to_string());
        }
        Ok(())
    }
    if is_slow() {
        return skip("a faster device");
    }
    check::<f32>()?;
    if is_thorough() { check::<f16>() } else { Ok(()) }
}

#[test]
fn splits_share_steps_that_do_not_divide() -> Outcome {
    let case = Case::new([4, 4, 261], ROWS, ROWS);
    run(client(), forced::<f32>("unit:4x4x2:4x4:direct:split128"), &case)
}

#[test]
fn tuning_accepts_sums_that_round() -> Outcome {
    // The others would compile and time every plan.
    if client().info().kind != DeviceKind::Cpu {
        return skip("the interpreter");
    }
    let (lhs, rhs) = (repeated::<f32>(0.1, &[1, 8192])?, repeated(1.0, &[8192, 1])?);
    let tuned = Matmul::<f32>::new().tile(Tile::Unit).autotune(true);
    assert_near(&tuned.run(client(), &lhs, &rhs)?.read(client())?, 819.2, "tuning");
    Ok(())
}

/// A mean whose sums and weights round. The last keys raise the running max, after every block is done.
fn check_attention<E: Element + Float>(attention: Attention, queries: usize) -> Outcome {
    let (mut keys, mut values) = (vec![E::new(-0.25); many()], vec![E::new(0.1); many()]);
    keys[0] = E::new(0.0);
    keys[many() - 10..].fill(E::new(6.0));
    values[many() - 10..].fill(E::new(0.7));
    let (mut sum, mut total) = (0.0, 0.0);
    for (&key, &value) in keys.iter().zip(&values) {
        let weight = f64::cast_from(key).exp();
        (sum, total) = (sum + weight * f64::cast_from(value), total + weight);
    }
    let [keys, values] =
        [keys, values].map(|cells| TensorHandle::upload(client(), &cells, &[many(), 1]));
    let mut out = TensorHandle::<f32>::zeros(client(), &[queries, 1])?;
    attention.run_into(client(), &repeated(1.0, &[queries, 1])?, &keys?, &values?, &mut out)?;
    assert_near(&out.read(client())?, sum / total, &format!("{attention:?}"));
    Ok(())
}

#[test]
fn units_do_not_drift_over_many_keys() -> Outcome {
    if !is_slow() {
        check_attention::<f32>(Attention::new(), 16)?;
    }
    check_attention::<f32>(Attention::new(), 1)
}

#[test]
fn tensor_cores_do_not_drift_over_many_keys() -> Outcome {
    let compiles_slowly = client().info().class == DeviceClass::Software && !is_thorough();
    if !has_tensor_cores(Elem::F16) || compiles_slowly {
        return skip("tensor cores that compile quickly");
    }
    check_attention::<f16>(Attention::new().tensor_cores(true), 1)
}

#[test]
fn units_do_not_drift_over_the_gradients_of_many_rows() -> Outcome {
    if is_slow() {
        return skip("a faster device");
    }
    let (rows, key) = (repeated::<f32>(0.1, &[many(), 1])?, repeated(1.0, &[1, 1])?);
    let forward = Attention::new().forward(client(), &rows, &key, &key)?;
    let gradients = Attention::new().backward(client(), &rows, &key, &key, &forward, &rows)?;
    assert_near(&gradients.values.read(client())?, 0.1 * many() as f64, "a value's gradient");
    Ok(())
}
