//! Loaders and pipelines, past every edge.

use super::{Host, Input, Output, layouts};
use crate::client;
use crate::support::Outcome;
use cubecl::pipeline::TensorMap;
use cubecl::prelude::*;
use cubecl::std::{Coords2d, StridedLayout, View, ViewLaunch};
use cubecl::tile::*;

/// Four weights to a word, each stored as `weight + 1`, so that a word of zeros is not zeros.
#[derive(CubeType)]
struct Dequantise<'a> {
    /// One for each row.
    scales: &'a [f32],
}

#[cube]
impl Transform<u32, f16, Const<4>> for Dequantise<'_> {
    fn apply(&self, word: u32, (row, _): Coords2d) -> Vector<f16, Const<4>> {
        let bytes = Vector::<f32, Const<4>>::cast_from(Vector::<u8, Const<4>>::reinterpret(word));
        Vector::cast_from((bytes - 1.0) * self.scales[row as usize])
    }
}

/// Two units to a line.
#[derive(Clone, Copy, PartialEq)]
struct Pairs;

impl LoadingStrategy for Pairs {
    fn thread_layout(&self, _: u32, vectors: u32, _: u32) -> ThreadLayout {
        ThreadLayout { across: 2, run: vectors / 2 }
    }
}

#[cube(launch)]
fn quantised(
    a: Input<'_>,
    (words, scales): (&[u32], &[f32]),
    mut out: Output<'_, Const<4>>,
    #[comptime] layout: MmaLayout,
) {
    let ((_, depth), (_, width), [m, n, k]) = (a.shape(), out.shape(), layout.shape());
    let (top, left) = (CUBE_POS_Y * m, CUBE_POS_X * n);
    let b = View::new(
        words,
        StridedLayout::new(0, (depth, width), (width as usize, 1)).vectorized(1, 4),
    );
    let mut pipeline = Pipeline::new((
        AsyncLoader::<f16, Const<8>, f16, Asynchronous>::with_strategy(
            &a,
            (top, 0),
            layout.lhs_stages(2),
            comptime!(Pairs),
        ),
        SyncLoader::with_transform(&b, (0, left), layout.rhs_stages(2), Dequantise { scales }),
    ));
    let mut accumulator = Accumulator::filled(layout, 0.0f32);
    pipeline.mainloop(depth.div_ceil(k), &mut Mma::new(&mut accumulator));
    accumulator.store(&mut out, (top, left));
}

#[test]
fn a_strategy_and_a_transform_of_ones_own_fill_stages() -> Outcome {
    let (client, a, b) = (client(), Host::random([70, 72], 4), Host::random([72, 36], 5));
    let scales = Vec::from_iter((0..72).map(|row| (row % 3 + 1) as f32));
    let expected = a.times(&Host::from_fn(b.shape, |row, column| b.at(row, column) * scales[row]));
    let bytes = Vec::from_iter(b.values.iter().map(|weight| (weight + 1.0) as u8));
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&four| u32::from_le_bytes(four)));
    let (a, words, scales) = (a.upload(client)?, client.upload(&words)?, client.upload(&scales)?);
    let layout = layouts(client, [64, 32, 32], false)[0];
    let (count, mut out) = (CubeCount::new_2d(2, 2), TensorHandle::zeros(client, &[70, 36])?);
    quantised::launch(client, count, layout.cube_dim(), &a, (&words, &scales), &mut out, layout)?;
    expected.assert_is(&out.read(client)?, layout);
    Ok(())
}

#[cube(launch)]
fn by_columns(
    a: Input<'_>,
    b: Input<'_>,
    mut out: Output<'_, Const<4>>,
    #[comptime] layout: MmaLayout,
) {
    let config = comptime!(layout.rhs_stages(2).col_major());
    let loaders =
        (AsyncLoader::new(&a, (0, 0), layout.lhs_stages(2)), AsyncLoader::new(&b, (0, 0), config));
    let mut accumulator = Accumulator::filled(layout, 0.0f32);
    Pipeline::new(loaders).mainloop(3, &mut Mma::new(&mut accumulator));
    accumulator.store(&mut out, (0, 0));
}

