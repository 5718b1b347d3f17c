//! Streams, the pool, kernels and failures, on a device that the tests control.

mod lazy;

use crate::kernels::MAX_KERNELS;
use crate::lock::lock;
use crate::{Buffer, Client, Error};
use cubecl_ir::{Builder, Elem, Kernel};
use lazy::Lazy;
use std::sync::Arc;

type Outcome = Result<(), Error>;

const MIB: u64 = 1 << 20;

fn bytes(client: &Client, len: u64) -> Result<Buffer<u8>, Error> {
    client.zeros(len as usize)
}

#[test]
fn streams_take_effect_in_the_order_of_the_calls() -> Outcome {
    const LEN: usize = 8;
    let (mut random, (first, _)) = (fastrand::Rng::with_seed(1), Lazy::open(MIB));
    let mut streams = [first.new_stream()?, first.new_stream()?, first.new_stream()?, first];
    let fresh = |client: &Client, seed| Ok::<_, Error>((client.upload(&[seed; LEN])?, [seed; LEN]));
    let mut buffers = (0..6).map(|at| fresh(&streams[0], at)).collect::<Result<Vec<_>, _>>()?;
    for step in 0..20_000 {
        random.shuffle(&mut buffers);
        let (client, at) = (&mut streams[random.usize(..4)], random.usize(..LEN));
        let [(one, one_model), (other, other_model), ..] = &mut buffers[..] else { unreachable!() };
        match random.u8(..20) {
            0..4 => {
                client.write(one.slice_mut(at..=at)?, &[step]).map(|()| one_model[at] = step)?
            }
            4..14 => {
                client.copy(other.slice(at..)?, one.slice_mut(..LEN - at)?)?;
                one_model[..LEN - at].copy_from_slice(&other_model[at..]);
            }
            14..17 => (*one, *one_model) = fresh(client, step)?,
            17 => *client = client.new_stream()?,
            _ => assert_eq!(client.read(one)?, *one_model, "at step {step}"),
        }
    }
    Ok(())
}

#[test]
fn a_stream_waits_only_for_what_it_conflicts_with() -> Outcome {
    let (first, lazy) = Lazy::open(MIB);
    let (second, mut shared) = (first.new_stream()?, first.upload(&[1u32])?);
    first.sync()?;
    for client in [&first, &second, &first, &second] {
        client.copy(&shared, &mut client.zeros(1)?)?;
    }
    assert_eq!(lock(&lazy.0).joins, 0, "reads and reused memory need no wait");
    second.write(&mut shared, &[2])?;
    second.write(&mut shared, &[3])?;
    assert_eq!(lock(&lazy.0).joins, 1);
    Ok(())
}

#[test]
fn a_steady_workload_stops_allocating() -> Outcome {
    let (client, lazy) = Lazy::open(64 * MIB);
    let turn =
        |extra| [100, 5000, MIB + extra, 3 * MIB].map(|len| bytes(&client, len + 9).map(drop));
    turn(0).into_iter().collect::<Outcome>()?;
    let (allocations, usage) = (lock(&lazy.0).allocations, client.memory_usage());
    (0..20).flat_map(|extra| turn(extra * 1000)).collect::<Outcome>()?;
    assert_eq!((lock(&lazy.0).allocations, client.memory_usage()), (allocations, usage));
    assert_eq!((usage.in_use, usage.peak), (0, 3 * MIB + MIB / 4));
    client.release_memory()?;
    assert_eq!(client.memory_usage(), Default::default());
    assert_eq!(lock(&lazy.0).room, 64 * MIB - 16, "only the fault word is left");
    Ok(())
}

#[test]
fn sizes_that_never_return_do_not_pile_up() -> Outcome {
    let (client, _) = Lazy::open(u64::MAX);
    for step in 1..=40 {
        // SAFETY: it is never read.
        drop(unsafe { client.uninit::<u8>(step << 19)? });
        let usage = client.memory_usage();
        assert!(usage.cached <= 2 * usage.peak + 32 * MIB, "{usage:?}");
    }
    Ok(())
}

#[test]
fn a_buffer_within_the_binding_limit_gets_a_block_within_it() -> Outcome {
    let (client, _) = Lazy::open(64 * MIB);
    drop(bytes(&client, 1_000_001)?);
    let _fits = bytes(&client, 999_000)?;
    assert_eq!(client.memory_usage().in_use, 1_000_000);
    Ok(())
}

