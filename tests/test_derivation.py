"""The NumPy evaluation of traced rules, and the matrices that it derives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

import triadjax as tj
from triadjax.algorithms import TD
from triadjax.dynamics import broadcast, cores, expectation, spans, traces
from triadjax.dynamics.products import dense
from triadjax.problems import chains


def listed(_, x, m, n):
    outer = jnp.outer(x, m[0]) * x[1] - m[:1] * x[:, None]
    chosen = jnp.where((n % 3 == 0) | ~(x[0] > 0), jnp.maximum(x, 0), -jnp.abs(x)) / (1 + n // 2)
    products = jnp.einsum("ij,kj->ki", m, outer), jnp.einsum("ij,ij->i", m, m * x), (x * m[1]).sum(), outer.sum(0)
    return [
        *products,
        outer + 1,
        chosen,
        jnp.concatenate([*jnp.split(x, [1]), m[2, ::2]]),
        jnp.zeros(2),
        (x + x[0] * m[0]).sum(),
    ]


def unlisted(_, x, m, n):
    return [jnp.sort(x * n), jnp.linalg.pinv(m)]


@pytest.mark.parametrize("function", [listed, unlisted])
@pytest.mark.parametrize(
    "leads", [[(1, 1, 1)] * 3, [(5, 2, 1), (1, 1, 3), (5, 1, 3)], [(1, 2, 3), (5, 2, 3), (1, 1, 1)]]
)
def test_broadcasting_equals_a_loop(function, leads):
    rng, lead = np.random.default_rng(0), np.broadcast_shapes(*leads)
    arguments = rng.normal(size=(*leads[0], 4)), rng.normal(size=(*leads[1], 3, 4)), rng.integers(0, 9, leads[2])
    with cores.exact():
        results, one = broadcast.over(function, None, *arguments), jax.jit(function)
        for index in np.ndindex(lead):
            wanted = one(None, *(np.broadcast_to(a, (*lead, *a.shape[3:]))[index] for a in arguments))
            for result, value in zip(map(dense, results), wanted, strict=True):
                np.testing.assert_allclose(np.broadcast_to(result, (*lead, *value.shape))[index], value, atol=1e-12)


def test_predicting_compiles_nothing():
    compiled = []

    def listen(event, *_, **__):
        compiled.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    table = tj.predict(tj.problems.random_mdp(6, 2, 11), ["td", "tdc", "etd", "td+target"], lam=[0, 0.5])
    jax.monitoring.unregister_event_duration_listener(listen)
    assert len(table) == 8
    assert not compiled


class Replacing(TD):
    """Each entry of its trace decays by a different amount."""

    def update(self, weights, traces, t):
        z = jnp.where(t.features > 0, t.features, traces + t.features)
        return {"w": self.alpha * t.rho * t.td_error(weights["w"]) * z}, t.discount * self.lam * t.rho * z


@pytest.mark.parametrize("algorithm", [TD(lam=0.9), "etd", "htd", "n_step", "monte_carlo", Replacing(lam=0.8)])
def test_large_problems_get_the_same_matrices_in_pieces(algorithm, monkeypatch):
    problem = tj.problems.random_mdp(5, 2, 3, episodic=True)
    whole = tj.predict(problem, algorithm, gamma=[0.5, 0.95])
    monkeypatch.setattr(traces, "LARGEST_DENSE_SOLVE", 0)
    monkeypatch.setattr(traces, "_CARRIED_AT_ONCE", 50)
    monkeypatch.setattr(expectation, "_ENTRIES_AT_ONCE", 50)
    pieces = tj.predict(problem, algorithm, gamma=[0.5, 0.95])
    for name in ("predicted_rate", "alpha_max", "fixed_point_rmsve"):
        np.testing.assert_allclose(pieces[name], whole[name], rtol=1e-10, atol=1e-13)


@given(st.integers(0, 2**31), st.integers(1, 12), st.integers(1, 12), st.integers(1, 12))
def test_spans_have_the_rank_whatever_the_scales(seed, states, dim, rank):
    rng, rank = np.random.default_rng(seed), min(states, dim, rank)
    matrices = rng.normal(size=(3, states, rank)) @ rng.normal(size=(3, rank, dim))
    scaled = matrices * 10.0 ** rng.integers(-9, 9, (3, 1, dim))
    basis = spans.column_space(scaled)
    assert spans.ranks(scaled).tolist() == [rank] * 3
    np.testing.assert_allclose(basis @ basis.mT, matrices @ np.linalg.pinv(matrices, rtol=1e-12), atol=1e-8)


@given(st.integers(0, 2**31))
def test_closed_classes_are_the_strong_components_that_nothing_leaves(seed):
    rng = np.random.default_rng(seed)
    chain, sources = 1.0 * (rng.random((14, 14)) < 0.1), np.arange(14) < 5
    labels = csgraph.connected_components(chain, connection="strong")[1]
    reached = np.isfinite(csgraph.shortest_path(chain)[sources]).any(0)
    components = [np.flatnonzero(labels == label) for label in np.unique(labels[reached])]
    closed = [states.tolist() for states in components if chain[states].sum() == chain[np.ix_(states, states)].sum()]
    assert [states.tolist() for states in chains.closed_classes(chain, sources)] == sorted(closed)
