//! Divides attention's work on a processor, whose plane is one SIMD register.

use super::super::problem::Problem;
use super::Method;
use crate::plan::LONGEST_SUM;
use cubecl_core::Capabilities;

/// A cube's rows, as panels, and the microkernel that multiplies one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Panels {
    /// Units in the plane.
    pub lanes: u32,
    /// The registers across a panel, and the microkernel's lines of those.
    pub across: u32,
    pub height: u32,
    /// Panels in a cube.
    pub count: u32,
    /// Keys in each step, which are whole microkernels.
    pub step: u32,
}

/// A cube that takes all the rows of a batch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Streamed {
    pub lanes: u32,
    /// Keys in each step.
    pub step: u32,
}

impl Panels {
    /// For so many `rows` in a batch, if the device has SIMD planes.
    pub(in super::super) fn new(rows: u32, device: &Capabilities) -> Option<Self> {
        let lanes = device.planes?.fixed().filter(|_| device.costs.simd_planes)?;
        let across = if rows > lanes { 2 } else { 1 };
        // Besides its sums, it holds a panel's registers and one of the other operand.
        let height = if device.registers_with_planes > 12 * across + 2 { 12 } else { 6 };
        // More rows pack each key less often.
        let count = if rows > 2 * lanes { 128 / (across * lanes) } else { 1 };
        Some(Self { lanes, across, height, count, step: 96 })
    }

    /// Rows in a panel.
    pub fn width(&self) -> u32 {
        self.across * self.lanes
    }

    pub fn rows(&self) -> u32 {
        self.count * self.width()
    }

    /// From one packed line of `len` elements to the next. An odd number of registers spreads a column over the
    /// cache's sets.
    pub fn pitch(&self, len: u32) -> u32 {
        (len.next_multiple_of(self.height).div_ceil(self.lanes) | 1) * self.lanes
    }
}

/// There is none if the device is no processor, or if so many steps would make the sums drift.
pub(super) fn method(problem: &Problem<'_>, device: &Capabilities) -> Option<Method> {
    let panels @ Panels { lanes, .. } = Panels::new(problem.rows(), device)?;
    let streamed = Streamed { lanes, step: 32 };
    let (method, step) = match problem.rows() < lanes {
        true => (Method::Streamed(streamed), streamed.step),
        false => (Method::Panels(panels), panels.step),
    };
    (problem.keys_of(panels.rows()) / step <= LONGEST_SUM).then_some(method)
}
