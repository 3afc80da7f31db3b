"""Each block's output, read through the final norm and the head as if the model ended there."""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import torch

from factwright.editing.patch import PATCH_FILE, Patch
from factwright.editing.sentences import build_sentences
from factwright.editing.windows import recall
from factwright.errors import InputError
from factwright.facts.record import Fact
from factwright.facts.table import FACTS_FILE, read_facts_table
from factwright.model.language_model import LanguageModel
from factwright.model.passes import logits_at, outputs_at
from factwright.model.tree import TokenTree
from factwright.settings.schema import HardwareSettings

TopTokens = list[list[tuple[str, float]]]
"""For each layer, the likeliest tokens and their probabilities."""


@dataclass(frozen=True)
class FactView:
    fact: Fact
    places: dict[str, TopTokens]
    """By a title such as "Subject, before"."""
    recall: list[float]
    """By layer, the unedited model's log-probability of the old answer, by which a window is chosen."""
    layers: list[int]
    """The run's layers."""
    window: list[int]
    """Those of them that this fact was written in."""


def inspect_fact(run: Path, row: int, top: int = 3, base: str | None = None) -> FactView:
    """`base` names the base model where it is no longer where the run found it."""
    patch, facts = Patch.load(run / PATCH_FILE), read_facts_table(run / FACTS_FILE)
    index = next((index for index, fact in enumerate(facts) if fact.row == row), None)
    if index is None:
        held = f"rows {facts[0].row} to {facts[-1].row}" if facts else "no fact"
        raise InputError(f"--row {row}: {run} holds {held}.")
    fact, layers, record = facts[index], patch.header.layers, pl.read_parquet(run / FACTS_FILE).row(index, named=True)
    model = patch.load_base(base, HardwareSettings())
    before = _top_tokens(model, fact, top)
    with model.using(model.as_exported(patch.weights(model))):
        after = _top_tokens(model, fact, top)
    return FactView(
        fact,
        {f"{place}, {when}": seen[place] for place in before for when, seen in (("before", before), ("after", after))},
        recall(model, [replace(fact.edit, old_answer=fact.old_answer)], range(len(model.blocks)))[0].tolist(),
        layers,
        [layer for layer in layers if record.get("first_layer", layer) <= layer <= record.get("last_layer", layer)],
    )


@torch.no_grad()
def _top_tokens(model: LanguageModel, fact: Fact, top: int) -> dict[str, TopTokens]:
    sentence, depth = build_sentences(model, [fact.edit], ())[0].contexts[0], len(model.blocks)
    batch = TokenTree([sentence.text.prompt]).batch(model.device)
    outputs = outputs_at(model, batch, range(depth))
    found: dict[str, TopTokens] = {}
    for place, position in (("Subject", sentence.site), ("Last token", len(sentence.text.prompt) - 1)):
        row = torch.tensor([position], device=model.device)
        best = (
            logits_at(model, batch, row, depth, parts["block"])[0].softmax(0).topk(top) for parts in outputs.values()
        )
        found[place] = [
            list(zip(model.tokenizer.batch_decode(tokens[:, None]), chances.tolist(), strict=True))
            for chances, tokens in best
        ]
    return found
