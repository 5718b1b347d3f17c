//! The rules of legal form, as the crate's documentation lists them. Those about what a value
//! may be at run time are checked where it is a constant.

use super::{Check, invalid, require, verify};
use crate::Elem::*;
use crate::legalize::{is_base_function, is_fast_instruction, is_native_atomic};
use crate::walk::slots_read_unset;
use crate::*;

pub(crate) fn verify_legal(kernel: &Kernel, device: &Capabilities) -> Result<(), LegalizeError> {
    verify(kernel)?;
    let legal = Legal { kernel, device };
    legal.declarations().map_err(|rule| LegalizeError::Invalid(rule.into()))?;
    legal.region(&kernel.body, None)
}

struct Legal<'a> {
    kernel: &'a Kernel,
    device: &'a Capabilities,
}

impl Legal<'_> {
    fn declarations(&self) -> Check {
        let Self { kernel, device } = *self;
        for variable in kernel.values.iter().chain(&kernel.slots) {
            require(device.has_type(variable.elem), "a variable has a type that is missing")?;
        }
        for memory in &kernel.memories {
            let held = device.has_type(memory.elem) && memory.elem != Bool;
            require(held, "a memory has a type that is missing")?;
            if let Space::Shared(len) | Space::Local(len) = memory.space {
                require(len > 0 && len % memory.width == 0, "a memory is not whole items")?;
            }
        }
        require(
            slots_read_unset(&kernel.body, kernel).is_empty(),
            "a slot may be read before it is set",
        )
    }

    fn region(&self, region: &[Inst], innermost: Option<Label>) -> Result<(), LegalizeError> {
        for inst in region {
            self.inst(inst, innermost).map_err(|rule| invalid(self.kernel, inst, rule))?;
            let innermost = if let Op::Loop(label, _) = inst.op { Some(label) } else { innermost };
            for nested in inst.op.regions() {
                self.region(nested, innermost)?;
            }
        }
        Ok(())
    }

    fn inst(&self, inst: &Inst, innermost: Option<Label>) -> Check {
        let Self { kernel, device } = *self;
        if let Some(access) = inst.op.access() {
            let (memory, width) = (&kernel[access.memory], inst.width());
            require(access.guard.is_none() || device.masked_accesses, "the access has a guard")?;
            let fits = width.is_power_of_two() && width <= device.most_lanes(memory);
            let declared = device.mixed_widths || width == memory.width;
            require(fits && declared, "the width is not legal")?;
        }
        let legal = match inst.op {
            Op::For(..) | Op::Block(..) | Op::Print(..) => false,
            Op::Assert(..) => device.traps,
            Op::Fma(a, ..) => !kernel[a].elem.is_fp8(),
            Op::Dp4a(..) => device.dp4a,
            Op::FastUnary(_, a) | Op::FastBinary(_, a, _) => {
                kernel[a].elem == F32 && is_fast_instruction(&inst.op)
            }
            Op::Break(label) => Some(label) == innermost,
            Op::Builtin(Builtin::PlaneDim) => device.planes.is_some_and(|p| p.fixed().is_none()),
            Op::Unary(op, a) => self.unary(op, kernel[a].elem),
            Op::Binary(op, a, b) => self.binary(op, kernel[a].elem, kernel[b].constant),
            Op::Compare(op, a, _) => match kernel[a].elem {
                Bool => matches!(op, CompareOp::Eq | CompareOp::Ne),
                E4M3 | E5M2 => false,
                elem => elem.is_float() || elem.bits() >= 32,
            },
            Op::Cast(a) => {
                let (from, to) = (kernel[a].elem, kernel[inst.results.first].elem);
                casts_with(from, to) && casts_with(to, from)
            }
            Op::Plane(
                PlaneOp::Reduce(_, value)
                | PlaneOp::InclusiveScan(_, value)
                | PlaneOp::ExclusiveScan(_, value)
                | PlaneOp::Shuffle { value, .. },
            ) => kernel[value].elem.bits() >= 32,
            Op::Atomic(op, access) => {
                let memory = &kernel[access.memory];
                memory.width == 1 && is_native_atomic(op, memory.elem, device)
            }
            _ => true,
        };
        require(legal, "the operation is not legal")
    }

    fn unary(&self, op: UnaryOp, elem: Elem) -> bool {
        use UnaryOp::*;
        match (op, elem) {
            (_, I8 | U8 | I16 | U16 | E4M3 | E5M2) => false,
            (Neg | Not, _) => true,
            (CountOnes | LeadingZeros | TrailingZeros | ReverseBits, _) => elem == U32,
            (_, F32 | F64) => self.device.math_library || is_base_function(op, elem),
            _ => false,
        }
    }

    fn binary(&self, op: BinaryOp, elem: Elem, right: Option<Const>) -> bool {
        use BinaryOp::*;
        match (op, elem) {
            (_, I8 | U8 | I16 | U16 | E4M3 | E5M2) => false,
            (_, Bool) => matches!(op, And | Or),
            (_, F16 | BF16) => matches!(op, Add | Sub | Mul),
            (Rem | Pow | Atan2 | Hypot, F32 | F64) => self.device.math_library,
            (_, F32 | F64) => true,
            (Rem | MulHi, I32 | I64) => false,
            (Div | Rem, _) => right.is_none_or(|divisor| divisor.bits() != 0),
            (Shl | Shr, _) => right.is_none_or(|amount| amount.bits() < elem.bits().into()),
            _ => true,
        }
    }
}

fn casts_with(elem: Elem, other: Elem) -> bool {
    match elem {
        Bool => false,
        I8 | U8 | I16 | U16 => matches!(other, I32 | U32),
        E4M3 | E5M2 | F16 | BF16 => other == F32,
        _ => true,
    }
}
