"""A prompt's answer before and after a run."""

from collections.abc import Mapping
from pathlib import Path

from factwright.baselines.building import stored_prompting
from factwright.editing.patch import PATCH_FILE, Patch
from factwright.errors import InputError
from factwright.facts.table import FACTS_FILE, read_facts_table
from factwright.model.asking import greedy_answers, plain_tokens
from factwright.model.chat import chat_frame, framed
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.loading import load_model
from factwright.model.prompting import Prompter, prompted
from factwright.runs import prompting_recipe
from factwright.settings.parsing import make_settings
from factwright.settings.schema import HardwareSettings
from factwright.store import Builder
from factwright.upkeep import store_in_use


def ask(run: Path, prompt: str, tokens: int, base: str | None = None) -> dict[str, tuple[str, str]]:
    """Greedy answers before and after: as `text` to go on with and, for a chat model, as a `chat` message."""
    if not (prompt := prompt.strip()):
        raise InputError("The prompt is empty. Give a question, or the start of a sentence.")
    model, weights, prompter = _edited(run, base)

    def answer(contexts: Mapping[int, str]) -> list[dict[str, str]]:
        return [_answers(model, context + prompt, tokens) for context in contexts.values()]

    before = _answers(model, prompt, tokens)
    with model.using(weights):
        (after,) = prompted(model, prompter, [prompt], answer)
    return {form: (before[form], after[form]) for form in before}


def _edited(run: Path, base: str | None) -> tuple[LanguageModel, Weights, Prompter | None]:
    if not (recipe := prompting_recipe(run)):
        patch = Patch.load(run / PATCH_FILE)
        model = patch.load_base(base, HardwareSettings())
        return model, model.as_exported(patch.weights(model)), None
    settings = make_settings(recipe | ({"model": {"name": base}} if base else {}), str(run))
    model, facts = load_model(settings.model, settings.hardware), read_facts_table(run / FACTS_FILE)
    with store_in_use():
        return model, {}, stored_prompting(Builder(), model, settings, facts).prompter([fact.edit for fact in facts])


def _answers(model: LanguageModel, prompt: str, tokens: int) -> dict[str, str]:
    forms = {"text": plain_tokens(model, prompt)}
    if frame := chat_frame(model):
        forms["chat"] = framed(model, frame, prompt)[0]
    if (longest := max(map(len, forms.values())) + tokens) > model.max_length:
        raise InputError(
            f"The prompt and its answer take up to {longest} tokens, and the model reads {model.max_length} at most. "
            "Shorten it, or lower --tokens."
        )
    return dict(zip(forms, greedy_answers(model, list(forms.values()), [tokens] * len(forms)), strict=True))
