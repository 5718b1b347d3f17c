//! Copies on their way to the host.

use crate::gpu::Gpu;
use crate::platform::{IS_BROWSER, Submission, contents};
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
            let tell = gpu.driver.awaited(move |result| drop(sender.send(result)));
            staging.map_async(wgpu::MapMode::Read, .., tell);
        }
        Self { gpu, submission, parts, mapped }
    }
}

impl backend::Download for Download {
    fn wait(self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let gpu = &self.gpu;
        gpu.wait(self.submission)?;
        for _ in &self.parts {
            // Another thread's wait may be the one that runs the callbacks.
            let mapped =
                if IS_BROWSER { self.mapped.try_recv().ok() } else { self.mapped.recv().ok() };
            let mapped =
                mapped.ok_or_else(|| Error::Device("a download has not arrived".into()))?;
            mapped.map_err(|_| {
                gpu.fail("a buffer could not be read, as when its device is destroyed")
            })?;
        }
        for Part { staging, wanted } in self.parts.iter().filter(|part| !part.wanted.is_empty()) {
            let view = staging.get_mapped_range(..).map_err(|error| gpu.fail(error))?;
            receive(&contents(&view)?[wanted.clone()]);
        }
        Ok(())
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        // A browser would leave them to its garbage collector.
        self.parts.iter().filter(|_| IS_BROWSER).for_each(|part| part.staging.destroy());
    }
}
