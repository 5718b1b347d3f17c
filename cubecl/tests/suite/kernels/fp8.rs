//! The common kernels on 8-bit floats, whose conversions saturate.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::std::{Random, SortOrder, copy_into, max_into, softmax, sort, sum, sum_into};

#[test]
fn sums_are_kept_in_f32_and_copies_convert() -> Outcome {
    let client = client();
    let wide = TensorHandle::upload(client, &[1.05f32; 1001], &[1001])?;
    let mut ones = TensorHandle::<e4m3>::zeros(client, &[1001])?;
    copy_into(client, &wide, &mut ones)?;
    let mut total = TensorHandle::<f32>::zeros(client, &[])?;
    sum_into(client, &ones, None, &mut total)?;
    assert_eq!(total.read(client)?, [1001.0]);
    assert_eq!(sum(client, &ones, None)?.read(client)?, [e4m3::MAX]);
    assert_invalid(softmax(client, &ones, 0), "16 bits or more, not e4m3");
    Ok(())
}

#[test]
fn the_greatest_of_negative_infinities_is_one() -> Outcome {
    let lowest = TensorHandle::upload(client(), &[e5m2::NEG_INFINITY; 5], &[5])?;
    let mut greatest = TensorHandle::<f32>::zeros(client(), &[])?;
    max_into(client(), &lowest, None, &mut greatest)?;
    assert_eq!(greatest.read(client())?, [f32::NEG_INFINITY]);
    Ok(())
}

fn check_sort<F: Element + Float>() -> Outcome {
    let mut keys = Vec::from_iter((0..=255u8).rev().map(F::reinterpret));
    let sorted =
        sort(client(), &TensorHandle::upload(client(), &keys, &[256])?, 0, SortOrder::Ascending)?;
    keys.sort_by(|a, b| a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())));
    let bits = |keys: Vec<F>| Vec::from_iter(keys.into_iter().map(u8::reinterpret));
    assert_eq!(bits(sorted.read(client())?), bits(keys));
    Ok(())
}

#[test]
fn every_value_sorts_with_nans_last() -> Outcome {
    check_sort::<e4m3>().and(check_sort::<e5m2>())
}

#[test]
fn uniform_numbers_stay_within_their_range() -> Outcome {
    let (random, mut out) = (Random::new(1), TensorHandle::<e4m3>::zeros(client(), &[256])?);
    random.uniform_into(client(), 1.01..1.5, &mut out)?;
    let mut found = Vec::from_iter(out.read(client())?.into_iter().map(e4m3::to_f32));
    found.sort_by(f32::total_cmp);
    found.dedup();
    assert_eq!(found, [1.125, 1.25, 1.375]);
    assert_invalid(random.uniform_into(client(), 0.0..1000.0, &mut out), "too wide for e4m3");
    Ok(())
}
