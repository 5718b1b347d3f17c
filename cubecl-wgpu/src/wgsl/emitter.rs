//! The naga module under construction, and its types, constants, names and blocks.

use super::rounding::exposed;
use super::{Interface, Param, Target};
use cubecl_ir::{
    Builtin, Const, Elem, Inst, Kernel, Location, MemoryId, Op, Slot, Uniformity, UniformityScope,
    Value,
};
use cubecl_runtime::Error;
use naga::{
    BinaryOperator, Block, BuiltIn, Expression, GlobalVariable, Handle, Literal, LocalVariable,
    Scalar, Span, Statement, Type, TypeInner, VectorSize,
};
use std::collections::{HashMap, HashSet};

pub(crate) type Expr = Handle<Expression>;

/// Declares each thing when the body first uses it.
pub(crate) struct Emitter<'a> {
    pub kernel: &'a Kernel,
    pub target: Target,
    pub module: naga::Module,
    pub interface: Interface,
    pub uniformity: Uniformity,
    /// The latest branch or loop that the whole cube reaches, which is where its units part if they have.
    pub last_together: Option<Location>,
    pub exposed: HashSet<Value>,
    pub uses_planes: bool,
    /// One row if the kernel uses planes: naga has them only there.
    pub workgroup_size: [u32; 3],
    pub atomic_memories: HashSet<MemoryId>,
    /// The variable that stands for each memory.
    pub memories: HashMap<MemoryId, Expr>,
    pub params: Option<Handle<GlobalVariable>>,
    function: naga::Function,
    current: Block,
    values: Vec<Option<Expr>>,
    slots: Vec<Option<Expr>>,
}

impl<'a> Emitter<'a> {
    pub(crate) fn new(kernel: &'a Kernel, target: Target) -> Self {
        let (mut uses_planes, mut atomic_memories) = (false, HashSet::new());
        Inst::visit(&kernel.body, &mut |inst| match inst.op {
            Op::Plane(_)
            | Op::Builtin(Builtin::PlaneDim | Builtin::PlanePos | Builtin::UnitPosPlane) => {
                uses_planes = true
            }
            Op::Atomic(_, access) => drop(atomic_memories.insert(access.memory)),
            _ => {}
        });
        Self {
            kernel,
            target,
            module: naga::Module::default(),
            interface: Interface::default(),
            uniformity: Uniformity::of(kernel, UniformityScope::Cube),
            last_together: None,
            exposed: exposed(kernel),
            uses_planes,
            workgroup_size: if uses_planes { [kernel.units(), 1, 1] } else { kernel.cube_dim },
            atomic_memories,
            memories: HashMap::new(),
            params: None,
            function: naga::Function::default(),
            current: Block::new(),
            values: vec![None; kernel.values.len()],
            slots: vec![None; kernel.slots.len()],
        }
    }

    pub(crate) fn finish(mut self, body: Block) -> (naga::Module, Interface) {
        self.module.entry_points.push(naga::EntryPoint {
            name: self.kernel.entry_point(),
            stage: naga::ShaderStage::Compute,
            early_depth_test: None,
            workgroup_size: self.workgroup_size,
            workgroup_size_overrides: None,
            function: naga::Function { body, ..self.function },
            mesh_info: None,
            task_payload: None,
            incoming_ray_payload: None,
        });
        (self.module, self.interface)
    }

    pub(crate) fn unsupported(&self, reason: String) -> Error {
        Error::unsupported(&self.kernel.name, reason)
    }

    pub(crate) fn lacks(&self, what: impl std::fmt::Display) -> Error {
        self.unsupported(format!("WGSL has no {what}"))
    }

    pub(crate) fn ty(&mut self, inner: TypeInner) -> Handle<Type> {
        self.module.types.insert(Type { name: None, inner }, Span::UNDEFINED)
    }

    /// Also adds the type to the module, where naga looks to see what it must `enable`.
    pub(crate) fn scalar(&mut self, elem: Elem) -> Result<Scalar, Error> {
        let scalar = match elem {
            Elem::Bool => Scalar::BOOL,
            Elem::I16 => Scalar::I16,
            Elem::I32 => Scalar::I32,
            Elem::I64 => Scalar::I64,
            Elem::U16 => Scalar::U16,
            Elem::U32 => Scalar::U32,
            Elem::U64 => Scalar::U64,
            Elem::F16 => Scalar::F16,
            Elem::F32 => Scalar::F32,
            Elem::F64 => Scalar::F64,
            _ => return Err(self.lacks(elem)),
        };
        self.ty(TypeInner::Scalar(scalar));
        Ok(scalar)
    }

