"""TailoredKE's dynamic editing window (its Eq. 5 and 6): the layers at which a subject recalls the old answer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factwright.editing.sentences import build_sentences
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel
from factwright.model.out_of_memory import within_memory
from factwright.model.passes import logits_at, outputs_at
from factwright.model.tokens import encode_answers
from factwright.model.tree import TokenTree, in_groups


def choose_windows(model: LanguageModel, edits: Sequence[Edit], layers: Sequence[int]) -> Tensor:
    """Each fact's first and last layer [facts, 2]: the two of `layers` that recall its old answer best."""
    best = recall(model, edits, layers).argsort(dim=1, descending=True, stable=True)[:, :2]
    return torch.stack(torch.tensor(layers)[best].aminmax(dim=1), 1)


@within_memory
@torch.no_grad()
def recall(model: LanguageModel, edits: Sequence[Edit], layers: Sequence[int]) -> Tensor:
    """The log-probability [facts, layers] of the old answer's first token, as the head reads each MLP's output.

    The final norm is left out, as in the paper's Eq. 2; with it, windows crowd into the highest layers. Where no
    old answer is known, the model's own next token after the prompt stands for it.
    """
    bare = [fact.contexts[0] for fact in build_sentences(model, edits, ())]
    old = encode_answers(model, [(edit.prompt, edit.old_answer or edit.target) for edit in edits])
    head, found = model.network.get_output_embeddings(), []
    for group in in_groups(range(len(edits)), lambda index: len(bare[index].text.prompt), model.batch_tokens):
        tree = TokenTree([bare[index].text.prompt for index in group])
        batch = tree.batch(model.device)
        tokens = torch.tensor([old[index].answer[0] for index in group], device=model.device)
        if unknown := [place for place, index in enumerate(group) if not edits[index].old_answer]:
            rows, reads = torch.tensor([tree.paths[place][-1] for place in unknown]).unique(return_inverse=True)
            tokens[unknown] = logits_at(model, batch, rows.to(model.device)).argmax(1)[reads]
        sites = [path[bare[index].site] for path, index in zip(tree.paths, group, strict=True)]
        outputs = outputs_at(model, batch, layers)
        scores = (head(outputs[layer]["mlp"][sites].to(head.weight)).float().log_softmax(1) for layer in layers)
        found.append(torch.cat([each.to(model.device).gather(1, tokens[:, None]) for each in scores], 1).cpu())
    return torch.cat(found)
