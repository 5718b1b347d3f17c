//! CUDA graphs. They are built node by node, since capturing a stream would make any thread's wait
//! for the whole context fail, and spoil the capture too.

use crate::api::{self, Address, CopyEnd, CopyNode, Edge, FillNode, KernelNode, Raw, Status, made};
use crate::driver::{self, Context, Handle, Outcome, Stream, Version};
use cubecl_runtime::Error;
use std::sync::Arc;

/// From this version a graph's kernel may start before the one ahead of it ends.
const FIRST_WITH_EDGES: Version = Version { major: 12, minor: 3 };

/// A chain of commands that is being put together.
pub(crate) struct Builder {
    context: Arc<Context>,
    handle: Handle,
    last: Option<Handle>,
    ends_in_kernel: bool,
}

pub(crate) struct Graph {
    context: Arc<Context>,
    handle: Handle,
}

impl Builder {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        // SAFETY: it writes a handle.
        let handle = unsafe { made(|to| api::cuGraphCreate(to, 0)) }.during("starting a graph")?;
        Ok(Self {
            context: context.clone(),
            handle: Handle(handle),
            last: None,
            ends_in_kernel: false,
        })
    }

    /// `add` takes the place for the node, the graph, and the nodes that come before with their count.
    fn push(
        &mut self,
        add: impl FnOnce(*mut Raw, Raw, *const Raw, usize) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let (mut node, last) = (std::ptr::null_mut(), self.last.as_ref());
        let before = last.map_or(std::ptr::null(), |last| &raw const last.0);
        add(&mut node, self.handle.0, before, last.is_some().into())?;
        (self.last, self.ends_in_kernel) = (Some(Handle(node)), false);
        Ok(())
    }

    /// Zeroes whole words.
    pub(crate) fn clear(&mut self, to: Address, bytes: usize) -> Result<(), Status> {
        let context = self.context.handle.0;
        let fill =
            FillNode { to, element_bytes: 4, width: bytes / 4, height: 1, ..Default::default() };
        // SAFETY: the handles are live, and nothing runs yet.
        self.push(|node, graph, before, count| unsafe {
            api::cuGraphAddMemsetNode(node, graph, before, count, &fill, context)
        })
    }

    pub(crate) fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), Status> {
        let end =
            |device| CopyEnd { memory_type: api::MEMORY_ON_DEVICE, device, ..Default::default() };
        let copy = CopyNode { from: end(from), to: end(to), extent: [bytes, 1, 1] };
        let context = self.context.handle.0;
        // SAFETY: the handles are live, and nothing runs yet.
        self.push(|node, graph, before, count| unsafe {
            api::cuGraphAddMemcpyNode(node, graph, before, count, &copy, context)
        })
    }

    /// # Safety
    ///
    /// The node has its function's arguments, which the driver copies.
    pub(crate) unsafe fn launch(
        &mut self,
        kernel: &KernelNode,
        is_dependent: bool,
    ) -> Result<(), Status> {
        let has_edges = driver::start().is_ok_and(|version| version >= FIRST_WITH_EDGES);
        let starts_early = is_dependent && self.ends_in_kernel && has_edges;
        // SAFETY: the handles are live, and the caller vouches for the rest.
        self.push(|node, graph, before, count| unsafe {
            if !starts_early {
                return api::cuGraphAddKernelNode_v2(node, graph, before, count, kernel);
            }
            api::cuGraphAddKernelNode_v2(node, graph, std::ptr::null(), 0, kernel)?;
            api::cuGraphAddDependencies_v2(graph, before, node, &Edge::PROGRAMMATIC, 1)
        })?;
        self.ends_in_kernel = true;
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<Graph, Error> {
        // SAFETY: it writes a handle, which does not need its source.
        let handle = unsafe { made(|to| api::cuGraphInstantiateWithFlags(to, self.handle.0, 0)) };
        let handle = Handle(handle.during("preparing a graph")?);
        Ok(Graph { context: self.context.clone(), handle })
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        self.context
            .release("destroying a graph", || unsafe { api::cuGraphDestroy(self.handle.0) });
    }
}

impl Graph {
    /// # Safety
    ///
    /// The memory and the kernels that it uses are still there.
    pub(crate) unsafe fn launch(&self, stream: &Stream) -> Result<(), Error> {
        // SAFETY: both are live, and the caller vouches for the rest.
        unsafe { api::cuGraphLaunch(self.handle.0, stream.raw()) }.during("replaying a graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is not used again. The driver lets a launch of it finish.
        let destroy = || unsafe { api::cuGraphExecDestroy(self.handle.0) };
        self.context.release("destroying a graph", destroy);
    }
}
