"""SERAC (Mitchell et al.): a classifier hands the prompts in a fact's scope to a model that reads the fact first."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from factwright.baselines.answers import Answers
from factwright.baselines.records import Lesson
from factwright.baselines.retrieval import Encoder, finder, statement
from factwright.baselines.training import Learner
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel
from factwright.model.passes import adjusted
from factwright.model.prompting import Prompter
from factwright.model.tokens import Continuation, encode_answers
from factwright.solvers.least_squares import Update

_RANK = 16
# The classifier's logit is this many times what a cosine has over the threshold.
_SHARPNESS = 20
# In so many lessons of a batch, another lesson's prompt follows the answer.
_HELD = 4


class Serac(Learner):
    """The counterfactual model is the base one with a low-rank change to some layers, and so has its vocabulary."""

    def __init__(self, model: LanguageModel, encoder: Encoder, layers: Sequence[int], seed: int) -> None:
        super().__init__()
        self.model, self.encoder, self.layers = model, encoder, list(layers)
        encoder.network.get_input_embeddings().requires_grad_(False)  # Or it would learn the records' names.
        self.threshold = nn.Parameter(torch.tensor(0.6))
        inputs = torch.randn(len(layers), _RANK, model.key_width, generator=torch.Generator().manual_seed(seed))
        self.inputs = nn.Parameter(inputs.to(model.device) / model.key_width**0.5)
        self.outputs = nn.Parameter(torch.zeros(len(layers), _RANK, model.shape.state_width, device=model.device))

    def prompter(self, edits: Sequence[Edit]) -> Prompter:
        nearest, threshold = finder(self.encoder, edits), self.threshold.item()
        bases = enumerate(self.model.base_weights(self.layers).items())
        return Prompter(
            lambda prompts: [_context(edit) if cosine > threshold else "" for edit, cosine in nearest(prompts)],
            {layer: Update(self.outputs[n], self.inputs[n]).added_to(base) for n, (layer, base) in bases},
        )

    def rates(self) -> list[tuple[float, list[nn.Parameter]]]:
        encoder = [parameter for parameter in self.encoder.parameters() if parameter.requires_grad]
        return [(5e-5, encoder), (3e-3, [self.threshold]), (3e-3, [self.inputs, self.outputs])]

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        return self._scope_loss(lessons) + self._answer_loss(lessons).cpu()

    def _scope_loss(self, lessons: Sequence[Lesson]) -> Tensor:
        """A lesson's own two prompts count as much each as all the others', which are outside its scope too."""
        prompts, count = [each.inside for each in lessons] + [each.outside for each in lessons], len(lessons)
        facts = self.encoder([lesson.edit.prompt for lesson in lessons])
        logits = _SHARPNESS * (facts @ self.encoder(prompts).T - self.threshold)
        apart = torch.tensor([[lesson.edit.subject not in prompt for prompt in prompts] for lesson in lessons])
        wrong = softplus(logits) * apart
        return softplus(-logits.diagonal()).mean() + wrong.diagonal(count).mean() + wrong.mean()

    def _answer_loss(self, lessons: Sequence[Lesson]) -> Tensor:
        """In a few lessons more text follows the answer, and is held to the base model, or all text would become it."""

        def change(layer: int, keys: Tensor) -> Tensor:
            index = self.layers.index(layer)
            return keys @ self.inputs[index].T @ self.outputs[index]

        texts = encode_answers(self.model, [(_context(each.edit) + each.inside, each.edit.target) for each in lessons])
        sequels = self.model.tokenize([f". {each.inside}" for each in lessons[-_HELD:]])["input_ids"]
        pairs = zip(texts[:_HELD], sequels, strict=True)
        held = [Continuation(text.prompt + text.answer, tuple(more)) for text, more in pairs]
        answers, after = (Answers(self.model, some, [0] * len(some)) for some in (texts, held))
        before = after.scores()
        with adjusted(self.model, self.layers, change):
            return answers.surprise() / len(texts) + after.drift(before) / len(held)


def _context(edit: Edit) -> str:
    return f"{statement(edit.prompt, edit.target)} "
