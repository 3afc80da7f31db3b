"""Settings from MEMIT's JSON files and EasyEdit's YAML files."""

from pathlib import Path

from factwright.errors import InputError
from factwright.settings.parsing import read_mapping
from factwright.settings.presets import Values

_METHODS = ("memit", "alphaedit", "rome", "pmet")
_KEYS = {
    "layers": "layers",
    "v_lr": "targets.rate",
    "clamp_norm_factor": "targets.clamp",
    "v_weight_decay": "targets.decay",
    "kl_factor": "targets.kl_weight",
    "mom2_update_weight": "solve.strength",
    "nullspace_threshold": "solve.null_threshold",
    "L2": "solve.null_ridge",
}
# Other values of these ask for an edit that Factwright does not make.
_FIXED = {"fact_token": "subject_last", "layer_selection": "all"}


def read_hparams(path: Path) -> Values:
    """The file's recipe under the `reference` schedule. Its module names, paths and devices are not needed."""
    given = read_mapping(path)
    evaluations = given.get("v_num_grad_steps")
    if not isinstance(evaluations, int):
        raise InputError(f"{path} has no whole number v_num_grad_steps. Give a MEMIT or EasyEdit settings file.")
    method = str(given.get("alg_name", "memit" if "mom2_update_weight" in given else "rome")).lower()
    if method not in _METHODS:
        raise InputError(f"{path} is for {given['alg_name']}. Give a file for one of {', '.join(_METHODS)}.")
    for key, supported in _FIXED.items():
        if given.get(key, supported) != supported:
            raise InputError(f"{path}: {key} is {given[key]}, and Factwright edits only with {supported}. Change it.")
    # Their count is of loss evaluations, and no step follows the last.
    recipe: Values = {"method": method, "targets.schedule": "reference", "targets.steps": evaluations - 1}
    return recipe | {ours: given[theirs] for theirs, ours in _KEYS.items() if theirs in given}
