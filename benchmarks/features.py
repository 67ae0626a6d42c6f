"""The features beyond sweeps, at small, odd and large sizes. Arguments select the rows whose title contains one.

A first call includes its compilation, but not what an earlier row has compiled or imported.
"""

import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np

import triadjax as tj

FOLDER = tempfile.TemporaryDirectory()


def mdp(states, dim, actions=2, **changes):
    return tj.problems.random_mdp(states, actions, dim, branching=min(states, 4)).replace(**changes)


def unstable(states, dim):
    """Nearly all updates are of state 0, and its first feature is larger in the state that it leads to."""
    problem, weights = mdp(states, dim), np.r_[100 * states, np.ones(states - 1)]
    features = problem.features.copy()
    features[:, 0] = np.r_[1, np.full(states - 1, 3)]
    return problem.replace(features=features, state_weights=weights / weights.sum())


def diagnose(states, dim):
    return partial(tj.diagnose, mdp(states, dim), alpha=0.01)


def search(states, dim):
    return partial(tj.find_counterexample, states=states, dim=dim)


def repair(states, dim):
    return partial(tj.repair, unstable(states, dim), change="state_weights", alpha=0.01)


def q_iteration(states, gamma):
    return partial(tj.q_iteration, mdp(states, 2, actions=4, gamma=gamma))


def greedy_spectra(states, dim, policies):
    actions = np.random.default_rng(0).integers(2, size=(policies, states))
    return partial(tj.greedy_spectra, mdp(states, dim // 2), policies=actions)


def control(states, dim, alphas, inits):
    axes = {"alpha": np.geomspace(1e-3, 1, alphas), "init": tj.problems.random_inits(inits, dim)}
    return partial(tj.predict, mdp(states, dim // 2), "q_learning", **axes)


def q_values(params, state):
    return jax.nn.relu(state @ params[0]) @ params[1]


def local_spectrum(inputs, hidden, rows):
    rng = np.random.default_rng(0)
    params = [(rng.normal(size=shape) / shape[0] ** 0.5).astype("float32") for shape in ((inputs, hidden), (hidden, 3))]
    batch = {name: rng.normal(size=(rows, inputs)).astype("float32") for name in ("state", "next_state")}
    batch |= {"action": rng.integers(3, size=rows), "reward": rng.random(rows), "terminated": np.zeros(rows)}
    return partial(tj.local_spectrum, q_values, params, batch, gamma=0.99)


@cache
def stored(alphas, gammas, seeds):
    axes = {"alpha": np.geomspace(1e-3, 1, alphas), "gamma": np.linspace(0.5, 0.99, gammas), "seeds": seeds}
    out = Path(FOLDER.name, f"{alphas}-{gammas}-{seeds}")
    mode = "markov" if seeds > 1 else "expected"
    tj.sweep(tj.problems.baird(), mode=mode, steps=200, records=10, out=out, progress=False, **axes)
    return out


def reading(use):
    def prepare(alphas, gammas, seeds):
        folder = stored(alphas, gammas, seeds)
        return lambda: use(tj.load(folder))

    return prepare


SWEEPS = "{} alphas, {} gammas, {} seeds", [(1, 1, 1), (11, 3, 5), (1000, 1000, 1), (50, 20, 1000)]
CONTROL = [(5, 2, 1, 1), (37, 14, 37, 11), (500, 256, 3, 1), (5, 2, 1000, 1000)]
NETWORKS = [(2, 8, 16), (13, 67, 301), (256, 256, 256), (8, 64, 4096)]
FEATURES = {
    "diagnose": (diagnose, "{} states, d={}", [(5, 2), (37, 13), (100, 64), (500, 256)]),
    "find_counterexample": (search, "{} states, d={}", [(4, 2), (7, 3), (16, 16)]),
    "repair": (repair, "{} states, d={}", [(5, 2), (37, 5), (100, 16)]),
    "q_iteration": (q_iteration, "{} states, gamma={}", [(5, 0.9), (37, 0.999), (500, 0.99)]),
    "greedy_spectra": (greedy_spectra, "{} states, d={}, {} policies", [(5, 2, 1), (37, 14, 1001), (500, 256, 16)]),
    "predict control": (control, "{} states, d={}, {} alphas, {} inits", CONTROL),
    "local_spectrum": (local_spectrum, "{} inputs, {} hidden, {} rows", NETWORKS),
    "load summary": (reading(lambda result: result.summary), *SWEEPS),
    "load curves": (reading(lambda result: result.curves), *SWEEPS),
    "load scores": (reading(lambda result: result.scores()), *SWEEPS),
    "write_report": (reading(lambda result: tj.write_report(result, Path(FOLDER.name, "report.html"))), *SWEEPS),
}


def timed(call):
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return f"{time.perf_counter() - wall:8.3f} s (CPU {time.process_time() - cpu:7.3f} s)"


if __name__ == "__main__":
    for name, (prepare, words, sizes) in FEATURES.items():
        for size in sizes:
            title = f"{name}, {words.format(*size)}"
            if not sys.argv[1:] or any(word in title for word in sys.argv[1:]):
                call = prepare(*size)
                print(f"{title:58} first {timed(call)}, then {timed(call)}", flush=True)
