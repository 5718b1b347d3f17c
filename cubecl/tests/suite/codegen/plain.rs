//! The accesses and approximations of kernels as a user first writes them.

use super::Dumped;
use crate::support::*;
use cubecl::prelude::*;

#[derive(Clone, Copy, CubeType)]
#[repr(C, align(16))]
struct Body {
    position: [f32; 3],
    mass: f32,
}

#[derive(Clone, Copy, CubeType)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    velocity: [f32; 3],
    id: u32,
    kind: u8,
}

#[cube(launch)]
fn copy<T: BufferItem + Copy + 'static>(from: &[T], to: &mut [T]) {
    to[ABSOLUTE_POS] = from[ABSOLUTE_POS];
}

#[cube(launch)]
fn drift(particles: &mut [Particle], step: f32) {
    let particle = &mut particles[ABSOLUTE_POS];
    for axis in 0..3 {
        particle.position[axis] += step * particle.velocity[axis];
    }
}

#[cube(launch, fast_math)]
fn inverse_root(x: &mut [f32]) {
    x[ABSOLUTE_POS] = x[ABSOLUTE_POS].sqrt().recip();
}

/// The instructions that start with `prefixes`, but for those that report a fault.
fn found(work: fn(&Client) -> Outcome, prefixes: &[&str]) -> Result<Vec<String>, cubecl::Error> {
    let sass = Dumped::exported(90, work)?;
    let is_wanted =
        |word: &&str| prefixes.iter().any(|one| word.starts_with(one)) && !word.contains("STRONG");
    let mut words = Vec::from_iter(
        sass.split_whitespace().filter(is_wanted).map(|word| word.replace(".CONSTANT", "")),
    );
    words.sort();
    Ok(words)
}

pub fn assert_widest_accesses() -> Outcome {
    let accesses = |work| found(work, &["LDG", "STG"]);
    let bodies =
        accesses(|c| copy::launch::<Body>(c, ONE_CUBE, ONE_UNIT, &c.zeros(1)?, &mut c.zeros(1)?))?;
    assert_eq!(bodies, ["LDG.E.128", "STG.E.128"]);
    let particles = accesses(|c| {
        copy::launch::<Particle>(c, ONE_CUBE, ONE_UNIT, &c.zeros(1)?, &mut c.zeros(1)?)
    })?;
    assert_eq!(particles, [["LDG.E.128"; 2], ["STG.E.128"; 2]].concat());
    let drifted = accesses(|c| drift::launch(c, ONE_CUBE, ONE_UNIT, &mut c.zeros(1)?, 0.5))?;
    assert_eq!(drifted, [&["LDG.E"; 6][..], &["STG.E"; 3]].concat());
    Ok(())
}

pub fn assert_one_inverse_root() -> Outcome {
    let work = |c: &Client| inverse_root::launch(c, ONE_CUBE, ONE_UNIT, &mut c.zeros(1)?);
    assert_eq!(found(work, &["MUFU"])?, ["MUFU.RSQ"]);
    Ok(())
}
