"""Checks the example against NumPy and llama.cpp, on the device that CUBECL_DEVICE names.

tokens      The text and some awkward strings have llama-tokenize's tokens.
logits      Those of a page, and of tokens generated after it, are NumPy's from the same weights.
perplexity  The text's is within 1% of llama-perplexity's.
bench       Rates and peak memory, in turns with llama-bench.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

HERE = Path(__file__).resolve().parent
PAGE_CHARACTERS = 3000
GENERATED = 8
AWKWARD = [
    " leading,  double   and trailing spaces  ",
    "tabs\t\tand\r\nlines \n\n\n  indented\n",
    "I'm sure they'RE 1234567 or 3.14159, in  2024 ½²٣",
    "naïve café Straße Привет 你好，世界 こんにちは مرحبا 🦙👩‍👩‍👧 e\u0301\u00a0x",
    "fn main() { let x = a[i]->b::<T>(&y); } // ====",
    "<|im_start|>user\nHi<|im_end|> <s>a</s> <|im_",
]


@dataclass
class Check:
    model: Path
    program: Path
    tools: Path
    text: Path
    threads: int
    rounds: int

    def ours(self, *options: str) -> tuple[str, int]:
        return run([self.program, self.model, *options], CUBECL_THREADS=str(self.threads))

    def theirs(self, tool: str, *options: str) -> tuple[str, int]:
        return run([self.tools / tool, "-m", self.model, *options], GGML_VK_VISIBLE_DEVICES="0")

    def encode(self, text: str) -> list[int]:
        return list(json.loads(self.ours("--tokenize", f"--prompt={text}")[0].splitlines()[0]))

    def tokens(self) -> bool:
        count, passed = 0, True
        for text in [self.text.read_text(), *AWKWARD]:
            output = self.theirs("llama-tokenize", "--ids", "--no-escape", "-p", text)[0]
            expected = json.loads(output.splitlines()[0])
            count += len(expected)
            if (found := self.encode(text)) != expected:
                print(f"{text[:60]!r} is {found[:60]}, and not {expected[:60]}")
                passed = False
        return report(passed, f"{count} tokens")

    def logits(self) -> bool:
        page = self.text.read_text()[:PAGE_CHARACTERS]
        tokens, reference = self.encode(page), Reference(self.model)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "logits")
            options = ["--temperature=0", f"--tokens={GENERATED}", f"--logits={path}"]
            self.ours(f"--prompt={page}", *options)
            found = np.fromfile(path, "<f4").reshape(-1, len(reference.weight("token_embd")))
        tokens += found[len(tokens) - 1 : -1].argmax(axis=1).tolist()
        expected = reference.logits(tokens)
        errors = np.abs(found - expected).max(axis=1) / np.abs(expected).max(axis=1)
        same = np.mean(found.argmax(axis=1) == expected.argmax(axis=1))
        return report(
            bool(errors.max() < 1e-2),
            f"{len(tokens)} tokens; error {errors.max():.1e} of the largest logit at worst, and "
            f"{np.median(errors):.1e} in the median; the same likeliest token at {same:.1%}",
        )

    def perplexity(self) -> bool:
        found = float(self.ours(f"--perplexity={self.text}")[0].split()[0])
        options = ["-f", str(self.text), "-dev", "none", "-t", str(self.threads)]
        output = self.theirs("llama-perplexity", *options)[0]
        expected = float(re.findall(r"Final estimate: PPL = ([\d.]+)", output)[0])
        excess = found / expected - 1
        return report(abs(excess) < 0.01, f"{found} against {expected}, {excess:+.2%}")

    def bench(self) -> bool:
        on_processor = os.environ.get("CUBECL_DEVICE") == "native"
        device = ["-ngl", "0", "-dev", "none"] if on_processor else ["-ngl", "99"]
        options = ["-p", "128", "-n", "32", "-r", "1", "-o", "jsonl", "-t", str(self.threads)]
        ours, theirs = [], []
        for _ in range(self.rounds):
            output, peak = self.ours("--bench=1")
            ours.append([*re.findall(r"([\d.]+) tokens/s", output), peak / 1e6])
            output, peak = self.theirs("llama-bench", *options, *device)
            theirs.append([*re.findall(r'"avg_ts": ([\d.]+)', output), peak / 1e6])
        print(f"a file of {self.model.stat().st_size / 1e6:.1f} MB")
        for column, name in enumerate(["prompt, tokens/s", "generation, tokens/s", "peak, MB"]):
            a, b = ([float(row[column]) for row in rows] for rows in (ours, theirs))
            ratio = statistics.median(a) / statistics.median(b)
            print(f"  {name:21} {spread(a)} against {spread(b)}: {ratio:.2f}×")
        return True


class Reference:
    """The model in f32, from the weights as the gguf package dequantises them."""

    def __init__(self, path: Path) -> None:
        self.file = gguf.GGUFReader(path)
        self.tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in self.file.tensors}

    def number(self, key: str, default: float = 0) -> float:
        field = self.file.get_field(f"llama.{key}")
        return float(field.contents()) if field else default

    def weight(self, name: str) -> Floats:
        tensor = self.tensors[name]
        return np.asarray(gguf.dequantize(tensor.data, tensor.tensor_type), np.float32)

    def norm(self, name: str, x: Floats) -> Floats:
        epsilon = self.number("attention.layer_norm_rms_epsilon")
        scale = ((x * x).mean(axis=-1, keepdims=True) + epsilon) ** -0.5
        return np.asarray(x * scale * self.weight(name))

    def rotate(self, x: Floats) -> Floats:
        dimensions = int(self.number("rope.dimension_count", x.shape[-1]))
        frequencies = self.number("rope.freq_base", 1e4) ** -(
            np.arange(0, dimensions, 2) / dimensions
        )
        frequencies /= self.number("rope.scaling.factor", 1)
        if "rope_freqs" in self.tensors:
            frequencies /= self.weight("rope_freqs")
        x = x.copy()
        pairs = x[..., :dimensions].view(np.complex64)
        pairs *= np.exp(1j * np.outer(np.arange(x.shape[1]), frequencies))
        return x

    def attend(self, block: str, x: Floats) -> Floats:
        heads = int(self.number("attention.head_count"))
        q, k, v = (x @ self.weight(f"{block}.attn_{part}").T for part in "qkv")
        depth = q.shape[1] // heads
        q, k, v = (rows.reshape(len(x), -1, depth).swapaxes(0, 1) for rows in (q, k, v))
        k, v = (rows.repeat(heads // len(rows), axis=0) for rows in (self.rotate(k), v))
        scores = self.rotate(q) @ k.swapaxes(1, 2) * depth**-0.5
        scores = np.where(np.tri(len(x), dtype=bool), scores, -np.inf)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        means = weights @ v / weights.sum(axis=-1, keepdims=True)
        return np.asarray(means.swapaxes(0, 1).reshape(len(x), -1))

    def logits(self, tokens: list[int]) -> Floats:
        x = self.weight("token_embd")[tokens]
        for block in (f"blk.{index}" for index in range(int(self.number("block_count")))):
            attended = self.attend(block, self.norm(f"{block}.attn_norm", x))
            x += attended @ self.weight(f"{block}.attn_output").T
            normed = self.norm(f"{block}.ffn_norm", x)
            gate, up = (normed @ self.weight(f"{block}.ffn_{part}").T for part in ("gate", "up"))
            x += (up * gate * (1 + np.tanh(gate / 2)) / 2) @ self.weight(f"{block}.ffn_down").T
        output = self.weight("output" if "output" in self.tensors else "token_embd")
        return self.norm("output_norm", x) @ output.T


def run(command: list[Path | str], **variables: str) -> tuple[str, int]:
    """A command's standard output and then its standard error, and its peak memory in bytes."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=out, stderr=errors, env=variables | os.environ)
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        errors.seek(0)
        output = (out.read() + errors.read()).decode(errors="replace")
    if status != 0:
        sys.exit(f"{command[0]} failed:\n{output[-2000:]}")
    return output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def report(passed: bool, figures: str) -> bool:
    print(f"{'ok' if passed else 'FAILED'}: {figures}")
    return passed


def spread(figures: list[float]) -> str:
    return f"{statistics.median(figures):.1f} ({min(figures):.1f} to {max(figures):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["tokens", "logits", "perplexity", "bench"])
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--program", type=Path, default=HERE / "target/release/llama")
    parser.add_argument("--tools", type=Path, default=Path(), help="llama.cpp's, if not on PATH")
    parser.add_argument("--text", type=Path, default=HERE.parents[1] / "LICENSE-APACHE")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5, help="of the benchmark")
    given = vars(parser.parse_args())
    name, models, results = given.pop("check"), given.pop("models"), []
    if name == "bench" and "CUBECL_DEVICE" not in os.environ:
        parser.error("set CUBECL_DEVICE, so that llama-bench can be given the same device")
    for model in models:
        print(f"{model.name}: ", end="", flush=True)
        results.append(getattr(Check(model, **given), name)())
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
