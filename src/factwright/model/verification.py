"""Refusing a model that the packed passes or the solves would get wrong."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import nn

from factwright.errors import first_line
from factwright.model.language_model import LanguageModel
from factwright.model.passes import logits_at, shifted, states_after
from factwright.model.structure import unsupported
from factwright.model.tree import TokenTree


@torch.no_grad()
def verify_passes(model: LanguageModel) -> None:
    """Packed, partial passes must give what the model's own forward pass gives.

    Nor may a block rescale its MLP's output, since the solves take an update to reach the state unchanged.
    """
    sequences = [[3, 4, 5, 6], [3, 4, 7, 8]]
    tree = TokenTree(sequences)
    batch = tree.batch(model.device)
    rows = torch.tensor([path[-1] for path in tree.paths], device=model.device)
    with _in_float32(model.network):
        expected = model.network(torch.tensor(sequences, device=model.device), use_cache=False).logits[:, -1]
        try:
            states = states_after(model, batch, 0)
            found = logits_at(model, batch, rows, start=1, states=states)
        except (AttributeError, NotImplementedError, RuntimeError, TypeError) as error:
            raise unsupported(model.network, f"it cannot run on packed tokens ({first_line(error)})") from error
        # Rounding differs by about 1e-6 of the logits' spread; attending to a wrong token, by 1e-2 or more.
        if not (found - expected).std() <= 1e-3 * expected.std():
            raise unsupported(model.network, "it gives other logits on packed tokens")
        with shifted(model, 0, {"mlp": states}):
            if not (states_after(model, batch, 0) - 2 * states).norm() <= 1e-3 * states.norm():
                raise unsupported(model.network, "its blocks normalise or scale the MLP's output")


@contextmanager
def _in_float32(network: nn.Module) -> Iterator[None]:
    """Each module's weights are widened only while it runs. bf16's rounding would hide what is looked for."""

    def cast(dtype: torch.dtype, module: nn.Module, *_: object) -> None:
        for parameter in module.parameters(recurse=False):
            parameter.data = parameter.data.to(dtype)

    with ExitStack() as hooks:
        for module in network.modules():
            if any(parameter.dtype == torch.bfloat16 for parameter in module.parameters(recurse=False)):
                hooks.enter_context(module.register_forward_pre_hook(partial(cast, torch.float32)))
                hooks.enter_context(module.register_forward_hook(partial(cast, torch.bfloat16), always_call=True))
        yield
