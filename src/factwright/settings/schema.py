"""The settings, typed and described."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from factwright.settings.presets import METHODS, SCHEDULES


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_refuse_flag)]
Natural = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_refuse_flag)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_refuse_flag)]
Weight = Annotated[float, Field(ge=0), BeforeValidator(_refuse_flag)]
Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class ModelSettings(Section):
    name: Text = "openai-community/gpt2"
    """A causal language model on the Hugging Face hub, or a local folder."""
    revision: Text | None = None
    """The hub branch, tag or commit; the main branch if unset."""


class FactSettings(Section):
    source: Text = "data/sample_facts.json"
    """A CounterFact or zsRE file, or a name to download: `counterfact`, `multi_counterfact` or `zsre`."""
    limit: Count | None = None
    """Use only the first so many facts."""
    zsre_target: Literal["answers", "alt"] = "answers"
    """The field of a zsRE record to write: the true answer, as MEMIT does, or the counterfactual one."""


class CorpusSettings(Section):
    source: Text = "self"
    """Text for the key statistics: `self` (sampled from the model), `wikipedia`, or a file or folder."""
    heldout: Text | None = None
    """Another source for the guard's and the reported perplexity; the start of `source` if unset."""
    tokens: Annotated[Count, Field(le=100_000_000)] | None = None
    """Tokens in the key statistics; ten times the key width if unset."""
    guard_tokens: Annotated[Count, Field(ge=2, le=10_000_000)] = 2048
    """Tokens that the guard reads after each round."""
    perplexity_tokens: Annotated[Count, Field(ge=2, le=10_000_000)] = 4096
    """Tokens in the reported perplexity."""
    max_length: Annotated[Count, Field(ge=2)] = 256
    """Each document is cut at so many tokens."""
    seed: Natural = 0
    """The seed of `self`."""


class ContextSettings(Section):
    prefixes: tuple[Text, ...] | None = None
    """Sentences put before each prompt; short samples from the unedited model if unset."""
    seed: Natural = 0
    """The seed of the sampled prefixes."""


class TargetSettings(Section):
    schedule: Literal["fast", "reference"] = "fast"
    """Sets the next five. `reference` is the papers' optimiser."""
    model: Literal["unedited", "edited"]
    """Search on the base model, or on the model as the earlier rounds left it."""
    steps: Annotated[Count, Field(le=1000)]
    """Adam steps."""
    sentences_per_step: Count
    """How many of a fact's six sentences each step reads, in turn."""
    rate: Positive
    """Adam's rate."""
    rate_unit: Literal["state", "absolute"]
    """`state` multiplies the rate by the root mean square of the fact's hidden state."""
    clamp: Positive = 0.75
    """The longest shift, as a share of the hidden state's norm."""
    decay: Weight = 0.5
    """The weight of the shift's norm in the loss."""
    kl_weight: Weight = 0.0625
    """The weight of the change in what follows the bare subject."""
    stop_loss: Weight = 0.05
    """A fact leaves the search once its loss is below this."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_schedule(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # An unknown name is reported by its own field, not by the five it would have set.
        return SCHEDULES.get(str(given.get("schedule")), SCHEDULES["fast"]) | given


class SolveSettings(Section):
    preserve: Literal["corpus", "history", "fusion"]
    """What an update must leave alone: C0, C0 plus the earlier rounds' keys, or their spectral fusion."""
    stacked_keys: Annotated[Count, Field(le=100)]
    """m, the sentences whose keys are stacked for each fact; 1 gives MEMIT's single averaged key."""
    strength: Positive = 2000
    """λ, the weight of the corpus in C0 = λC. Higher does less damage and writes fewer facts."""
    ridge: Positive = 1e-3
    """The least added to C's diagonal, as a share of its median; 1e-9 under `reference`, as the papers add none."""


class FusionSettings(Section):
    alpha: Positive = 2
    """α, the scale of C0 outside the edits' subspace."""
    decoupling: Literal["two-sided", "printed"] = "two-sided"
    """`printed` is the paper's Eq. 12, which destroys the model; it is here for study."""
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


class GuardSettings(Section):
    enabled: bool = True
    """Stop before a round that takes perplexity too far. Non-finite weights always stop a run."""
    max_ratio: Annotated[Positive, Field(ge=1)] = 1.5
    """The highest perplexity allowed, as a multiple of the unedited model's."""


class HardwareSettings(Section):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda`, `cuda:N`, or `auto` for CUDA where there is any."""
    batch_tokens: Count = 1024
    """Tokens in one pass through the model. Lower it if memory runs out."""


class Settings(Section):
    model: ModelSettings = ModelSettings()
    facts: FactSettings = FactSettings()
    corpus: CorpusSettings = CorpusSettings()
    method: str = "default"
    """`specedit`, `memit`, `memit-history`, or `default` (`specedit`). Sets the first two of `solve`."""
    layers: Annotated[tuple[Natural, ...], Field(min_length=1)] | None = None
    """The blocks to edit, counted from 0; if unset, three that end a third of the way up."""
    round_size: Count = 100
    """Facts in each round."""
    contexts: ContextSettings = ContextSettings()
    targets: TargetSettings
    solve: SolveSettings
    fusion: FusionSettings = FusionSettings()
    guard: GuardSettings = GuardSettings()
    hardware: HardwareSettings = HardwareSettings()

    @model_validator(mode="before")
    @classmethod
    def _fill_from_method(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        solve, targets = given.get("solve", {}), given.get("targets", {})
        if isinstance(solve, dict):
            if isinstance(targets, dict) and targets.get("schedule") == "reference":
                solve = {"ridge": 1e-9} | solve
            solve = METHODS.get(str(given.get("method")), METHODS["default"]) | solve
        return given | {"solve": solve, "targets": targets}

    @field_validator("method")
    @classmethod
    def _known_method(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(f"should be one of {', '.join(METHODS)}")
        return method

    @field_validator("layers")
    @classmethod
    def _lowest_first(cls, layers: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return layers and tuple(sorted(set(layers)))

    @model_validator(mode="after")
    def _enough_prefixes(self) -> "Settings":
        prefixes, needed = self.contexts.prefixes, self.solve.stacked_keys - 1
        if prefixes is not None and len(prefixes) < needed:
            raise ValueError(
                f"solve.stacked_keys={needed + 1} needs {needed} prefixes, and contexts.prefixes lists "
                f"{len(prefixes)}; list more, or stack fewer"
            )
        return self
