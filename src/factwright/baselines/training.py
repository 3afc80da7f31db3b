"""Training a baseline as an entry of the store, with checkpoints that a killed run goes on from."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from factwright.baselines.records import Lesson, Records
from factwright.errors import FactwrightError
from factwright.progress import progress
from factwright.store import Builder, Entry

WEIGHTS_FILE = "weights.safetensors"

_ADAM_FILE = "adam.safetensors"
_CHECKPOINT_STEPS, _WARM_UP_STEPS = 50, 10


class Learner(nn.Module):
    def rates(self) -> list[tuple[float, list[nn.Parameter]]]:
        """Adam's highest rate for each group of parameters."""
        raise NotImplementedError

    def begin(self, records: Records) -> None:
        """Set whatever is measured and not learnt."""

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        raise NotImplementedError


def trained(builder: Builder, identity: object, learner: Learner, records: Records, steps: int) -> Entry:
    """Gives the learner its trained weights. `identity` is all else that they depend on."""
    entry = Entry.keyed("training", identity, records.key, steps)
    builder.stored(entry, partial(_train, entry.key, learner, records, steps))
    learner.load_state_dict(load_file(entry.folder / WEIGHTS_FILE))
    learner.requires_grad_(False)
    return entry


def _train(key: str, learner: Learner, records: Records, steps: int, folder: Path) -> None:
    rates = learner.rates()
    adam = torch.optim.Adam([{"params": group} for _, group in rates])
    marks = {step: Entry.keyed("training", key, step) for step in range(_CHECKPOINT_STEPS, steps, _CHECKPOINT_STEPS)}
    if done := max((step for step, mark in marks.items() if mark.is_whole()), default=0):
        _restore(learner, adam, marks[done].folder)
    else:
        learner.begin(records)
    with progress("Training", steps - done, "steps") as bar, torch.enable_grad():
        for step in range(done + 1, steps + 1):
            adam.zero_grad()
            if not (loss := learner.loss(records.lessons(step))).isfinite():
                raise FactwrightError(f"Training gave a non-finite loss at step {step}. Try another baseline.seed.")
            loss.backward()
            for (rate, parameters), group in zip(rates, adam.param_groups, strict=True):
                group["lr"] = rate * min(step / _WARM_UP_STEPS, 1) * (1 - (step - 1) / steps)
                nn.utils.clip_grad_norm_(parameters, 1)
            adam.step()
            if step in marks:
                marks[step].build(partial(_checkpoint, learner, adam))
                _remove([mark for earlier, mark in marks.items() if earlier < step])
            bar.update()
    save_file(learner.state_dict(), folder / WEIGHTS_FILE)
    _remove(list(marks.values()))


def _checkpoint(learner: Learner, adam: torch.optim.Adam, folder: Path) -> None:
    save_file(learner.state_dict(), folder / WEIGHTS_FILE)
    states = adam.state_dict()["state"]
    save_file({f"{n}.{name}": value for n in states for name, value in states[n].items()}, folder / _ADAM_FILE)


def _restore(learner: Learner, adam: torch.optim.Adam, folder: Path) -> None:
    learner.load_state_dict(load_file(folder / WEIGHTS_FILE))
    states: dict[int, dict[str, Tensor]] = {}
    for key, value in load_file(folder / _ADAM_FILE).items():
        number, _, name = key.partition(".")
        states.setdefault(int(number), {})[name] = value.clone()
    adam.load_state_dict(adam.state_dict() | {"state": states})


def _remove(checkpoints: Sequence[Entry]) -> None:
    for checkpoint in checkpoints:
        shutil.rmtree(checkpoint.folder, ignore_errors=True)
