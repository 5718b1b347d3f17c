//! The arguments that tell a kernel its lines and its plan.

use super::lines::{Lines, skew};
use super::plan::{Plan, Tiling};
use cubecl_core::prelude::*;

/// Where a tensor's lines are, beside the tensor of their first elements.
#[derive(CubeType, CubeLaunch)]
pub struct Placement {
    pub offset: usize,
    stride: usize,
    /// Whether a vector of the input's lies in one piece here too.
    #[cube(comptime)]
    pub vectors: bool,
    /// See [`Tiling::dense`].
    #[cube(comptime)]
    dense: bool,
}

#[cube]
impl Placement {
    pub fn stride(&self) -> usize {
        if self.dense { 1 } else { self.stride }
    }
}

impl Tiling {
    /// The argument for `lines`, which may or may not have the input's `vectors`.
    pub(crate) fn placement(
        self,
        lines: &Lines<'_>,
        vectors: bool,
    ) -> impl Argument<Placement> + Argument<&'static Placement> + use<> {
        PlacementLaunch::new(
            skew(lines.binding),
            lines.stride,
            vectors,
            self.dense && lines.stride == 1,
        )
    }
}

/// The sizes of a launch.
#[derive(CubeType, CubeLaunch)]
pub struct Work {
    pub input: Placement,
    pub lines: usize,
    pub len: usize,
    /// The elements in all of a line's steps. As an argument, it makes `usize` wide enough for them.
    pub padded_len: usize,
    pub split_steps: usize,
    /// The logarithm of an elastic team's size.
    doublings: u32,
}

#[cube]
impl Work {
    pub fn doublings(&self, #[comptime] tiling: Tiling) -> u32 {
        let most = comptime!(tiling.team.size.ilog2());
        if tiling.team.elastic { self.doublings.min(most) } else { most }
    }

    /// Which group of lines is the unit's team's, and which member of that the unit is.
    pub fn seat(&self, #[comptime] tiling: Tiling) -> (usize, u32) {
        let doublings = self.doublings(tiling);
        let (team, member) = match tiling.across {
            true => (UNIT_POS % tiling.teams, UNIT_POS / tiling.teams),
            false => (UNIT_POS >> doublings, UNIT_POS & ((1 << doublings) - 1)),
        };
        let teams = (tiling.team.size >> doublings) * tiling.teams;
        (CUBE_POS_X as usize * teams as usize + team as usize, member)
    }
}

impl Plan {
    /// The argument that has a kernel work on `input`, for which this is the plan.
    pub(crate) fn work(&self, input: &Lines<'_>) -> impl Argument<Work> + use<> {
        let padded_len = self.steps * self.tiling.step() * self.tiling.run();
        let placement = self.tiling.placement(input, true);
        let doublings = self.members.ilog2();
        WorkLaunch::new(
            placement,
            input.count(),
            input.len,
            padded_len,
            self.split_steps,
            doublings,
        )
    }

    /// The argument for `other`, whose lines match those of `input`.
    pub(crate) fn place(
        &self,
        other: &Lines<'_>,
        input: &Lines<'_>,
    ) -> impl Argument<&'static Placement> + use<> {
        let Tiling { across, ragged, width, .. } = self.tiling;
        let vectors = match ragged {
            true => other.are_in_step_with(input, width),
            false => other.hold_vectors(width, across),
        };
        self.tiling.placement(other, vectors)
    }
}
