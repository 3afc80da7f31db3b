"""Tiny random models of real architectures, with a tokenizer trained on the sample facts. They need no download."""

import json
from functools import cache
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data/sample_facts.json"
VOCABULARY = 700

_LLAMA_STYLE = {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = {
    "gpt2": {},
    "gptj": {"rotary_dim": 4},
    "gpt_neox": {"intermediate_size": 96},
    "llama": _LLAMA_STYLE,
    "mistral": _LLAMA_STYLE | {"sliding_window": 100},
    "qwen2": _LLAMA_STYLE | {"tie_word_embeddings": True},
    "qwen3": _LLAMA_STYLE,
    "gemma": _LLAMA_STYLE | {"head_dim": 16},
    "phi": {"intermediate_size": 96},
}
CHAT_TEMPLATE = (
    "{{ strftime_now('%d %b') }}{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}<s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
WITH_BOS = ("llama", "mistral", "gemma")


def sample_records():
    return json.loads(SAMPLE.read_bytes())


@cache
def _trained_tokenizer():
    texts = [text for record in sample_records() for text in record["neighborhood_prompts"]]
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(texts, VOCABULARY, min_frequency=1, special_tokens=["<s>"], show_progress=False)
    return trained.to_str()


def save_tiny(folder, architecture="gpt2", *, bos=False, chat=False, dtype=torch.float32, seed=0, **options):
    backend = Tokenizer.from_str(_trained_tokenizer())
    if bos:
        backend.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    side = "left" if bos else "right"
    PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="<s>",
        padding_side=side,
        chat_template=CHAT_TEMPLATE if chat else None,
    ).save_pretrained(folder)
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "max_position_embeddings": 128,
        "initializer_range": 0.15,  # Large enough for attention and the MLPs to matter.
        "bos_token_id": 0,
        "eos_token_id": 0,
        "pad_token_id": None,
    }
    config = AutoConfig.for_model(architecture, **shape | ARCHITECTURES.get(architecture, {}) | options)
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder)
    return folder


def save_tiny_encoder(folder):
    backend = Tokenizer.from_str(_trained_tokenizer())
    PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<s>", model_max_length=64).save_pretrained(folder)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model("bert", vocab_size=VOCABULARY, **shape)).save_pretrained(folder)
    return folder
