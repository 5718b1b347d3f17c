//! A device whose streams run as late as they may, so that a missing wait gives a wrong result.

use crate::backend::{At, Compiler, Download, Queue, lost};
use crate::lock::lock;
use crate::{Client, DeviceClass, DeviceInfo, DeviceKind, Error};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

type Memory = Arc<Mutex<Vec<u8>>>;

enum Step {
    Work(Box<dyn FnOnce() + Send>),
    /// Waits until a stream has run so many steps.
    Join(usize, usize),
}

#[derive(Default)]
pub(crate) struct Machine {
    /// The steps that each has run, and those that it has yet to.
    streams: Vec<(usize, VecDeque<Step>)>,
    current: usize,
    pub room: u64,
    /// What was freed, and comes back when the device settles.
    retired: u64,
    pub allocations: usize,
    pub joins: usize,
    pub is_lost: bool,
    /// It has one more reference for each program.
    pub programs: Arc<()>,
}

impl Machine {
    fn end(&self, stream: usize) -> usize {
        self.streams[stream].0 + self.streams[stream].1.len()
    }

    fn run(&mut self, stream: usize, until: usize) {
        while self.streams[stream].0 < until {
            match self.streams[stream].1.pop_front().unwrap() {
                Step::Work(work) => work(),
                Step::Join(other, until) => self.run(other, until),
            }
            self.streams[stream].0 += 1;
        }
    }
}

#[derive(Clone)]
pub(crate) struct Lazy(pub Arc<Mutex<Machine>>);

impl Lazy {
    /// A GPU with so many bytes of memory, which binds at most a million.
    pub(crate) fn open(room: u64) -> (Client, Self) {
        let lazy = Self(Arc::new(Mutex::new(Machine { room, ..Machine::default() })));
        let (kind, class) = (DeviceKind::Cuda, DeviceClass::DiscreteGpu);
        let info = DeviceInfo::new(kind, 0, "lazy".into(), class, String::new());
        let mut capabilities = crate::Capabilities::default();
        capabilities.max_binding_bytes = 1_000_000;
        (Client::from_backend(info, capabilities, lazy.clone(), lazy.clone()).unwrap(), lazy)
    }

    fn push(&self, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let machine = &mut *lock(&self.0);
        machine.streams[machine.current].1.push_back(Step::Work(Box::new(work)));
        Ok(())
    }
}

fn part((memory, offset): At<Memory>, bytes: u64) -> impl Fn() -> Vec<u8> + use<> {
    let memory = memory.clone();
    move || lock(&memory)[offset as usize..][..bytes as usize].to_vec()
}

fn put(memory: &Memory, offset: u64, data: &[u8]) {
    lock(memory)[offset as usize..][..data.len()].copy_from_slice(data);
}

/// A launch with a fault word always faults, at its first site.
pub(crate) struct Program {
    alive: Arc<()>,
    _counted: Arc<()>,
}

impl Compiler for Lazy {
    type Program = Program;

    fn compile(&self, _: &cubecl_ir::Kernel) -> Result<Program, Error> {
        Ok(Program { alive: Arc::default(), _counted: lock(&self.0).programs.clone() })
    }
}

impl Queue for Lazy {
    type Program = Program;
    type Memory = Memory;
    type Graph = ();

    fn allocate(&mut self, bytes: u64) -> Result<Memory, Error> {
        let mut machine = lock(&self.0);
        machine.room = machine.room.checked_sub(bytes).ok_or(Error::out_of_memory(bytes))?;
        machine.allocations += 1;
        Ok(Arc::new(Mutex::new(vec![0xee; bytes as usize])))
    }

    fn free(&mut self, memory: Memory) {
        lock(&self.0).retired += lock(&memory).len() as u64;
    }

    fn clear(&mut self, memory: &Memory, bytes: u64) -> Result<(), Error> {
        self.write((memory, 0), &vec![0; bytes as usize])
    }

    fn write(&mut self, (memory, offset): At<Memory>, data: &[u8]) -> Result<(), Error> {
        let (memory, data) = (memory.clone(), data.to_vec());
        self.push(move || put(&memory, offset, &data))
    }

    fn copy(&mut self, from: At<Memory>, to: At<Memory>, bytes: u64) -> Result<(), Error> {
        let (data, memory, offset) = (part(from, bytes), to.0.clone(), to.1);
        self.push(move || put(&memory, offset, &data()))
    }

    fn launch(
        &mut self,
        program: &Program,
        _: [u32; 3],
        memories: &[&Memory],
        params: &[u32],
    ) -> Result<(), Error> {
        let (program, word) = (Arc::downgrade(&program.alive), memories.last().copied().cloned());
        let code = params[0].to_ne_bytes();
        self.push(move || {
            assert!(program.upgrade().is_some(), "a program was dropped before it ran");
            word.iter().for_each(|word| put(word, 0, &code));
        })
    }

    fn download(&mut self, parts: &[(At<Memory>, u64)]) -> Result<Box<dyn Download>, Error> {
        let parts = Vec::from_iter(parts.iter().map(|&(from, bytes)| part(from, bytes)));
        let (sender, copies) = std::sync::mpsc::channel();
        self.push(move || parts.iter().for_each(|part| drop(sender.send(part()))))?;
        let machine = lock(&self.0);
        let (stream, until) = (machine.current, machine.end(machine.current));
        Ok(Box::new(Copies { lazy: self.clone(), stream, until, copies }))
    }

    fn settle(&mut self) -> Result<(), Error> {
        let machine = &mut *lock(&self.0);
        (0..machine.streams.len()).for_each(|stream| machine.run(stream, machine.end(stream)));
        machine.room += std::mem::take(&mut machine.retired);
        Ok(())
    }

    fn select(&mut self, stream: usize) -> Result<(), Error> {
        let machine = &mut *lock(&self.0);
        machine.streams.resize_with(machine.streams.len().max(stream + 1), Default::default);
        machine.current = stream;
        Ok(())
    }

    fn join(&mut self, other: usize) -> Result<(), Error> {
        let machine = &mut *lock(&self.0);
        let join = Step::Join(other, machine.end(other));
        machine.streams[machine.current].1.push_back(join);
        machine.joins += 1;
        Ok(())
    }
}

struct Copies {
    lazy: Lazy,
    stream: usize,
    until: usize,
    copies: std::sync::mpsc::Receiver<Vec<u8>>,
}

impl Download for Copies {
    fn wait(self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let machine = &mut *lock(&self.lazy.0);
        if machine.is_lost {
            return Err(lost("it fell off the bus"));
        }
        machine.run(self.stream, self.until);
        self.copies.iter().for_each(|copy| receive(&copy));
        Ok(())
    }
}
