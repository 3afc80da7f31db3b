"""The settings, typed and described."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from factwright.errors import InputError
from factwright.settings.presets import BASELINES, METHODS, PROMPTING_METHODS


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_refuse_flag)]
Natural = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_refuse_flag)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_refuse_flag)]
Weight = Annotated[float, Field(ge=0), BeforeValidator(_refuse_flag)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]

_DEVICE = r"(cpu|cuda(:\d+)?)"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_default=True,  # So that a default of 2 and a given 2 are both 2.0, and give one cache key.
    )


class ModelSettings(Section):
    name: Text = "openai-community/gpt2"
    """A causal language model on the Hugging Face hub, or a local folder."""
    revision: Text | None = None
    """The hub branch, tag or commit; the main branch if unset. `models.lock` holds a branch where it first was."""
    precision: Literal["auto", "float32"] = "auto"
    """On GPUs `auto` runs a bf16 checkpoint in bf16, and searches any other in TF32. A CPU always uses float32."""


class FactSettings(Section):
    source: Text = "data/sample_facts.json"
    """A file of facts, or a name to download: `counterfact`, `multi_counterfact` or `zsre`."""
    limit: Count | None = None
    """Use only the first so many rows."""
    skip_bad: bool = False
    """Leave out and list the rows that cannot be read, where they would refuse the file."""
    zsre_target: Literal["answers", "alt"] | None = None
    """The field of a zsRE record to write. If unset, `alt` in the portability sets and else the true answer."""


class CorpusSettings(Section):
    source: Text = "self"
    """Text for the key statistics: `self` (sampled from the model), `wikipedia`, or a file or folder."""
    heldout: Text | None = None
    """Another source for the guard's and the reported perplexity; the start of `source` if unset."""
    moments: Text | None = None
    """A folder of MEMIT's or EasyEdit's `.npz` statistics, to use in place of computing them."""
    tokens: Annotated[Count, Field(le=100_000_000)] | None = None
    """Tokens in the key statistics; if unset, five times the key width from `self` and else ten."""
    gradient_tokens: Annotated[Count, Field(ge=64, le=10_000_000)] | None = None
    """How many of those are in G, the natural optimiser's statistics; if unset, a quarter, up to 32 model widths."""
    guard_tokens: Annotated[Count, Field(ge=2, le=10_000_000)] = 1024
    """Tokens that the guard reads after each round."""
    perplexity_tokens: Annotated[Count, Field(ge=2, le=10_000_000)] = 4096
    """Tokens in the reported perplexity."""
    max_length: Annotated[Count, Field(ge=2)] = 256
    """Each document is cut at so many tokens."""
    seed: Natural = 0
    """The seed of `self`."""


class RephraseSettings(Section):
    count: Annotated[Natural, Field(le=50)] = 0
    """t, the other wordings through which each fact is written."""
    model: Text | None = None
    """Who writes them: the endpoint's model, a hub name, a folder, or `self`. SmolLM2-360M-Instruct if unset."""
    revision: Text | None = None
    """That hub model's branch, tag or commit; the main branch if unset."""
    endpoint: Text | None = None
    """An OpenAI-compatible server's address, to which facts are then sent. Its key comes from `OPENAI_API_KEY`."""
    share: bool = True
    """Make one request for all the facts whose prompts differ only in the subject."""
    attempts: Annotated[Count, Field(le=100)] = 3
    """The most requests for a fact that has too few."""
    spare_words: Annotated[Natural, Field(le=100)] | None = None
    """How many content words more than its prompt a rephrasing may have. If unset, 0, or 2 from an endpoint."""
    temperature: Weight | None = None
    """If unset, 0.7 for a local model, and the server's own for an endpoint."""
    seed: Annotated[Natural, Field(lt=2**62)] = 0
    """Another seed asks anew."""
    concurrency: Annotated[Count, Field(le=256)] = 8
    """Requests to the endpoint at a time."""
    timeout: Positive = 120
    """Seconds to wait for the endpoint."""
    retries: Annotated[Natural, Field(le=100)] = 4
    """Further tries after a failed request."""


