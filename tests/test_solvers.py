import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from factwright.errors import InputError
from factwright.settings.schema import FusionSettings, SolveSettings
from factwright.solvers.drop import Drop, find_drop
from factwright.solvers.equality import equality
from factwright.solvers.fusion import decouple, fuse
from factwright.solvers.history import History
from factwright.solvers.layer import LayerSolver
from factwright.solvers.least_squares import choose_ridge, corpus_term, invert, least_squares
from factwright.solvers.null_space import null_basis, null_space
from factwright.solvers.restraint import prune, rect

WIDTH = 60


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).double()


def corpus(seed=1):
    keys = random(500, WIDTH, seed=seed) @ random(WIDTH, WIDTH, seed=seed + 1)
    return keys.T @ keys / 500


def fact_keys(facts, stacked=4, seed=2):
    """As a model's are: each fact's keys lie close together."""
    return (random(facts, 1, WIDTH, seed=seed) + 0.01 * random(facts, stacked, WIDTH, seed=seed + 1)).float()


def history_of(*rounds):
    history = History(WIDTH)
    for keys in rounds:
        history.add(keys)
    return history


def moment(*rounds):
    rows = torch.cat(rounds).double().flatten(0, 1)
    return rows.T @ rows


@given(st.integers(1, 30), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_least_squares_minimises_its_objective(facts, stacked, definite, seed):
    preserved, keys, residuals = corpus(), random(facts, stacked, WIDTH, seed=seed), random(facts, 7, seed=seed + 1)
    update = least_squares(invert(preserved, definite), keys, residuals)

    def gradient(change):
        change.requires_grad_()
        loss = (keys @ change.T - residuals[:, None]).square().sum() + (change @ preserved @ change.T).trace()
        return torch.autograd.grad(loss, change)[0].norm()

    zero = torch.zeros(7, WIDTH).double()
    assert gradient(update.added_to(zero)) < 1e-4 * gradient(zero)
    assert len(update.inputs) == facts


def test_no_residual_changes_nothing():
    weight = random(7, WIDTH)
    assert torch.equal(least_squares(invert(corpus()), fact_keys(3), torch.zeros(3, 7)).added_to(weight), weight)


def test_the_ridge_makes_a_singular_moment_solvable():
    rows = random(10, WIDTH).float()
    singular, keys, residuals = rows.T @ rows / 10, fact_keys(2), random(2, 7)
    assert (
        least_squares(invert(corpus_term(singular, 100, choose_ridge(singular, 1e-20))), keys, residuals)
        .inputs.isfinite()
        .all()
    )
    assert choose_ridge(corpus(), 1e-20) == 1e-20
    assert not least_squares(invert(corpus_term(singular, 100, 0)), keys, residuals).inputs.isfinite().any()


def test_history_protects_earlier_keys():
    earlier, keys, residuals = fact_keys(5) * 30, fact_keys(5, seed=7), random(5, 7)

    def disturbance(preserved):
        change = least_squares(invert(preserved), keys, residuals).added_to(torch.zeros(7, WIDTH))
        return (earlier @ change.T).norm()

    assert disturbance(corpus() + history_of(earlier).moment()) < 0.05 * disturbance(corpus())


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_history_by_rounds_equals_history_at_once(sizes):
    rounds = [random(size, 4, WIDTH, seed=seed).float() for seed, size in enumerate(sizes)]
    history, expected = history_of(*rounds), moment(*rounds)
    values, vectors = history.leading(WIDTH)
    assert history.facts == sum(sizes)
    torch.testing.assert_close(history.moment(), expected)
    torch.testing.assert_close(values, torch.linalg.eigvalsh(expected).flip(0))
    torch.testing.assert_close((vectors * values[: vectors.shape[1]]) @ vectors.T, expected)


def test_the_drop_nearest_the_number_of_facts_is_chosen():
    spectrum = 0.99 ** torch.arange(400.0)
    for rank, fall in [(20, 100), (198, 2), (300, 50)]:
        spectrum[rank:] /= fall
    assert find_drop(spectrum, 200, FusionSettings()) == Drop(198, detected=True)
    assert find_drop(spectrum, 100, FusionSettings(drop_candidates=3)) == Drop(100, detected=False)
    assert find_drop(spectrum, 200, FusionSettings(drop_candidates=2)) == Drop(200, detected=False)


@pytest.mark.parametrize(("facts", "rank"), [(1, 6), (1000, 399)])
def test_the_fallback_is_clipped_to_the_spectrum(facts, rank):
    assert find_drop(torch.ones(400), facts, FusionSettings()) == Drop(rank, detected=False)


def test_decoupling_is_definite_when_two_sided_and_not_as_printed():
    basis = torch.linalg.qr(random(WIDTH, 10)).Q
    projector = basis @ basis.T
    rest = torch.eye(WIDTH) - projector
    two_sided, printed = decouple(corpus(), basis, True), decouple(corpus(), basis, False)
    torch.testing.assert_close(two_sided, rest @ corpus() @ rest)
    torch.testing.assert_close(printed, corpus() - projector @ corpus() @ projector)
    assert (torch.linalg.eigvalsh(two_sided) < -1e-8).sum() == 0
    assert (torch.linalg.eigvalsh(printed) < -1e-8).sum() == 10


def test_fusion_with_no_history_scales_the_corpus():
    fused, drop = fuse(corpus(), History(WIDTH), FusionSettings(alpha=3))
    assert drop is None
    torch.testing.assert_close(fused, 3 * corpus())


@pytest.mark.parametrize(("facts", "rank", "keeps_tail"), [(12, 12, False), (17, 17, False), (30, 19, True)])
def test_fusion_is_equation_13_and_keeps_the_tail_past_the_cap(facts, rank, keeps_tail):
    keys = fact_keys(facts)
    fused, drop = fuse(corpus(), history_of(keys), FusionSettings())
    assert drop == Drop(rank, detected=not keeps_tail)
    basis = torch.linalg.eigh(moment(keys)).eigenvectors[:, -rank:]
    projector = basis @ basis.T
    rest = torch.eye(WIDTH) - projector
    kept = moment(keys) if keeps_tail else projector @ moment(keys) @ projector
    torch.testing.assert_close(fused, 2 * rest @ corpus() @ rest + kept)


def test_fusion_stays_definite_when_facts_share_their_keys():
    keys = fact_keys(2, stacked=1).repeat(5, 1, 1)
    fused, drop = fuse(corpus(), history_of(keys), FusionSettings())
    assert drop.rank == 2
    assert torch.linalg.eigvalsh(fused)[0] > 1e-4


@pytest.mark.parametrize(("decoupling", "part"), [("none", "tail"), ("none", "leading"), ("two-sided", "all")])
def test_the_cuts_of_table_1(decoupling, part):
    keys = fact_keys(12)
    fused, _ = fuse(corpus(), history_of(keys), FusionSettings(alpha=1, decoupling=decoupling, history_part=part))
    basis = torch.linalg.eigh(moment(keys)).eigenvectors[:, -12:]
    leading = basis @ basis.T @ moment(keys)
    kept = {"leading": leading, "tail": moment(keys) - leading, "all": moment(keys)}[part]
    torch.testing.assert_close(fused, kept + (corpus() if decoupling == "none" else decouple(corpus(), basis, True)))


def test_a_null_space_update_is_equation_8_and_leaves_the_corpus_alone():
    used, keys, residuals, history = (
        random(40, WIDTH),
        fact_keys(3, stacked=1),
        random(3, 7),
        moment(fact_keys(2, seed=9)),
    )
    basis = null_basis(used.T @ used, 1e-6)
    change = null_space(basis, history, keys, residuals, 10).added_to(torch.zeros(7, WIDTH).double())
    projector, rows = basis @ basis.T, keys[:, 0].double()
    expected = (
        residuals.T @ rows @ projector @ ((history + rows.T @ rows) @ projector + 10 * torch.eye(WIDTH)).inverse()
    )
    torch.testing.assert_close(change, expected, atol=1e-6, rtol=0)
    assert (used @ change.T).norm() < 1e-5 * (rows @ change.T).norm()


def test_with_fusion_the_null_space_also_leaves_earlier_facts_alone():
    def disturbance(preserve):
        settings = SolveSettings(solver="null-space", preserve=preserve, strength=0.01, null_threshold=20)
        solver, earlier = LayerSolver(corpus(), settings, FusionSettings()), fact_keys(8, stacked=1)
        solver.remember(earlier)
        update, _ = solver.solve(fact_keys(3, seed=7), random(3, 7))
        return (earlier @ update.added_to(torch.zeros(7, WIDTH)).T).norm()

    assert disturbance("fusion") < 1e-4 * disturbance("history")


def test_an_empty_null_space_is_refused():
    solver = LayerSolver(torch.eye(WIDTH), SolveSettings(solver="null-space", preserve="history"), FusionSettings())
    with pytest.raises(InputError, match="null_threshold"):
        solver.solve(fact_keys(3), random(3, 7))


def test_a_round_of_equality_updates_is_rome_a_fact_at_a_time():
    keys, values, weight = random(5, WIDTH)[[0, 1, 2, 1, 4]], random(5, 7, seed=1), random(7, WIDTH, seed=2)
    together = equality(invert(corpus()), keys, values - keys @ weight.T).added_to(weight)
    for key, value in zip(keys, values, strict=True):
        direction = corpus().inverse() @ key
        weight = weight + torch.outer(value - weight @ key, direction) / (key @ direction)
        torch.testing.assert_close(weight @ key, value)
    torch.testing.assert_close(together, weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("share", [0.4, 1])
def test_rect_keeps_the_largest_relative_changes(share):
    weight, change = random(10, WIDTH), random(10, WIDTH, seed=1)
    trimmed = rect(weight, weight + change, share)
    largest = (change / weight).abs().flatten().topk(round(share * 600)).indices
    assert set((trimmed != weight).flatten().nonzero()[:, 0].tolist()) == set(largest.tolist())
    assert torch.equal(trimmed.flatten()[largest], (weight + change).flatten()[largest])
    assert rect(weight, weight * torch.nan, share).isnan().all()


def test_prune_shortens_only_the_singular_values_past_the_weights_own():
    base = 2 * torch.eye(3, WIDTH).double()
    left, right = torch.linalg.qr(random(3, 3)).Q, torch.linalg.qr(random(WIDTH, 3)).Q.T

    def change(*values):
        return left @ torch.tensor(values).double().diag() @ right

    torch.testing.assert_close(prune(base, base + change(2 * torch.e, 1.5, 0)), base + change(3, 1.5, 0))
    assert torch.equal(prune(base, base + change(1.9, 1, 0)), base + change(1.9, 1, 0))


@pytest.mark.parametrize("preserve", ["corpus", "history", "fusion"])
@given(st.lists(st.integers(1, 7), min_size=1, max_size=5), st.booleans())
def test_low_rank_solves_give_the_dense_update_whatever_came_before(preserve, sizes, forget):
    settings, rounds = (
        SolveSettings(preserve=preserve, strength=1),
        [fact_keys(n, 2, 9 * i) for i, n in enumerate(sizes)],
    )
    used, fresh = (LayerSolver(corpus(), settings, FusionSettings()) for _ in range(2))
    for keys in rounds:
        used.solve(keys, random(len(keys), 7))
        used.remember(keys)
        fresh.remember(keys)
    keys, residuals, forgotten = fact_keys(3, seed=77), random(3, 7), rounds[0][:1] if forget else None
    first, second = (solver.solve(keys, residuals, forgotten)[0] for solver in (used, fresh))
    assert torch.equal(first.inputs, second.inputs)
    history, preserved = history_of(torch.cat(rounds)[int(forget) :]), corpus_term(corpus(), 1, settings.ridge)
    if preserve != "corpus":
        preserved = (
            fuse(preserved, history, FusionSettings())[0] if preserve == "fusion" else preserved + history.moment()
        )
    torch.testing.assert_close(first.inputs, least_squares(invert(preserved), keys, residuals).inputs)
