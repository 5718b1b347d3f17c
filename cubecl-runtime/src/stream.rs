//! Names for a stream, and for a command on one.

/// The clients of a stream share one of these, so the stream is closed once it is dropped.
pub(crate) struct OpenStream {
    pub index: usize,
}

/// A command's stream, and its number among all the commands of the device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timestamp {
    pub stream: usize,
    pub time: u64,
}
