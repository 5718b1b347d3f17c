//! Indented text, and the definitions that precede a kernel.

use std::collections::HashSet;
use std::fmt::{self, Write};

/// Appends a formatted line to a [`Code`].
macro_rules! emit {
    ($code:expr, $($format:tt)*) => {
        $code.line(format_args!($($format)*))
    };
}
pub(super) use emit;

/// Lines of C++, indented by their braces.
pub(crate) struct Code {
    text: String,
    depth: usize,
}

impl Code {
    /// The inside of a function.
    pub(crate) fn indented() -> Self {
        Self { text: String::new(), depth: 1 }
    }

    pub(crate) fn line(&mut self, line: impl fmt::Display) {
        let line = line.to_string();
        self.depth -= usize::from(line.starts_with('}'));
        // A colon continues an `asm` statement.
        let depth = self.depth + usize::from(line.starts_with(':'));
        self.text.extend(std::iter::repeat_n("    ", depth).chain([&*line, "\n"]));
        self.depth += usize::from(line.ends_with('{'));
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The definitions that a kernel uses, each once, in the order of first use.
#[derive(Default)]
pub(crate) struct Prelude {
    names: HashSet<String>,
    text: String,
}

impl Prelude {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Adds a definition, unless one of that name is there.
    pub(crate) fn declare(&mut self, name: &str, definition: impl FnOnce() -> String) {
        if self.names.insert(name.into()) {
            self.text.extend([&*definition(), "\n"]);
        }
    }

    /// Adds an inlined function whose body is the lines of `body`, however they are indented.
    pub(crate) fn function(
        &mut self,
        result: impl fmt::Display,
        name: &str,
        params: &str,
        body: &str,
    ) {
        self.declare(name, || {
            let mut code = Code::indented();
            body.lines().map(str::trim).filter(|line| !line.is_empty()).for_each(|l| code.line(l));
            format!("__device__ __forceinline__ {result} {name}({params}) {{\n{code}}}\n")
        });
    }
}

impl fmt::Display for Prelude {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Defines those of Rust's type names that `code` mentions. A narrow float is its bits.
pub(crate) fn type_aliases(code: &str) -> String {
    const TYPES: [(&str, &str); 14] = [
        ("i8", "signed char"),
        ("i16", "short"),
        ("i32", "int"),
        ("i64", "long long"),
        ("u8", "unsigned char"),
        ("u16", "unsigned short"),
        ("u32", "unsigned int"),
        ("u64", "unsigned long long"),
        ("e4m3", "unsigned char"),
        ("e5m2", "unsigned char"),
        ("f16", "unsigned short"),
        ("bf16", "unsigned short"),
        ("f32", "float"),
        ("f64", "double"),
    ];
    // A dot joins words, so that a PTX suffix is not taken for a type.
    let words: HashSet<_> =
        code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.').collect();
    let mut aliases = String::new();
    for (alias, c_type) in TYPES.into_iter().filter(|(alias, _)| words.contains(alias)) {
        let _infallible = writeln!(aliases, "using {alias} = {c_type};");
    }
    aliases + "\n"
}

/// The items, with commas between them.
pub(crate) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
