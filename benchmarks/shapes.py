"""Grids of many shapes and sizes against plain JAX. Arguments, if given, select the rows whose title contains one."""

import sys
from functools import partial

import numpy as np
import yardsticks as plain

import triadjax as tj

# title: states, dim, feature matrices, gammas, alphas, inits or seeds, steps
SHAPES = {
    "one run": (16, 8, 1, 1, 1, 1, 5000),
    "small grid": (7, 5, 1, 3, 11, 3, 3000),
    "odd grid": (11, 6, 3, 7, 37, 5, 3000),
    "10 alphas, 30 seeds": (16, 8, 1, 1, 10, 30, 3000),
    "200 states": (200, 8, 1, 4, 100, 10, 3000),
    "d=2": (5, 2, 3, 10, 100, 7, 3000),
    "d=20": (30, 20, 2, 5, 50, 6, 3000),
    "d=64": (100, 64, 1, 4, 48, 5, 3000),
    "d=256, 500 states": (500, 256, 1, 2, 24, 4, 3000),
    "wide in alpha": (16, 8, 1, 1, 20_001, 1, 3000),
    "wide in gamma": (16, 8, 1, 10_001, 1, 1, 3000),
    "wide in features": (16, 8, 5001, 1, 1, 1, 3000),
    "wide in seeds or inits": (16, 8, 1, 1, 1, 5001, 3000),
    "a million runs": (8, 4, 10, 100, 250, 4, 500),
}


def sweep(problem, algorithm, **arguments):
    result = tj.sweep(problem, algorithm, progress=False, **arguments)
    return result.summary, result.runs, result.weights


for title, (states, dim, features, gammas, alphas, last, steps) in SHAPES.items():
    if sys.argv[1:] and not any(word in title for word in sys.argv[1:]):
        continue
    definition, axes = plain.workload(1, states, dim, features, gammas, alphas)
    problem = tj.Problem(**definition, features=axes["features"][0])
    axes["init"] = np.random.default_rng(0).normal(size=(last, dim))
    single = axes | {"init": axes["init"][0]}
    markov = {"mode": "markov", "seeds": last, "steps": steps, "predict": False, **single}
    pairs = {
        "expected": (
            partial(sweep, problem, "td", steps=steps, **axes),
            partial(plain.jax_expected, definition, axes, steps),
        ),
        "predict": (partial(tj.predict, problem, **single), partial(plain.jax_radii, definition, axes)),
        "td": (partial(sweep, problem, "td", **markov), partial(plain.jax_sampled, definition, axes, steps, last)),
        "tdc": (
            partial(sweep, problem, "tdc", **markov),
            partial(plain.jax_sampled, definition, axes, steps, last, True),
        ),
    }
    cells = []
    for name, (ours, theirs) in pairs.items():
        (_, taken), (_, yardstick) = plain.race({"ours": ours, "theirs": theirs}, 3).values()
        cells.append(f"{name} {yardstick / taken:5.2f}x ({1e3 * taken:.0f} ms)")
    print(f"{title:23}", *(f"{cell:27}" for cell in cells), flush=True)
