//! What Rust decides by types that a macro cannot see: the order of `+=`, and what `clone` runs.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::std::{Coords1d, View};

#[cube]
fn bump(i: &mut usize) -> usize {
    *i += 1;
    *i
}

#[cube]
fn digits<T: Numeric>(items: [T; 3]) -> u32 {
    u32::cast_from(items[0]) * 10_000 + u32::cast_from(items[1]) * 100 + u32::cast_from(items[2])
}

#[cube]
fn generic<T: Numeric>(a: T, b: T) -> u32 {
    let (mut items, mut i) = ([a, b, a], 0usize);
    items[bump(&mut i)] += T::cast_from(bump(&mut i) as u32);
    i = 0;
    items[i] *= T::cast_from(bump(&mut i) as u32 + 1);
    i = 1;
    items[bump(&mut i)] += T::cast_from(i as u32);
    digits::<T>(items)
}

#[cube]
fn parameters_take_the_place_first(a: u32, b: u32) -> u32 {
    generic::<u32>(a, b) + generic::<f32>(a as f32, b as f32) * 7
}

#[cube]
fn own_numbers_take_the_value_first(a: u32, b: u32) -> u32 {
    let (mut items, mut untyped, mut i) = ([a, b, a], [0, 0, 0], 0usize);
    items[bump(&mut i)] += bump(&mut i) as u32;
    i = 0;
    items[i] <<= bump(&mut i);
    untyped[i] += {
        i = 2;
        5
    };
    digits::<u32>(items) + digits::<u32>(untyped) * 7
}

#[cube]
fn halves_and_vectors_take_the_place_first(a: u32, b: u32) -> u32 {
    let (mut halves, mut i) = ([f16::cast_from(a); 3], 0usize);
    halves[bump(&mut i)] += f16::cast_from(bump(&mut i) as u32);
    let mut vectors = [Vector::<u32, Const<2>>::new(b); 3];
    i = 0;
    vectors[bump(&mut i)] += bump(&mut i) as u32;
    digits::<f16>(halves) + vectors[1].extract(0) * 7
}

#[cube]
fn leaving<T: Numeric>(a: T, b: u32) -> u32 {
    let (mut items, mut i) = ([a; 3], 0usize);
    for turn in 0..2 {
        items[bump(&mut i)] += if turn == b { continue } else { a };
    }
    digits::<T>(items) + i as u32 * 7
}

#[cube]
fn the_value_may_jump(a: u32, b: u32) -> u32 {
    leaving::<u32>(a, b)
}

#[derive(Clone)]
struct Weights(Vec<u32>);

impl Weights {
    fn into_count(self) -> usize {
        self.0.len()
    }
}

#[cube]
fn either_side_may_move_a_comptime_value(a: u32, b: u32) -> u32 {
    let one = comptime!(Weights(vec![0]));
    let two = comptime!(Weights(vec![0; 2]));
    let mut items = [a, b, a];
    items[one.into_count()] += two.into_count() as u32;
    digits::<u32>(items)
}

agree!(compound_assignments: parameters_take_the_place_first, own_numbers_take_the_value_first,
    halves_and_vectors_take_the_place_first, the_value_may_jump,
    either_side_may_move_a_comptime_value);

#[derive(Clone, CubeType)]
struct Together(u32);

#[derive(Clone)]
/// Another attribute comes between.
#[derive(CubeType)]
struct Before(Together);

#[derive(CubeType)]
#[cfg_attr(test, derive(core::clone::Clone))]
enum After {
    Full(Before),
    Empty,
}

macro_rules! generated {
    ($name:ident) => {
        #[derive(CubeType, Clone)]
        struct $name(u32);
    };
}

generated!(Generated);

#[cube]
fn derived(a: u32, b: u32) -> u32 {
    let first = if a > 3 { After::Full(Before(Together(b))) } else { After::Empty };
    let pair = (first, Generated(a));
    let (copy, generated) = pair.clone();
    generated.0 + pair.1.0 + if let After::Full(inner) = copy { inner.0.0 * 100 } else { 0 }
}

agree!(derived_clones: derived);

/// It says Clone here, and does not derive it.
#[derive(CubeType)]
struct Forked(u32);

impl Clone for Forked {
    fn clone(&self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, CubeType)]
struct Holder<T: CubeType>(T);

#[cube]
fn duplicate<T: CubeType + Clone>(value: &T) -> T {
    value.clone()
}

#[cube(launch)]
fn cloning(x: View<'_, u32, Coords1d>, out: &mut [u32], #[comptime] way: u32) {
    let (own, mut list) = (Forked(x.read(0)), Sequence::new());
    list.push(Forked(1));
    match way {
        0 => out[0] = own.clone().0,
        1 => out[0] = duplicate::<Forked>(&own).0,
        2 => out[0] = Holder(own).clone().0.0,
        3 => out[0] = (own, 1u32).clone().0.0,
        4 => out[0] = Some(own).clone().unwrap().0,
        5 => out[0] = Some(&own).cloned().unwrap().0,
        6 => out[0] = [own].clone()[0].0,
        7 => out[0] = list.clone()[0].0,
        8 => {
            let items = [own];
            for item in items.iter().cloned() {
                out[0] = item.0;
            }
        }
        _ => out[0] = Holder(&own).clone().0.0 + x.clone().read(0),
    }
}

#[test]
fn a_clone_that_is_written_by_hand_is_refused() -> Outcome {
    let (x, mut out) = (client().upload(&[4])?, client().zeros(1)?);
    let mut launch = |way| cloning::launch(client(), ONE_CUBE, ONE_UNIT, &x, &mut out, way);
    for way in 0..9 {
        assert_miswritten(launch(way), "hand-written `Clone` of `Forked`");
    }
    launch(9)?;
    assert_eq!(client().read(&out)?, [8], "a reference and a view clone no `Forked`");
    Ok(())
}