class ContextSettings(Section):
    prefixes: tuple[Text, ...] | None = None
    """Sentences put before each prompt; short samples from the unedited model if unset."""
    seed: Natural = 0
    """The seed of the sampled prefixes."""
    chat: bool = False
    """Also write each question through the model's chat template, if it has one. `default` does."""


class TargetSettings(Section):
    schedule: Literal["fast", "reference"] = "fast"
    """`reference` is the papers' optimiser; it sets the search's steps, `solve.ridge` and `model.precision`."""
    model: Literal["unedited", "edited"] = "unedited"
    """Search on the base model, or on the model as the earlier rounds left it."""
    optimiser: Literal["adam", "natural"] = "adam"
    """`natural` steers clear of what ordinary text depends on. `default` takes it, with its own steps and rate."""
    shifts: Literal["last", "every"] = "last"
    """Shift the last edited layer's state, or, as `default` does, find a shift for each layer to write."""
    steps: Annotated[Count, Field(le=1000)] = 12
    """The most steps for a fact."""
    sentences: Count | None = None
    """How many of a fact's sentences the search reads; all if unset."""
    sentences_per_step: Count = 1
    """How many of a fact's sentences each step reads, in turn. The default grows to reach every rephrasing."""
    rate: Positive = 0.3
    """The length of a step, in each coordinate."""
    rate_unit: Literal["state", "absolute"] = "state"
    """`state` multiplies the rate by the root mean square of the fact's hidden state."""
    momentum: Annotated[Weight, Field(lt=1)] = 0.4
    """The share of a natural step that carries into the next."""
    damping: Positive = 0.03
    """What is added to G's diagonal, whose mean is 1. Higher learns a little more, and does more damage."""
    subjects: Literal["apart", "together"] = "apart"
    """`together`, as in `default`, finds one shift for all the facts about a subject, earlier rounds' included."""
    site: Literal["block", "mlp", "mlp-and-attention"] = "block"
    """The output that is shifted: the block's (MEMIT), the MLP's (ROME), or the MLP's and attention's (PMET)."""
    clamp: Positive = 0.75
    """The longest shift, as a share of the hidden state's norm."""
    decay: Weight = 0.5
    """The weight of the shift's norm in the loss."""
    kl_weight: Weight = 0.0625
    """The weight of the change in what follows the bare subject."""
    stop_loss: Weight = 0.05
    """A fact leaves the search once its loss is below this."""


class SolveSettings(Section):
    preserve: Literal["corpus", "history", "fusion"] = "fusion"
    """What an update must leave alone: C0, C0 plus the earlier rounds' keys, or their spectral fusion."""
    stacked_keys: Annotated[Count, Field(le=100)] = 5
    """m, the sentences whose keys are stacked for each fact; 1 gives MEMIT's averaged key, and `all` each its own."""
    other_tokens: Literal["free", "held"] = "free"
    """`held`, as in `default`, asks each round to leave alone the rest of its prompts and answers."""
    names: bool = False
    """Give half of C's weight to the names in the corpus, as `default` does. `self` holds as many already."""
    gain: Annotated[Positive, Field(ge=1)] = 1.25
    """With `targets.shifts=every`, the most by which a shift grows to make up for what the solve holds back."""
    solver: Literal["least-squares", "null-space", "equality"] = "least-squares"
    """The closed form: MEMIT's, AlphaEdit's or ROME's."""
    spread: Literal["even", "root"] = "even"
    """A layer takes the remaining error over the number of layers left, or over its square root (PMET)."""
    restraint: Literal["none", "rect", "prune"] = "none"
    """What follows the solve: RECT on each round, or PRUNE on the total."""
    strength: Positive = 2000
    """λ in C0 = λC. Higher does less damage and writes fewer facts. The default follows the model and the method."""
    ridge: Positive = 1e-3
    """The least that is added to C's diagonal, as a share of its median."""
    null_threshold: Positive = 0.02
    """AlphaEdit edits along the eigenvectors of C whose eigenvalues are below this."""
    null_ridge: Positive = 10
    """The weight of the update's norm in AlphaEdit's solve."""
    rect_share: Annotated[Positive, Field(le=1)] = 0.4
    """The share of an update's entries that RECT keeps."""


