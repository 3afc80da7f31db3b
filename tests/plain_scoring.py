"""The metrics by their definitions, a prompt at a time, in plain transformers. It imports nothing of the product.

As a script it scores a model folder: `python tests/plain_scoring.py MODEL FACTS.json LIMIT TEXT.parquet`.
"""

import json
import math
import sys
from pathlib import Path
from statistics import fmean, harmonic_mean

import polars as pl
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@torch.no_grad()
def answer(network, tokenizer, prompt, text):
    """The answer's mean log-probability, and the share of its tokens that are the first choice."""
    start, tokens = len(tokenizer(prompt)["input_ids"]), tokenizer(f"{prompt} {text}")["input_ids"]
    tokens = torch.tensor(tokens, device=network.device)
    scores = network(tokens[None, :-1], logits_to_keep=len(tokens) - start).logits[0].log_softmax(-1)
    wanted = tokens[start:]
    return scores[range(len(wanted)), wanted].mean().item(), (scores.argmax(-1) == wanted).double().mean().item()


def counterfact_metrics(network, tokenizer, records):
    rows = []
    for record in records:
        rewrite = record["requested_rewrite"]
        prompts = [rewrite["prompt"].replace("{}", rewrite["subject"])]
        own, paraphrases, neighbours = (
            [[answer(network, tokenizer, p, rewrite[t]["str"]) for t in ("target_new", "target_true")] for p in group]
            for group in (prompts, record["paraphrase_prompts"], record["neighborhood_prompts"])
        )
        rows.append(
            {
                "efficacy": fmean(new[0] > old[0] for new, old in own),
                "generalization": fmean(new[0] > old[0] for new, old in paraphrases),
                "specificity": fmean(new[0] < old[0] for new, old in neighbours),
                "answer_accuracy": fmean(new[1] == 1 for new, _ in own),
                "paraphrase_accuracy": fmean(new[1] == 1 for new, _ in paraphrases),
            }
        )
    means = {name: 100 * fmean(row[name] for row in rows) for name in rows[0]}
    return means | {"score": harmonic_mean(list(means.values())[:3])}


@torch.no_grad()
def perplexity(network, documents):
    rows = [torch.tensor([document], device=network.device) for document in documents]
    losses = [network(row, labels=row).loss.item() for row in rows]
    return math.exp(fmean(losses, [len(document) - 1 for document in documents]))


if __name__ == "__main__":
    folder, facts, limit, text = sys.argv[1:]
    network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    records = json.loads(Path(facts).read_bytes())[: int(limit)]
    documents = pl.read_parquet(text).filter(part="perplexity")["tokens"].to_list()
    metrics = counterfact_metrics(network, AutoTokenizer.from_pretrained(folder), records)
    print(json.dumps(metrics | {"perplexity": perplexity(network, documents)}))
