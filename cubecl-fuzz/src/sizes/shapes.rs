//! Kernels that repeat one kind of step, each of which is hard for some part of the compiler.

use cubecl::Error;
use cubecl::prelude::*;

/// Launches a kernel of so many steps.
pub type Launch = fn(&Client, usize) -> Result<(), Error>;

pub const SHAPES: [(&str, Launch); 7] = [
    ("Arithmetic", |client, steps| launch(client, Shape::Arithmetic, steps)),
    ("Checked bytes", |client, steps| launch(client, Shape::Bytes, steps)),
    ("Branches", |client, steps| launch(client, Shape::Branches, steps)),
    ("Calls that return early", |client, steps| launch(client, Shape::Calls, steps)),
    ("Loops", |client, steps| launch(client, Shape::Loops, steps)),
    ("One loop's exits", |client, steps| launch(client, Shape::Exits, steps)),
    ("A shift register", |client, steps| launch(client, Shape::Register, steps)),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shape {
    Arithmetic,
    Bytes,
    Branches,
    Calls,
    Loops,
    Exits,
    Register,
}

fn launch(client: &Client, shape: Shape, steps: usize) -> Result<(), Error> {
    let (mut words, mut bytes) = (client.zeros(4)?, client.zeros(4)?);
    let (count, dim) = (CubeCount::new_single(), CubeDim::new_1d(64));
    kernel::launch(client, count, dim, &mut words, &mut bytes, shape, steps)
}

#[cube(launch)]
fn kernel(words: &mut [u32], bytes: &mut [u8], #[comptime] shape: Shape, #[comptime] steps: usize) {
    let mut x = words[ABSOLUTE_POS];
    match shape {
        Shape::Exits => loop {
            #[unroll]
            for step in 0..steps {
                x = words[x as usize];
                if x == step as u32 {
                    return;
                }
            }
        },
        Shape::Register => x = shift_register(bytes, x, steps),
        _ =>
        {
            #[unroll]
            for step in 0..steps {
                x = advance(words, bytes, x, step as u32, shape);
            }
        }
    }
    words[ABSOLUTE_POS] = x;
}

#[cube]
fn advance(
    words: &mut [u32],
    bytes: &mut [u8],
    x: u32,
    step: u32,
    #[comptime] shape: Shape,
) -> u32 {
    match shape {
        Shape::Bytes => bytes[(x + step) as usize] += bytes[(x ^ step) as usize],
        Shape::Branches => {
            let limit = words[1] + step;
            if x < limit {
                words[0] = step;
            }
        }
        Shape::Calls => {
            if x == step {
                return 1;
            }
            for iteration in 0..x {
                if iteration * x == step {
                    return iteration;
                }
            }
        }
        Shape::Loops => {
            for iteration in 0..x {
                words[iteration as usize] += step;
            }
        }
        _ => {}
    }
    (x * x) ^ step
}

/// What is known of the last variable reaches one more in each iteration of the loop.
#[cube]
fn shift_register(bytes: &[u8], iterations: u32, #[comptime] len: usize) -> u32 {
    let mut register = Sequence::<u8>::new();
    #[unroll]
    for _ in 0..len {
        register.push(0u8);
    }
    for iteration in 0..bytes.len() {
        #[unroll]
        for position in 1..len {
            register[position - 1] = register[position];
        }
        register[len - 1] =
            bytes.with_vector_size::<Const<4>>()[iteration + iterations as usize].extract(0);
    }
    register[0] as u32
}