#[test]
fn an_operands_columns_may_be_contiguous() -> Outcome {
    let (client, a, b) = (client(), Host::random([50, 40], 8), Host::random([40, 20], 9));
    let (layout, columns) = (layouts(client, [64, 32, 16], false)[0], b.upload_by_columns(client)?);
    let view = ViewLaunch::fitted::<StridedLayout>(&columns, ());
    let (one, mut out) = (CubeCount::new_single(), TensorHandle::zeros(client, &[50, 20])?);
    by_columns::launch(client, one, layout.cube_dim(), &a.upload(client)?, view, &mut out, layout)?;
    a.times(&b).assert_is(&out.read(client)?, layout);
    Ok(())
}

/// One cube computes each tile of rows in turn, with or without a producer.
#[cube(launch)]
fn persistent(
    (a, b): (&TensorMap<f16>, &TensorMap<f16>),
    out: &mut TensorMap<f32>,
    (tiles, steps): (u32, u32),
    #[comptime] layout: MmaLayout,
    #[comptime] [left, right]: [StageConfig; 2],
) {
    let [m, ..] = layout.shape();
    let loaders = (TmaLoader::new(a, (0, 0), left), TmaLoader::new(b, (0, 0), right));
    let mut pipeline = Pipeline::specialized(loaders, layout, |producer| {
        for tile in 0..tiles {
            producer.loaders().0.seek(0, (tile * m, 0));
            producer.load(steps);
        }
    });
    let mut storer = TmaStorer::new(layout);
    for tile in 0..tiles {
        pipeline.loaders.0.seek(0, (tile * m, 0));
        let mut accumulator = Accumulator::filled(layout, 0.0f32);
        if tile % 2 == 0 {
            pipeline.mainloop(steps, &mut Mma::new(&mut accumulator));
        } else {
            pipeline.run(steps, |_, (a, b)| accumulator.mma(&a, &b));
        }
        storer.store(&accumulator, out, 0, (tile * m, 0));
    }
    storer.finish();
}

#[test]
fn tma_loads_and_stores_tiles_or_units_do() -> Outcome {
    check_persistent(client())?;
    // Blackwell has TMA and no `wgmma`.
    match client().capabilities().warpgroups {
        true => check_persistent(&client().without("warpgroups")?),
        false => Ok(()),
    }
}

/// Launches [`persistent`] on zeros, for a look at its code.
pub fn launch_persistent(client: &Client) -> Outcome {
    let layout = MmaLayout::new::<f16, f32>(client.capabilities(), [128, 128, 64])?;
    let configs = [layout.lhs_stages(3), layout.rhs_stages(3)];
    let (a, mut out) =
        (TensorHandle::zeros(client, &[128; 2])?, TensorHandle::zeros(client, &[128; 2])?);
    let (maps, out) =
        ((configs[0].tiles(&a), configs[1].tiles(&a)), layout.store_tiles::<f32>(&mut out));
    let (one, dim) = (CubeCount::new_single(), layout.cube_dim_with_producer());
    persistent::launch(client, one, dim, maps, out, (1, 2), layout, configs)
}

fn check_persistent(client: &Client) -> Outcome {
    let (a, b) = (Host::random([150, 72], 6), Host::random([72, 24], 7));
    let layout = layouts(client, [64, 32, 16], false)[0];
    let (expected, configs) =
        (a.times(&b), [layout.lhs_stages(3), layout.rhs_stages(3).col_major()]);
    let short = Host::from_fn([150, 67], |row, column| a.at(row, column)).times(&b);
    let (a, b) = (a.upload(client)?, b.upload_by_columns(client)?);
    // A k of 67 ends within 16 bytes, and what follows it in memory is not zeros.
    let [short_a, short_b] = [a.slice(1, ..67)?, b.slice(0, ..67)?];
    for dim in [layout.cube_dim(), layout.cube_dim_with_producer()] {
        for (a, b, expected) in [(&a, &b, &expected), (&short_a, &short_b, &short)] {
            let mut out = TensorHandle::<f32>::zeros(client, &[150, 24])?;
            let (maps, one) = ((configs[0].tiles(a), configs[1].tiles(b)), CubeCount::new_single());
            persistent::launch(
                client,
                one,
                dim,
                maps,
                layout.store_tiles(&mut out),
                (3, 5),
                layout,
                configs,
            )?;
            expected.assert_is(&out.read(client)?, format_args!("{layout} in {dim:?}"));
        }
    }
    Ok(())
}
