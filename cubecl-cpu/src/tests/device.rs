//! The interpreter as a client and as a function.

use super::*;
use crate::{open, open_with};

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
        unsafe { client.dispatch(&kernel, [1; 3], &[out.binding().allocation], &mut [0]) }.unwrap();
    };
    launch(5);
    assert_fault(client.sync(), 3, &["out of bounds", "unit 4 writes element 4"]);
    launch(4);
    assert_eq!(client.read(&out).unwrap(), [10, 11, 12, 13]);
}

#[test]
fn a_failed_assertion_is_reported_and_the_unit_carries_on() {
    let mut k = Sketch::new(2);
    let (first, unit) = (k.unit_below(1), k.unit);
    k.line(5).assert(first, "only one");
    k.output(unit);
    let (kernel, mut buffers) = (k.builder.finish(), [vec![0; 8]]);
    let failed = interpret(&kernel, &Options::new(), [1; 3], &mut buffers, &[0]);
    assert_eq!(failed, Ok(Some(kernel.faults[0])));
    assert_eq!(buffers[0][4..], 1u32.to_ne_bytes());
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