    /// A scalar if `width` is 1, else a vector.
    pub(crate) fn item_type(&mut self, elem: Elem, width: u32) -> Result<Handle<Type>, Error> {
        let scalar = self.scalar(elem)?;
        let size = match width {
            1 => return Ok(self.ty(TypeInner::Scalar(scalar))),
            2 => VectorSize::Bi,
            3 => VectorSize::Tri,
            4 => VectorSize::Quad,
            _ => return Err(self.lacks(format_args!("vector of {width} lanes"))),
        };
        Ok(self.ty(TypeInner::Vector { size, scalar }))
    }

    pub(crate) fn push(&mut self, statement: Statement) {
        self.current.push(statement, Span::UNDEFINED);
    }

    pub(crate) fn push_loop(&mut self, body: Block) {
        self.push(Statement::Loop { body, continuing: Block::new(), break_if: None });
    }

    pub(crate) fn break_if(&mut self, condition: Expr) -> Result<(), Error> {
        let accept = self.block(|emitter| {
            emitter.push(Statement::Break);
            Ok(())
        })?;
        self.push(Statement::If { condition, accept, reject: Block::new() });
        Ok(())
    }

    /// The block that `fill` writes.
    pub(crate) fn block(
        &mut self,
        fill: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<Block, Error> {
        let outer = std::mem::take(&mut self.current);
        fill(self)?;
        Ok(std::mem::replace(&mut self.current, outer))
    }

    /// Adds an expression that needs no `Emit`: a literal, a variable or a statement's result.
    pub(crate) fn leaf(&mut self, expression: Expression) -> Expr {
        self.function.expressions.append(expression, Span::UNDEFINED)
    }

    /// Evaluates an expression here.
    pub(crate) fn emit(&mut self, expression: Expression) -> Expr {
        let expr = self.leaf(expression);
        self.push(Statement::Emit(naga::Range::new_from_bounds(expr, expr)));
        expr
    }

    pub(crate) fn operator(&mut self, op: BinaryOperator, left: Expr, right: Expr) -> Expr {
        self.emit(Expression::Binary { op, left, right })
    }

    pub(crate) fn select(&mut self, condition: Expr, accept: Expr, reject: Expr) -> Expr {
        self.emit(Expression::Select { condition, accept, reject })
    }

    pub(crate) fn member(&mut self, base: Expr, index: u32) -> Expr {
        self.emit(Expression::AccessIndex { base, index })
    }

    pub(crate) fn read(&mut self, pointer: Expr) -> Expr {
        self.emit(Expression::Load { pointer })
    }

    pub(crate) fn convert(&mut self, expr: Expr, to: Elem) -> Result<Expr, Error> {
        let target = self.scalar(to)?;
        Ok(self.emit(Expression::As { expr, target }))
    }

    pub(crate) fn bitcast(&mut self, expr: Expr, to: Elem, width: u32) -> Result<Expr, Error> {
        let ty = self.item_type(to, width)?;
        Ok(self.emit(Expression::Bitcast { expr, ty }))
    }

    /// Makes `expr` stand for `value`, in a `let` of its own so that no expression grows deep.
    pub(crate) fn define(&mut self, value: Value, mut expr: Expr) -> Result<(), Error> {
        let variable = &self.kernel[value];
        // naga lets us name only what an `Emit` covers.
        let mut nameable = matches!(
            self.current.last(),
            Some(Statement::Emit(range)) if range.first_and_last() == Some((expr, expr))
        );
        if !nameable && variable.name.is_some() {
            (expr, nameable) = (self.convert(expr, variable.elem)?, true);
        }
        if nameable {
            self.function.named_expressions.insert(expr, Kernel::identifier(variable.name, value));
        }
        self.values[value.index()] = Some(expr);
        Ok(())
    }

    pub(crate) fn value(&mut self, value: Value) -> Result<Expr, Error> {
        match self.kernel[value].constant {
            Some(constant) => self.constant(constant),
            None => self.values[value.index()].ok_or_else(|| {
                Error::compile(&self.kernel.name, format!("{value} is used before it is defined"))
            }),
        }
    }

    pub(crate) fn int(&mut self, elem: Elem, value: i128) -> Result<Expr, Error> {
        self.constant(Const::from_int(elem, value))
    }

    pub(crate) fn constant(&mut self, constant: Const) -> Result<Expr, Error> {
        if !has_literal(constant) {
            return self.opaque(constant);
        }
        let bits = constant.bits();
        let literal = match self.scalar(constant.elem())? {
            Scalar::BOOL => Literal::Bool(bits != 0),
            Scalar::I16 => Literal::I16(bits as i16),
            Scalar::I32 => Literal::I32(bits as i32),
            Scalar::I64 => Literal::I64(bits as i64),
            Scalar::U16 => Literal::U16(bits as u16),
            Scalar::U32 => Literal::U32(bits as u32),
            Scalar::U64 => Literal::U64(bits),
            Scalar::F16 => Literal::F16(half::f16::from_bits(bits as u16)),
            Scalar::F32 => Literal::F32(f32::from_bits(bits as u32)),
            _ => Literal::F64(f64::from_bits(bits)),
        };
        Ok(self.leaf(Expression::Literal(literal)))
    }

    /// A constant that no compiler can see through. WGSL rejects a constant expression that
    /// overflows, is not finite or indexes out of range, even where it never runs. And drivers fold
    /// floats as if there were no infinities or NaNs: to lavapipe, `x / 0.0` is zero.
    pub(crate) fn opaque(&mut self, constant: Const) -> Result<Expr, Error> {
        let elem = constant.elem();
        let carrier = if elem.bits() == 64 { Elem::U64 } else { Elem::U32 };
        let mut zero = self.param(Param::Zero)?;
        if carrier != Elem::U32 {
            zero = self.convert(zero, carrier)?;
        }
        let bits = self.constant(Const::from_bits(carrier, constant.bits()))?;
        let bits = self.operator(BinaryOperator::InclusiveOr, zero, bits);
        match elem {
            _ if elem == carrier => Ok(bits),
            // WGSL has no 16-bit integer, but makes two halves of a word.
            Elem::F16 => self.bitcast(bits, elem, 2).map(|pair| self.member(pair, 0)),
            _ if elem.bits() == carrier.bits() => self.bitcast(bits, elem, 1),
            _ => self.convert(bits, elem),
        }
    }

    /// Declares a variable of the function, and returns a pointer to it.
    pub(crate) fn local(&mut self, name: String, ty: Handle<Type>) -> Expr {
        let variable = LocalVariable { name: Some(name), ty, init: None };
        let variable = self.function.local_variables.append(variable, Span::UNDEFINED);
        self.leaf(Expression::LocalVariable(variable))
    }

    /// Declares a variable of the module.
    pub(crate) fn global(
        &mut self,
        name: String,
        ty: Handle<Type>,
        space: naga::AddressSpace,
        binding: Option<u32>,
    ) -> Handle<GlobalVariable> {
        let variable = GlobalVariable {
            name: Some(name),
            space,
            binding: binding.map(|binding| naga::ResourceBinding { group: 0, binding }),
            ty,
            init: None,
            memory_decorations: naga::MemoryDecorations::empty(),
        };
        self.module.global_variables.append(variable, Span::UNDEFINED)
    }

    /// A pointer to a slot.
    pub(crate) fn slot(&mut self, slot: Slot) -> Result<Expr, Error> {
        if let Some(pointer) = self.slots[slot.index()] {
            return Ok(pointer);
        }
        let variable = &self.kernel[slot];
        let ty = self.item_type(variable.elem, 1)?;
        let pointer = self.local(Kernel::identifier(variable.name, slot), ty);
        Ok(*self.slots[slot.index()].insert(pointer))
    }

    /// A built-in argument of the entry point.
    pub(crate) fn input(&mut self, builtin: BuiltIn) -> Result<Expr, Error> {
        let (name, width) = match builtin {
            BuiltIn::LocalInvocationId => ("unit_pos", 3),
            BuiltIn::WorkGroupId => ("cube_pos", 3),
            BuiltIn::SubgroupSize => ("plane_dim", 1),
            BuiltIn::SubgroupId => ("plane_pos", 1),
            BuiltIn::SubgroupInvocationId => ("unit_pos_plane", 1),
            _ => ("unit_index", 1),
        };
        let (ty, binding) =
            (self.item_type(Elem::U32, width)?, Some(naga::Binding::BuiltIn(builtin)));
        let arguments = &mut self.function.arguments;
        let known = arguments.iter().position(|argument| argument.binding == binding);
        let position = known.unwrap_or_else(|| {
            arguments.push(naga::FunctionArgument { name: Some(name.into()), ty, binding });
            arguments.len() - 1
        });
        Ok(self.leaf(Expression::FunctionArgument(position as u32)))
    }
}

/// WGSL cannot write an infinity or a NaN, may flush a subnormal literal and drop a zero's sign,
/// and may reject the greatest value, whose shortest decimal is a little greater still.
fn has_literal(constant: Const) -> bool {
    let least_normal = match constant.elem() {
        Elem::F16 => half::f16::MIN_POSITIVE.to_f64(),
        Elem::F32 => f32::MIN_POSITIVE.into(),
        Elem::F64 => f64::MIN_POSITIVE,
        _ => return true,
    };
    let greatest = Const::max_value(constant.elem()).to_float();
    constant.bits() == 0 || (least_normal..greatest).contains(&constant.to_float().abs())
}
