//! Runs random IR on the interpreter before each pass and after it, and then on `native`.

mod generate;
mod ramps;
mod undefined;

use anyhow::{Result, bail, ensure};
use cubecl::{Client, Error};
use cubecl_fuzz::{Random, announce};
use cubecl_ir::{Assumptions, Capabilities, Const, Elem, FaultSite, Kernel, PlaneWidths, Space};
use std::ops::Range;

/// Units in a launch: those of one cube, or one in each of several cubes.
const UNITS: u32 = 4;
const LAUNCHES: u32 = 4;
/// The capabilities that change what the passes do to these kernels.
const VARIED: [&str; 8] =
    ["int8", "int16", "f16", "bf16", "fp8", "float-atomics", "math-library", "mixed-widths"];

/// A kernel, a device to compile it for, and a launch.
pub struct Case {
    pub kernel: Kernel,
    lacking: Vec<&'static str>,
    /// For each binding.
    buffers: Vec<(Elem, Vec<u8>)>,
    /// For each launch. The kernel is compiled for the first.
    params: Vec<Vec<u32>>,
}

fn cubes(kernel: &Kernel) -> [u32; 3] {
    if kernel.units() > UNITS { ramps::GRID } else { [UNITS / kernel.units(), 1, 1] }
}

/// What a launch did. What it writes after a fault is unspecified.
#[derive(Debug, PartialEq)]
enum Outcome {
    Wrote(Vec<Vec<u8>>),
    /// With the site, unless several units raced to report theirs.
    Faulted(Option<FaultSite>),
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let mut lacking: Vec<_> = VARIED.into_iter().filter(|_| random.one_in(2)).collect();
        let emulates_long = random.one_in(3);
        lacking.extend(emulates_long.then_some("int64"));
        let (mut kernel, lens) = generate::kernel(&mut random, emulates_long);
        let mut buffers = Vec::new();
        for (memory, len) in kernel.memories.iter().zip(lens) {
            if let Space::Global { .. } = memory.space {
                let mut bytes = Vec::new();
                for _ in 0..len * UNITS {
                    let scalar = random.scalar(memory.elem).bits().to_le_bytes();
                    bytes.extend(&scalar[..memory.elem.size()]);
                }
                bytes.resize(bytes.len().next_multiple_of(16), 0);
                buffers.push((memory.elem, bytes));
            }
        }
        let word = |_| random.scalar(Elem::U32).bits() as u32;
        let launches: Vec<_> = (0..LAUNCHES * kernel.param_words).map(word).collect();
        let params: Vec<_> = launches.chunks(kernel.param_words as usize).map(Vec::from).collect();
        kernel.assumptions = Assumptions::like(&params[0], cubes(&kernel));
        Self { params, kernel, lacking, buffers }
    }

    fn of_ramps(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let mut kernel = ramps::kernel(&mut random);
        let params = Vec::from_iter((0..kernel.param_words).map(|_| ramps::edge(&mut random)));
        if random.one_in(2) {
            kernel.assumptions = Assumptions::like(&params, ramps::GRID);
        }
        let units = kernel.units() * ramps::GRID.iter().product::<u32>();
        let words = |len: u32| {
            (
                Elem::U32,
                (0..len.next_multiple_of(4)).flat_map(|at| (at * 7 % 1000).to_le_bytes()).collect(),
            )
        };
        let buffers = [ramps::INPUT_LEN, 4 * units, units].map(words).into();
        Self { kernel, lacking: Vec::new(), buffers, params: vec![params] }
    }

    fn device(&self) -> Result<Capabilities> {
        let mut device = Capabilities::default();
        device.types = Elem::VALUES.iter().copied().collect();
        device.atomics = [Elem::I32, Elem::U32, Elem::I64, Elem::U64].into_iter().collect();
        device.planes = Some(PlaneWidths::new(UNITS, UNITS));
        (device.float_atomics, device.math_library, device.mixed_widths) = (true, true, true);
        device.fragile_loops = self.lacking.len() > VARIED.len() / 2;
        device.capped_loops = self.lacking.len() == 2;
        if device.capped_loops {
            (device.bounds_nans, device.fragile_idioms) = (true, true);
            device.folds_zeros = &[cubecl_ir::BinaryOp::Div, cubecl_ir::BinaryOp::Mul];
        }
        device.max_nesting = 72;
        // With no room for a word of its own, a cube's vote borrows one of the kernel's.
        if self.kernel.units() > 1 && self.lacking.len() % 2 == 1 {
            device.max_shared_bytes = self.kernel.shared_layout().1 as u32;
        }
        self.lacking.iter().try_for_each(|name| device.remove(name))?;
        Ok(device)
    }

    fn run(&self, kernel: &Kernel, params: &[u32]) -> Result<Outcome, Error> {
        let options = cubecl_cpu::Options::new().plane_width(UNITS);
        let mut buffers: Vec<_> = self.buffers.iter().map(|(_, bytes)| bytes.clone()).collect();
        if let Some(site) =
            cubecl_cpu::interpret(kernel, &options, cubes(kernel), &mut buffers, params)?
        {
            return Ok(Outcome::Faulted((kernel.units() == 1).then_some(site)));
        }
        Ok(self.wrote(buffers))
    }

    fn wrote(&self, mut buffers: Vec<Vec<u8>>) -> Outcome {
        for (&(elem, _), bytes) in self.buffers.iter().zip(&mut buffers) {
            if elem.is_float() {
                bytes.chunks_mut(elem.size()).for_each(|float| forget_payload(float, elem));
            }
        }
        Outcome::Wrote(buffers)
    }

    /// Compares `native` with the interpreter. Half of the kernels lack nothing there.
    fn check_on(&self, client: &Client) -> Result<()> {
        let lacking = [&self.lacking[..], &["traps"]].concat().join(",");
        let client =
            client.without(if self.lacking.len().is_multiple_of(2) { "" } else { &lacking })?;
        let (kernel, count) = (client.compile(self.kernel.clone())?, cubes(&self.kernel));
        let upload = |(_, bytes): &(Elem, Vec<u8>)| client.upload(bytes);
        let buffers = self.buffers.iter().map(upload).collect::<Result<Vec<_>, _>>()?;
        let bound = Vec::from_iter(buffers.iter().map(|buffer| buffer.binding().allocation()));
        // SAFETY: the interpreter has run this launch, and found every access within its memory.
        unsafe { client.dispatch(&kernel, count, &bound, &mut self.params[0].clone())? };
        let found = match client.sync() {
            Err(Error::Fault { .. }) => Outcome::Faulted(None),
            other => self.wrote(other.and(buffers.iter().map(|one| client.read(one)).collect())?),
        };
        let expected = match self.run(&self.kernel, &self.params[0])? {
            Outcome::Faulted(_) => Outcome::Faulted(None),
            wrote => wrote,
        };
        ensure!(found == expected, "{}gives {expected:?}, and on `native` {found:?}", self.kernel);
        Ok(())
    }

    /// Whether the kernel faults, or else how a pass changed its meaning.
    fn check(&self) -> Result<bool> {
        let expected = self.run(&self.kernel, &self.params[0])?;
        let (mut before, mut failure) = (self.kernel.clone(), None);
        round_trip(&self.kernel)?;
        let mut observe = |pass: &str, after: &Kernel| {
            if failure.is_some() || after.body == before.body {
                return;
            }
            let found = self.run(after, &self.params[0]);
            if found.as_ref() != Ok(&expected) {
                failure = Some(format!(
                    "`{pass}` turned\n{before}which gives {expected:?}, into\n{after}which gives {found:?}"
                ));
            }
            before = after.clone();
        };
        let legal =
            cubecl_ir::legalize_observed(self.kernel.clone(), &self.device()?, &mut observe);
        if let Ok(legal) = &legal {
            observe("the check for undefined operations", &undefined::trap(legal.clone()));
        }
        let legal = match (failure, legal) {
            (Some(failure), _) => bail!(failure),
            (None, Err(error)) => bail!("{error}, in\n{}", self.kernel),
            (None, Ok(legal)) => legal,
        };
        round_trip(&legal)?;
        let suits = |params: &Vec<u32>| legal.assumptions.hold(params, cubes(&legal));
        ensure!(suits(&self.params[0]), "its assumptions fail for their own sample");
        for params in self.params[1..].iter().filter(|params| suits(params)) {
            let (expected, found) = (self.run(&self.kernel, params), self.run(&legal, params));
            ensure!(
                expected == found,
                "with {params:?},\n{}gives {expected:?}, and\n{legal}gives {found:?}",
                self.kernel
            );
        }
        Ok(matches!(expected, Outcome::Faulted(_)))
    }
}

