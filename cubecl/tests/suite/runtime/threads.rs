//! Which thread a fault reaches.

use crate::own_client;
use crate::support::*;
use cubecl::Error;
use cubecl::prelude::*;
use std::fmt::Debug;

/// Adds one to each element, and then faults with the name of a `cause` from 1 to 9.
#[cube(launch)]
fn step(x: &[u32], y: &mut [u32], cause: u32) {
    y[0] = x[0] + 1;
    match cause {
        1 => panic!("1"),
        2 => panic!("2"),
        3 => panic!("3"),
        4 => panic!("4"),
        5 => panic!("5"),
        6 => panic!("6"),
        7 => panic!("7"),
        8 => panic!("8"),
        9 => panic!("9"),
        _ => {}
    }
}

/// One more than `x`, from a launch that faults unless `cause` is 0.
pub fn next(client: &Client, x: &Buffer<u32>, cause: u32) -> Result<Buffer<u32>, Error> {
    let mut y = client.zeros(1)?;
    step::launch(client, ONE_CUBE, ONE_UNIT, x, &mut y, cause).map(|()| y)
}

pub fn spoilt(client: &Client, cause: u32) -> Result<Buffer<u32>, Error> {
    next(client, &client.zeros(1)?, cause)
}

/// The cause that a wait reported, or 0.
#[track_caller]
pub fn cause(waited: Result<impl Debug, Error>) -> u32 {
    match waited {
        Ok(_) => 0,
        Err(Error::Fault { cause, .. }) => cause.parse().unwrap(),
        Err(other) => panic!("{other}"),
    }
}

/// Runs `work` on a thread, which has exited when this returns.
pub fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn unrelated_work_neither_takes_a_fault_nor_gets_it() -> Outcome {
    let client = own_client();
    let x = client.upload(&[5])?;
    let (recording, replayed) = client.record(|client| next(client, &x, 0))?;
    let out = next(&client, &x, 1)?;
    elsewhere(|| {
        recording.replay()?;
        assert_eq!(client.read(&replayed)?, [6]);
        assert_eq!(client.read(&x)?, [5], "it was only read");
        drop(client.read_async(&out));
        client.time(|| next(&client, &x, 0).map(drop))?;
        client.profile(|| next(&client, &x, 0).map(drop))?;
        client.release_memory().and(client.new_stream()?.sync())
    })?;
    assert_eq!(cause(client.sync()), 1);
    assert_eq!(client.read(&next(&client, &x, 0)?)?, [6]);
    Ok(())
}

#[test]
fn threads_that_fault_together_each_get_their_own() -> Outcome {
    let client = own_client();
    let (recording, _) = client.record(|client| spoilt(client, 3))?;
    let gate = std::sync::Barrier::new(4);
    let run = |own| {
        if own < 3 { spoilt(&client, own).map(drop) } else { recording.replay() }.unwrap();
        gate.wait();
        [cause(client.sync()), cause(client.sync())]
    };
    let told = std::thread::scope(|scope| {
        [1, 2, 3, 4].map(|own| scope.spawn(move || run(own))).map(|one| one.join().unwrap())
    });
    assert_eq!(told, [[1, 0], [2, 0], [3, 0], [3, 0]]);
    Ok(())
}

#[test]
fn a_reader_of_what_was_spoilt_is_told_and_so_is_the_launcher() -> Outcome {
    let client = own_client();
    let (out, mut copy) = (spoilt(&client, 1)?, client.zeros(2)?);
    let computed = elsewhere(|| next(&client.new_stream()?, &out, 0))?;
    elsewhere(|| client.copy(&computed, copy.slice_mut(1..)?))?;
    for buffer in [&copy, &computed, &out] {
        let read = || cause(pollster::block_on(client.read_async(buffer)));
        assert_eq!(elsewhere(|| [read(), read()]), [1, 0]);
    }
    assert_eq!([cause(client.sync()), cause(client.read(&out))], [1, 0]);
    Ok(())
}

#[test]
fn a_thread_that_exits_leaves_its_fault_with_what_it_wrote() -> Outcome {
    let client = own_client();
    let outputs = elsewhere(|| [(); 5].map(|()| spoilt(&client, 1).unwrap()));
    let [first, second, mut rewritten, mut replaced, input] = outputs;
    client.sync()?;
    let computed = elsewhere(|| next(&client, &input, 0))?;
    client.write(&mut rewritten, &[7])?;
    client.copy(&rewritten, &mut replaced)?;
    assert_eq!([client.read(&rewritten)?, client.read(&replaced)?], [[7], [7]]);
    for buffer in [&first, &second, &computed] {
        assert_eq!([cause(client.read(buffer)), elsewhere(|| cause(client.read(buffer)))], [1, 0]);
    }
    assert_eq!(client.read(&next(&client, &input, 0)?)?, [2], "a known fault spreads no more");
    Ok(())
}

#[test]
fn many_threads_may_launch_and_never_wait() -> Outcome {
    let client = own_client();
    let launch = |at: u32| elsewhere(|| spoilt(&client, at % 10));
    for (at, out) in (0..).zip((0..300).map(launch).collect::<Result<Vec<_>, _>>()?) {
        assert_eq!(cause(client.read(&out)), at % 10, "thread {at}");
    }
    Ok(())
}

#[test]
fn a_tuning_keeps_other_faults_apart_from_its_candidates() -> Outcome {
    // An interpreter remembers no winner, so each call holds a contest.
    let client = cubecl::open("cpu")?;
    let tune = |x: &Buffer<u32>, meanwhile: &mut dyn FnMut()| {
        let run = |&cause: &u32, y: &mut Buffer<u32>| {
            meanwhile();
            step::launch(&client, ONE_CUBE, ONE_UNIT, x, y, cause)
        };
        client.tune("step", "", &[9, 0, 10], || client.zeros(1), run, |_, _| Ok(true)).copied()
    };
    let (clean, mut others) = (client.zeros(1)?, Vec::new());
    assert_eq!(tune(&clean, &mut || others.push(elsewhere(|| spoilt(&client, 1).unwrap())))?, 0);
    assert_eq!(Vec::from_iter(others.iter().map(|out| cause(client.read(out)))), [1, 1]);

    spoilt(&client, 2)?;
    assert_eq!(elsewhere(|| tune(&clean, &mut || ()))?, 0);
    assert_eq!(cause(tune(&clean, &mut || ())), 2);
    assert_eq!(cause(tune(&elsewhere(|| spoilt(&client, 3))?, &mut || ())), 3);
    let stream = client.new_stream()?;
    assert_eq!(cause(tune(&spoilt(&stream, 4)?, &mut || ())), 4);
    assert_eq!(cause(stream.sync()), 4);
    Ok(())
}
