//! Tells the user how the work goes, on standard error.

use std::io::{Error, ErrorKind};
use std::process::ExitCode;

/// `eprintln!`, which goes on if nobody is reading.
macro_rules! note {
    ($($text:tt)*) => {{
        use std::io::Write;
        _ = writeln!(std::io::stderr(), $($text)*);
    }};
}
pub(crate) use note;

/// Reports any failure, except that the reader of the text has had enough.
pub fn exit(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref::<Error>().map(Error::kind) != Some(ErrorKind::BrokenPipe) {
        note!("error: {error:#}");
    }
    ExitCode::FAILURE
}
