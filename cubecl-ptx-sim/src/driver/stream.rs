//! Streams and events. Work is done when its call returns, so nothing is ever left to wait for.

use std::time::Instant;

use super::state::{Event, with_context, with_driver};
use super::{Handle, Out, Status, put};
use crate::fault::fault;

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(stream: Out<Handle>, _flags: u32) -> Status {
    with_context(|driver| put(stream, driver.streams.insert(())))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    with_driver(|driver| driver.streams.remove(stream).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    with_driver(|driver| driver.check_stream(stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    cuStreamSynchronize(stream)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) -> Status {
    with_driver(|driver| driver.events.get(event).map(drop).and(driver.check_stream(stream)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
    const DISABLE_TIMING: u32 = 2;
    let timed = flags & DISABLE_TIMING == 0;
    with_context(|driver| put(event, driver.events.insert(Event { timed, recorded: None })))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    with_driver(|driver| driver.events.remove(event).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    with_driver(|driver| {
        driver.check_stream(stream)?;
        driver.events.get(event)?.recorded = Some(Instant::now());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    with_driver(|driver| driver.events.get(event).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventQuery(event: Handle) -> Status {
    cuEventSynchronize(event)
}

/// The host's time, which says nothing about a GPU's.
#[unsafe(no_mangle)]
pub extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    with_driver(|driver| {
        let mut time = |handle| {
            let event = driver.events.get(handle)?;
            let recorded = event.recorded.filter(|_| event.timed);
            recorded
                .ok_or_else(|| fault!(InvalidHandle, "the event is untimed or was never recorded"))
        };
        let (start, end) = (time(start)?, time(end)?);
        // One of the two differences saturates at zero.
        put(milliseconds, ((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    })
}
