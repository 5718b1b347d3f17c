//! Copies on their way to the host.

use crate::gpu::{Gpu, Submission};
use cubecl_runtime::{Error, backend};
use std::ops::Range;
use std::sync::{Arc, mpsc};

pub(crate) struct Part {
    pub staging: wgpu::Buffer,
    /// The bytes that were asked for. The copy is of whole words, so it may have more.
    pub wanted: Range<usize>,
}

pub(crate) struct Download {
    gpu: Arc<Gpu>,
    submission: Submission,
    parts: Vec<Part>,
    mapped: mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>,
}

impl Download {
    /// Maps the buffers once `submission` has filled them.
    pub(crate) fn new(gpu: Arc<Gpu>, submission: Submission, parts: Vec<Part>) -> Self {
        let (sender, mapped) = mpsc::channel();
        for Part { staging, .. } in &parts {
            let sender = sender.clone();
            // Nobody listens if the download was dropped unfinished.
            staging.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        }
        Self { gpu, submission, parts, mapped }
    }
}

impl backend::Download for Download {
    fn wait(self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let gpu = &self.gpu;
        gpu.wait(self.submission)?;
        // Another thread's wait may be the one that runs the callbacks.
        self.mapped.iter().try_for_each(|mapped| mapped.map_err(|error| gpu.fail(error)))?;
        for Part { staging, wanted } in &self.parts {
            receive(
                &staging.get_mapped_range(..).map_err(|error| gpu.fail(error))?[wanted.clone()],
            );
        }
        Ok(())
    }
}
