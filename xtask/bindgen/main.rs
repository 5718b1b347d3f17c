//! Writes a module and its JavaScript to a folder. It is apart from `xtask`, so that other tasks need not build it.

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let [_, module, folder] = &Vec::from_iter(std::env::args_os())[..] else {
        bail!("the arguments are MODULE.wasm FOLDER");
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(module).web(true)?.omit_default_module_path(false).demangle(false);
    bindgen.remove_name_section(true);
    bindgen.generate(folder)
}
