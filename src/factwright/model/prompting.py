"""An editor that changes no weights answers through a context, which it puts before the prompt."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from factwright.model.language_model import LanguageModel, Weights

# A context takes no more than this share of what a model can read.
CONTEXT_SHARE = 0.75


@dataclass(frozen=True)
class Prompter:
    contexts: Callable[[Sequence[str]], list[str]]
    """For each prompt, a text that ends in a space; or an empty one, where the model is to answer as it is."""
    weights: Weights = field(default_factory=dict)
    """The matrices of the model that reads a context, where that is another than the base."""


def prompted[Result](
    model: LanguageModel,
    prompter: Prompter | None,
    prompts: Sequence[str],
    work: Callable[[Mapping[int, str]], Iterable[Result]],
) -> list[Result]:
    """A result for each prompt. `work` gives those of some, whose contexts it gets by their places in `prompts`."""
    contexts = prompter.contexts(prompts) if prompter and prompts else [""] * len(prompts)
    results: dict[int, Result] = {}
    for given in set(map(bool, contexts)):
        some = {place: context for place, context in enumerate(contexts) if bool(context) == given}
        with model.using(prompter.weights if prompter and given else {}):
            results.update(zip(some, work(some), strict=True))
    return [results[place] for place in range(len(prompts))]
