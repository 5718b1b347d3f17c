#!/usr/bin/env bash
# As RUSTC_WORKSPACE_WRAPPER, this lints each crate of the workspace while compiling it.
# Plain `sh` would drop cargo's variables that have a hyphen in their names.
exec clippy-driver "$@" -D warnings
