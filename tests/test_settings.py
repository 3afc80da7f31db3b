import pytest

from factwright.errors import InputError
from factwright.settings.hparams import read_hparams
from factwright.settings.parsing import declared_settings, fit_to_shape, make_settings, parse_assignments, read_settings
from factwright.settings.presets import Shape
from factwright.settings.table import settings_table
from tests.tiny import ROOT


def from_command_line(*assignments):
    return make_settings(parse_assignments(assignments))


def test_the_checked_in_params_are_the_defaults():
    assert read_settings(ROOT / "params.yaml").model_dump_json() == make_settings({}).model_dump_json()


def test_a_method_and_a_schedule_set_their_axes_and_given_values_win():
    settings = from_command_line("method=memit", "targets.schedule=reference", "targets.steps=3")
    assert (settings.solve.preserve, settings.solve.stacked_keys) == ("corpus", 1)
    assert (settings.targets.model, settings.targets.steps, settings.targets.rate) == ("edited", 3, 0.5)
    assert from_command_line("method=memit", "solve.preserve=fusion").solve.preserve == "fusion"
    papers = from_command_line("targets.schedule=reference").targets
    assert (from_command_line().targets.optimiser, papers.optimiser, papers.kl_weight) == ("natural", "adam", 0.0625)


def test_defaults_follow_the_model_and_given_values_win():
    def fitted(shape, *assignments):
        return fit_to_shape(from_command_line(*assignments), shape)

    gpt2, llama3 = Shape("gpt2", 12, 768, 3072), Shape("llama", 32, 4096, 14336)
    assert fitted(gpt2, "method=memit").model_dump_json() == make_settings({"method": "memit"}).model_dump_json()
    assert (fitted(llama3).layers, fitted(llama3, "method=memit").solve.strength) == ((4, 5, 6, 7, 8), 15000)
    assert (fitted(gpt2).layers, fitted(gpt2).solve.strength) == ((1, 2, 3, 4, 5, 6), 1000)
    assert (fitted(llama3, "method=rome").layers, fitted(gpt2, "method=rome").layers) == ((5,), (4,))
    assert fitted(llama3).targets == fitted(gpt2).targets
    published = fitted(llama3, "targets.schedule=reference", "solve.strength=2000")
    assert (published.targets.rate, published.targets.steps, published.solve.strength) == (0.1, 24, 2000)
    tailored = fitted(gpt2, "method=tailoredke")
    assert (tailored.layers, tailored.solve.strength) == ((2, 3, 4), 6000)
    more = fitted(gpt2, "method=tailoredke", "rephrase.count=20").solve
    assert (more.stacked_keys, more.strength) == (26, 14000)
    assert fitted(Shape("phi", 24, 768, 6144), "method=memit").solve.strength == 4000


def test_values_are_read_by_their_settings_type():
    settings = from_command_line("layers=[4,2]", "guard.enabled=false", "solve.ridge=1e-5", "model.revision=007")
    assert (settings.layers, settings.guard.enabled, settings.solve.ridge) == ((2, 4), False, 1e-5)
    assert settings.model.revision == "007"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("fusion.alpah=3", "no setting 'fusion.alpah'. Did you mean fusion.alpha"),
        ("alpha=3", "Did you mean fusion.alpha"),
        ("guard=false", "guard.enabled"),
        ("fusion.alpha=-1", "fusion.alpha is '-1', but should be greater than 0"),
        ("fusion.alpha=nan", "finite"),
        ("method=magic", "should be one of default, specedit"),
        ("targets.schedule=slow", "'fast' or 'reference'"),
        ("layers=3", "square brackets"),
        ("layers=[-1]", "layers is '-1'"),
        ("layers=[1,", "not valid YAML"),
        ("round_size", "KEY=VALUE"),
        ("contexts.prefixes=[]", "needs . prefixes"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        from_command_line(assignment)


@pytest.mark.parametrize(
    ("content", "message"),
    [("fusion: [", "not valid YAML"), ("- 1", "key: value"), ("round_size: yes", "should be a number")],
)
def test_a_bad_params_file_is_named(tmp_path, content, message):
    (tmp_path / "params.yaml").write_text(content)
    with pytest.raises(InputError, match=f"params.yaml.*{message}"):
        read_settings(tmp_path / "params.yaml")


def test_another_tools_settings_file(tmp_path):
    path = tmp_path / "hparams.yaml"
    lines = 'alg_name: "AlphaEdit"\nlayers: [4, 5]\nv_num_grad_steps: 25\nv_lr: 1e-1\nL2: 1\ndevice: 0\n'
    path.write_text(lines)
    settings = make_settings(read_hparams(path))
    assert (settings.method, settings.layers, settings.solve.null_ridge) == ("alphaedit", (4, 5), 1)
    assert (settings.targets.steps, settings.targets.rate, settings.targets.model) == (24, 0.1, "edited")
    path.write_text('{"v_num_grad_steps": 20, "mom2_update_weight": 20000}')
    assert make_settings(read_hparams(path)).method == "memit"
    for content, message in [
        (lines + "fact_token: last", "fact_token is last"),
        (lines.replace("AlphaEdit", "WISE"), "WISE"),
    ]:
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            read_hparams(path)


def test_the_reference_page_describes_every_setting():
    assert all(field.description for _, field in declared_settings())
    assert settings_table() in (ROOT / "docs/settings.md").read_text(encoding="utf-8")
