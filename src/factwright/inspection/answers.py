"""A prompt's answer before and after a run."""

from pathlib import Path

from factwright.editing.patch import PATCH_FILE, Patch
from factwright.errors import InputError
from factwright.model.asking import greedy_answers, plain_tokens
from factwright.model.chat import chat_frame, framed
from factwright.settings.schema import HardwareSettings


def ask(run: Path, prompt: str, tokens: int, base: str | None = None) -> dict[str, tuple[str, str]]:
    """Greedy answers before and after: as `text` to go on with and, for a chat model, as a `chat` message."""
    if not (prompt := prompt.strip()):
        raise InputError("The prompt is empty. Give a question, or the start of a sentence.")
    patch = Patch.load(run / PATCH_FILE)
    model = patch.load_base(base, HardwareSettings())
    forms = {"text": plain_tokens(model, prompt)}
    if frame := chat_frame(model):
        forms["chat"] = framed(model, frame, prompt)[0]
    if (longest := max(map(len, forms.values())) + tokens) > model.max_length:
        raise InputError(
            f"The prompt and its answer take up to {longest} tokens, and the model reads {model.max_length} at most. "
            "Shorten it, or lower --tokens."
        )
    answers = []
    for weights in ({}, patch.weights(model)):
        with model.using(model.as_exported(weights)):
            answers.append(greedy_answers(model, list(forms.values()), [tokens] * len(forms)))
    return dict(zip(forms, zip(*answers, strict=True), strict=True))
