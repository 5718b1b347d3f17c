//! The first program that a user writes, which must go on compiling as it stands.

use cubecl::prelude::*;

#[cube(launch)]
fn axpy<F: Float>(a: F, x: &[F], y: &mut [F]) {
    if ABSOLUTE_POS >= y.len() {
        return;
    }
    y[ABSOLUTE_POS] += a * x[ABSOLUTE_POS];
}

#[test]
fn main() -> Result<(), cubecl::Error> {
    let client = cubecl::client()?; // the best device, or the one CUBECL_DEVICE names
    let x = client.upload(&[1.0f32, 2.0, 3.0])?; // Buffer<f32>
    let mut y = client.zeros::<f32>(3)?;
    axpy::launch::<f32>(&client, CubeCount::new_1d(1), CubeDim::new_1d(64), 2.0, &x, &mut y)?;
    assert_eq!(client.read(&y)?, [2.0, 4.0, 6.0]);

    let a = TensorHandle::upload(&client, &[1.0f32; 6], &[2, 3])?;
    let b = TensorHandle::from_buffer(x, &[3, 1], &[1, 1])?; // shape, strides
    let c: TensorHandle<f32> = cubecl::matmul::matmul(&client, &a, &b)?;
    assert_eq!(c.read(&client)?, [6.0, 6.0]); // row-major
    Ok(())
}
