"""Times attention or a convolution in PyTorch, for `cubecl-bench`.

The arguments are `DEVICE THREADS`, and then `FOLDER KIND:TYPE SIZES..` unless it is only to give
its version. The folder has the inputs as files. Each reply is a line that starts with `ok`.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Load = Callable[..., torch.Tensor | None]
Call = Callable[[], Sequence[torch.Tensor]]
# A way to do the work: what its calls run under, and what prepares them.
Way = tuple[Callable[[], AbstractContextManager[object]], Callable[[], Call]]

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


def attention(load: Load, sizes: list[int]) -> Iterator[list[Way]]:
    """The fused backends, and then the one that takes anything."""
    heads, key_heads, queries, keys, depth, window = sizes
    q, gradient = (load(nth, 1, heads, queries, depth) for nth in (0, 4))
    k, v = (load(nth, 1, key_heads, keys, depth) for nth in (1, 2))
    mask = load(3, queries, keys)
    assert q is not None and k is not None and v is not None
    if queries == 1 and mask is None and gradient is None:
        k, v, keys = k[:, :, -window:], v[:, :, -window:], window
    # Its own causal mask puts the first query at the first key, and ours the last at the last.
    if mask is not None or window < keys or 1 < queries < keys:
        seen = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
        seen = seen.tril(keys - queries).triu(keys - queries - window + 1)
        mask = seen if mask is None else mask.masked_fill(~seen, -torch.inf)
    inputs = [one.requires_grad_(gradient is not None) for one in (q, k, v)]

    def forward() -> Sequence[torch.Tensor]:
        is_causal, is_grouped = mask is None and queries > 1, key_heads < heads
        sdpa = functional.scaled_dot_product_attention
        return [sdpa(*inputs, attn_mask=mask, is_causal=is_causal, enable_gqa=is_grouped)]

    def prepare() -> Call:
        if gradient is None:
            return forward
        return partial(torch.autograd.grad, forward(), inputs, gradient, retain_graph=True)

    for backends in (FUSED, [SDPBackend.MATH]):
        yield [(partial(sdpa_kernel, backend), prepare) for backend in backends]


def convolution(load: Load, sizes: list[int]) -> Iterator[list[Way]]:
    images, side, channels, filters = sizes
    x, w = load(0, images, side, side, channels), load(1, filters, 3, 3, channels)
    assert x is not None and w is not None
    x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    def call() -> Sequence[torch.Tensor]:
        return [functional.conv2d(x, w, padding=1).permute(0, 2, 3, 1)]

    yield [(nullcontext, lambda: call)]


def seconds(device: torch.device, call: Call, calls: int) -> float:
    if device.type == "cpu":
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return time.perf_counter() - began
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def fastest(device: torch.device, choices: Iterator[list[Way]]) -> Way:
    """Of the first ways among which any takes the work."""
    refusal = None
    for ways in choices:
        times = []
        for way in ways:
            try:
                with way[0]():
                    call = way[1]()
                    times.append((min(seconds(device, call, 2) for _ in range(3)), way))
            except RuntimeError as error:
                refusal = error
        if times:
            return min(times, key=lambda timed: timed[0])[1]
    raise SystemExit(f"PyTorch has no way to do this: {refusal}")


def main() -> None:
    # A backend that does not take the work says why at length.
    warnings.simplefilter("ignore")
    device = torch.device(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if len(sys.argv) == 3:
        print("ok PyTorch", torch.__version__)
        return
    folder, (kind, dtype) = Path(sys.argv[3]), sys.argv[4].split(":")

    def load(nth: int, *shape: int) -> torch.Tensor | None:
        data = bytearray((folder / str(nth)).read_bytes())
        if not data:
            return None
        return torch.frombuffer(data, dtype=TYPES[dtype]).view(shape).to(device)

    work = attention if kind == "attention" else convolution
    context, prepare = fastest(device, work(load, [int(size) for size in sys.argv[5:]]))
    with context():
        call = prepare()
        print("ok")
        for request in map(str.split, sys.stdin):
            if request[0] == "time":
                print("ok", seconds(device, call, int(request[1])))
                continue
            result = torch.cat([one.flatten() for one in call()])
            path, count = str(folder / "output"), result.numel()
            torch.from_file(path, shared=True, size=count, dtype=result.dtype).copy_(result)
            print("ok")


main()
