//! A cube that stays for several tiles, with one accumulator, and with two consumers where it can.

use super::Host;
use crate::support::{ONE_CUBE, Outcome, assert_miswritten, assert_unsupported, skip};
use crate::{client, own_client};
use cubecl::pipeline::TensorMap;
use cubecl::prelude::*;
use cubecl::tile::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Way {
    Mainloop,
    Run,
    OutOfTurn,
    ThroughShared,
}

const TILES: u32 = 5;
const STEPS: u32 = 4;

#[cube(launch)]
fn column_of_tiles(
    a: &TensorMap<f16>,
    b: &TensorMap<f16>,
    c: &mut TensorMap<f16>,
    tiles: u32,
    #[comptime] (layout, way): (MmaLayout, Way),
) {
    let loaders = (
        TmaLoader::new(a, (0, 0), layout.lhs_stages(3)),
        TmaLoader::new(b, (0, 0), layout.rhs_stages(3)),
    );
    let mut pipeline = Pipeline::specialized(loaders, layout, |producer| {
        for tile in 0..tiles {
            producer.loaders().0.seek(0, (tile * 64, 0));
            producer.load(STEPS);
        }
    });
    // No product may keep any of this.
    let (mut sums, mut storer) = (Accumulator::filled(layout, 100.0f32), TmaStorer::new(layout));
    for tile in 0..tiles {
        if way == Way::OutOfTurn || pipeline.takes_turn(STEPS) {
            pipeline.loaders.0.seek(0, (tile * 64, 0));
            if way == Way::Run {
                sums.map(|_, _| 0.0);
                pipeline.run(STEPS, |_, (a, b)| sums.mma(&a, &b));
            } else {
                pipeline.mainloop(STEPS, &mut Mma::replacing(&mut sums));
            }
            if way == Way::ThroughShared {
                Accumulator::filled(layout, 0.0f32)
                    .into_layout(comptime!(layout.followed_by(48).unwrap()));
            }
            storer.store(&sums, c, 0, (tile * 64, 0));
        }
    }
    storer.finish();
}

fn check(client: &Client, layout: MmaLayout, way: Way) -> Outcome {
    let (a, b) = (Host::random([64 * TILES as usize - 9, 56], 1), Host::random([56, 48], 2));
    let (lhs, rhs) = (a.upload(client)?, b.upload(client)?);
    let mut out = TensorHandle::<f16>::zeros(client, &[a.shape[0], 48])?;
    let (lhs, rhs) = (layout.lhs_stages(3).tiles(&lhs), layout.rhs_stages(3).tiles(&rhs));
    let (dim, tiles) = (layout.cube_dim_with_producer(), layout.store_tiles(&mut out));
    column_of_tiles::launch(client, ONE_CUBE, dim, lhs, rhs, tiles, TILES, (layout, way))?;
    let found = out.read(client)?.into_iter().map(f16::to_f32);
    assert!(found.eq(a.times(&b).values), "{way:?} by {layout}");
    Ok(())
}

fn layout(client: &Client) -> Result<MmaLayout, cubecl::Error> {
    MmaLayout::new::<f16, f32>(client.capabilities(), [64, 48, 16])
}

#[test]
fn consumers_take_turns_and_replace_their_sums() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let turns = layout(client())?.ping_pong()?;
    check(client(), turns, Way::Mainloop)?;
    if client().capabilities().is_checker {
        check(client(), turns, Way::Run)?;
        let plain = client().without("warpgroups")?;
        assert_unsupported(layout(&plain)?.ping_pong(), "ping-pong needs TMA");
        check(&plain, layout(&plain)?, Way::Mainloop)?;
    }
    Ok(())
}

#[test]
fn ping_pong_that_is_miswritten_is_reported() -> Outcome {
    let client = own_client();
    if !client.capabilities().warpgroups || !client.capabilities().is_checker {
        return skip("the interpreter, with warpgroups");
    }
    let turns = layout(&client)?.ping_pong()?;
    assert_miswritten(check(&client, turns, Way::ThroughShared), "through shared memory");
    let error = check(&client, turns, Way::OutOfTurn).expect_err("it has no turns").to_string();
    assert!(error.contains("`Pipeline::takes_turn`") && error.contains(file!()), "{error}");
    Ok(())
}
