//! Turns a legal kernel into WGSL, by way of a naga module. It needs no device.

mod arithmetic;
mod emitter;
mod memory;
mod plane;
mod rounding;
#[cfg(test)]
mod tests;

use cubecl_ir::{Axis, Barrier, Builtin, Elem, Inst, Kernel, Op};
use cubecl_runtime::Error;
use emitter::{Emitter, Expr};
use naga::valid::{ValidationFlags, Validator};
use naga::{BinaryOperator, Block, BuiltIn, Statement};

/// How deep branches and loops may nest. WGSL allows 127 braces, of which the function takes one
/// and a compare-exchange two.
pub(crate) const MAX_NESTING: usize = 124;

/// The same in Chromium, which counts a statement and its braces apart.
pub(crate) const MAX_NESTING_IN_BROWSERS: usize = 60;

/// What the generator must know about a device, beyond what legal form already reflects. The
/// default is what standard WGSL guarantees.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Target {
    /// Bytes of parameters that fit in immediates.
    pub immediate_bytes: u32,
    /// Whether `subgroupBarrier` exists, and orders shared memory.
    pub plane_barrier: bool,
    /// Whether the whole cube must be proved to reach each barrier, as a browser demands and naga does not.
    pub proves_barriers: bool,
    /// Whether the shader takes every parameter word in order, and not only those that it reads.
    pub every_word: bool,
}

/// A compute shader with one entry point.
#[derive(Debug)]
pub(crate) struct Shader {
    pub source: String,
    pub interface: Interface,
    uses_planes: bool,
}

impl Shader {
    /// The source with the directives that standard WGSL needs, and that naga does not accept. A
    /// plane operation here may be in divergent control flow, which a browser by default refuses.
    pub(crate) fn for_browsers(&self) -> String {
        const PLANES: &str = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";
        [if self.uses_planes { PLANES } else { "" }, &self.source].concat()
    }
}

/// What a launch passes to a shader, all of it in bind group 0.
#[derive(Debug, Default)]
pub(crate) struct Interface {
    /// The launch's buffers that the shader uses.
    pub buffers: Vec<StorageBinding>,
    /// The words that the shader reads, in the order that it expects them.
    pub params: Vec<Param>,
    /// The uniform buffer that holds the parameters, unless they are immediates.
    pub uniform_binding: Option<u32>,
}

impl Interface {
    pub(crate) fn param_bytes(&self) -> u32 {
        4 * self.params.len() as u32
    }
}

/// A 32-bit word that a shader is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Param {
    /// One of the launch's parameter words.
    Word(u32),
    /// A zero that the compiler does not know about.
    Zero,
}

/// A buffer whose binding number is its position among the launch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StorageBinding {
    pub binding: u32,
    pub writable: bool,
}

/// Generates and validates the shader for a kernel in legal form.
pub(crate) fn generate(kernel: &Kernel, target: Target) -> Result<Shader, Error> {
    let mut emitter = Emitter::new(kernel, target);
    if target.every_word {
        emitter.interface.params.extend((0..kernel.param_words).map(Param::Word));
    }
    let body = emitter.region(&kernel.body)?;
    emitter.lay_out_params()?;
    let uses_planes = emitter.uses_planes;
    let (module, interface) = emitter.finish(body);

    // The legaliser kept to the device's types, and wgpu checks the text against the device.
    let mut validator = Validator::new(ValidationFlags::all(), naga::valid::Capabilities::all());
    let info = validator.validate(&module).map_err(|error| invalid(kernel, &error))?;
    let source =
        naga::back::wgsl::write_string(&module, &info, naga::back::wgsl::WriterFlags::empty())
            .map_err(|error| invalid(kernel, &error))?;
    Ok(Shader { source, interface, uses_planes })
}

fn invalid(kernel: &Kernel, error: &dyn std::error::Error) -> Error {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let reason = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    Error::compile(&kernel.name, reason)
}

