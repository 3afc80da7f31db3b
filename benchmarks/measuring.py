"""Seconds, peak memory, and the share of the machine's rate of matrix products."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import psutil
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from factwright.model.kernels import BlockedHead


@dataclass
class Measure:
    seconds: float = 0
    peak_bytes: int = 0
    operations: float = 0
    """In the model's matrices, forward and back. Solves and statistics have their own, which are not counted."""

    @property
    def share(self) -> str:
        return f"{self.operations / self.seconds / product_rate():.0%}" if self.operations else ""


@contextmanager
def measured() -> Iterator[Measure]:
    measure, process, done = Measure(), psutil.Process(), threading.Event()

    def watch() -> None:
        while True:
            measure.peak_bytes = max(measure.peak_bytes, process.memory_info().rss)
            if done.wait(0.05):
                return

    def count(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(module, nn.Linear | Conv1D | BlockedHead):
            measure.operations += 2 * inputs[0].numel() * output.shape[-1] * (1 + inputs[0].requires_grad)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    try:
        with nn.modules.module.register_module_forward_hook(count):
            yield measure
    finally:
        measure.seconds = time.perf_counter() - began
        done.set()


@cache
def product_rate() -> float:
    """The most float32 operations a second, of ten products of large matrices."""
    matrix, best = torch.randn(2048, 2048), 0.0
    for _ in range(10):
        with measured() as measure:
            matrix @ matrix
        best = max(best, 2 * 2048**3 / measure.seconds)
    return best


def print_header() -> None:
    print(f"{torch.get_num_threads()} threads, {product_rate() / 1e9:.0f} GFLOP/s in float32\n")
    print("| What | Seconds | Plain | Speed-up | Share of that rate | Peak, GB | Notes |\n" + "|---" * 7 + "|")


def print_row(what: str, measure: Measure, count: int = 1, plain: float | None = None, notes: str = "") -> None:
    """Seconds are for each of `count` items, as `plain` is."""
    each = measure.seconds / count
    beside = f"{plain:.3g} | {plain / each:.1f}×" if plain else " | "
    print(
        f"| {what} | {each:.3g} | {beside} | {measure.share} | {measure.peak_bytes / 1e9:.1f} | {notes} |", flush=True
    )
