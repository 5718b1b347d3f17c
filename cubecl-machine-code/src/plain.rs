//! Kernels as a user first writes them: checked, and indexed by `usize`.

use cubecl::Error;
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug)]
pub enum Plain {
    Axpy,
    Stencil,
    Matvec,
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

impl Plain {
    /// Launches the kernel over a matrix of this shape.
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
            Self::Matvec => {
                let (count, mut y) = (CubeCount::covering(rows, dim), buffer(rows)?);
                matvec::launch::<F>(client, count, dim, &x, &buffer(columns)?, &mut y)
            }
        }
    }
}