/// Checks that the parser reads back what the printer writes.
fn round_trip(kernel: &Kernel) -> Result<()> {
    let text = kernel.to_string();
    match text.parse::<Kernel>().map(|parsed| parsed.to_string()) {
        Ok(again) if again == text => Ok(()),
        Ok(again) => bail!("the parser turned\n{text}into\n{again}"),
        Err(error) => bail!("{error}, in\n{text}"),
    }
}

/// Makes every NaN the same.
fn forget_payload(float: &mut [u8], elem: Elem) {
    let mut bits = [0; 8];
    bits[..float.len()].copy_from_slice(float);
    if Const::from_bits(elem, u64::from_le_bytes(bits)).to_float().is_nan() {
        float.fill(u8::MAX);
    }
}

/// Stops at the first mismatch. The first so many also run `on_native`, in full planes and in parts of wider ones.
pub fn fuzz(seeds: Range<u64>, on_native: u64) -> Result<()> {
    if seeds.is_empty() {
        return Ok(());
    }
    cubecl_fuzz::watch();
    let on_native = on_native.min(seeds.end - seeds.start);
    let open = |width| cubecl::native::open_with(cubecl::native::Options::new().plane_width(width));
    let widths = [UNITS, 8, UNITS, 16, 8].into_iter().filter(|_| on_native > 0);
    let (clients, mut faulted) = (widths.map(open).collect::<Result<Vec<_>, _>>()?, 0);
    for seed in seeds.clone() {
        announce(Some(format!("IR seed {seed}")));
        let case = Case::new(seed);
        let client = clients.get(seed as usize % 5).filter(|_| seed - seeds.start < on_native);
        let check_native = || {
            client.map_or(Ok(()), |client| {
                case.check_on(client).and_then(|()| Case::of_ramps(seed).check_on(client))
            })
        };
        match case.check().and_then(|faults| check_native().map(|()| faults)) {
            Ok(faults) => faulted += u64::from(faults),
            Err(how) => bail!("MISMATCH: IR seed {seed}, without {:?}: {how}", case.lacking),
        }
    }
    announce(None);
    println!("IR seeds {seeds:?}, of which {faulted} fault, kept their meaning through every pass");
    println!("{on_native} of them also ran on native, each beside a kernel of positions");
    Ok(())
}
