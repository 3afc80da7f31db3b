"""Going on with smaller batches when a GPU's memory runs out."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

import torch

from factwright.errors import FactwrightError
from factwright.model.language_model import LanguageModel

_LEAST_BATCH_TOKENS = 32


def within_memory[**Options, Result](
    work: Callable[Concatenate[LanguageModel, Options], Result],
) -> Callable[Concatenate[LanguageModel, Options], Result]:
    """Start `work` again with half the model's batch size, which then stays, as often as it runs out."""

    @wraps(work)
    def fitted(model: LanguageModel, /, *arguments: Options.args, **options: Options.kwargs) -> Result:
        while True:
            try:
                return work(model, *arguments, **options)
            except torch.OutOfMemoryError as error:
                if model.batch_tokens <= _LEAST_BATCH_TOKENS:
                    raise FactwrightError(
                        f"{model.device} is out of memory at {model.batch_tokens} tokens a pass. Free it, or list "
                        "more devices in hardware.device; the same command then goes on from here."
                    ) from error
                model.batch_tokens //= 2

    return fitted
