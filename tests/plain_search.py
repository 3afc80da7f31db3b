"""The target search as the papers describe it: one fact at a time, the whole model at every step.

It is the tests' oracle and the benchmarks' baseline, so it takes only the tokenised sentences from the product.
"""

import torch
from torch.nn.utils.rnn import pad_sequence


def plain_target(network, block, fact, settings):
    """h + δ for one fact, where δ is added to the output of `block`."""
    contexts = fact.contexts[:6]
    sentences = [*contexts, fact.subject]
    sequences = [torch.tensor(sentence.text.inputs, device=network.device) for sentence in sentences]
    tokens = pad_sequence(sequences, batch_first=True)
    mask = pad_sequence([torch.ones_like(sequence) for sequence in sequences], batch_first=True)
    labels = torch.full_like(tokens, -1)
    for row, sentence in enumerate(contexts):
        start, answer = len(sentence.text.prompt) - 1, sentence.text.answer
        labels[row, start : start + len(answer)] = torch.tensor(answer)

    shift = torch.zeros(network.config.hidden_size, device=network.device, requires_grad=True)
    optimiser = torch.optim.Adam([shift], lr=settings.rate)
    state = before = None

    def add_shift(_block, _inputs, output):
        nonlocal state
        if state is None:
            state = output[0, contexts[0].site].detach().clone()
        output = output.clone()
        for row, sentence in enumerate(sentences):
            output[row, sentence.site] += shift
        return output

    with block.register_forward_hook(add_shift):
        for step in range(settings.steps + 1):
            scores = network(tokens, attention_mask=mask, use_cache=False).logits.log_softmax(-1)
            now = scores[-1, fact.subject.site]
            before = now.detach() if before is None else before
            counted = labels >= 0
            each = min(settings.sentences_per_step, len(contexts))
            for row in set(range(len(contexts))) - {(step * each + i) % len(contexts) for i in range(each)}:
                counted[row] = False
            loss = (
                -scores.gather(2, labels.clamp_min(0)[..., None])[..., 0][counted].mean()
                + settings.kl_weight * (now.exp() * (now - before)).sum()
                + settings.decay * shift.norm() / state.norm() ** 2
            )
            if loss < settings.stop_loss or step == settings.steps:
                break
            if settings.rate_unit == "state":
                optimiser.param_groups[0]["lr"] = settings.rate * state.square().mean().sqrt().item()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            with torch.no_grad():
                shift *= (settings.clamp * state.norm() / shift.norm()).clamp_max(1)
    return (state + shift).detach().cpu()
