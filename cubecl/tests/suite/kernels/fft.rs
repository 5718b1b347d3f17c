//! Fourier transforms against their definition, and complex numbers.

use crate::client;
use crate::support::{Outcome, assert_invalid};
use cubecl::prelude::*;
use cubecl::std::{Complex, fft, ifft};
use std::f64::consts::TAU;

pub fn check(client: &Client, len: usize, signals: usize) -> Outcome {
    let mut random = fastrand::Rng::with_seed(len as u64);
    let data = Vec::from_iter(
        (0..len * signals).map(|_| Complex::new(random.f32() - 0.5, random.f32() - 0.5)),
    );
    let spectra = fft(client, &client.upload(&data)?, len)?;
    let (found, back) = (client.read(&spectra)?, client.read(&ifft(client, &spectra, len)?)?);
    let widen = |z: Complex<f32>| Complex::new(f64::from(z.re), z.im.into());
    for at in (0..data.len()).step_by((data.len() / 50) | 1) {
        let terms = data[at - at % len..][..len].iter().zip(0..);
        let angle = |nth: usize| -TAU * (nth * at % len) as f64 / len as f64;
        let term = |(&z, nth)| widen(z) * Complex::new(angle(nth).cos(), angle(nth).sin());
        let expected = terms.map(term).fold(Complex::default(), |sum, z| sum + z);
        let error = (widen(found[at]) - expected).norm_sqr() / len as f64;
        assert!(error < 1e-11, "{at} of {len}: {:?}, not {expected:?}", found[at]);
    }
    let worst = back.iter().zip(&data).map(|(&a, &b)| (a - b).norm_sqr()).fold(0.0, f32::max);
    assert!(worst < 1e-10, "the inverse of {len} is out by {}", worst.sqrt());
    Ok(())
}

#[test]
fn a_transform_is_its_definition() -> Outcome {
    check(client(), 120, 11)?;
    check(client(), 17, 2)
}

#[test]
fn long_and_odd_transforms_take_several_passes() -> Outcome {
    let small = cubecl::cpu::open_with(cubecl::cpu::Options::new().max_shared_bytes(4 << 10))?;
    [(1, 3), (8, 70), (143, 1), (512, 2), (2 * 27 * 25 * 7, 1), (1031, 1)]
        .into_iter()
        .try_for_each(|(len, signals)| check(&small, len, signals))
}

#[test]
fn lengths_that_do_not_fit_are_refused() -> Outcome {
    let six = client().zeros::<Complex<f32>>(6)?;
    assert_invalid(fft(client(), &six, 4), "of length 4 does not divide 6 numbers");
    assert_invalid(fft(client(), &six, 0), "not of 0");
    assert_invalid(fft(client(), &client().zeros::<Complex<f16>>(2)?, 2), "not f16");
    Ok(())
}

/// A bit for each identity that fails.
#[cube]
fn identities(a: u32, b: u32) -> u32 {
    let (z, w) = (Complex::new(a as f32 - 3.5, b as f32 - 2.0), Complex::new(1e30, -2e30));
    let mut sum = z;
    sum += -z.conj();
    sum *= 0.5;
    let (small, one) = (z / 8.0, Complex::new(1.0, 0.0));
    let pairs = [
        (z * w / w, z),
        (z.sqrt() * z.sqrt(), z),
        (z.ln().exp(), z),
        (sum + z.re, z),
        (z.powi(-3) * z * z * z, one),
        (z.powf(0.5), z.sqrt()),
        (
            small.cos() + small.sin() * Complex::new(0.0, 1.0),
            (small * Complex::new(0.0, 1.0)).exp(),
        ),
    ];
    pairs.iter().fold(0, |bits, &(x, y)| bits * 2 + ((x - y).norm() > 1e-4) as u32)
}

agree!(complex_numbers_agree_with_the_host: identities);

#[test]
fn complex_numbers_keep_their_identities() {
    assert!((0..64).all(|nth| identities(nth / 8, nth % 8) == 0));
}
