//! The interpreter behind the runtime's traits. Each command runs as it is queued.

use crate::memory::{Bytes, poisoned};
use crate::program::Program;
use crate::{decode, machine};
use cubecl_ir::{Kernel, Space};
use cubecl_runtime::Error;
use cubecl_runtime::backend::{At, Compiler, Completion, Download, Instant, Queue};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

pub(crate) struct Interpreter {
    pub plane_width: u32,
}

impl Compiler for Interpreter {
    type Program = Program;

    fn compile(&self, kernel: &Kernel) -> Result<Program, Error> {
        decode::decode(kernel, self.plane_width)
    }
}

/// Only the queue takes the lock, so it is never contended.
pub(crate) struct HostMemory(RwLock<Vec<u8>>);

enum Borrowed<'a> {
    ReadOnly(RwLockReadGuard<'a, Vec<u8>>),
    Writable(RwLockWriteGuard<'a, Vec<u8>>),
}

impl HostMemory {
    fn read(&self) -> RwLockReadGuard<'_, Vec<u8>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Vec<u8>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct HostQueue {
    marks: Vec<Instant>,
}

impl Queue for HostQueue {
    type Program = Program;
    type Memory = HostMemory;
    type Graph = ();

    fn allocate(&mut self, bytes: u64) -> Result<HostMemory, Error> {
        poisoned(bytes).map(|data| HostMemory(RwLock::new(data)))
    }

    fn free(&mut self, _memory: HostMemory) {}

    fn clear(&mut self, memory: &HostMemory, bytes: u64) -> Result<(), Error> {
        memory.write()[..bytes as usize].fill(0);
        Ok(())
    }

    fn write(&mut self, (memory, offset): At<HostMemory>, data: &[u8]) -> Result<(), Error> {
        memory.write()[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn copy(&mut self, from: At<HostMemory>, to: At<HostMemory>, bytes: u64) -> Result<(), Error> {
        self.write(to, &from.0.read()[from.1 as usize..][..bytes as usize])
    }

    fn launch(
        &mut self,
        program: &Program,
        cube_count: [u32; 3],
        memories: &[&HostMemory],
        params: &[u32],
    ) -> Result<(), Error> {
        let _span = tracing::trace_span!("interpret", kernel = program.name).entered();
        let outcome = {
            let mut borrowed = borrow(program, memories);
            let bindings = borrowed.iter_mut().map(|memory| match memory {
                Borrowed::ReadOnly(data) => Bytes::ReadOnly(data),
                Borrowed::Writable(data) => Bytes::Writable(data),
            });
            machine::run(program, cube_count, bindings, params).map_err(|stop| stop.error)
        };
        // Without traps, a unit carries on with zero after a failed assertion. What the checker finds
        // then is only a symptom, and must not hide the fault word.
        let fault_word = memories.last().filter(|_| program.reports_faults);
        let asserted = fault_word.is_some_and(|word| word.read()[..4] != [0; 4]);
        let fault = match outcome {
            Ok(()) => None,
            Err(fault @ Error::Fault { .. }) => (!asserted).then_some(fault),
            Err(error) => return Err(error),
        };
        fault.map_or(Ok(()), Err)
    }

    fn download(&mut self, parts: &[(At<HostMemory>, u64)]) -> Result<Box<dyn Download>, Error> {
        let copy = |&((memory, offset), bytes): &(At<HostMemory>, u64)| {
            let mut copy = Vec::new();
            copy.try_reserve_exact(bytes as usize).map_err(|_| Error::out_of_memory(bytes))?;
            copy.extend_from_slice(&memory.read()[offset as usize..][..bytes as usize]);
            Ok(copy)
        };
        let parts = parts.iter().map(copy).collect::<Result<_, Error>>()?;
        Ok(Box::new(Finished(parts)))
    }

    fn completion(&self) -> Completion {
        Completion::Immediate
    }

    fn mark(&mut self) -> Result<(), Error> {
        self.marks.push(Instant::now());
        Ok(())
    }

    fn intervals(&mut self) -> Result<Option<Vec<Duration>>, Error> {
        let marks = std::mem::take(&mut self.marks);
        Ok(Some(marks.as_chunks().0.iter().map(|&[start, end]| end - start).collect()))
    }
}

fn borrow<'a>(program: &Program, memories: &[&'a HostMemory]) -> Vec<Borrowed<'a>> {
    let borrow = |(memory, binding): (&&'a HostMemory, u32)| {
        let writable = Space::Global { binding, writable: true };
        match program.memories.iter().any(|array| array.space == writable) {
            true => Borrowed::Writable(memory.write()),
            false => Borrowed::ReadOnly(memory.read()),
        }
    };
    memories.iter().zip(0..).map(borrow).collect()
}

struct Finished(Vec<Vec<u8>>);

impl Download for Finished {
    fn wait(self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        self.0.iter().for_each(|part| receive(part));
        Ok(())
    }
}
