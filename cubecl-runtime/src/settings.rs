//! Environment variables, as people type them.

use std::ffi::OsString;
use std::path::PathBuf;

/// A variable's value without the spaces and quotes around it, which `cmd` and `.env` files keep.
pub fn setting(name: &str) -> Option<OsString> {
    std::env::var_os(name).map(trimmed)
}

fn trimmed(value: OsString) -> OsString {
    let Some(text) = value.to_str().map(str::trim) else { return value };
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(text).trim().into()
}

/// Windows' `cmd` cannot set a variable to nothing, so there are words for that too.
pub fn is_off(value: &OsString) -> bool {
    ["", "off", "0", "false", "no", "none"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// The folder that a value names, unless it is off. Only a shell expands `~`.
pub(crate) fn folder(value: OsString) -> Option<PathBuf> {
    let path = PathBuf::from(Some(value).filter(|value| !is_off(value))?);
    let at_home =
        path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Some(at_home.unwrap_or(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_what_was_meant() {
        let folder = |typed: &str| folder(trimmed(typed.into()));
        for typed in ["", " ", "off", "OFF", " Off\r", "\"off\" ", "0", "False", "no", "NONE"] {
            assert_eq!(folder(typed), None, "{typed:?}");
        }
        for typed in ["My Dumps", " My Dumps ", "'My Dumps'", "\"My Dumps\" "] {
            assert_eq!(folder(typed), Some("My Dumps".into()), "{typed:?}");
        }
        assert_eq!(folder("./off"), Some("./off".into()));
        assert_eq!(folder("~/dumps"), std::env::home_dir().map(|home| home.join("dumps")));
    }
}
