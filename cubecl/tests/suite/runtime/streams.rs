//! Streams, recordings and profiles.

use super::accumulate;
use super::threads::{elsewhere, spoilt};
use crate::support::*;
use crate::{client, own_client};
use cubecl::Error;
use cubecl::prelude::*;

fn add(client: &Client, x: &Buffer<u32>, total: &mut Buffer<u32>) -> Outcome {
    accumulate::launch(client, ONE_CUBE, ONE_UNIT, x, total)
}

/// A launch that faults, and writes to `total`.
fn fault(client: &Client, total: &mut Buffer<u32>) -> Outcome {
    add(client, &client.zeros(0)?, total)
}

#[track_caller]
fn assert_faulted(result: Result<impl std::fmt::Debug, Error>) {
    assert!(
        matches!(&result, Err(Error::Fault { kernel, .. }) if kernel == "accumulate"),
        "{result:?}"
    );
}

#[test]
fn a_stream_sees_what_another_wrote_and_dropped() -> Outcome {
    let streams = [client().new_stream()?, client().new_stream()?, client().clone()];
    let (mut total, mut expected) = (client().zeros(1)?, 0u32);
    for turn in 0..60 {
        let [maker, user] = [turn, turn / 3].map(|at| &streams[at as usize % 3]);
        add(user, &maker.upload(&[turn])?, &mut total)?;
        drop(maker.upload(&[99u32])?);
        expected = expected * 3 + turn;
    }
    assert_eq!(streams[0].read(&total)?, [expected]);
    Ok(())
}

#[test]
fn a_fault_goes_to_its_stream_and_to_those_that_depend_on_it() -> Outcome {
    let first = own_client();
    let (second, third, mut total) = (first.new_stream()?, first.new_stream()?, first.zeros(1)?);
    fault(&first, &mut total)?;
    second.sync()?;
    assert_faulted(second.read(&total));
    assert_faulted(third.read(&total));
    second.read(&total)?;
    assert_faulted(first.sync());
    first.sync().and(second.sync())?;

    fault(&second, &mut total)?;
    drop(second);
    let heir = first.new_stream()?;
    assert_faulted(first.sync());
    heir.sync()?;

    fault(&third, &mut total)?;
    assert_faulted(first.read(&total));
    drop(third);
    first.sync()
}

#[test]
fn a_read_does_not_overtake_the_fault_that_an_earlier_wait_fetches() -> Outcome {
    let first = own_client();
    let (second, mut total) = (first.new_stream()?, first.zeros(1)?);
    for _ in 0..20 {
        fault(&first, &mut total)?;
        drop(first.sync_async());
        assert_faulted(second.read(&total));
        assert_faulted(first.read(&total));
    }
    Ok(())
}

#[test]
fn a_client_may_be_dropped_with_work_in_flight() -> Outcome {
    let client = own_client();
    let (x, mut total) = (client.upload(&[1])?, client.zeros(1)?);
    (0..500).try_for_each(|_| add(&client, &x, &mut total))?;
    let read = client.read_async(&total);
    let (recording, ()) = client.record(|client| add(client, &x, &mut total))?;
    recording.replay()?;
    drop((client, x, recording, total));
    assert_eq!(pollster::block_on(read)?, [(0..500).fold(0u32, |total, _| total * 3 + 1)]);
    Ok(())
}

#[test]
fn a_recording_repeats_its_work_on_new_inputs() -> Outcome {
    let (mut x, mut total) = (client().upload(&[1])?, client().zeros(1)?);
    let mut a = TensorHandle::zeros(client(), &[2, 2])?;
    drop(client().upload(&[9.0f32; 4])?);
    let (recording, square) = client().record(|client| {
        let mut scratch = client.zeros(1)?;
        add(client, &x, &mut scratch)?;
        add(client, &client.upload(&[10])?, &mut scratch)?;
        add(client, &scratch, &mut total)?;
        client.write(&mut x, &[2])?;
        cubecl::matmul::matmul::<f32>(client, &a, &a)
    })?;
    assert_eq!((client().read(&total)?, square.read(client())?), (vec![0], vec![0.0; 4]));
    recording.replay().and(recording.replay())?;
    let other = client().new_stream()?;
    other.write(&mut x, &[5]).and(a.write(&other, &[1.0, 2.0, 3.0, 4.0]))?;
    drop((x, a));
    recording.replay()?;
    drop(recording);
    assert_eq!(other.read(&total)?, [(13 * 3 + 16) * 3 + 25]);
    assert_eq!(square.read(client())?, [7.0, 10.0, 15.0, 22.0]);
    Ok(())
}

#[test]
fn a_recording_reuses_its_temporaries() -> Outcome {
    const LEN: usize = 1024;
    let client = own_client();
    let (mut x, dropped) = (client.zeros(LEN)?, client.upload(&[2; LEN])?);
    let before = client.memory_usage().in_use;
    let (recording, (first, last)) = client.record(|client| {
        let next = |from: &Buffer<u32>| {
            let mut to = client.zeros(LEN)?;
            add(client, from, &mut to).and(add(client, from, &mut to)).map(|()| to)
        };
        let mut first = next(&x)?;
        add(client, &dropped, &mut first)?;
        // Every replay reads this one, so its memory is not for reuse.
        drop(dropped);
        let last = (0..7).try_fold(next(&first)?, |last, _| next(&last))?;
        Ok((first, last))
    })?;
    assert_eq!(client.memory_usage().in_use - before, 3 * 4 * LEN as u64);
    for input in [1, 5] {
        client.write(x.slice_mut(..1)?, &[input]).and(recording.replay())?;
        let expected = input * 12 + 2;
        assert_eq!([client.read(&first)?[0], client.read(&last)?[0]], [expected, expected << 16]);
    }
    drop((recording, first));
    assert_eq!(client.memory_usage().in_use, before);
    assert_eq!(client.read(last.slice(..2)?)?, [62 << 16, 0]);
    Ok(())
}

