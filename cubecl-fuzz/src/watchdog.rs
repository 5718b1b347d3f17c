//! Says which case was running when the process hangs or panics.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(120);

static CURRENT: Mutex<Option<(String, Instant)>> = Mutex::new(None);

/// Notes what is about to run, or that nothing is.
pub fn announce(work: Option<String>) {
    *CURRENT.lock().unwrap() = work.map(|work| (work, Instant::now()));
}

/// From now on, a panic names what was announced, and work that takes too long ends the process.
pub fn watch() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        CURRENT.lock().unwrap().iter().for_each(|(work, _)| eprintln!("in {work}:"));
        usual(panic);
    }));
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            if let Some((work, start)) = &*CURRENT.lock().unwrap()
                && start.elapsed() > PATIENCE
            {
                eprintln!("MISMATCH: {work} has not ended after {PATIENCE:?}");
                std::process::abort();
            }
        }
    });
}
