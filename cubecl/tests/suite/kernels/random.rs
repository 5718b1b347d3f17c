use super::problem::*;
use crate::client;
use crate::support::{Outcome, assert_invalid};
use cubecl::prelude::*;
use cubecl::std::{Random, philox};

const SEED: u64 = 0x299f_31d0_a409_3822;
const STREAM: u64 = 0x0370_7344_1319_8a2e;

/// The word that [`SEED`] and [`STREAM`] have at a row-major index.
fn word(index: usize) -> u32 {
    let counter = [index as u32 / 4, 0, STREAM as u32, (STREAM >> 32) as u32];
    philox(counter, [SEED as u32, (SEED >> 32) as u32])[index % 4]
}

fn random() -> Random {
    Random::new(SEED).stream(STREAM)
}

/// The `philox4x32 10` lines of Random123's `kat_vectors`.
#[test]
fn philox_gives_the_published_answers() {
    assert_eq!(philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    assert_eq!(philox([!0; 4], [!0; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    assert_eq!(
        philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]),
        [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]
    );
}

#[test]
fn bits_depend_on_the_position_and_not_on_the_strides() -> Outcome {
    for (shape, storage) in [([2, 10], DENSE), ([3, 7], TURNED), ([3, 7], PADDED), ([0, 3], DENSE)]
    {
        let mut out = Guarded::<u32>::output(&shape, storage)?;
        random().bits_into(client(), &mut out.tensor)?;
        let expected = Vec::from_iter((0..shape[0] * shape[1]).map(|index| f64::from(word(index))));
        assert_eq!(out.read()?, expected, "{shape:?} {storage:?}");
    }
    Ok(())
}

#[test]
fn uniform_numbers_are_the_hosts_and_stay_in_their_range() -> Outcome {
    let mut out = TensorHandle::<f32>::zeros(client(), &[64])?;
    random().uniform_into(client(), -0.3..0.8, &mut out)?;
    let number = |index| -0.3 + (word(index) >> 8) as f32 / 16_777_216.0 * (0.8f32 + 0.3);
    assert_eq!(out.read(client())?, Vec::from_iter((0..64).map(number)));

    // Rounding to the nearest would reach 1 and 1.0234375.
    let mut coarse = TensorHandle::<bf16>::zeros(client(), &[256])?;
    random().uniform_into(client(), 1.001..1.023_437_5, &mut coarse)?;
    let mut found = Vec::from_iter(coarse.read(client())?.into_iter().map(bf16::to_f32));
    found.sort_by(f32::total_cmp);
    found.dedup();
    assert_eq!(found, [1.007_812_5, 1.015_625]);
    Ok(())
}

#[test]
fn normal_numbers_have_the_right_distribution() -> Outcome {
    const COUNT: usize = 20_000;
    let mut out = TensorHandle::<f32>::zeros(client(), &[COUNT])?;
    random().normal_into(client(), 5.0, 2.0, &mut out)?;
    let found = Vec::from_iter(out.read(client())?.iter().map(|&x| (f64::from(x) - 5.0) / 2.0));
    let below = |limit: f64| found.iter().filter(|&&x| x < limit).count() as f64 / COUNT as f64;
    // Each tolerance is four standard errors.
    let shares = [0.02275, 0.15866, 0.5, 0.84134, 0.97725];
    assert_close(&[-2.0, -1.0, 0.0, 1.0, 2.0].map(below), &shares, [0.014, 0.0], "shares");
    for lag in 1..4 {
        let products: f64 = found.iter().zip(&found[lag..]).map(|(x, y)| x * y).sum();
        assert_close(&[products / COUNT as f64], &[0.0], [0.028, 0.0], "correlation");
    }
    Ok(())
}

#[test]
fn a_distribution_that_does_not_exist_is_named() -> Outcome {
    let (client, mut out) = (client(), TensorHandle::<f16>::zeros(client(), &[4])?);
    assert_invalid(
        random().uniform_into(client, 1.0..1.0, &mut out),
        "no f16 in the range 1.0..1.0",
    );
    assert_invalid(random().uniform_into(client, 0.0..1e9, &mut out), "is too wide for f16");
    assert_invalid(random().normal_into(client, 0.0, -1.0, &mut out), "a deviation of -1");
    Ok(())
}