#[test]
fn a_recording_reports_faults_and_cannot_wait() -> Outcome {
    let client = own_client();
    let mut total = client.zeros(1)?;
    let (recording, leaked) =
        client.record(|client| fault(client, &mut total).map(|()| client.clone()))?;
    client.sync()?;
    for _ in 0..2 {
        recording.replay()?;
        assert_faulted(client.sync());
    }
    assert_invalid(fault(&leaked, &mut total), "recording has ended");
    assert_invalid(client.record(|client| client.read(&total)), "a recording cannot read or wait");
    assert_invalid(client.record(|client| client.time(|| Ok(()))), "a recording cannot be timed");
    client.record(|_| Ok(()))?.0.replay().and(client.sync())
}

#[test]
fn a_recording_takes_this_threads_work_on_any_client_and_no_others() -> Outcome {
    let outer = own_client();
    let (stream, bare, x) = (outer.new_stream()?, outer.without("all")?, outer.upload(&[1])?);
    let (mut total, mut unrelated) = (outer.zeros(1)?, outer.zeros(1)?);
    let (inner, ()) = outer.record(|client| add(client, &x, &mut total))?;
    let (recording, copy) = outer.record(|given| {
        for client in [&outer, &outer.clone(), &stream, &bare] {
            add(client, &x, &mut total)?;
        }
        inner.replay()?;
        elsewhere(|| add(given, &x, &mut total))?;
        elsewhere(|| add(&outer, &x, &mut unrelated).and(outer.sync()))?;
        assert_invalid(stream.read(&x), "a recording cannot read or wait");
        assert_invalid(outer.record(|_| Ok(())), "a recording cannot record");
        let mut copy = outer.upload(&[7, 7])?;
        stream.copy(&total, copy.slice_mut(1..)?).map(|()| copy)
    })?;
    assert_eq!([outer.read(&total)?, outer.read(&copy)?], [vec![0], vec![0, 0]]);
    recording.replay().and(recording.replay())?;
    let expected = (0..12).fold(0, |total, _| total * 3 + 1);
    assert_eq!([outer.read(&copy)?, outer.read(&unrelated)?], [vec![7, expected], vec![1]]);
    Ok(())
}

#[test]
fn a_recording_that_panics_captures_no_more() -> Outcome {
    let client = own_client();
    let record = || client.record::<()>(|_| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(record)).is_err());
    assert_eq!(client.read(&client.upload(&[3])?)?, [3]);
    Ok(())
}

#[test]
fn kernels_may_be_released_under_launches_recordings_and_faults() -> Outcome {
    let client = own_client();
    let (x, mut total, mut churned) = (client.upload(&[1])?, client.zeros(1)?, client.zeros(1)?);
    let (recording, ()) =
        client.record(|client| churn::launch(client, ONE_CUBE, ONE_UNIT, &mut churned))?;
    for _ in 0..3 {
        (0..3).try_for_each(|_| add(&client, &x, &mut total))?;
        fault(&client, &mut client.zeros(1)?)?;
        client.release_memory()?;
        // This kernel takes the fault codes of the one that was released.
        spoilt(&client, 0).and(recording.replay())?;
        assert_faulted(client.sync());
    }
    assert_eq!(client.read(&total)?, [(0..9).fold(0, |total, _| total * 3 + 1)]);
    assert_eq!(client.read(&churned)?, [(0..3000).fold(0, |x, turn| x * 5 + turn % 1000)]);
    Ok(())
}

#[cube(launch)]
fn churn(x: &mut [u32]) {
    for turn in 0..1000 {
        x[0] = x[0] * 5 + turn;
    }
}

#[test]
fn a_profile_counts_every_launch_by_name() -> Outcome {
    let client = own_client();
    let (x, mut total) = (client.upload(&[1])?, client.zeros(1)?);
    let (recording, ()) =
        client.record(|client| churn::launch(client, ONE_CUBE, ONE_UNIT, &mut total))?;
    // More launches than the device keeps readings for at once.
    let mut times = client.profile(|| {
        (0..600).try_for_each(|_| add(&client, &x, &mut total))?;
        assert_invalid(client.time(|| Ok(())), "already being timed");
        recording.replay().and(recording.replay())
    })?;
    assert!(times.is_sorted_by(|a, b| a.total >= b.total) && !times[1].total.is_zero());
    times.sort_by_key(|time| time.launches);
    let counts = Vec::from_iter(times.iter().map(|time| (&*time.kernel, time.launches)));
    assert_eq!(counts, [("churn", 2), ("accumulate", 600)]);
    assert_faulted(client.profile(|| fault(&client, &mut total)));
    assert_eq!(client.profile(|| Ok(()))?, []);
    Ok(())
}
