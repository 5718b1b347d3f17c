//! Structs and arrays as the items of buffers, arrays and shared memory.

use crate::support::*;
use crate::{client, own_client};
use cubecl::prelude::*;
use cubecl::{Error, Storable};
use std::fmt::Debug;

/// Its parts have one type, so its memory does too.
#[derive(Clone, Copy, Debug, Default, PartialEq, CubeType)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    mass: f32,
}

/// It has padding after `flags`, `id` and `tags`.
#[derive(Clone, Copy, Debug, PartialEq, CubeType)]
#[repr(C, align(16))]
struct Body {
    flags: u8,
    weight: f16,
    id: i16,
    particle: Particle,
    tags: [[u8; 3]; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, CubeType, CubeLaunch)]
#[repr(C)]
struct Wide {
    small: u8,
    large: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, CubeType)]
#[repr(C)]
struct Sample<T: Numeric>(u32, T);

#[cube]
trait Step: CubeType + Copy {
    fn step(&mut self, other: &Self, n: u32);
}

#[cube]
impl Step for Particle {
    fn step(&mut self, other: &Self, n: u32) {
        self.position[n as usize % 3] += other.mass;
        self.mass = other.position.iter().sum();
    }
}

#[cube]
impl Step for Body {
    fn step(&mut self, other: &Self, n: u32) {
        let old = *self;
        *self = Body { id: -old.id, ..*other };
        self.particle.step(&old.particle, n);
        self.weight += old.weight;
        self.tags[n as usize % 2][1..].fill(old.flags);
    }
}

#[cube]
impl Step for Wide {
    fn step(&mut self, other: &Self, n: u32) {
        self.large = other.large.rotate_left(n * 9) + self.small as u64;
    }
}

#[cube]
impl<T: Numeric> Step for Sample<T> {
    fn step(&mut self, other: &Self, n: u32) {
        *self = Sample(other.0 + n, self.1 * other.1);
    }
}

#[cube]
impl Step for [u16; 3] {
    fn step(&mut self, other: &Self, n: u32) {
        self[n as usize % 3] = other[2] + self[0];
    }
}

/// Steps each item by its mirror image among the others, through shared memory.
macro_rules! stepped {
    ($test:ident: $ty:ty, $item:expr) => {
        #[test]
        fn $test() -> Outcome {
            #[cube(launch)]
            fn kernel(items: &mut [$ty], others: &[$ty]) {
                let mut shared = Shared::<[$ty]>::new_slice(5);
                shared[ABSOLUTE_POS] = others[ABSOLUTE_POS];
                sync_cube();
                items[ABSOLUTE_POS].step(&shared[items.len() - 1 - ABSOLUTE_POS], UNIT_POS);
            }

            check_steps($item, |items, others| {
                let (items, others) = (items.slice_mut(1..6)?, others.slice(2..)?);
                kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(5), items, others)
            })
        }
    };
}

fn check_steps<T: Step + Storable + PartialEq + Debug>(
    item: fn(u8) -> T,
    launch: fn(&mut Buffer<T>, &Buffer<T>) -> Outcome,
) -> Outcome {
    let [mut items, others] = [1..8, 20..27].map(|seeds| Vec::from_iter(seeds.map(item)));
    let mut buffer = client().upload(&items)?;
    launch(&mut buffer, &client().upload(&others)?)?;
    (0..5).for_each(|n| items[1 + n].step(&others[6 - n], n as u32));
    assert_eq!(client().read(&buffer)?, items);
    Ok(())
}

fn particle(n: u8) -> Particle {
    Particle { position: [1.5, -2.0, 0.25].map(|x| x * f32::from(n)), mass: n.into() }
}

stepped!(of_one_type: Particle, particle);
stepped!(of_many_types: Body, |n| Body {
    flags: n,
    weight: n.into(),
    id: i16::from(n) * 300,
    particle: particle(n),
    tags: [[n, 1, 2], [3, 4, n + 9]],
});
stepped!(with_64_bits: Wide, |n| Wide { small: n, large: u64::MAX / u64::from(n) });
stepped!(generic: Sample<f32>, |n| Sample(n.into(), f32::from(n) / 4.0));
stepped!(of_arrays: [u16; 3], |n| [n.into(), 1000, u16::from(n) << 8]);

#[test]
fn a_launch_is_generic_over_items() -> Outcome {
    #[cube(launch)]
    fn reverse<T: BufferItem + Copy + 'static>(from: &[T], to: &mut [T]) {
        to[ABSOLUTE_POS] = from[from.len() - 1 - ABSOLUTE_POS];
    }
    fn reversed<T: BufferItem<Stored = T> + Storable + Copy>(items: &[T]) -> Result<Vec<T>, Error> {
        let (from, mut to) = (client().upload(items)?, client().zeros(3)?);
        let (from, part) = (from.slice(1..)?, to.slice_mut(..2)?);
        assert_eq!((from.len(), part.len(), from.is_empty() || part.is_empty()), (2, 2, false));
        reverse::launch::<T>(client(), ONE_CUBE, CubeDim::new_1d(2), from, part)?;
        client().read(to.slice(..2)?)
    }
    assert_eq!(reversed(&[1u32, 2, 3])?, [3, 2]);
    assert_eq!(reversed(&[1, 2, 3].map(particle))?, [3, 2].map(particle));
    Ok(())
}

#[derive(Clone, Copy, CubeType)]
struct Cursor {
    at: usize,
    live: bool,
    lanes: Vector<u8, Const<2>>,
}

