//! Kernels built by hand, with one `u32` buffer unless they declare more.

mod arithmetic;
mod checker;
mod device;
mod execution;

use crate::{Options, interpret};
use cubecl_ir::{
    Access, BinaryOp, Builder, Builtin, CompareOp, Elem, Kernel, Location, MemoryId, Op, Value,
};
use cubecl_runtime::Error;
use std::ops::{Deref, DerefMut};

/// The first binding, which has `OUT_WORDS` zeros.
const OUT: MemoryId = MemoryId(0);
const OUT_WORDS: usize = 1024;

struct Sketch {
    builder: Builder,
    unit: Value,
}

impl Deref for Sketch {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Sketch {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Sketch {
    fn new(units: u32) -> Self {
        let mut builder = Builder::new(Kernel::new("sketch", [units, 1, 1], Elem::U32));
        builder.kernel.new_binding(Elem::U32, true);
        let unit = builder.builtin(Builtin::UnitPos(cubecl_ir::Axis::X));
        Self { builder, unit }
    }

    fn line(&mut self, line: u32) -> &mut Self {
        self.location = Location { file: "kernel.rs", line };
        self
    }

    /// `unit op constant`.
    fn unit_with(&mut self, op: BinaryOp, constant: u32) -> Value {
        let (unit, constant) = (self.unit, self.constant(constant));
        self.binary(op, unit, constant)
    }

    fn unit_below(&mut self, limit: u32) -> Value {
        let (unit, limit) = (self.unit, self.constant(limit));
        self.compare(CompareOp::Lt, unit, limit)
    }

    fn read(&mut self, memory: MemoryId, index: Value) -> Value {
        self.load(at(memory, index), 1).first
    }

    fn write(&mut self, memory: MemoryId, index: Value, value: Value) {
        self.push(Op::Store(at(memory, index), vec![value]));
    }

    /// `OUT[unit] = value`.
    fn output(&mut self, value: Value) {
        self.write(OUT, self.unit, value);
    }

    fn only_if(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        self.open();
        then(self);
        let then = self.close();
        self.push(Op::If(condition, then, Vec::new()));
    }

    /// Runs with `inputs` as the further bindings, and returns `OUT`.
    fn run_with(self, options: Options, cubes: u32, inputs: &[&[u8]]) -> Result<Vec<u32>, Error> {
        let mut buffers = vec![vec![0; OUT_WORDS * 4]];
        buffers.extend(inputs.iter().map(|input| input.to_vec()));
        let failed =
            interpret(&self.builder.finish(), &options, [cubes, 1, 1], &mut buffers, &[0])?;
        assert_eq!(failed, None);
        Ok(bytemuck::pod_collect_to_vec(&buffers[0]))
    }

    fn run(self) -> Result<Vec<u32>, Error> {
        self.run_with(Options::new(), 1, &[])
    }
}

fn at(memory: MemoryId, index: Value) -> Access {
    Access { memory, index, guard: None }
}

#[track_caller]
fn assert_fault<T>(result: Result<T, Error>, expected_line: u32, phrases: &[&str]) {
    let Err(Error::Fault { cause, file: "kernel.rs", line, .. }) = &result else {
        panic!("expected a fault, and got {:?}", result.err());
    };
    assert_eq!(*line, expected_line, "{cause}");
    assert!(phrases.iter().all(|phrase| cause.contains(phrase)), "{cause}");
}
