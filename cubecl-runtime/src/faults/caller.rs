//! Who launches kernels, and waits for them.

use crate::stream::OpenStream;
use std::sync::{Arc, Weak};

thread_local! {
    /// Its address tells this thread from others, and it is dropped as the thread ends.
    static THREAD: Arc<()> = Arc::new(());
}

/// A thread, using a stream.
#[derive(Clone, Default)]
pub(crate) struct Caller {
    thread: Weak<()>,
    stream: Weak<OpenStream>,
}

impl Caller {
    pub(crate) fn on(stream: &Arc<OpenStream>) -> Self {
        let thread = THREAD.try_with(Arc::downgrade).unwrap_or_default();
        Self { thread, stream: Arc::downgrade(stream) }
    }

    pub(crate) fn shares_thread(&self, other: &Self) -> bool {
        self.thread.ptr_eq(&other.thread)
    }

    /// Whether the thread has ended.
    pub(crate) fn has_exited(&self) -> bool {
        self.thread.strong_count() == 0
    }

    /// Whether the stream's last client has been dropped.
    pub(crate) fn has_closed(&self) -> bool {
        self.stream.strong_count() == 0
    }
}

impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        self.shares_thread(other) && self.stream.ptr_eq(&other.stream)
    }
}
