"""Checks the example against Hugging Face's transformers: python compare.py COMMAND...

COMMAND runs the example. It must pick the same tokens, with logits within a share of the largest.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TOKENS = 20
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n    return",
    (
        "The lighthouse keeper had not seen a ship in forty days. Each evening he climbed the "
        "stairs, trimmed the wick, wrote the weather in his book, and waited. On the morning of "
        "the forty-first day, he looked toward the café on the shore and"
    ),
]


def reference(prompt: str) -> torch.Tensor:
    """The logits of each greedy step, in f32."""
    inputs = AutoTokenizer.from_pretrained(MODEL)(prompt, return_tensors="pt")
    output = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).generate(
        **inputs,
        max_new_tokens=TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(output.logits)


def matches(command: list[str], prompt: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logits.json")
        subprocess.run([*command, f"--tokens={TOKENS}", f"--logits={path}", prompt], check=True)
        steps = json.loads(path.read_text())
    expected = reference(prompt)
    if [step["token"] for step in steps] != expected.argmax(dim=1).tolist():
        print("FAILED: the tokens differ")
        return False
    found = torch.tensor([step["logits"] for step in steps])
    error = float(((found - expected).abs().amax(dim=1) / expected.abs().amax(dim=1)).max())
    passed = error < (1e-2 if any(word.endswith("f16") for word in command) else 1e-3)
    verdict = "ok" if passed else "FAILED"
    print(f"{verdict}: the same {len(steps)} tokens; logit error {error:.1e} of the largest")
    return passed


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    results = [matches(sys.argv[1:], prompt) for prompt in PROMPTS]
    sys.exit(0 if all(results) else 1)
