//! Waits for the device, on the caller's thread or on another.

use crate::backend::Download;
use crate::client::{Device, lock};
use crate::prints::Launches;
use crate::{Buffer, Error, Storable};
use cubecl_ir::Print;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

/// A copy of the fault word, of the prints and of a buffer, on its way to the host.
pub(crate) struct Readback {
    device: Arc<Device>,
    download: Box<dyn Download>,
    has_fault_word: bool,
    printing: Launches,
    len: usize,
}

impl Readback {
    /// Queues the copy behind everything that has been launched.
    pub fn start<T: Storable>(
        device: &Arc<Device>,
        buffer: Option<&Buffer<T>>,
    ) -> Result<Self, Error> {
        let len = buffer.map_or(0, Buffer::len);
        let state = &mut *device.state();
        let has_fault_word = state.may_have_faulted;
        let fault_word = has_fault_word.then_some((&state.fault_word, 4));
        let bytes = ((len * size_of::<T>()).max(1) as u64).next_multiple_of(4);
        let data = buffer.filter(|_| len > 0).map(|buffer| (&buffer.allocation.memory, bytes));
        let parts: Vec<_> = [fault_word, state.prints.part(), data].into_iter().flatten().collect();
        let download = state.queue.download(&parts)?;
        if has_fault_word {
            // Cleared in queue order, so that a later launch's fault cannot be wiped unseen.
            state.queue.clear(&state.fault_word)?;
            state.may_have_faulted = false;
        }
        let printing = std::mem::take(&mut state.prints.launches);
        Ok(Self { device: device.clone(), download, has_fault_word, printing, len })
    }

    /// Blocks until the data is here.
    pub fn wait<T: Storable>(self) -> Result<Vec<T>, Error> {
        let device = self.device.clone();
        let data = self.receive();
        device.deliver().map(|()| data)
    }

    /// Waits on a thread of its own, which suits any executor. If the future is dropped, its error
    /// goes to the next call that waits.
    pub fn spawn<T: Storable>(self) -> impl Future<Output = Result<Vec<T>, Error>> + Send {
        let device = self.device.clone();
        let shared = Arc::new(Mutex::new((None, Waker::noop().clone())));
        let sender = shared.clone();
        std::thread::spawn(move || {
            let data = self.receive();
            let (slot, waker) = &mut *lock(&sender);
            *slot = Some(data);
            waker.wake_by_ref();
        });
        std::future::poll_fn(move |context| {
            let (slot, waker) = &mut *lock(&shared);
            waker.clone_from(context.waker());
            match slot.take() {
                Some(data) => Poll::Ready(device.deliver().map(|()| data)),
                None => Poll::Pending,
            }
        })
    }

    /// Returns the data, and leaves prints and any error with the device.
    fn receive<T: Storable>(self) -> Vec<T> {
        let Self { device, download, mut has_fault_word, mut printing, len } = self;
        let (mut data, mut code) = (Vec::new(), 0);
        let result = download.wait(&mut |bytes| {
            if std::mem::take(&mut has_fault_word) {
                code = bytemuck::pod_read_unaligned(&bytes[..4]);
            } else if let launches @ [_, ..] = &std::mem::take(&mut printing)[..] {
                let words = bytemuck::pod_collect_to_vec(bytes);
                lock(&device.printed).extend(Print::all_in(&words, launches));
            } else {
                data = T::from_bytes(bytes, len);
            }
        });
        match result {
            Ok(()) => lock(&device.faults).record(code),
            Err(error) => lock(&device.faults).defer(error),
        }
        data
    }
}
