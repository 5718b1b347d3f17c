use super::problem::*;
use crate::support::{Outcome, assert_invalid};
use crate::{client, own_client};
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::std::{KvCache, Pairing, Rope};

fn input(shape: &[usize], storage: Storage) -> Result<Guarded<f32>, Error> {
    let mut random = seeded();
    Guarded::new(shape, storage, &mut |_| 2.0 * random.f64() - 1.0)
}

/// `x`, whose heads have a row for each of the `positions`, rotated.
fn rotated(x: &Guarded<f32>, positions: &[u32], pairing: Pairing, frequencies: &[f32]) -> Vec<f64> {
    let mut values = x.values.clone();
    for (row, &position) in values.chunks_mut(x.tensor.shape()[2]).zip(positions.iter().cycle()) {
        for (pair, frequency) in frequencies.iter().enumerate() {
            let (a, b) = match pairing {
                Pairing::Neighbors => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + frequencies.len()),
            };
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            (row[a], row[b]) = (row[a] * cos - row[b] * sin, row[a] * sin + row[b] * cos);
        }
    }
    values
}

#[test]
fn pairs_turn_and_the_rest_is_copied() -> Outcome {
    assert_eq!(Rope::frequencies(256.0, 8), [1.0, 0.25, 0.0625, 0.015625]);
    let places = [5, 0, 100_000];
    let positions = TensorHandle::upload(client(), &places, &[3])?;
    for (pairing, depth, dimensions, storage) in
        [(Pairing::Halves, 71, 66, PADDED), (Pairing::Neighbors, 6, 6, TURNED)]
    {
        let (shape, frequencies) = ([2, 3, depth], Rope::frequencies(1e4, dimensions));
        let (x, mut out) = (input(&shape, storage)?, Guarded::<f32>::output(&shape, PADDED)?);
        let rope = Rope::new(client(), pairing, &frequencies)?;
        rope.run_into(client(), &x.tensor, &positions, &mut out.tensor)?;
        let expected = rotated(&x, &places, pairing, &frequencies);
        assert_close(&out.read()?, &expected, [1e-5, 0.0], &format!("{pairing:?}"));
    }
    Ok(())
}

#[test]
fn one_recording_fills_a_cache() -> Outcome {
    let (pairing, frequencies) = (Pairing::Neighbors, [1.0, 0.3]);
    let rope = Rope::new(client(), pairing, &frequencies)?;
    let (queries, keys) = (input(&[4, 2, 6], DENSE)?, input(&[2, 2, 6], PADDED)?);
    let values = input(&[2, 2, 3], DENSE)?;
    let kept = |width| Guarded::<f16>::output(&[2, 5, width], PADDED);
    let (kept_keys, kept_values) = (kept(6)?, kept(3)?);
    let mut cache = KvCache { keys: kept_keys.tensor.clone(), values: kept_values.tensor.clone() };
    let mut positions = TensorHandle::zeros(client(), &[2])?;
    let inputs = [&queries.tensor, &keys.tensor, &values.tensor];
    let (step, turned) =
        client().record(|client| cache.rotate_and_store(client, &rope, inputs, &positions))?;

    let mut expected = [kept_keys.values.clone(), kept_values.values.clone()];
    for places in [[4, 1], [0, 2]] {
        positions.write(client(), &places)?;
        step.replay()?;
        let found = Vec::from_iter(turned.read(client())?.into_iter().map(f64::from));
        let turn = |x| rotated(x, &places, pairing, &frequencies);
        assert_close(&found, &turn(&queries), [2e-3, 0.0], "queries");
        for (expected, new) in expected.iter_mut().zip([turn(&keys), values.values.clone()]) {
            let width = new.len() / 4;
            for (index, row) in new.chunks(width).enumerate() {
                let place = index / 2 * 5 + places[index % 2] as usize;
                expected[place * width..][..width].copy_from_slice(row);
            }
        }
    }
    assert_close(&kept_keys.read()?, &expected[0], [2e-3, 0.0], "keys");
    assert_close(&kept_values.read()?, &expected[1], [2e-3, 0.0], "values");
    Ok(())
}

#[test]
fn bad_shapes_and_positions_are_named() -> Outcome {
    let client = &own_client();
    let x = TensorHandle::upload(client, &[1.0f32, 2.0], &[1, 1, 2])?;
    let at = |positions: &[u32]| TensorHandle::upload(client, positions, &[positions.len()]);
    let mut cache = KvCache::<f32>::zeros(client, [1, 2, 2])?;
    cache.store(client, [&x, &x], &at(&[1])?)?;
    assert_eq!(cache.keys.read(client)?, [0.0, 0.0, 1.0, 2.0]);
    cache.store(client, [&x, &x], &at(&[2])?)?;
    let fault = client.sync().expect_err("the cache has two positions");
    assert!(fault.to_string().contains("a position is past the cache"), "{fault}");

    assert_invalid(cache.store(client, [&x, &x], &at(&[0, 1])?), "[1, 1, 2] needs [1]");
    let narrow = x.slice(2, ..1)?;
    assert_invalid(
        cache.store(client, [&x, &narrow], &at(&[0])?),
        "values are [1, 1, 1], and the cache takes",
    );
    let rope = Rope::new(client, Pairing::Halves, &[1.0])?;
    assert_invalid(rope.run(client, &narrow, &at(&[0])?), "2 elements of 1 cannot be rotated");
    assert_invalid(rope.run(client, &x.reshape(&[2])?, &at(&[0])?), "not [heads, rows, depth]");
    assert_invalid(Rope::new(client, Pairing::Halves, &[f32::NAN]), "a frequency is NaN");
    Ok(())
}
