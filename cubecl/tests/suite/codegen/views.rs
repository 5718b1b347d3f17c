//! A view against the same indexing written by hand.

use super::Dumped;
use crate::support::{ONE_CUBE, Outcome};
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::std::{Coords1d, Coords2d, PermutedLayout, TensorLayout, View, ViewMut};

/// How to read one target's code.
pub struct Listing {
    program: &'static str,
    extension: &'static str,
    /// Whether a line is an instruction, and not a name or a directive.
    is_instruction: fn(&str) -> bool,
    /// What only a division has.
    divides: &'static [&'static str],
    /// What a multiplication's high half has.
    multiplies_high: &'static str,
}

pub const SASS: Listing = Listing {
    program: "nvdisasm",
    extension: "cubin",
    is_instruction: |line| line.starts_with("/*") && line.ends_with(';'),
    divides: &["MUFU.RCP", "CALL"],
    multiplies_high: "IMAD.HI",
};

pub const SPIR_V: Listing = Listing {
    program: "spirv-dis --raw-id",
    extension: "spv",
    is_instruction: |line| line.contains("Op") && !line.contains('"'),
    divides: &["OpUDiv", "OpUMod"],
    multiplies_high: "OpUMulExtended",
};

impl Listing {
    fn of(&self, launch: impl FnOnce() -> Outcome) -> Result<Vec<String>, Error> {
        let text = Dumped::by(launch)?.disassembly(self.program, self.extension);
        let lines = text.lines().map(str::trim).filter(|line| (self.is_instruction)(line));
        Ok(lines.map(String::from).collect())
    }
}

#[cube(launch)]
fn slices<N: Size>(x: &[Vector<f32, N>], y: &mut [Vector<f32, N>]) {
    if ABSOLUTE_POS < y.len() {
        y[ABSOLUTE_POS] = x[ABSOLUTE_POS] + y[ABSOLUTE_POS];
    }
}

#[cube(launch)]
fn views<N: Size>(
    x: View<'_, Vector<f32, N>, Coords1d>,
    y: &mut ViewMut<'_, Vector<f32, N>, Coords1d>,
) {
    if ABSOLUTE_POS < y.shape() {
        y.write(ABSOLUTE_POS, x.read(ABSOLUTE_POS) + y.read(ABSOLUTE_POS));
    }
}

#[cube(launch_unchecked)]
fn arithmetic(x: &[f32], y: &mut [f32], origin: Coords2d, shape: Coords2d) {
    let pos = (UNIT_POS_Y, UNIT_POS_X);
    let (row, column) = (pos.1 + origin.0, pos.0 + origin.1);
    y[UNIT_POS as usize] = x[(row * shape.1 + column) as usize];
}

#[cube(launch_unchecked)]
fn layouts(x: &[f32], y: &mut [f32], origin: Coords2d, shape: Coords2d) {
    let pos = (UNIT_POS_Y, UNIT_POS_X);
    let window = View::new(x, TensorLayout::row_major(shape)).slice(origin, (4, 4));
    let transposed = window.view(PermutedLayout::new((4, 4), comptime!(vec![1, 0])));
    y[UNIT_POS as usize] = transposed.read(pos);
}

pub fn assert_free(listing: &Listing) -> Outcome {
    let (client, dim) = (&crate::own_client(), CubeDim::new_2d(4, 4));
    let x = TensorHandle::zeros(client, &[3, 4, 8])?;
    let mut y = TensorHandle::zeros(client, &[3, 4, 8])?;

    let by_hand = listing.of(|| slices::launch(client, ONE_CUBE, dim, 4, &x, &mut y))?;
    let mut viewing = |x| listing.of(|| views::launch(client, ONE_CUBE, dim, 4, &x, &mut y));
    assert!(by_hand.len() > 16, "{by_hand:#?}");
    assert_eq!(viewing(x.clone())?, by_hand);

    // Pitched, then general: each further axis is one multiplication.
    let count =
        |code: &[String], what: &str| code.iter().filter(|line| line.contains(what)).count();
    let padded = TensorHandle::zeros(client, &[3, 5, 12])?.slice(2, ..8)?;
    for (x, divisions) in [(padded.clone(), 1), (padded.slice(1, ..4)?, 2)] {
        let code = viewing(x)?;
        assert_eq!(count(&code, listing.multiplies_high), divisions, "{code:#?}");
        assert!(listing.divides.iter().all(|divide| count(&code, divide) == 0), "{code:#?}");
    }

    // SAFETY: the window is within the first 64 elements of `x`, and `y` has one for each unit.
    let (by_hand, layered) = unsafe {
        (
            listing.of(|| {
                arithmetic::launch_unchecked(client, ONE_CUBE, dim, &x, &mut y, (1, 2), (8, 8))
            })?,
            listing.of(|| {
                layouts::launch_unchecked(client, ONE_CUBE, dim, &x, &mut y, (1, 2), (8, 8))
            })?,
        )
    };
    assert_eq!(layered, by_hand);
    client.sync()
}
