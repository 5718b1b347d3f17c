//! Blocking forms of asynchronous work, which a browser refuses.

use crate::queue::Completion;
use crate::{Client, Error};
use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

thread_local! {
    static IS_BLOCKING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is within [`Client::block_on`], and so may as well do its own waiting.
pub(crate) fn is_blocking() -> bool {
    IS_BLOCKING.get()
}

/// Restores what [`is_blocking`] was.
struct Outer(bool);

impl Drop for Outer {
    fn drop(&mut self) {
        IS_BLOCKING.set(self.0);
    }
}

/// The error of a call that would block in a browser.
pub fn cannot_block(async_form: &str) -> Error {
    Error::InvalidArgument(format!("a browser cannot block, so await `{async_form}` instead"))
}

impl Client {
    /// Runs a `future` of this client's waits to its end, so that a library can give an async function a blocking
    /// form. In a browser, one that must wait is dropped, and the error names the `async_form`.
    pub fn block_on<T>(
        &self,
        async_form: &str,
        future: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let _outer = Outer(IS_BLOCKING.replace(true));
        if !cfg!(target_family = "wasm") && self.device.completion != Completion::Callback {
            return pollster::block_on(future);
        }
        match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(cannot_block(async_form)),
        }
    }

    /// Fails if a wait cannot block.
    pub(crate) fn require_blocking(&self, async_form: &str) -> Result<(), Error> {
        match self.device.completion {
            Completion::Callback => Err(cannot_block(async_form)),
            _ => Ok(()),
        }
    }
}