impl Emitter<'_> {
    fn region(&mut self, region: &[Inst]) -> Result<Block, Error> {
        self.block(|emitter| region.iter().try_for_each(|inst| emitter.instruction(inst)))
    }

    fn instruction(&mut self, inst: &Inst) -> Result<(), Error> {
        if matches!(inst.op, Op::If(..) | Op::Loop(..)) && self.uniformity.is_uniform_before(inst) {
            self.last_together = Some(inst.location);
        }
        match &inst.op {
            Op::Set(slot, value) => {
                let (pointer, value) = (self.slot(*slot)?, self.stored_value(*value)?);
                self.push(Statement::Store { pointer, value });
            }
            Op::Store(access, values) => self.store(access, values)?,
            Op::Load(access) => self.load(access, inst)?,
            Op::Atomic(op, access) => self.atomic(*op, access, inst.results)?,
            Op::Plane(op) => self.plane(*op, inst.results)?,
            Op::Barrier(barrier) => self.barrier(*barrier, inst)?,
            Op::If(condition, then, otherwise) => {
                let condition = self.value(*condition)?;
                let (accept, reject) = (self.region(then)?, self.region(otherwise)?);
                self.push(Statement::If { condition, accept, reject });
            }
            Op::Loop(_, body) => {
                let body = self.region(body)?;
                self.push_loop(body);
            }
            Op::Break(_) => self.push(Statement::Break),
            Op::Matrix(_) => return Err(self.lacks("matrix operations")),
            Op::For(..) => return Err(self.lacks("counted loops")),
            Op::Block(..) => return Err(self.lacks("labelled blocks")),
            Op::Assert(..) => return Err(self.lacks("assertions")),
            op => {
                let result = inst.results.first;
                let expr = match *op {
                    Op::Builtin(builtin) => self.builtin(builtin)?,
                    Op::Param(word) => self.param(Param::Word(word))?,
                    Op::Get(slot) => {
                        let pointer = self.slot(slot)?;
                        self.read(pointer)
                    }
                    _ => self.arithmetic(op, self.kernel[result].elem)?,
                };
                self.define(result, expr)?;
            }
        }
        Ok(())
    }

    fn builtin(&mut self, builtin: Builtin) -> Result<Expr, Error> {
        let (vector, axis) = match builtin {
            Builtin::PlaneDim => return self.input(BuiltIn::SubgroupSize),
            Builtin::PlanePos => return self.input(BuiltIn::SubgroupId),
            Builtin::UnitPosPlane => return self.input(BuiltIn::SubgroupInvocationId),
            Builtin::UnitPos(axis) if self.workgroup_size != self.kernel.cube_dim => {
                return self.unit_pos_in_flat_cube(axis);
            }
            Builtin::UnitPos(axis) => (BuiltIn::LocalInvocationId, axis),
            Builtin::CubePos(axis) => (BuiltIn::WorkGroupId, axis),
        };
        let vector = self.input(vector)?;
        Ok(self.member(vector, axis as u32))
    }

    fn unit_pos_in_flat_cube(&mut self, axis: Axis) -> Result<Expr, Error> {
        let dim = self.kernel.cube_dim;
        let unit = self.input(BuiltIn::LocalInvocationIndex)?;
        let stride = self.int(Elem::U32, dim[..axis as usize].iter().product::<u32>().into())?;
        let extent = self.int(Elem::U32, dim[axis as usize].into())?;
        let quotient = self.operator(BinaryOperator::Divide, unit, stride);
        Ok(self.operator(BinaryOperator::Modulo, quotient, extent))
    }

    fn barrier(&mut self, barrier: Barrier, inst: &Inst) -> Result<(), Error> {
        let flags = match barrier {
            Barrier::Cube | Barrier::Storage
                if self.target.proves_barriers && !self.uniformity.is_uniform(inst) =>
            {
                return Err(self.unsupported(format!(
                    "a browser must see that the whole cube reaches the barrier at {}, and its units may \
                     part at {}: no branch, loop or `return` on the way may depend on a unit's position, an \
                     atomic, a plane operation or a buffer that the kernel writes",
                    inst.location,
                    self.last_together.unwrap_or(inst.location),
                )));
            }
            Barrier::Cube => naga::Barrier::WORK_GROUP,
            Barrier::Storage => naga::Barrier::WORK_GROUP | naga::Barrier::STORAGE,
            // Standard WGSL has no `subgroupBarrier`.
            Barrier::Plane if self.uniformity.is_uniform(inst) => naga::Barrier::WORK_GROUP,
            Barrier::Plane if self.target.plane_barrier => naga::Barrier::SUB_GROUP,
            Barrier::Plane => {
                return Err(self.unsupported(format!(
                    "wgpu has no plane barrier here, so the whole cube must reach the \
                     `sync_plane` at {} together",
                    inst.location
                )));
            }
        };
        self.push(Statement::ControlBarrier(flags));
        Ok(())
    }
}
