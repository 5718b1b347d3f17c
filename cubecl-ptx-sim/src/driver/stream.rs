//! Streams and events. Work is done when its call returns, so nothing is ever left to wait for.
//!
//! Each stream has its own clock, so what one thread measures does not depend on another's work.

use super::state::{Event, with_context, with_driver};
use super::{Handle, Out, Status, put};
use crate::fault::fault;

/// A tick is a microsecond, which is far slower than any GPU.
const TICKS_PER_MILLISECOND: f64 = 1000.0;

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(stream: Out<Handle>, _flags: u32) -> Status {
    with_context(|driver| put(stream, driver.streams.insert(0)))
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
    with_driver(|driver| {
        let recorded = driver.events.get(event)?.recorded.unwrap_or(0);
        driver.clock(stream).map(|clock| *clock = recorded.max(*clock))
    })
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
        driver.events.get(event)?.recorded = Some(*driver.clock(stream)?);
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
        put(milliseconds, ((end as f64 - start as f64) / TICKS_PER_MILLISECOND) as f32)
    })
}
