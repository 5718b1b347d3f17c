//! Where a unit is, in its cube and in its plane.

use super::{Generator, Refusal, Target, Usage};
use cubecl_ir::{Axis, Builtin, Elem, Kernel, PlaneWidths};
use rspirv::spirv::{BuiltIn, Capability, Op as Spv, Word};

/// How a cube's units get their positions.
///
/// Vulkan does not say which units share a plane, and fills planes only when the cube's X is a
/// multiple of their width. So a kernel that uses planes declares its cube as one row.
#[derive(Clone, Copy)]
pub(crate) enum Numbering {
    /// The cube keeps its shape.
    Native,
    /// One row, in the device's order.
    Row,
    /// One row of full planes, each of which holds consecutive units.
    ByPlane(PlaneWidths),
}

impl Numbering {
    pub(crate) fn choose(kernel: &Kernel, target: &Target, usage: &Usage) -> Result<Self, Refusal> {
        let units = kernel.units();
        let as_row = usage.planes && units <= target.max_units_x;
        match target.full_planes {
            Some(widths) if as_row && units.is_multiple_of(widths.max) => Ok(Self::ByPlane(widths)),
            Some(widths) if usage.matrices => Err(Refusal(format!(
                "matrices need a cube of whole planes: a multiple of {} units up to {}, not {units}",
                widths.max, target.max_units_x
            ))),
            None if usage.matrices => Err(Refusal("matrices need planes of a fixed width".into())),
            _ if as_row => Ok(Self::Row),
            _ => Ok(Self::Native),
        }
    }

    pub(crate) fn local_size(self, kernel: &Kernel) -> [u32; 3] {
        match self {
            Self::Native => kernel.cube_dim,
            Self::Row | Self::ByPlane(_) => [kernel.units(), 1, 1],
        }
    }
}

impl Generator<'_> {
    pub(super) fn builtin(&mut self, builtin: Builtin) -> Result<Word, Refusal> {
        let of_plane = match builtin {
            Builtin::UnitPos(axis) => return self.unit_pos(axis),
            Builtin::CubePos(axis) => return self.along(BuiltIn::WorkgroupId, axis),
            Builtin::PlaneDim => BuiltIn::SubgroupSize,
            Builtin::PlanePos => BuiltIn::SubgroupId,
            Builtin::UnitPosPlane => BuiltIn::SubgroupLocalInvocationId,
        };
        self.out.require(Capability::GroupNonUniform);
        self.out.builtin(of_plane, 1)
    }

    fn along(&mut self, builtin: BuiltIn, axis: Axis) -> Result<Word, Refusal> {
        let position = self.out.builtin(builtin, 3)?;
        self.extract(position, axis as u32, Elem::U32)
    }

    fn unit_pos(&mut self, axis: Axis) -> Result<Word, Refusal> {
        let mut position = match self.numbering {
            Numbering::Native => return self.along(BuiltIn::LocalInvocationId, axis),
            Numbering::Row => self.out.builtin(BuiltIn::LocalInvocationIndex, 1)?,
            Numbering::ByPlane(widths) => {
                let width = match widths.fixed() {
                    Some(width) => self.out.constant(width)?,
                    None => self.builtin(Builtin::PlaneDim)?,
                };
                let plane = self.builtin(Builtin::PlanePos)?;
                let first = self.scalar_op(Spv::IMul, Elem::U32, &[plane, width])?;
                let lane = self.builtin(Builtin::UnitPosPlane)?;
                self.scalar_op(Spv::IAdd, Elem::U32, &[first, lane])?
            }
        };
        let extent = self.kernel.cube_dim[axis as usize];
        let step: u32 = self.kernel.cube_dim[..axis as usize].iter().product();
        if step > 1 {
            position = self.with_constant(Spv::UDiv, position, step)?;
        }
        if step * extent < self.kernel.units() {
            position = self.with_constant(Spv::UMod, position, extent)?;
        }
        Ok(position)
    }

    fn with_constant(&mut self, op: Spv, a: Word, b: u32) -> Result<Word, Refusal> {
        let b = self.out.constant(b)?;
        self.scalar_op(op, Elem::U32, &[a, b])
    }
}