class FusionSettings(Section):
    alpha: Positive = 2
    """α, the scale of C0 outside the edits' subspace."""
    decoupling: Literal["two-sided", "printed", "none"] = "two-sided"
    """How C0 loses that subspace. `printed` is the paper's Eq. 12, which destroys the model; it is for study."""
    history_part: Literal["leading", "tail", "all"] = "leading"
    """The part of H that is kept: before the drop, as SpecEdit does, or another, for its ablations."""
    max_rank_share: Annotated[Positive, Field(le=1)] = 1 / 3
    """The cap on the subspace's rank (the paper's `max_points`), as a share of the key width."""
    drop_gap: Count = 5
    """w, the distance over which the detector compares slopes."""
    drop_candidates: Count = 10
    """k, the number of drops that the detector keeps."""
    drop_separation: Count = 10
    """The least distance between two of them."""
    drop_window: Weight = 0.02
    """δ, how far the chosen drop may lie from the number of facts, as a share of that number."""


class BaselineSettings(Section):
    records: Texts | None = None
    """One or more sources of facts for `ike`, `mend` and `serac` to learn from; the packaged ones if unset."""
    encoder: Text = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence-embedding model with which `ice`, `ike` and `serac` find a prompt's fact."""
    revision: Text | None = None
    """Its branch, tag or commit; the main branch if unset."""
    demonstrations: Annotated[Natural, Field(le=256)] = 16
    """The most that `ike` shows."""
    steps: Annotated[Count, Field(le=1_000_000)] = 300
    """Of the training of `mend` and `serac`, with 16 records in each."""
    seed: Natural = 0
    """The seed of that training, and of the demonstrations."""


class GuardSettings(Section):
    enabled: bool = True
    """Stop before a round that takes perplexity too far. Non-finite weights always stop a run."""
    max_ratio: Annotated[Positive, Field(ge=1)] = 1.5
    """The highest perplexity allowed, as a multiple of the unedited model's."""
    questions: Text | None = None
    """A file of prompts, in any format that facts take, with the answers that no round may change."""
    set_aside: Natural = 0
    """The most facts that a run may leave out, where the guard finds that they did a round's damage."""


class EvaluationSettings(Section):
    generation_facts: Natural = 0
    """Facts, spread evenly, on which to generate text for Fluency and Consistency."""
    references: Text | None = None
    """Consistency's reference texts: a file, or `attribute_snippets` to download MEMIT's."""
    retention_facts: Natural = 50
    """After each round, so many of its own facts are scored, and so many earlier ones."""
    exclude: Text | None = None
    """Another run's folder. Test prompts that equal its rephrasings are left out, as this run's own are."""
    drift_tokens: Annotated[Count, Field(ge=2)] = 512
    """Tokens of the perplexity's text on which KL drift is measured."""


class HardwareSettings(Section):
    device: Annotated[str, Field(pattern=rf"^(auto|{_DEVICE}(, ?{_DEVICE})*)$")] = "auto"
    """`cpu`, `cuda:N`, or several such as `cuda:0,cuda:1`. `auto` takes one GPU, or all for a large model."""
    batch_tokens: Count | None = None
    """Tokens in one pass through the model; if unset, 1,024 on a CPU and what a GPU's free memory allows."""
    workers: Annotated[Natural, Field(le=1024)] = 0
    """Ray workers to spread the work over, with a GPU each where there are any; 0 does it all in one process."""
    cluster: Text | None = None
    """The address of the Ray cluster that has those workers; one is started on this machine if unset."""


