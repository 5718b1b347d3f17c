//! What a browser has in place of the standard library's clock, outputs and stack.

#[cfg(not(target_family = "wasm"))]
pub use std::time::Instant;
#[cfg(target_family = "wasm")]
pub use web_time::Instant;

/// Writes `text` to the standard output or error, or in a browser to the console.
pub(crate) fn print(text: &str, to_stderr: bool) {
    #[cfg(not(target_family = "wasm"))]
    if to_stderr {
        eprint!("{text}")
    } else {
        print!("{text}")
    }
    #[cfg(target_family = "wasm")]
    for line in text.lines().map(Into::into) {
        if to_stderr { web_sys::console::error_1(&line) } else { web_sys::console::log_1(&line) }
    }
}

/// Runs a compiler. A module's own stack has 1 MiB, which tracing a product nearly fills in a debug build.
pub(crate) fn with_stack<T>(compile: impl FnOnce() -> T) -> T {
    #[cfg(target_family = "wasm")]
    return stacker::grow(16 << 20, compile);
    #[cfg(not(target_family = "wasm"))]
    compile()
}
