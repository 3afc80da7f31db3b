"""The target search as the papers describe it: one fact at a time, the whole model at every step.

It is the tests' oracle and the benchmarks' baseline, so it takes from the product only the modules and the tokens.
"""

from contextlib import ExitStack
from functools import partial

import torch
from torch.nn.utils.rnn import pad_sequence


def plain_target(model, layer, fact, settings):
    """h + δ for one fact, where δ is added to an output of block `layer`."""
    network, block, mlp = model.network, model.blocks[layer], model.mlps[layer].module
    modules = {"block": [block], "mlp": [mlp], "mlp-and-attention": [mlp, model.attentions[layer]]}[settings.site]
    contexts = fact.contexts[: fact.searched]
    sentences = [*contexts, fact.subject]
    sequences = [torch.tensor(sentence.text.inputs, device=network.device) for sentence in sentences]
    tokens = pad_sequence(sequences, batch_first=True)
    mask = pad_sequence([torch.ones_like(sequence) for sequence in sequences], batch_first=True)
    labels = torch.full_like(tokens, -1)
    for row, sentence in enumerate(contexts):
        start, answer = len(sentence.text.prompt) - 1, sentence.text.answer
        labels[row, start : start + len(answer)] = torch.tensor(answer)

    shifts = {m: torch.zeros(network.config.hidden_size, device=network.device, requires_grad=True) for m in modules}
    optimiser = torch.optim.Adam(shifts.values(), lr=settings.rate)
    states, before = {}, None

    def add_shift(module, _inputs, output):
        shifted = (output[0] if isinstance(output, tuple) else output).clone()
        states.setdefault(module, shifted[0, contexts[0].site].detach().clone())
        for row, sentence in enumerate(sentences):
            shifted[row, sentence.site] += shifts.get(module, 0)
        return (shifted, *output[1:]) if isinstance(output, tuple) else shifted

    with ExitStack() as hooks:
        for module in {block, *modules}:
            hooks.enter_context(module.register_forward_hook(add_shift))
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
                + settings.decay * sum(shifts[m].norm() / states[m].norm() ** 2 for m in modules)
            )
            if loss < settings.stop_loss or step == settings.steps:
                break
            if settings.rate_unit == "state":
                optimiser.param_groups[0]["lr"] = settings.rate * states[block].square().mean().sqrt().item()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            with torch.no_grad():
                for module, shift in shifts.items():
                    shift *= (settings.clamp * states[module].norm() / shift.norm()).clamp_max(1)
    return (states[modules[0]] + shifts[modules[0]]).detach().cpu()


def plain_natural_shifts(model, layers, fact, settings, metrics):
    """Each layer's δ under the natural optimiser, as docs/methods.md sets it out."""
    metric = torch.stack([metrics[layer] for layer in layers]).to(model.device)
    shifts = velocity = torch.zeros_like(metric[:, 0])
    states, recent = [], 0
    for step in range(settings.steps):
        sentence, tried = fact.contexts[step % settings.sentences], shifts.clone().requires_grad_()

        def add_shift(site, shift, _module, _inputs, output):
            states.append(output[0, site].detach())
            return output.index_add(1, torch.tensor([site], device=model.device), shift[None, None])

        with ExitStack() as hooks:
            for layer, shift in zip(layers, tried, strict=True):
                hooks.enter_context(model.blocks[layer].register_forward_hook(partial(add_shift, sentence.site, shift)))
            scores = model.network(torch.tensor([sentence.text.inputs], device=model.device)).logits[0].log_softmax(-1)
        answer = sentence.text.answer
        loss = -scores[range(-len(answer), 0), answer].sum()
        direction, loss = (metric @ torch.autograd.grad(loss, tried)[0][..., None])[..., 0], loss.item()
        size, late = torch.stack(states[: len(layers)]).norm(dim=1, keepdim=True) / len(layers), max((step + 1) / 4, 1)
        length = settings.rate * size * min(loss, 1) ** 0.5 / late**0.75
        velocity = settings.momentum * velocity - length * direction / direction.norm(dim=1, keepdim=True)
        shifts = shifts + velocity
        shifts = shifts * (settings.clamp * size * late**0.6 / shifts.norm(dim=1, keepdim=True)).clamp_max(1)
        if (recent := max(loss, 0.25 * recent)) < settings.stop_loss:
            break
    return shifts.cpu()
