//! `CUBECL_DUMP`: each kernel's IR and generated code, as files.

use crate::files::write_whole;
use crate::{Error, settings};
use cubecl_ir::Kernel;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

/// If `CUBECL_DUMP` names a folder, writes `contents()` there as `NAME_HASH.extension`. The hash is
/// of the legal `kernel`, so the files of one compilation share a name.
pub fn dump<C: AsRef<[u8]>>(
    kernel: &Kernel,
    extension: &str,
    contents: impl FnOnce() -> C,
) -> Result<(), Error> {
    let Some(folder) = folder() else { return Ok(()) };
    if ["1", "on", "true", "yes"].iter().any(|word| folder.as_os_str().eq_ignore_ascii_case(word)) {
        let typed = folder.display();
        return Err(Error::InvalidArgument(format!(
            "CUBECL_DUMP is `{typed}`, and must name a folder, such as `dumps` or `./{typed}`"
        )));
    }
    let mut hasher = DefaultHasher::new();
    kernel.to_string().hash(&mut hasher);
    let name = Kernel::identifier(Some(&kernel.name), format_args!("{:016x}", hasher.finish()));
    let path = folder.join(format!("{name}.{extension}"));
    write_whole(&path, contents().as_ref()).map_err(|error| {
        Error::InvalidArgument(format!("CUBECL_DUMP: cannot write {}: {error}", path.display()))
    })
}

/// Whether [`dump`] writes anything.
pub fn is_dumping() -> bool {
    folder().is_some()
}

pub(crate) fn folder() -> Option<PathBuf> {
    settings::folder(settings::setting("CUBECL_DUMP")?)
}
