//! Passes are tested on the text form, and against a run of the kernel that they started from.

mod machine;
mod numbers;
mod text;

use crate::*;

/// A device with every type, library function and width.
fn rich() -> Capabilities {
    let types = Elem::VALUES.iter().copied().collect();
    let planes = Some(PlaneWidths { min: 32, max: 32 });
    Capabilities { types, planes, math_library: true, mixed_widths: true, ..Default::default() }
}

fn without(names: &[&str]) -> Capabilities {
    let mut device = rich();
    names.iter().for_each(|name| device.remove(name).unwrap());
    device
}

fn builder() -> Builder {
    Builder::new(Kernel::new("test", [64, 1, 1], Elem::U32))
}

fn at(memory: MemoryId, index: Value) -> Access {
    Access { memory, index, guard: None }
}

/// Marsaglia's xorshift.
struct Random(u64);

impl Random {
    fn bits(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    fn below(&mut self, count: usize) -> usize {
        (self.bits() >> 16) as usize % count
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

#[test]
fn loops_that_a_driver_cuts_short_are_a_fault() {
    let mut b = builder();
    let (memory, turns) = (b.kernel.new_binding(Elem::U32, true), b.kernel.new_slot(Elem::U32));
    let [zero, one] = [0_u32, 1].map(|n| b.constant(n));
    let wanted = b.load(at(memory, zero), 1).first;
    b.repeat(|b, label| {
        let turn = b.get(turns);
        let (next, done) =
            (b.binary(BinaryOp::Add, turn, one), b.compare(CompareOp::Le, wanted, turn));
        b.when(done, |b| b.push(Op::Break(label)));
        b.set(turns, next);
    });
    let taken = b.get(turns);
    b.push(Op::Store(at(memory, zero), [taken].into_iter().collect()));
    let kernel = legalize(b.finish(), &Capabilities { capped_loops: true, ..rich() }).unwrap();
    let run = |wanted: u32| {
        let mut buffers = vec![machine::bytes(wanted.into())];
        let site = machine::run_as(&kernel, true, true, &mut buffers);
        let taken = machine::read(&buffers[0], Elem::U32, 0).bits() as u32;
        site.map_or(Ok(taken), |site| Err(kernel.faults[site as usize].cause))
    };
    // Each strip of the loop takes a turn too.
    assert_eq!(run(65_000), Ok(65_000));
    assert!(run(machine::LOOP_CAP + 1).unwrap_err().contains("lavapipe"));
}
