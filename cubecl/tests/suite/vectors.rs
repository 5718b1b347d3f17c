//! Vectors of every width, chosen at launch.

use crate::client;
use crate::support::*;
use cubecl::DeviceKind;
use cubecl::prelude::*;

/// Lane by lane this is [`blend_one`], and then the lanes move along by one.
#[cube(launch)]
fn blend<T: Numeric, N: Size>(x: &[Vector<T, N>], y: &mut [Vector<T, N>], scale: T) {
    let mut staged = Shared::<[Vector<T, N>]>::new_slice(3);
    let (a, b) = (x[ABSOLUTE_POS], y[ABSOLUTE_POS]);
    let mut mixed = select_many(a.less_than(b), a * scale + b, a.max(Vector::new(scale)) - b);
    mixed += Vector::cast_from(a.greater_equal(b) & b.not_equal(Vector::new(scale)));
    staged[ABSOLUTE_POS] = mixed;
    sync_cube();
    for lane in 0..a.vector_size() {
        mixed.insert((lane + 1) % N::value(), staged[ABSOLUTE_POS].extract(lane));
    }
    y[ABSOLUTE_POS] = mixed;
}

fn blend_one(a: i64, b: i64, scale: i64) -> i64 {
    let mixed = if a < b { a * scale + b } else { a.max(scale) - b };
    mixed + i64::from(a >= b && b != scale)
}

/// Works on the middle of each buffer, whose ends must not change.
fn check<T: Numeric + Element>(widths: &[usize]) -> Outcome {
    for &width in widths {
        let series = |step| Vec::from_iter((0..5 * width as i64).map(|i| (i * step + 2) % 11));
        let typed = |items: &[i64]| Vec::from_iter(items.iter().copied().map(T::from_int));
        let (x, y, middle) = (series(3), series(7), width..4 * width);
        let mut expected = y.clone();
        for i in middle.clone() {
            expected[i / width * width + (i + 1) % width] = blend_one(x[i], y[i], 3);
        }
        let (x, mut y) = (client().upload(&typed(&x))?, client().upload(&typed(&y))?);
        let (from, to) = (x.slice(middle.clone())?, y.slice_mut(middle)?);
        let (dim, scale) = (CubeDim::new_1d(3), T::from_int(3));
        let able = T::ELEM != f64::ELEM || has_f64_bits();
        if ran(blend::launch(client(), ONE_CUBE, dim, width, from, to, scale), able, "64`") {
            assert_eq!(client().read(&y)?, typed(&expected), "{width} lanes of {}", T::ELEM);
        }
    }
    Ok(())
}

#[test]
fn of_every_type_and_width() -> Outcome {
    // Other devices compile too slowly for more than each way of splitting a vector, unless asked.
    let every = Vec::from_iter(1..=16);
    let is_thorough = client().info().kind == DeviceKind::Cpu || samples(0) > 0;
    let or_every = |few: &[usize]| if is_thorough { every.clone() } else { few.to_vec() };
    check::<f32>(&or_every(&[1, 2, 3, 4, 6, 7, 8, 16]))?;
    check::<i32>(&or_every(&[]))?;
    check::<u32>(&or_every(&[]))?;
    check::<i8>(&or_every(&[]))?;
    check::<u8>(&or_every(&[1, 3, 16]))?;
    check::<i16>(&or_every(&[6]))?;
    check::<u16>(&or_every(&[]))?;
    check::<f16>(&or_every(&[2, 5, 8]))?;
    check::<bf16>(&or_every(&[4]))?;
    check::<i64>(&or_every(&[2, 4]))?;
    check::<u64>(&or_every(&[]))?;
    check::<f64>(&or_every(&[3]))
}

type Four = Vector<u32, Const<4>>;

#[cube]
fn four(a: u32, b: u32) -> Four {
    let mut vector = Four::new(a);
    vector.insert(1, b);
    vector.insert(b as usize % 4, a + 3);
    vector
}

#[cube]
fn digest(vector: Four) -> u32 {
    let mut record = 0;
    #[unroll]
    for lane in 0..4 {
        note(&mut record, vector.extract(lane));
    }
    record
}

#[cube]
fn operators(a: u32, b: u32) -> u32 {
    let (x, mut y) = (four(a, b), four(b, a) + 1);
    y <<= x;
    y ^= !x >> 3;
    let floats = (-Vector::<f32, Const<4>>::cast_from(x) * 1.5).abs().floor();
    digest(y / (x + 1) % 1000 + y.count_ones() + Four::cast_from(floats))
}

#[cube]
fn masks(a: u32, b: u32) -> u32 {
    let (x, y) = (four(a, b), four(b, a));
    let (p, q) = (x.greater_than(y), x.less_equal(Four::new(4)));
    let whole = (x == y) as u32 + 2 * (x != Four::new(a)) as u32;
    digest(
        Four::cast_from(p & q) + Four::cast_from(p | !q) * 2 + Four::cast_from(p ^ x.equal(y)) * 4,
    ) + whole
}

agree!(lane_by_lane: operators, masks);

/// The last plane is not full, and no plane's items are consecutive.
#[test]
fn wide_items_may_lie_apart() -> Outcome {
    #[cube(launch)]
    fn kernel<N: Size>(x: &[Vector<u32, N>], y: &mut [Vector<u32, N>]) {
        let mut item = x[ABSOLUTE_POS * 7 % x.len()];
        item[1] += 1000 * item[N::value() - 1];
        y[2 * ABSOLUTE_POS] = item;
    }
    for width in [4, 8] {
        let (x, mut y) = (counting(19 * width as u32)?, client().zeros(38 * width)?);
        kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(19), width, &x, &mut y)?;
        for (unit, found) in client().read(&y)?.chunks(2 * width).enumerate() {
            let mut item = Vec::from_iter(((unit * 7 % 19 * width) as u32..).take(width));
            item[1] += 1000 * item[width - 1];
            assert_eq!(found, [item, vec![0; width]].concat(), "unit {unit} of width {width}");
        }
    }
    Ok(())
}

#[test]
fn one_memory_at_several_widths() -> Outcome {
    #[cube(launch)]
    fn kernel<N: Size, M: Size>(x: &[Vector<u16, N>], y: &mut [u16]) {
        let mut local = Array::<Vector<u16, M>>::new(3);
        for i in 0..12 {
            local.as_scalars_mut()[i] = x.as_scalars()[i] * 2;
        }
        let (from, to) = (x.with_vector_size::<M>(), y[4..].with_vector_size_mut::<M>());
        for i in 0..to.len() {
            to[i] = from[i] + local[i];
        }
        let second = to[0].extract(1);
        y.with_vector_size_mut::<Const<2>>()[0].insert(0, second);
    }
    let (x, mut y) = (client().upload(&Vec::from_iter(0..12))?, client().zeros(14)?);
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, 3, 4, &x, &mut y)?;
    assert_eq!(client().read(&y)?, [3, 0, 0, 0, 0, 3, 6, 9, 12, 15, 18, 21, 0, 0]);
    Ok(())
}
