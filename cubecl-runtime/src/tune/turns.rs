//! One tuning at a time on a device, since another's work would disturb its times.

use crate::blocking::is_blocking;
use crate::lock::lock;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};

thread_local! {
    /// Whether a tuning is being polled, as it is when a candidate itself tunes.
    static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) struct Turns(Mutex<Line>);

#[derive(Default)]
struct Line {
    /// The thread of the tuning that has the turn.
    holder: Option<ThreadId>,
    waiting: Vec<Waker>,
}

struct Turn<'a>(&'a Turns);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Line { waiting, .. } = std::mem::take(&mut *lock(&self.0.0));
        waiting.into_iter().for_each(Waker::wake);
    }
}

/// Restores [`IS_NESTED`].
struct Outer(bool);

impl Drop for Outer {
    fn drop(&mut self) {
        IS_NESTED.set(self.0);
    }
}

impl Turns {
    /// Runs a `tuning` once no other is under way.
    pub(super) async fn take<T>(&self, tuning: impl Future<Output = T>) -> T {
        let (_turn, mut tuning) = (poll_fn(|context| self.poll_turn(context)).await, pin!(tuning));
        let poll = |context: &mut Context<'_>| {
            let _outer = Outer(IS_NESTED.replace(true));
            tuning.as_mut().poll(context)
        };
        poll_fn(poll).await
    }

    /// A tuning goes ahead with no turn if the one that has it could not end first.
    fn poll_turn(&self, context: &mut Context<'_>) -> Poll<Option<Turn<'_>>> {
        let (mut line, own) = (lock(&self.0), thread::current().id());
        if IS_NESTED.get() || is_blocking() && line.holder == Some(own) {
            return Poll::Ready(None);
        } else if line.holder.is_some() {
            line.waiting.push(context.waker().clone());
            return Poll::Pending;
        }
        line.holder = Some(own);
        Poll::Ready(Some(Turn(self)))
    }
}
