//! The interpreter as a client and as a function.

use super::*;
use crate::{open, open_with};
use cubecl_ir::{AtomicOp, FaultSite};
use cubecl_runtime::backend::Queue;

#[test]
fn a_fault_is_returned_once_and_the_client_goes_on() {
    let client = open(0).unwrap();
    let out = client.zeros::<u32>(4).unwrap();
    let launch = |units| {
        let mut k = Sketch::new(units);
        let value = k.unit_with(BinaryOp::Add, 10);
        k.line(3).output(value);
        let kernel = client.compile(k.builder.finish()).unwrap();
        // SAFETY: this client compiled it, and the interpreter checks every access.
        unsafe { client.dispatch(&kernel, [1; 3], &[out.binding().allocation()], &mut [0]) }
            .unwrap();
    };
    launch(5);
    assert_fault(client.sync(), 3, &["out of bounds", "unit 4 writes element 4"]);
    launch(4);
    assert_eq!(client.read(&out).unwrap(), [10, 11, 12, 13]);
}

#[test]
fn a_failed_assertion_stops_the_launch() {
    let mut k = Sketch::new(2);
    let (first, unit) = (k.unit_below(1), k.unit);
    k.line(5).assert(first, "only one");
    k.output(unit);
    let (kernel, mut buffers) = (k.builder.finish(), [vec![0; 8]]);
    let failed = interpret(&kernel, &Options::new(), [1; 3], &mut buffers, &[0]);
    assert_eq!(failed, Ok(Some(kernel.faults[0])));
    assert_eq!(buffers[0], [0; 8]);
}

#[test]
fn allocations_are_poisoned_and_may_fail() {
    let client = open(0).unwrap();
    assert!(matches!(client.zeros::<u8>(usize::MAX / 2), Err(Error::OutOfMemory { .. })));
    // SAFETY: this device's fresh memory holds poison, never another buffer's contents.
    let fresh = unsafe { client.uninit::<f32>(3) }.unwrap();
    assert!(client.read(&fresh).unwrap().iter().all(|x| x.is_nan()));
}

#[test]
fn impossible_devices_are_refused() {
    assert!(matches!(open(1), Err(Error::NoDevice(_))));
    for width in [0, 24, 256] {
        let opened = open_with(Options::new().plane_width(width));
        assert!(matches!(opened, Err(Error::InvalidArgument(_))));
    }
}

/// A kernel that records a fault at site 0 as a legal one does: last, after its units may race.
fn recording_a_fault(units: u32) -> Kernel {
    let mut k = Sketch::new(units);
    let location = Location { file: "kernel.rs", line: 1 };
    k.kernel.faults.push(FaultSite { cause: "planted", location });
    k.kernel.reports_faults = true;
    let (word, zero) = (k.kernel.new_binding(Elem::U32, true), k.constant(0u32));
    k.write(OUT, zero, zero);
    let new = k.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32);
    k.value(Op::Atomic(AtomicOp::CompareSwap { expected: zero, new }, at(word, zero)), Elem::U32);
    k.builder.finish()
}

#[test]
fn the_fault_word_is_supplied_and_read() {
    let kernel = recording_a_fault(1);
    let failed = interpret(&kernel, &Options::new(), [1; 3], &mut [vec![0; 4]], &[0]);
    assert_eq!(failed, Ok(Some(kernel.faults[0])));
}

#[test]
fn a_race_does_not_hide_the_assertion_that_led_to_it() {
    let program = crate::decode::decode(&recording_a_fault(2), 32).unwrap();
    let mut queue = crate::queue::HostQueue::default();
    let [out, word] = [(); 2].map(|()| queue.allocate(16).unwrap());
    queue.clear(&word, 16).unwrap();
    queue.launch(&program, [1; 3], &[&out, &word], &[9]).unwrap();
    let mut code = Vec::new();
    queue.download(&[((&word, 0), 4)]).unwrap().wait(&mut |part| code = part.to_vec()).unwrap();
    assert_eq!(code, 9u32.to_ne_bytes());
}
