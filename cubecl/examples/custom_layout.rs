//! Conway's Life, on a grid whose edges wrap around. The kernel knows nothing of edges: a layout
//! decides where a neighbour is.

use cubecl::prelude::*;
use cubecl::std::{Coords1d, Layout, View, ViewLaunch, ViewMut};
use std::error::Error;
use std::process::ExitCode;

/// A row and a column. They are signed, since the first row has a neighbour at -1.
type Cell = (i32, i32);

/// A square in row-major order, in which a step past one edge arrives at the other.
#[derive(CubeType, CubeLaunch)]
struct Torus {
    side: i32,
}

#[cube]
impl Layout for Torus {
    type Coordinates = Cell;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, (row, column): Cell) -> usize {
        (row.rem_euclid(self.side) * self.side + column.rem_euclid(self.side)) as usize
    }

    // Nothing is out of bounds.
    fn to_source_pos_checked(&self, cell: Cell) -> (usize, bool) {
        (self.to_source_pos(cell), true)
    }

    fn shape(&self) -> Cell {
        (self.side, self.side)
    }

    // Many coordinates are one item, so units that wrote through this could race. This refuses it.
    fn may_overlap(&self) -> comptime_type!(bool) {
        true
    }
}

#[cube(launch)]
fn live(now: View<'_, u32, Cell>, mut next: ViewMut<'_, u32, Cell>) {
    let (row, column) = (ABSOLUTE_POS_Y as i32, ABSOLUTE_POS_X as i32);
    let mut nearby = 0;
    for down in -1..=1 {
        for across in -1..=1 {
            nearby += now.read((row + down, column + across));
        }
    }
    // The count includes the cell itself.
    let lives = nearby == 3 || nearby == 4 && now.read((row, column)) == 1;
    next.write((row, column), lives as u32);
}

const SIDE: usize = 8;

/// A grid with one glider, which moves a cell down and to the right in every four generations.
fn glider(moves: usize) -> Vec<u32> {
    let mut cells = vec![0; SIDE * SIDE];
    for (row, column) in [(0, 1), (1, 2), (2, 0), (2, 1), (2, 2)] {
        cells[(row + moves) % SIDE * SIDE + (column + moves) % SIDE] = 1;
    }
    cells
}

fn run() -> Result<(), Box<dyn Error>> {
    let client = cubecl::client()?;
    let mut now = TensorHandle::upload(&client, &glider(0), &[SIDE, SIDE])?;
    let mut next = TensorHandle::zeros(&client, &[SIDE, SIDE])?;
    let (count, dim) = (CubeCount::new_single(), CubeDim::new_2d(SIDE as u32, SIDE as u32));

    // This many moves leave the glider lying across both edges.
    let moves = SIDE - 2;
    for _ in 0..4 * moves {
        let torus = ViewLaunch::new(now.buffer(), Torus { side: SIDE as i32 });
        // A tensor that is given no layout is seen by its own shape and strides.
        live::launch(&client, count, dim, torus, &mut next)?;
        std::mem::swap(&mut now, &mut next);
    }

    let cells = now.read(&client)?;
    println!("{} generations on {}", 4 * moves, client.info());
    let draw =
        |row: &[u32]| String::from_iter(row.iter().map(|&c| if c == 0 { " ." } else { " #" }));
    for (before, after) in glider(0).chunks(SIDE).zip(cells.chunks(SIDE)) {
        println!("{}     {}", draw(before), draw(after));
    }
    if cells != glider(moves) {
        return Err(format!("the glider did not move {moves} cells").into());
    }
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
