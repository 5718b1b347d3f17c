//! Matrix products on tensor cores.

use crate::support::*;
use crate::{client, own_client};
use cubecl::cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;
use cubecl::{Elem, Error, MatrixShape};

/// Where an element is in a matrix whose lines are padded by 16, and the stride.
#[cube]
fn place(at: usize, rows: usize, columns: usize, #[comptime] layout: MatrixLayout) -> (usize, u32) {
    let (row, column) = (at / columns, at % columns);
    match layout {
        MatrixLayout::RowMajor => (row * (columns + 16) + column, columns as u32 + 16),
        _ => (column * (rows + 16) + row, rows as u32 + 16),
    }
}

#[cube]
fn staged<T: Numeric>(
    source: &[i32],
    #[comptime] rows: usize,
    #[comptime] columns: usize,
    #[comptime] layout: MatrixLayout,
) -> (Shared<[T]>, u32) {
    let mut memory = Shared::<[T]>::new_slice(rows * columns + 16 * rows.max(columns));
    for at in (UNIT_POS as usize..rows * columns).step_by(CUBE_DIM as usize) {
        memory[place(at, rows, columns, layout).0] = T::cast_from(source[at]);
    }
    sync_cube();
    (memory, place(0, rows, columns, layout).1)
}

/// `a · b + c` once in each layout, through shared memory.
#[cube(launch)]
fn product<I: Numeric, C: Numeric>(
    (a, b, c): (&[i32], &[i32], &[i32]),
    out: &mut [i32],
    #[comptime] shape: [usize; 3],
    #[define(I)] _input: Elem,
    #[define(C)] _sum: Elem,
) {
    let [m, n, k] = shape;
    for (turn, layout) in comptime!([(0, MatrixLayout::RowMajor), (1, MatrixLayout::ColMajor)]) {
        let ((a, a_stride), (b, b_stride)) =
            (staged::<I>(a, m, k, layout), staged::<I>(b, k, n, layout));
        let (mut c, stride) = staged::<C>(c, m, n, layout);
        let a = Matrix::<I>::from_slice(MatrixIdent::A, m, n, k, layout, &a, a_stride);
        let right = Matrix::<I>::from_value(MatrixIdent::B, m, n, k, layout, I::from_int(0));
        cmma::load(&right, &b, b_stride);
        let sum = accumulator::<C>(shape);
        let result = accumulator::<C>(shape);
        cmma::load_with_layout(&sum, &c, stride, layout);
        cmma::execute(&a, &right, &sum, &result);
        sync_cube();
        cmma::store(&mut c, &result, stride, layout);
        sync_cube();
        for at in (UNIT_POS as usize..m * n).step_by(CUBE_DIM as usize) {
            out[turn * m * n + at] = i32::cast_from(c[place(at, m, n, layout).0]);
        }
    }
}

#[cube]
fn accumulator<C: Numeric>(#[comptime] shape: [usize; 3]) -> Matrix<C> {
    let [m, n, k] = shape;
    Matrix::from_value(MatrixIdent::Accumulator, m, n, k, MatrixLayout::Undefined, C::from_int(0))
}

/// A matrix whose units set each element from its position.
#[cube]
fn numbered<T: Numeric>(
    #[comptime] ident: MatrixIdent,
    #[comptime] [m, n, k]: [usize; 3],
    step: u32,
) -> Matrix<T> {
    let mut matrix = Matrix::from_value(ident, m, n, k, MatrixLayout::Undefined, T::from_int(0));
    for index in 0..matrix.len() {
        let (row, column) = matrix.position(index);
        matrix.set(index, T::cast_from((row * step + column) % 3));
    }
    matrix
}

/// Writes `a · b + c`, and then `c`, which a clone has kept and a swap has brought back.
#[cube(launch)]
fn by_elements<I: Numeric, C: Numeric>(
    out: &mut [i32],
    stray: u32,
    #[comptime] shape: [usize; 3],
    #[define(I)] _input: Elem,
    #[define(C)] _accumulator: Elem,
) {
    let (a, b) = (numbered::<I>(MatrixIdent::A, shape, 2), numbered::<I>(MatrixIdent::B, shape, 5));
    let mut c = numbered::<C>(MatrixIdent::Accumulator, shape, 1);
    let mut kept = c.clone();
    cmma::execute(&a, &b, &c, &c);
    for half in 0..2 {
        for index in 0..c.len() {
            let (row, column) = c.position(index);
            let at = (half * shape[0] + row as usize) * shape[1] + column as usize;
            out[at] = i32::cast_from(c.get(index + stray));
        }
        std::mem::swap(&mut c, &mut kept);
    }
}

