//! Elements, rows, operands and stores, under each kind of layout.

use super::{Host, Input, Output, layouts};
use crate::client;
use crate::support::{MATRIX2, ONE_CUBE, Outcome, skip, with_opaque_matrices};
use cubecl::cpu::{Options, open_with};
use cubecl::prelude::*;
use cubecl::std::Coords2d;
use cubecl::tile::*;
use cubecl::{DeviceKind, Elem, MatrixShape};

/// A stage that is computed as it is read: 1 on the diagonal above the main one, and 0 elsewhere.
#[derive(CubeType)]
struct Shift(Coords2d);

#[cube]
impl<E: Numeric> Stage<E> for Shift {
    type Tile = Self;

    fn tile(&self, (row, column): Coords2d) -> Self {
        Self((self.0.0 + row, self.0.1 + column))
    }
}

#[cube]
impl<E: Numeric> TileKind<E> for Shift {
    fn get(&self, (row, column): Coords2d) -> E {
        E::cast_from(self.0.0 + row + 1 == self.0.1 + column)
    }
}

/// `P = Shift + A·B`, with a term for its position, less its rows' greatest. Then `P·Shift` plus its rows' sums.
#[cube(launch)]
fn chain<N: Size>(
    (a, b): (Input<'_>, Input<'_>),
    mut out: Output<'_, N>,
    maxes: &mut [f32],
    #[comptime] (first, second): (MmaLayout, MmaLayout),
) {
    let loaders = (
        AsyncLoader::new(&a, (0, 0), first.lhs_stages(2)),
        AsyncLoader::new(&b, (0, 0), first.rhs_stages(2)),
    );
    let mut p = Accumulator::<f32>::new(first, &Shift((0, 0)));
    Pipeline::new(loaders).run(2, |_, (a, b)| p.mma(&a, &b));
    p.map(|value, (row, column)| value + ((row + 2 * column) % 5) as f32);
    let greatest = p.row_max();
    greatest.for_each(|max, row| maxes[row as usize] += max);
    p.zip_rows(&greatest, |value, max| value - max);
    let mut result = Accumulator::filled(second, 0.0f32);
    result.mma_operand(&p.to_operand::<f16>(), &Shift((0, 0)));
    result.zip_rows(&p.row_sum(), |value, sum| value + sum);
    result.store(&mut out, (0, 0));
}

fn check_chain(client: &Client, first: MmaLayout, width: usize) -> Outcome {
    let (a, b) = (Host::random([64, 24], 1), Host::random([24, 32], 2));
    let shift = |shape| Host::from_fn(shape, |row, column| f32::from(row + 1 == column));
    let (product, start) = (a.times(&b), shift([64, 32]));
    let p = Host::from_fn([64, 32], |r, c| {
        start.at(r, c) + product.at(r, c) + ((r + 2 * c) % 5) as f32
    });
    let greatest = Host::from_fn([64, 1], |row, _| p.row(row).fold(f32::MIN, f32::max));
    let p = Host::from_fn([64, 32], |row, column| p.at(row, column) - greatest.at(row, 0));
    let shifted = p.times(&shift([32, 32]));
    // The output is smaller than the tile.
    let expected =
        Host::from_fn([61, 24], |row, column| shifted.at(row, column) + p.row(row).sum::<f32>());

    let (mut out, mut maxes) = (TensorHandle::zeros(client, &[61, 24])?, client.zeros(64)?);
    let (inputs, both) =
        ((&a.upload(client)?, &b.upload(client)?), (first, first.followed_by(32)?));
    chain::launch(client, ONE_CUBE, first.cube_dim(), width, inputs, &mut out, &mut maxes, both)?;
    greatest.assert_is(&client.read(&maxes)?, first);
    expected.assert_is(&out.read(client)?, format_args!("{first}, vectors of {width}"));
    Ok(())
}

#[test]
fn workers_with_whole_rows_reduce_them_and_pass_them_on() -> Outcome {
    let each = layouts(client(), [64, 32, 16], true).into_iter().zip([8, 2, 4, 1]);
    each.into_iter().try_for_each(|(layout, width)| check_chain(client(), layout, width))
}

#[test]
fn workers_that_share_rows_do_the_same() -> Outcome {
    let (device, types) = (client().capabilities(), [Elem::F16, Elem::F32]);
    let planes = if device.costs.slow_compiler { [4, 2] } else { [2, 2] };
    let cmma = MmaLayout::with_workers(device, MmaKind::Cmma, types, [64, 32, 16], planes);
    let units = MmaLayout::with_workers(device, MmaKind::Unit, types, [64, 32, 16], [32, 4])?;
    cmma.into_iter().chain([units]).try_for_each(|layout| check_chain(client(), layout, 8))
}

