//! What varies within a cube, and within a plane.

use super::parse;
use crate::*;

const KERNEL: &str = "kernel k, cube_dim [32, 2, 1], index u32, params 2 {
    binding(0) m0: &[u32]
    slot s0: u32
    let x_v0: u32 = UNIT_POS_X
    let y_v1: u32 = UNIT_POS_Y
    let word_v2: u32 = param(1)
    let sum_v3: u32 = plane_reduce_sum(x_v0)
    let picked_v4: u32 = plane_shuffle(x_v0, word_v2)
    let rotated_v5: u32 = plane_shuffle(word_v2, x_v0)
    let loaded_v6: u32 = m0[word_v2]
    let by_lane_v7: bool = lt(x_v0, loaded_v6)
    let by_row_v8: bool = lt(y_v1, loaded_v6)
    if by_lane_v7 {
        'l0: loop {
            if by_row_v8 {
                break 'l0
            }
        }
    }
    'l1: loop {
        s0 = word_v2
        'l2: loop {
            if by_lane_v7 {
                break 'l1
            }
            break 'l2
        }
    }
    'l3: loop {
        break 'l3
    }
    let carried_v9: u32 = s0
}";

/// The names of the values that vary, and the numbers of the loops that split.
fn findings(scope: UniformityScope) -> (String, Vec<u32>) {
    let kernel = parse(KERNEL);
    let uniformity = Uniformity::of(&kernel, scope);
    let varying = (0..10).map(Value).filter(|&value| uniformity.varies(value));
    let names = Vec::from_iter(varying.filter_map(|value| kernel[value].name));
    (names.join(" "), (0..4).filter(|&label| uniformity.splits(Label(label))).collect())
}

#[test]
fn a_plane_shares_more_than_its_cube() {
    let in_cube = "x y sum picked rotated by_lane by_row carried";
    assert_eq!(findings(UniformityScope::Cube), (in_cube.into(), vec![0, 1, 2]));
    let in_plane = "x rotated by_lane carried";
    assert_eq!(findings(UniformityScope::Plane(32)), (in_plane.into(), vec![1, 2]));
    let in_two_rows = "x y rotated by_lane by_row carried";
    assert_eq!(findings(UniformityScope::Plane(64)), (in_two_rows.into(), vec![0, 1, 2]));
}
