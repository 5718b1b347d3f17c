//! CUDA graphs, which are made by capturing a stream's commands.

use crate::driver::{Context, Handle, Outcome, Stream};
use cubecl_runtime::Error;
use cudarc::driver::{result, sys};
use std::sync::Arc;

/// A stream whose commands are kept, and not run. It is no client's, so the program's own work
/// cannot land in it.
pub struct Capture(pub Stream);

pub struct Graph {
    context: Arc<Context>,
    handle: Handle<sys::CUgraphExec_st>,
}

impl Capture {
    pub fn start(context: &Arc<Context>) -> Result<Self, Error> {
        let stream = Stream::new(context.clone())?;
        // Under the global mode, other threads could not allocate meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is live.
        unsafe { result::stream::begin_capture(stream.raw(), mode) }.during("starting a graph")?;
        Ok(Self(stream))
    }

    /// On the thread that started it.
    pub fn end(self) -> Result<Graph, Error> {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the stream is capturing, and an executable graph does not need its source.
        unsafe {
            let source = result::stream::end_capture(self.0.raw()).during("ending a graph")?;
            let made = sys::cuGraphInstantiateWithFlags(&mut handle, source, 0).result();
            result::graph::destroy(source).or_warn("destroying a graph");
            made.during("preparing a graph")?;
        }
        Ok(Graph { context: self.0.context.clone(), handle: Handle(handle) })
    }
}

impl Graph {
    /// # Safety
    ///
    /// The memory and the kernels that it uses are still there.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<(), Error> {
        // SAFETY: both are live, and the caller vouches for the rest.
        unsafe { result::graph::launch(self.handle.0, stream.raw()) }.during("replaying a graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is not used again. The driver lets a launch of it finish.
        let destroy = || unsafe { result::graph::exec_destroy(self.handle.0) };
        self.context.release("destroying a graph", destroy);
    }
}