#[cube]
fn in_a_unit(a: u32, b: u32) -> u32 {
    let (mut grid, mut pairs) = ([[0; 3]; 4], [(a, -1.0f32); 2]);
    let mut cursors = [Cursor { at: 1, live: false, lanes: Vector::new(7) }; 3];
    let mut particles = Array::<Particle>::new(2);
    grid[a as usize % 4][b as usize % 3] = a + 1;
    grid[b as usize % 4] = grid[a as usize % 4];
    grid[1][2] += 100;
    pairs[b as usize % 2].1 *= b as f32;
    cursors[a as usize % 3] = Cursor { at: b as usize, live: b > 2, lanes: Vector::new(a as u8) };
    particles[a as usize % 2].position[1] = 3.0;
    let mut record = particles.get(b as usize).map_or(9, |found| found.position[1] as u32);
    for row in grid {
        note(&mut record, row.iter().sum());
    }
    for Cursor { at, live, lanes } in cursors.iter().copied() {
        note(&mut record, at as u32 + live as u32 * 10 + lanes.extract(1) as u32 * 20);
    }
    record + pairs[0].0 + (-pairs[1].1) as u32
}

agree!(arrays_of_records: in_a_unit);

#[cube(launch)]
fn by_value(wide: Wide, out: &mut [u64]) {
    (out[0], out[1]) = (wide.small.into(), wide.large);
}

#[test]
fn a_struct_of_values_is_its_own_argument() -> Outcome {
    let (wide, mut out) = (Wide { small: 200, large: 0x0123_4567_89AB_CDEF }, client().zeros(2)?);
    by_value::launch(client(), ONE_CUBE, ONE_UNIT, wide, &mut out)?;
    assert_eq!(client().read(&out)?, [200, wide.large]);
    Ok(())
}

#[cube(launch)]
fn strays(particles: &mut [Particle], item: usize, axis: usize) {
    if axis == 0 {
        particles[item].position = [9.0; 3];
    } else {
        particles[item].position[axis] = 9.0;
    }
}

#[test]
fn an_index_out_of_range_touches_no_neighbour() -> Outcome {
    let (client, particles) = (own_client(), [1, 2, 3].map(particle));
    let mut buffer = client.upload(&particles)?;
    for (item, axis) in [(2, 0), (2, 1), (0, 3)] {
        strays::launch(&client, ONE_CUBE, ONE_UNIT, buffer.slice_mut(..2)?, item, axis)?;
        assert!(matches!(client.sync(), Err(Error::Fault { .. })));
        assert_eq!(client.read(&buffer)?, particles);
    }
    Ok(())
}

#[cube(launch)]
fn beyond_a_record(particles: &[Particle], out: &mut [f32], #[comptime] regroups: bool) {
    if regroups {
        out[0] = particles[0].position.with_vector_size::<Const<2>>()[0].extract(0);
    } else {
        out[0] = *[&particles[0].mass][0];
    }
}

#[test]
fn what_memory_cannot_hold_is_refused() -> Outcome {
    let (particles, mut out) = (client().zeros(1)?, client().zeros(1)?);
    let mut launch = |regroups| {
        beyond_a_record::launch(client(), ONE_CUBE, ONE_UNIT, &particles, &mut out, regroups)
    };
    assert_miswritten(launch(true), "a part of a struct or of a nested array");
    assert_miswritten(launch(false), "an array cannot hold a `&f32`");
    Ok(())
}

/// `kind` has its word to itself, and `low`, `high` and `count` share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, CubeType)]
#[repr(C)]
struct Cell {
    total: u64,
    low: u8,
    high: i8,
    count: u16,
    kind: u8,
    pair: [f32; 2],
    marks: [u8; 4],
}

/// Each `way` moves its memory in another type: words, words again, halves and bytes.
#[cube]
fn revise(cells: &mut [Cell], at: usize, #[comptime] way: u32) {
    let other = (cells[at].kind as usize % 2) * 2 + at % 2;
    if way == 0 {
        let old = cells[at];
        cells[at] = cells[other];
        cells[other] = Cell { total: old.total << 9, high: -old.high, ..old };
    } else if way == 1 {
        cells[at].pair[0] += cells[at].marks[other] as f32;
        cells[other].pair[0] *= 2.0;
        cells[at].pair[1] = cells[at].pair[0] + cells[at].high as f32;
        cells[at].kind = cells[at].low;
        cells[at].kind += cells[at].count as u8;
    } else if way == 2 {
        cells[at].count += (cells[at].total >> 28) as u16 + cells[at].marks[3] as u16;
    } else {
        cells[at].marks[other] = cells[at].pair[1] as u8;
        cells[at].high += cells[at].marks[2] as i8;
        let cell = &mut cells[at];
        let byte = if other > 1 { &mut cell.low } else { &mut cell.kind };
        *byte += 1;
        // Padding follows only the first of these.
        *(if other > 1 { &mut cell.kind } else { &mut cell.low }) += 2;
    }
}

#[cube(launch)]
fn revise_both(cells: &mut [Cell], #[comptime] way: u32) {
    for at in 0..cells.len() / 2 {
        revise(cells, at, way);
    }
}

#[test]
fn widened_accesses_keep_their_order_and_their_neighbours() -> Outcome {
    let cell = |at: u8| Cell {
        total: 0x0012_3456_789a_bcde + u64::from(at),
        low: 10 + at,
        high: -20 - at as i8,
        count: 0x1234 + u16::from(at),
        kind: at,
        pair: [1.5, 2.0 + f32::from(at)],
        marks: [at, 3, 5, 7],
    };
    for way in 0..4 {
        let mut expected = [0, 1, 2, 3].map(cell);
        let mut cells = client().upload(&expected)?;
        revise_both::launch(client(), ONE_CUBE, ONE_UNIT, &mut cells, way)?;
        (0..2).for_each(|at| revise(&mut expected, at, way));
        assert_eq!(client().read(&cells)?, expected, "way {way}");
    }
    Ok(())
}
