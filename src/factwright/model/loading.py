"""Loading a model from the hub or a folder, and refusing one that would be edited wrongly."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from huggingface_hub import HfApi
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)
from transformers.utils.logging import set_tqdm_hook

from factwright.errors import InputError, first_line
from factwright.model.language_model import LanguageModel
from factwright.model.placement import batch_tokens_for, named_devices, place
from factwright.model.structure import unsupported
from factwright.model.verification import verify_passes
from factwright.settings.schema import HardwareSettings, ModelSettings


def load_config(settings: ModelSettings) -> PreTrainedConfig:
    with loading(settings.name):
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
    named_devices(hardware.device)  # A wrong name is reported before a long download.
    config = load_config(settings)
    with loading(settings.name):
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
    return prepare_model(network, tokenizer, settings, hardware)


def prepare_model(
    network: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, settings: ModelSettings, hardware: HardwareSettings
) -> LanguageModel:
    """Put a network that is as its checkpoint holds it on its devices, and check that it can be edited."""
    checkpoint_dtype, exact = network.dtype, settings.precision == "float32"
    place(network.eval().requires_grad_(False), hardware.device, exact)
    batch_tokens = hardware.batch_tokens or batch_tokens_for(network)
    model = LanguageModel(network, tokenizer, batch_tokens, checkpoint_dtype, settings)
    verify_passes(model)
    return model


def pinned(settings: ModelSettings) -> ModelSettings:
    """A name for a model just loaded that holds from any folder, and after its hub branch has moved on."""
    if Path(settings.name).is_dir():
        return ModelSettings(name=str(Path(settings.name).resolve()))
    revision = HfApi().resolve_revision(settings.name, revision=settings.revision, local_files_only=True)
    return ModelSettings(name=settings.name, revision=revision.resolved)


@contextmanager
def loading(name: str, kind: str = "a causal language model") -> Iterator[None]:
    # Loading maps files into memory in an instant, as a rule, and then its bar is noise.
    previous = set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"delay": 1}))
    try:
        # Or transformers would have a public service convert a hub model that lacks safetensors, and load its copy.
        with patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1"):
            yield
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"Cannot load the model {name}: {first_line(error)}. Give the hub name or the folder of {kind} "
            "with safetensors weights."
        ) from error
    finally:
        set_tqdm_hook(previous)
