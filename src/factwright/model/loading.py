"""Loading a model from the hub or a folder, and refusing one that would be edited wrongly."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
)
from transformers.utils.logging import set_tqdm_hook

from factwright.errors import InputError, first_line
from factwright.model.language_model import LanguageModel
from factwright.model.passes import logits_at, shifted, states_after
from factwright.model.structure import unsupported
from factwright.model.tree import TokenTree
from factwright.settings.schema import HardwareSettings, ModelSettings


def load_config(settings: ModelSettings) -> PreTrainedConfig:
    with _loading(settings):
        config: PreTrainedConfig = AutoConfig.from_pretrained(
            settings.name, revision=settings.revision, trust_remote_code=False
        )
    if getattr(config, "quantization_config", None):
        raise InputError(f"Cannot edit {settings.name}: it is quantised. Use the unquantised model.")
    if (
        not all(getattr(config, size, None) for size in ("num_hidden_layers", "hidden_size"))
        or config.is_encoder_decoder
    ):
        raise InputError(f"Cannot edit {settings.name}: it is not a plain causal language model, such as gpt2.")
    return config


def load_model(settings: ModelSettings, hardware: HardwareSettings) -> LanguageModel:
    """In float32, whatever the checkpoint holds: an update is often smaller than a 16-bit rounding step."""
    device = _choose_device(hardware.device)
    config = load_config(settings)
    with _loading(settings):
        tokenizer = AutoTokenizer.from_pretrained(settings.name, revision=settings.revision, trust_remote_code=False)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            settings.name,
            config=config,
            revision=settings.revision,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    network, report = loaded
    if report["missing_keys"]:
        raise unsupported(network, f"its checkpoint has no {min(report['missing_keys'])}")
    if not isinstance(tokenizer, PreTrainedTokenizerFast) or not tokenizer.tokenize("a"):
        raise InputError(f"{settings.name} has no usable tokenizer. Save its tokenizer.json beside it.")
    checkpoint_dtype = network.dtype
    network.to(device, torch.float32).eval().requires_grad_(False)
    model = LanguageModel(network, tokenizer, hardware.batch_tokens, checkpoint_dtype)
    _check_passes(model)
    return model


def pinned(settings: ModelSettings) -> ModelSettings:
    """A name for a model just loaded that holds from any folder, and after its hub branch has moved on."""
    if Path(settings.name).is_dir():
        return ModelSettings(name=str(Path(settings.name).resolve()))
    revision = HfApi().resolve_revision(settings.name, revision=settings.revision, local_files_only=True)
    return ModelSettings(name=settings.name, revision=revision.resolved)


@torch.no_grad()
def _check_passes(model: LanguageModel) -> None:
    """Refuse a model whose packed, partial passes do not give what its own forward pass gives.

    Nor may a block rescale its MLP's output, since the solves take an update to reach the state unchanged.
    """
    sequences = [[3, 4, 5, 6], [3, 4, 7, 8]]
    expected = model.network(torch.tensor(sequences, device=model.device), use_cache=False).logits[:, -1]
    tree = TokenTree(sequences)
    batch = tree.batch(model.device)
    rows = torch.tensor([path[-1] for path in tree.paths], device=model.device)
    try:
        states = states_after(model, batch, 0)
        found = logits_at(model, batch, rows, start=1, states=states)
    except (NotImplementedError, RuntimeError, TypeError) as error:
        raise unsupported(model.network, f"it cannot run on packed tokens ({first_line(error)})") from error
    # Rounding differs by about 1e-6 of the logits' spread; attending to a wrong token, by 1e-2 or more.
    if not (found - expected).std() <= 1e-3 * expected.std():
        raise unsupported(model.network, "it gives other logits on packed tokens")
    with shifted(model, 0, {"mlp": states}):
        if not (states_after(model, batch, 0) - 2 * states).norm() <= 1e-3 * states.norm():
            raise unsupported(model.network, "its blocks normalise or scale the MLP's output")


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"hardware.device is {name}, and there is no such device here. Set it to cpu or auto.")
    return device


@contextmanager
def _loading(settings: ModelSettings) -> Iterator[None]:
    # Loading maps files into memory in an instant, as a rule, and then its bar is noise.
    previous = set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"delay": 1}))
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"Cannot load the model {settings.name}: {first_line(error)}. Give the hub name or the folder of "
            "a causal language model with safetensors weights."
        ) from error
    finally:
        set_tqdm_hook(previous)