class Settings(Section):
    model: ModelSettings = ModelSettings()
    facts: FactSettings = FactSettings()
    corpus: CorpusSettings = CorpusSettings()
    method: str = "default"
    """A named choice of `window` and the `rephrase`, `targets` and `solve` settings, or a baseline; see Methods."""
    layers: Annotated[tuple[Natural, ...], Field(min_length=1)] = (2, 3, 4)
    """The blocks to edit, counted from 0. The default follows the model and the method; this is MEMIT's on gpt2."""
    window: Literal["fixed", "dynamic"] = "fixed"
    """`dynamic` edits each fact only in those of the layers that recall its old answer (TailoredKE)."""
    round_size: Count = 100
    """Facts in each round."""
    rounds: Literal["cumulative", "independent"] = "cumulative"
    """`independent` starts each round from the unedited model and scores it alone. It leaves no patch."""
    rephrase: RephraseSettings = RephraseSettings()
    contexts: ContextSettings = ContextSettings()
    targets: TargetSettings = TargetSettings()
    solve: SolveSettings = SolveSettings()
    fusion: FusionSettings = FusionSettings()
    baseline: BaselineSettings = BaselineSettings()
    guard: GuardSettings = GuardSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    hardware: HardwareSettings = HardwareSettings()

    _given: dict[str, Any] | None = PrivateAttr(None)
    """The values that `make_settings` was given, which win over the defaults of the model once it is known."""

    @property
    def is_baseline(self) -> bool:
        return self.method in BASELINES

    @property
    def changes_weights(self) -> bool:
        return self.method not in PROMPTING_METHODS

    @property
    def leaves_patch(self) -> bool:
        return self.changes_weights and self.rounds == "cumulative"

    @property
    def solved_layers(self) -> tuple[int, ...]:
        """Those that need key statistics."""
        return () if self.is_baseline else self.layers

    @property
    def shaped_layers(self) -> tuple[int, ...]:
        """Those whose G the search needs."""
        if self.targets.optimiser == "adam":
            return ()
        return self.layers if self.window == "dynamic" or self.targets.shifts == "every" else self.layers[-1:]

    def refuse_baseline(self, use: str) -> None:
        if self.is_baseline:
            raise InputError(f"`{self.method}` is a baseline, which {use} cannot take. Run it with `factwright edit`.")

    @field_validator("method")
    @classmethod
    def _known_method(cls, method: str) -> str:
        if method not in (*METHODS, *BASELINES):
            raise ValueError(f"should be one of {', '.join([*METHODS, *BASELINES])}")
        return method

    @field_validator("layers")
    @classmethod
    def _lowest_first(cls, layers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(layers)))

    @model_validator(mode="after")
    def _something_preserved(self) -> Settings:
        if self.fusion.history_part == "tail" and self.fusion.decoupling != "none":
            raise ValueError(
                "fusion.history_part=tail leaves the edits' subspace unprotected; set fusion.decoupling=none"
            )
        return self

    @model_validator(mode="after")
    def _baseline_has_no_solve(self) -> Settings:
        if self.is_baseline and (self.solve.restraint != "none" or self.targets.optimiser != "adam"):
            raise ValueError(f"{self.method} has no search and no solve; unset solve.restraint and targets.optimiser")
        return self

    @model_validator(mode="after")
    def _cluster_has_workers(self) -> Settings:
        if self.hardware.cluster and not self.hardware.workers:
            raise ValueError("hardware.cluster needs hardware.workers, the number of its workers to use")
        return self

    # Here, and not on the field, since an error there would quote an address that may hold a key.
    @model_validator(mode="after")
    def _plain_endpoint(self) -> Settings:
        if endpoint := self.rephrase.endpoint:
            if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", endpoint):
                raise ValueError(
                    "rephrase.endpoint should be an address such as https://api.openai.com/v1, with no password "
                    "or query in it; put the key in OPENAI_API_KEY"
                )
            if self.rephrase.model in (None, "self"):
                raise ValueError("rephrase.endpoint needs rephrase.model, the name of one of that server's models")
        return self

    @model_validator(mode="after")
    def _enough_prefixes(self) -> Settings:
        prefixes, needed = self.contexts.prefixes, self.solve.stacked_keys - 1 - self.rephrase.count
        if prefixes is not None and len(prefixes) < needed:
            raise ValueError(
                f"solve.stacked_keys={self.solve.stacked_keys} needs {needed} prefixes, and contexts.prefixes lists "
                f"{len(prefixes)}; list more, or stack fewer"
            )
        return self