#[test]
fn other_vendors_fragments_give_the_same_results() -> Outcome {
    if client().info().kind != DeviceKind::Cpu || client().capabilities().matrices.is_empty() {
        return skip("the interpreter, with tensor cores");
    }
    let posing = |plane, shape| {
        open_with(Options::new().plane_width(plane).matrices([MatrixShape::new(
            Elem::F16,
            Elem::F32,
            shape,
        )]))
    };
    let mut others = vec![
        posing(64, [16; 3])?,
        posing(16, [8, 16, 16])?,
        posing(8, [8, 8, 16])?,
        posing(32, [16, 8, 16])?,
    ];
    for client in &mut others[..3] {
        *client = client.without(MATRIX2)?;
    }
    others.extend(with_opaque_matrices(client())?);
    for client in &others {
        for (whole_rows, width) in [(true, 1), (true, 2), (false, 8)] {
            for layout in layouts(client, [64, 32, 16], whole_rows) {
                check_chain(client, layout, width)?;
            }
        }
    }
    Ok(())
}

/// Numbers a tile, less its rows' greatest, and multiplies by `Shift`. Each part has another layout.
#[cube(launch)]
fn converted(
    mut out: Output<'_, Const<1>>,
    #[comptime] (first, rows, product): (MmaLayout, MmaLayout, MmaLayout),
) {
    let mut result = Accumulator::filled(product, 0.0f32);
    // The second time, shared memory is in use.
    for _ in 0..CUBE_COUNT_X + 1 {
        let mut tile = Accumulator::filled(first, 0.0f32);
        tile.map(|_, (row, column)| (row * 5 + column * 3 % 7) as f32);
        let mut tile = tile.into_layout(rows);
        let greatest = tile.row_max();
        tile.zip_rows(&greatest, |value, max| value - max);
        result.mma_operand(&tile.to_operand_for::<f16>(product), &Shift((0, 0)));
        result.zip_rows(&greatest.to_layout(product), |value, max| value + max);
    }
    result.store(&mut out, (0, 0));
}

#[test]
fn tiles_rows_and_operands_change_layout() -> Outcome {
    let expected = Host::from_fn([64, 32], |row, column| {
        let shifted = if column == 0 { 0.0 } else { ((column - 1) * 3 % 7) as f32 - 6.0 };
        2.0 * (shifted + (row * 5 + 6) as f32)
    });
    let (types, shape) = ([Elem::F16, Elem::F32], [64, 32, 32]);
    for client in with_opaque_matrices(client())?.into_iter().chain([client().clone()]) {
        let (device, first) = (client.capabilities(), layouts(&client, shape, true)[0]);
        let of_planes =
            |workers| MmaLayout::with_workers(device, MmaKind::Cmma, types, shape, workers);
        let (down, crossed) = if device.costs.slow_compiler { (8, [2, 4]) } else { (2, [1, 2]) };
        let first = of_planes([down, 1]).unwrap_or(first);
        let units = [32, first.units() / 32];
        let units = MmaLayout::with_workers(device, MmaKind::Unit, types, shape, units)?;
        let own_rows = first.for_row_operations(device);
        let reduces = device.fragment_layouts || device.matrix_reductions;
        assert_eq!(own_rows == first, reduces || first.kind() != MmaKind::Cmma);
        let product = of_planes(crossed).unwrap_or(first);
        for each in [(first, own_rows, first), (first, units, product), (units, product, first)] {
            let mut out = TensorHandle::zeros(&client, &[64, 32])?;
            converted::launch(&client, ONE_CUBE, first.cube_dim(), &mut out, each)?;
            expected.assert_is(&out.read(&client)?, format_args!("{each:?}"));
        }
    }
    Ok(())
}

/// A tile of one's own, which has each unit add up one column of the right operand.
#[derive(CubeType)]
struct ColumnSums {
    read: [f32; 2],
    sum: f32,
}

#[cube]
impl TileMatmul<f16> for ColumnSums {
    fn k_blocks(&self) -> comptime_type!(u32) {
        8
    }

    fn read(&mut self, _: &impl Stage<f16>, rhs: &impl Stage<f16>, #[comptime] block: u32) {
        self.read[block as usize % 2] = f32::cast_from(rhs.tile((0, UNIT_POS)).get((block, 0)));
    }

    fn accumulate(&mut self, #[comptime] block: u32) {
        self.sum += self.read[block as usize % 2];
    }
}

#[cube(launch)]
fn column_sums(x: Input<'_>, out: &mut [f32], #[comptime] config: StageConfig) {
    let unused = DirectLoader::<f16, Const<8>, f16>::new(&x, (0, 0), config);
    let mut tile = ColumnSums { read: [0.0; 2], sum: 0.0 };
    Pipeline::new((unused, AsyncLoader::new(&x, (0, 0), config)))
        .mainloop(x.shape().0.div_ceil(8), &mut tile);
    out[UNIT_POS as usize] = tile.sum;
}

#[test]
fn a_mainloop_drives_a_tile_of_ones_own() -> Outcome {
    // Its lines are two slabs, and a unit's tile starts anywhere in them.
    let layout = StageLayout::swizzled([8, 128], cmma::MatrixLayout::RowMajor, Elem::F16);
    let config = StageConfig::new(layout.expect("a line is 256 bytes"), 3, 0);
    let (x, mut out) = (Host::random([45, 128], 3), client().zeros(128)?);
    column_sums::launch(
        client(),
        ONE_CUBE,
        CubeDim::new_1d(128),
        &x.upload(client())?,
        &mut out,
        config,
    )?;
    Host::from_fn([1, 45], |_, _| 1.0).times(&x).assert_is(&client().read(&out)?, "column sums");
    Ok(())
}
