//! Products of 8-bit floats.

use super::{Host, Output};
use crate::client;
use crate::support::{Outcome, skip};
use cubecl::pipeline::TensorMap;
use cubecl::prelude::*;
use cubecl::tile::*;
use cubecl::{DeviceKind, Elem, Error};

const SHAPE: [u32; 3] = [64, 32, 64];

#[cube(launch)]
fn product<I: Numeric>(
    (a, b): (&TensorMap<I>, &TensorMap<I>),
    mut out: Output<'_, Const<4>>,
    steps: u32,
    #[comptime] layout: MmaLayout,
) {
    let columns = comptime!(layout.rhs_stages(2).col_major());
    let loaders =
        (TmaLoader::new(a, (0, 0), layout.lhs_stages(2)), TmaLoader::new(b, (0, 0), columns));
    let mut accumulator = Accumulator::filled(layout, 0.0f32);
    Pipeline::new(loaders).mainloop(steps, &mut Mma::new(&mut accumulator));
    accumulator.store(&mut out, (0, 0));
}

/// Launches `a · b`, with both operands K-major.
fn multiply<I: Float + Element>(
    client: &Client,
    [a, b]: [&Host; 2],
    layout: MmaLayout,
) -> Result<TensorHandle<f32>, Error> {
    let upload = |host: &Host| {
        let numbers = Vec::from_iter(host.values.iter().copied().map(I::new));
        TensorHandle::upload(client, &numbers, &host.shape)
    };
    let ([m, k], [_, n]) = (a.shape, b.shape);
    let b = upload(&Host::from_fn([n, k], |column, row| b.at(row, column)))?.transpose(0, 1)?;
    let (a, mut out) = (upload(a)?, TensorHandle::zeros(client, &[m, n])?);
    let maps = (layout.lhs_stages(2).tiles(&a), layout.rhs_stages(2).col_major().tiles(&b));
    let (one, steps) = (CubeCount::new_single(), (k as u32).div_ceil(layout.shape()[2]));
    product::launch::<I>(client, one, layout.cube_dim(), maps, &mut out, steps, layout)?;
    Ok(out)
}

/// Their product is a little smaller than a tile.
fn operands([m, n, _]: [u32; 3]) -> [Host; 2] {
    [Host::random([m as usize - 3, 176], 1), Host::random([176, n as usize - 4], 2)]
}

/// For a client that only compiles.
pub fn launch_product(client: &Client) -> Outcome {
    let (layout, [a, b]) =
        (MmaLayout::new::<e4m3, f32>(client.capabilities(), SHAPE)?, operands(SHAPE));
    multiply::<e4m3>(client, [&a, &b], layout).map(drop)
}

fn check<I: Float + Element>(client: &Client) -> Outcome {
    let device = client.capabilities();
    let has_product = device.matrices.iter().any(|product| product.input == I::ELEM);
    // Units unroll their share of a tile, which a driver takes seconds to compile if it is large.
    let shape = if has_product { SHAPE } else { [16; 3] };
    let (layout, [a, b]) = (MmaLayout::new::<I, f32>(device, shape)?, operands(shape));
    match (has_product, device.warpgroups) {
        (true, true) => assert_eq!(layout.kind(), MmaKind::Wgmma),
        (true, false) => assert_eq!(layout.kind(), MmaKind::Cmma),
        _ => assert!(matches!(layout.kind(), MmaKind::Plane | MmaKind::Unit), "{layout}"),
    }
    a.times(&b).assert_is(&multiply::<I>(client, [&a, &b], layout)?.read(client)?, layout);
    Ok(())
}

#[test]
fn a_product_takes_tensor_cores_where_there_are_some() -> Outcome {
    check::<e4m3>(client())?;
    if client().capabilities().warpgroups {
        check::<e5m2>(client())?;
        check::<e4m3>(&client().without("warpgroups")?)?;
        check::<e4m3>(&client().without("fp8")?)?;
    }
    Ok(())
}

#[test]
fn the_interpreters_tensor_cores_keep_14_bits_of_a_sum() -> Outcome {
    let client = client();
    if client.info().kind != DeviceKind::Cpu || !client.capabilities().warpgroups {
        return skip("the interpreter's tensor cores");
    }
    // The first term is 2¹³ or 2¹⁴, and the 63 others are 1.
    let a = Host::from_fn([2, 64], |row, k| if k == 0 { [64.0, 128.0][row] } else { 1.0 });
    let b = Host::from_fn([64, 4], |k, _| if k == 0 { 128.0 } else { 1.0 });
    let kinds = [(MmaKind::Wgmma, 16_384.0), (MmaKind::Cmma, 16_384.0), (MmaKind::Unit, 16_447.0)];
    for (kind, larger) in kinds {
        let types = [Elem::E4M3, Elem::F32];
        let layout = MmaLayout::of_kind(client.capabilities(), kind, types, SHAPE, false)?;
        let sums = multiply::<e4m3>(client, [&a, &b], layout)?.read(client)?;
        assert_eq!(sums, [[8255.0; 4], [larger; 4]].concat(), "{layout}");
    }
    Ok(())
}