#[test]
fn units_get_and_set_their_own_elements() -> Outcome {
    let client = own_client();
    if client.capabilities().matrices.is_empty() {
        return skip("tensor cores");
    }
    for client in with_opaque_matrices(&client)?.iter().chain([&client]) {
        for &MatrixShape { input, accumulator, shape, .. } in &client.capabilities().matrices {
            let shape @ [m, n, k] = shape.map(|len| len as usize);
            let numbered = |rows: usize, columns: usize, step: usize| {
                Vec::from_iter(
                    (0..rows * columns).map(|at| ((at / columns * step + at % columns) % 3) as i32),
                )
            };
            let (product, c) =
                (multiply(&numbered(m, k, 2), &numbered(k, n, 5), shape), numbered(m, n, 1));
            let expected =
                Vec::from_iter(product.iter().zip(&c).map(|(ab, c)| ab + c).chain(c.clone()));
            let mut out = client.zeros(2 * m * n)?;
            let mut run = |stray| {
                by_elements::launch(
                    client,
                    ONE_CUBE,
                    one_plane(client),
                    &mut out,
                    stray,
                    shape,
                    input,
                    accumulator,
                )?;
                client.read(&out)
            };
            assert_eq!(run(0)?, expected, "{shape:?} of {input} to {accumulator}");
            let error = run(1).expect_err("the last index is one too many").to_string();
            assert!(error.contains("holds no such element"), "{error}");
        }
    }
    Ok(())
}

/// Takes each row's greatest from a numbered accumulator, and multiplies that by itself, in both roles.
#[cube(launch)]
fn squared_in_place(out: &mut [f32], #[comptime] shape: [usize; 3], #[comptime] subtracts: bool) {
    let mut x = accumulator::<f32>(shape);
    for index in 0..x.len() {
        let (row, column) = x.position(index);
        x.set(index, ((row * 3 + column * column) % 7 + row) as f32);
    }
    let greatest = cmma::reduce_rows(&x, |a, b| if subtracts { a - b } else { a.max(b) });
    for index in 0..x.len() {
        x.set(index, x.get(index) - greatest.get(index));
    }
    let a = cmma::to_operand::<f32, f16>(&x, MatrixIdent::A);
    let b = cmma::to_operand::<f32, f16>(&x, MatrixIdent::B);
    let total = cmma::reduce_rows(&x, |a, b| b + a);
    cmma::execute(&a, &b, &total, &total);
    cmma::store(out, &total, shape[1] as u32, MatrixLayout::RowMajor);
}

#[test]
fn accumulators_are_reduced_and_become_operands_in_place() -> Outcome {
    let (able, shape @ [side, ..]) = half_shape(client());
    let run = |client: &Client, subtracts| {
        let (dim, mut out) = (one_plane(client), client.zeros(side * side)?);
        squared_in_place::launch(client, ONE_CUBE, dim, &mut out, shape, subtracts)?;
        client.read(&out)
    };
    let device = client().capabilities();
    if !(able && device.matrix_reductions && device.matrix_conversions && shape == [side; 3]) {
        return skip("square matrices with reductions and conversions");
    }
    let rows = (0..side).flat_map(|row| {
        let cells = (0..side).map(move |column| ((row * 3 + column * column) % 7) as i32);
        let greatest = cells.clone().max().unwrap_or(0);
        cells.map(move |cell| cell - greatest)
    });
    let x = Vec::from_iter(rows);
    let total = |at: usize| x[at / side * side..][..side].iter().sum::<i32>();
    let expected = multiply(&x, &x, shape).into_iter().enumerate();
    let expected = Vec::from_iter(expected.map(|(at, sum)| (sum + total(at)) as f32));
    assert_eq!(run(client(), false)?, expected);
    assert_miswritten(run(client(), true), "`min` or `max` alone");
    for lost in ["matrix-conversions", "matrix-reductions"] {
        assert_unsupported(run(&client().without(lost)?, false), &lost.replace('-', "_"));
    }
    Ok(())
}

