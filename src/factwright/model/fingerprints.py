"""Recognising a model by its content."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from factwright.store import content_key

# These say where a model came from or how it was loaded, and change nothing that it computes.
_PROVENANCE = {"_name_or_path", "architectures", "dtype", "transformers_version", "use_cache"}


def weights_fingerprint(network: PreTrainedModel) -> str:
    """Of the parameters' values alone: patches record it, so it must outlive renamed modules."""

    def digest(parameter: torch.Tensor) -> str:
        return hashlib.sha256(parameter.detach().to("cpu", torch.float32).contiguous().numpy().data).hexdigest()

    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
        return content_key(list(pool.map(digest, network.parameters())))


def behaviour_fingerprint(weights: str, config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast) -> str:
    settings = {key: value for key, value in json.loads(config.to_json_string()).items() if key not in _PROVENANCE}
    # Padding and truncation are left over from the tokenizer's last call.
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    return content_key(weights, settings, rules)
