//! Kernels as a user first writes them: checked, and indexed by `usize`.

use cubecl::Error;
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug)]
pub enum Plain {
    Axpy,
    Stencil,
    Matvec,
    Laplacian,
    Drift,
    Lookup,
}

#[cube(launch)]
fn axpy<F: Float>(a: f32, x: &[F], y: &mut [F]) {
    if ABSOLUTE_POS < y.len() {
        y[ABSOLUTE_POS] += F::cast_from(a) * x[ABSOLUTE_POS];
    }
}

#[cube(launch)]
fn stencil<F: Float>(x: &[F], y: &mut [F], height: usize, width: usize) {
    let (row, column) = (ABSOLUTE_POS / width, ABSOLUTE_POS % width);
    if row > 0 && row < height - 1 && column > 0 && column < width - 1 {
        let (above, below) = (x[(row - 1) * width + column], x[(row + 1) * width + column]);
        let at = row * width + column;
        y[at] = (above + below + x[at - 1] + x[at + 1]) * F::new(0.25);
    }
}

#[cube(launch)]
fn matvec<F: Float>(matrix: &[F], x: &[F], y: &mut [F]) {
    if ABSOLUTE_POS < y.len() {
        let mut sum = F::new(0.0);
        for i in 0..x.len() {
            sum += matrix[i * y.len() + ABSOLUTE_POS] * x[i];
        }
        y[ABSOLUTE_POS] = sum;
    }
}

/// A stencil of seven points, in which a unit walks along z.
#[cube(launch)]
fn laplacian<F: Float>(x: &[F], y: &mut [F], width: usize, height: usize, depth: usize) {
    let (i, j) = (ABSOLUTE_POS_X as usize, ABSOLUTE_POS_Y as usize);
    if i == 0 || j == 0 || i >= width - 1 || j >= height - 1 {
        return;
    }
    let at = |i: usize, j: usize, k: usize| (k * height + j) * width + i;
    for k in 1..depth - 1 {
        let level =
            x[at(i - 1, j, k)] + x[at(i + 1, j, k)] + x[at(i, j - 1, k)] + x[at(i, j + 1, k)];
        y[at(i, j, k)] =
            level + x[at(i, j, k - 1)] + x[at(i, j, k + 1)] - F::new(6.0) * x[at(i, j, k)];
    }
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
fn drift(particles: &mut [Particle], step: f32) {
    let particle = &mut particles[ABSOLUTE_POS];
    for axis in 0..3 {
        particle.position[axis] += step * particle.velocity[axis];
    }
}

const SQUARES: [u32; 256] = {
    let (mut squares, mut at) = ([0; 256], 0);
    while at < squares.len() {
        squares[at] = (at * at) as u32;
        at += 1;
    }
    squares
};

#[cube(launch)]
fn lookup<F: Float>(x: &[F], y: &mut [F]) {
    y[ABSOLUTE_POS] = F::cast_from(SQUARES[usize::cast_from(x[ABSOLUTE_POS]) % 256]);
}

impl Plain {
    /// Launches the kernel over a matrix of this shape, or for a Laplacian over `rows` of them.
    pub fn launch<F: Element + Float>(
        self,
        client: &Client,
        [rows, columns]: [usize; 2],
    ) -> Result<(), Error> {
        // SAFETY: no kernel runs, and nothing is read.
        let buffer = |len| unsafe { client.uninit::<F>(len) };
        let (len, dim) = (rows * columns, CubeDim::new_1d(256));
        let (x, count) = (buffer(len)?, CubeCount::covering(len, dim));
        match self {
            Self::Axpy => axpy::launch::<F>(client, count, dim, 2.0, &x, &mut buffer(len)?),
            Self::Stencil => {
                stencil::launch::<F>(client, count, dim, &x, &mut buffer(len)?, rows, columns)
            }
            Self::Laplacian => {
                let count =
                    CubeCount::new_2d(columns.div_ceil(16) as u32, rows.div_ceil(16) as u32);
                let (dim, x, mut y) =
                    (CubeDim::new_2d(16, 16), buffer(len * rows)?, buffer(len * rows)?);
                laplacian::launch::<F>(client, count, dim, &x, &mut y, columns, rows, rows)
            }
            Self::Drift => drift::launch(client, count, dim, &mut client.zeros(len)?, 0.5),
            Self::Lookup => lookup::launch::<F>(client, count, dim, &x, &mut buffer(len)?),
            Self::Matvec => {
                let (count, mut y) = (CubeCount::covering(rows, dim), buffer(rows)?);
                matvec::launch::<F>(client, count, dim, &x, &buffer(columns)?, &mut y)
            }
        }
    }
}