fn one_plane(client: &Client) -> CubeDim {
    CubeDim::new_1d(client.capabilities().planes.map_or(32, |widths| widths.max))
}

/// Small numbers, whose sums are exact in every type.
fn series(len: usize, step: i32, lowest: i32) -> Vec<i32> {
    (0..len as i32).map(|i| (i * step + i / 7) % 5 + lowest).collect()
}

fn multiply(a: &[i32], b: &[i32], [m, n, k]: [usize; 3]) -> Vec<i32> {
    (0..m * n).map(|at| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum()).collect()
}

fn check(client: &Client, MatrixShape { input, accumulator, shape, .. }: MatrixShape) -> Outcome {
    let shape @ [m, n, k] = shape.map(|len| len as usize);
    let lowest = if input.is_float() || input.is_signed() { -2 } else { 126 };
    let (a, b, c) = (series(m * k, 3, lowest), series(k * n, 2, lowest), series(m * n, 1, 0));
    let operands = (&client.upload(&a)?, &client.upload(&b)?, &client.upload(&c)?);
    let (mut out, dim) = (client.zeros(2 * m * n)?, one_plane(client));
    product::launch(client, ONE_CUBE, dim, operands, &mut out, shape, input, accumulator)?;
    let sums = Vec::from_iter(multiply(&a, &b, shape).into_iter().zip(c).map(|(x, y)| x + y));
    assert_eq!(client.read(&out)?, sums.repeat(2), "{shape:?} {input} to {accumulator}");
    Ok(())
}

#[test]
fn every_shape_of_the_device() -> Outcome {
    let shapes = &client().capabilities().matrices;
    shapes.iter().try_for_each(|&shape| check(client(), shape))?;
    let odd = MatrixShape::new(Elem::F16, Elem::F32, [24, 8, 8]);
    let offer = shapes.first().map_or("no matrix operations".into(), MatrixShape::to_string);
    assert_unsupported(check(client(), odd), &offer);
    Ok(())
}

#[test]
fn the_shapes_of_amd_and_intel() -> Outcome {
    let shapes = [
        (64, Elem::F16, Elem::F32, [16, 16, 16]),
        (64, Elem::I8, Elem::I32, [16, 16, 16]),
        (16, Elem::BF16, Elem::F32, [8, 16, 16]),
        (8, Elem::U8, Elem::U32, [8, 8, 32]),
    ];
    for (width, input, accumulator, shape) in shapes {
        let shape = MatrixShape::new(input, accumulator, shape);
        let options = cubecl::cpu::Options::new().plane_width(width).matrices([shape]);
        let cpu = cubecl::cpu::open_with(options)?;
        // `CUBECL_DISABLE` applies to this device too.
        if ran(check(&cpu, shape), !cpu.capabilities().matrices.is_empty(), "no matrix") {
            assert_eq!(cpu.capabilities().matrices, [shape]);
        }
    }
    Ok(())
}

/// Each of two planes makes `turns · a · bᵀ + 1` straight from buffers, cast to an `O`.
#[cube(launch)]
fn from_buffers<O: Float>(
    a: &[Vector<f16, Const<4>>],
    b: &[f16],
    out: &mut [O],
    (turns, start, stride): (u32, usize, u32),
    #[comptime] shape: [usize; 3],
) {
    let [m, n, k] = shape;
    let (rows, columns) = (MatrixLayout::RowMajor, MatrixLayout::ColMajor);
    let sum = accumulator::<f32>(shape);
    cmma::fill(&sum, 1.0);
    for _ in 0..turns {
        let a = Matrix::<f16>::from_slice(MatrixIdent::A, m, n, k, rows, a, k as u32);
        let b = Matrix::<f16>::from_slice(MatrixIdent::B, m, n, k, columns, &b[start..], stride);
        cmma::execute(&a, &b, &sum, &sum);
    }
    let own = &mut out[PLANE_POS as usize * m * n..];
    cmma::store(own, &cmma::cast::<f32, O>(&sum), n as u32, rows);
}

