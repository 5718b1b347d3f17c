//! Graphs, as far as capturing one stream makes them.

use super::state::with_context;
use super::{Handle, Out, Status, put};
use crate::fault::fault;

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamBeginCapture_v2(stream: Handle, _mode: u32) -> Status {
    with_context(|driver| {
        driver.check_stream(stream)?;
        driver.streams.get(stream).map(|capture| *capture = Some(Vec::new()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Status {
    with_context(|driver| {
        let nodes = driver.streams.get(stream)?.take();
        let nodes =
            nodes.ok_or_else(|| fault!(InvalidValue, "the stream is not being captured"))?;
        put(graph, driver.graphs.insert(nodes))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphInstantiateWithFlags(
    out: Out<Handle>,
    graph: Handle,
    _flags: u64,
) -> Status {
    with_context(|driver| put(out, driver.executables.insert(driver.graphs.get(graph)?.clone())))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
    with_context(|driver| {
        driver.check_stream(stream)?;
        driver.executables.get(executable)?.clone().iter().try_for_each(|node| node(driver))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphDestroy(graph: Handle) -> Status {
    with_context(|driver| driver.graphs.remove(graph).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphExecDestroy(executable: Handle) -> Status {
    with_context(|driver| driver.executables.remove(executable).map(drop))
}