#[test]
fn running_out_releases_the_cache_and_then_is_an_error() -> Outcome {
    let (client, _) = Lazy::open(10 * MIB);
    let kept = client.upload(&[7u8])?;
    drop([bytes(&client, 4 * MIB)?, bytes(&client, 5 * MIB)?]);
    // It fits only in the cached blocks' room, and only if it is not rounded up.
    let large = bytes(&client, 10 * MIB - 1024)?;
    assert_eq!(client.memory_usage().cached, 0);
    assert_eq!(bytes(&client, MIB).unwrap_err(), Error::out_of_memory(MIB));
    drop(large);
    assert_eq!((client.read(&bytes(&client, 2)?)?, client.read(&kept)?), (vec![0, 0], vec![7]));
    Ok(())
}

fn launch(client: &Client, name: &str) -> Outcome {
    let kernel = client.compile(Kernel::new(name, [1; 3], Elem::U32))?;
    // SAFETY: the kernel is empty.
    unsafe { client.dispatch(&kernel, [1; 3], &[], &mut [0]) }
}

#[test]
fn a_lost_device_names_what_was_unfinished_in_every_later_call() -> Outcome {
    let (client, lazy) = Lazy::open(MIB);
    let (other, mut buffer) = (client.new_stream()?, bytes(&client, 1)?);
    launch(&client, "finished").and(client.sync())?;
    launch(&client, "one").and(launch(&other, "another"))?;
    lock(&lazy.0).is_lost = true;
    let error = client.read(&buffer).unwrap_err();
    let said = "the device was lost with `another`, `one` unfinished: it fell off the bus";
    assert_eq!(error.to_string(), said);
    let later = [other.sync(), launch(&other, "late"), client.write(&mut buffer, &[1])];
    assert_eq!(later, [(); 3].map(|()| Err(error.clone())));
    Ok(())
}

/// Launches a kernel that is named by its `number`, and faults. It says whether that was compiled.
fn launch_faulty(client: &Client, number: usize) -> Result<bool, Error> {
    let mut is_new = false;
    let kernel = client.cached_kernel(number, &[], [1; 3], |_, _| {
        is_new = true;
        let mut builder = Builder::new(Kernel::new(number.to_string(), [1; 3], Elem::U32));
        let never = builder.constant(false);
        for cause in &["first", "second", "third"][..=number % 3] {
            builder.assert(never, cause);
        }
        Ok(builder.finish())
    })?;
    // SAFETY: the kernel has no buffers.
    unsafe { client.dispatch(&kernel, [1; 3], &[], &mut [0]) }.map(|()| is_new)
}

fn faulted(waited: Outcome) -> usize {
    match waited {
        Err(Error::Fault { kernel, cause, .. }) if cause == "first" => kernel.parse().unwrap(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn kernels_and_their_sites_are_bounded() -> Outcome {
    let (client, lazy) = Lazy::open(MIB);
    let programs = || Arc::strong_count(&lock(&lazy.0).programs) - 1;
    let (recording, _) = client.record(|client| launch_faulty(client, 0))?;
    let late = client.new_stream()?;
    launch_faulty(&late, 1)?;
    for number in 3..3 * MAX_KERNELS {
        assert!(launch_faulty(&client, number)?);
        assert_eq!(faulted(client.sync()), number);
        assert_eq!(launch_faulty(&client, 2)?, number == 3, "one that is in use stays");
        assert_eq!(faulted(client.sync()), 2);
        assert!(programs() <= MAX_KERNELS + 1);
    }
    let sites = client.device.state().sites.0.clone();
    assert_eq!(sites.len(), programs());
    assert!(sites.keys().all(|&code| code as usize <= 4 * MAX_KERNELS), "codes are reused");
    assert_eq!(faulted(late.sync()), 1, "a fault outlives its kernel");

    assert!(launch_faulty(&client, 1)?);
    client.release_memory()?;
    assert_eq!((programs(), faulted(client.sync())), (1, 1));
    assert_eq!(faulted(recording.replay().and(client.sync())), 0);
    drop(recording);
    client.release_memory()?;
    assert_eq!((programs(), client.device.state().sites.0.len()), (0, 0));
    Ok(())
}

#[test]
fn threads_that_have_exited_leave_nothing_behind() -> Outcome {
    let (client, _) = Lazy::open(MIB);
    for _ in 0..1000 {
        std::thread::scope(|scope| scope.spawn(|| launch(&client, "brief")).join().unwrap())?;
    }
    assert!(client.device.state().ledger.callers.len() <= 512);
    client.sync().and(client.sync())?;
    assert_eq!(client.device.state().ledger.callers.len(), 0);
    Ok(())
}