/// The device's first `f16` to `f32` shape, or one to be refused.
fn half_shape(client: &Client) -> (bool, [usize; 3]) {
    let mut shapes = client.capabilities().matrices.iter();
    let found = shapes.find(|s| (s.input, s.accumulator) == (Elem::F16, Elem::F32));
    (found.is_some(), found.map_or([16; 3], |found| found.shape.map(|len| len as usize)))
}

/// Launches [`from_buffers`] with `b`'s start and stride moved by `shift`, and checks the result.
fn check_buffers<O: Float + Element>(client: &Client, shift: (usize, u32)) -> Outcome {
    let shape @ [m, n, k] = half_shape(client).1;
    let (a, b) = (series(m * k, 3, -2), series(k * n, 2, -2));
    let transposed = (0..k * n + 8).map(|at| f16::cast_from(b[at % k * n + at / k % n]));
    let left = client.upload(&Vec::from_iter(a.iter().copied().map(f16::cast_from)))?;
    let (right, mut out) = (client.upload(&Vec::from_iter(transposed))?, client.zeros(2 * m * n)?);
    let (dim, scalars) = (2 * one_plane(client).to_array()[0], (2, shift.0, k as u32 + shift.1));
    let dim = CubeDim::new_1d(dim);
    from_buffers::launch::<O>(client, ONE_CUBE, dim, &left, &right, &mut out, scalars, shape)?;
    let expected = multiply(&a, &b, shape).into_iter().map(|sum| O::cast_from(2 * sum + 1));
    assert_eq!(client.read(&out)?, Vec::from_iter(expected).repeat(2));
    Ok(())
}

#[test]
fn from_buffers_with_casts() {
    let (device, (able, shape)) = (client().capabilities(), half_shape(client()));
    let can_hold = |elem| {
        let sums =
            |s: &MatrixShape| s.accumulator == elem && s.shape == shape.map(|len| len as u32);
        device.any_float_accumulator && device.types.contains(elem)
            || device.matrices.iter().any(sums)
    };
    ran(check_buffers::<f16>(client(), (0, 0)), able && can_hold(Elem::F16), "matrix");
    ran(check_buffers::<bf16>(client(), (0, 0)), able && can_hold(Elem::BF16), "matrix");
}

#[test]
fn a_matrix_must_fit_its_slice() {
    let client = own_client();
    if ran(check_buffers::<f32>(&client, (0, 0)), half_shape(&client).0, "matrix") {
        let shifts =
            [((16, 0), "past the end"), ((0, 1 << 31), "past the end"), ((1, 0), "aligned")];
        for (shift, words) in shifts {
            let result = check_buffers::<f32>(&client, shift);
            let Err(Error::Fault { cause, file, .. }) = result else { panic!("{result:?}") };
            assert!(cause.contains(words) && file == file!(), "{file}: {cause}");
        }
    }
}

#[test]
fn misuse_does_not_compile() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [f32], #[comptime] mistake: usize) {
        let (sum, rows) = (accumulator::<f32>(comptime!([16; 3])), MatrixLayout::RowMajor);
        let a = Matrix::<f16>::from_value(MatrixIdent::A, 16, 16, 16, rows, f16::ONE);
        let b = Matrix::<f16>::from_value(MatrixIdent::B, 16, 8, 16, rows, f16::ONE);
        match mistake {
            0 => cmma::load(&sum, x, 16),
            1 => cmma::load(&a, x, 16),
            2 => cmma::store(x, &a, 16, rows),
            3 => cmma::store(&mut [0.0f32; 256], &sum, 16, rows),
            4 => cmma::execute(&b, &a, &sum, &sum),
            _ => cmma::execute(&a, &b, &sum, &sum),
        }
    }
    let reasons =
        ["Undefined", "slice of f32", "`Accumulator`", "own array", "must be `A`", "differ"];
    for (mistake, reason) in reasons.into_iter().enumerate() {
        let (dim, mut x) = (one_plane(client()), client().zeros(256)?);
        assert_miswritten(kernel::launch(client(), ONE_CUBE, dim, &mut x, mistake), reason);
    }
    Ok(())
}
