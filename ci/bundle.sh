#!/bin/sh
# Runs the test suite and the benchmarks on this machine's GPU. Try --help.
here=$(dirname "$0")

# NVRTC and cuBLAS often come with PyTorch, as wheels in whichever Python is on the PATH.
wheels=$(python3 -c '
import glob, nvidia
print(":".join(lib for root in nvidia.__path__ for lib in glob.glob(root + "/*/lib")))
' 2>/dev/null)
if [ -n "$wheels" ]; then
    export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$wheels"
fi

programs=$(mktemp -d) || exit
trap 'rm -r "$programs"' EXIT
trap 'exit 130' INT TERM
for name in cubecl-bench suite; do
    gzip -dc "$here/$name.gz" >"$programs/$name" && chmod +x "$programs/$name" || exit
done
"$programs/cubecl-bench" run --suite "$programs/suite" "$@"
