"""Q-learning and network sweeps against their plain `jit(vmap(scan))` forms.

Both sides run in float64, draw their own random numbers and record the value error 100 times. The plain forms draw
each seed's numbers once, outside the loop. Run: python benchmarks/control.py [workload ...]
"""

import os
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import triadjax as tj

jax.config.update("jax_enable_x64", True)
RECORDS, HIDDEN, BATCH, CAPACITY, PERIOD = 100, 16, 32, 1000, 100
SCALE = 10 if os.environ.get("TRIADJAX_QUICK") else 1


class Tables:
    def __init__(self, problem):
        self.gamma, self.weights = problem.gamma, problem.state_weights[:, None] * problem.behavior
        self.truth = tj.q_iteration(problem).exact
        self.features, self.behavior, self.rewards = map(
            jnp.array, (problem.features, problem.behavior, problem.rewards)
        )
        self.moves, self.starts = jnp.cumsum(problem.transitions, 2), jnp.cumsum(problem.start)
        self.terminal, self.episodic = jnp.array(problem.terminal), problem.terminal.any()

    def error(self, q):
        return jnp.sqrt((self.weights * (q - self.truth) ** 2).sum())

    def move(self, state, q, epsilon, u):
        """The action, reward, next state and discount of one step, and where the following step starts."""
        policy = self.behavior[state]
        if q is not None:
            policy = epsilon * policy + (1 - epsilon) * (jnp.arange(len(q)) == q.argmax())
        action = pick(jnp.cumsum(policy), u[0])
        there = pick(self.moves[state, action], u[1])
        following = jnp.where(self.terminal[there], pick(self.starts, u[2]), there) if self.episodic else there
        return (action, self.rewards[state, action, there], there, self.gamma * ~self.terminal[there]), following


def pick(totals, u):
    return (totals[:-1] <= u).sum()


def recorded(step, error, carry, inputs):
    def block(carry, part):
        carry = jax.lax.scan(lambda carry, x: (step(carry, x), None), carry, part)[0]
        return carry, error(carry)

    return jax.lax.scan(block, carry, jax.tree.map(lambda a: a.reshape(RECORDS, -1, *a.shape[1:]), inputs))[1]


def over_grid(run, alphas, seeds):
    program = jax.jit(jax.vmap(jax.vmap(run, (0, None)), (None, 0)))
    return lambda: np.asarray(program(alphas, jax.random.split(jax.random.key(0), seeds)))[..., -1]


def expected_q(problem, alphas, seeds, steps):
    m = Tables(problem)

    def run(alpha, key):
        def step(w, _):
            q = m.features @ w
            errors = problem.mean_rewards + m.gamma * problem.continuations @ q.max(1) - q
            return w + alpha * jnp.tensordot(m.weights * errors, m.features, 2)

        return recorded(step, lambda w: m.error(m.features @ w), jnp.array(problem.init), jnp.arange(steps))

    return over_grid(run, alphas, seeds)


def sampled_q(problem, alphas, seeds, steps, epsilon=None):
    m = Tables(problem)

    def run(alpha, key):
        def step(carry, u):
            w, state = carry
            q = None if epsilon is None else m.features[state] @ w
            (action, reward, there, discount), following = m.move(state, q, epsilon, u)
            x = m.features[state, action]
            return w + alpha * (reward + discount * (m.features[there] @ w).max() - x @ w) * x, following

        u = jax.random.uniform(key, (steps + 1, 3))
        start = jnp.array(problem.init), pick(m.starts, u[-1, 0])
        return recorded(step, lambda carry: m.error(m.features @ carry[0]), start, u[:-1])

    return over_grid(run, alphas, seeds)


def dqn(problem, alphas, seeds, steps, patched):
    m, (dim, actions) = Tables(problem), (problem.features.shape[1], problem.behavior.shape[1])

    def network(params, x):
        return jax.nn.relu(x @ params[0] + params[1]) @ params[2] + params[3]

    def loss(params, target, state, action, reward, there, discount):
        y = reward + discount * network(target, m.features[there]).max(-1)
        q = jnp.take_along_axis(network(params, m.features[state]), action[:, None], 1)[:, 0]
        return ((q - y) ** 2).mean() / 2

    def run(alpha, key):
        adam, keys = optax.adam(alpha), jax.random.split(key, 3)

        def step(carry, inputs):
            (params, target, moments, buffer, state), (t, u) = carry, inputs
            outcome, following = m.move(state, network(params, m.features[state]), 0.1, u)
            batch = [value[None] for value in (state, *outcome)]
            if patched:
                buffer = [column.at[t % CAPACITY].set(value[0]) for column, value in zip(buffer, batch, strict=True)]
                batch = [column[(u[3:] * jnp.minimum(t + 1, CAPACITY)).astype(int)] for column in buffer]
            change, moments = adam.update(jax.grad(loss)(params, target if patched else params, *batch), moments)
            params = optax.apply_updates(params, change)
            if patched:
                target = jax.tree.map(partial(jnp.where, (t + 1) % PERIOD == 0), params, target)
            return params, target, moments, buffer, following

        first, second = jax.random.normal(keys[0], (dim, HIDDEN)), jax.random.normal(keys[1], (HIDDEN, actions))
        params = first / dim**0.5, jnp.zeros(HIDDEN), second / HIDDEN**0.5, jnp.zeros(actions)
        u = jax.random.uniform(keys[2], (steps + 1, 3 + BATCH * patched))
        buffer = [jnp.zeros(CAPACITY, kind) for kind in (int, int, float, int, float) if patched]
        start = params, params if patched else None, adam.init(params), buffer, pick(m.starts, u[-1, 0])
        return recorded(step, lambda c: m.error(network(c[0], m.features)), start, (jnp.arange(steps), u[:-1]))

    return over_grid(run, alphas, seeds)


def workloads():
    """For each name: the plain form, the problem, the algorithm, alphas, seeds, steps, and other arguments."""
    star, grid, markov = tj.problems.baird_q(), tj.problems.gridworld(), {"mode": "markov"}
    bare = markov | {"replay": False, "target_network": False}
    return {
        "expected": (expected_q, star, "q_learning", 4096, 1, 2000, {}),
        "fixed": (sampled_q, star, "q_learning", 256, 32, 2000, markov),
        "epsilon": (partial(sampled_q, epsilon=0.1), star, "q_learning", 256, 32, 1000, markov | {"epsilon": 0.1}),
        "online": (partial(dqn, patched=False), grid, "dqn+adam", 8, 32, 2000, bare),
        "dqn": (partial(dqn, patched=True), grid, "dqn+adam", 8, 32, 300, markov),
    }


def timed(function):
    """The result, and the least wall and CPU seconds of warm calls."""
    result, times = function(), []
    for _ in range(1 if SCALE > 1 else 2):
        wall, cpu = time.perf_counter(), time.process_time()
        function()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return result, *np.min(times, 0)


def compare(name, plain, problem, algorithm, count, seeds, steps, arguments):
    alphas, steps = np.geomspace(1e-3, 1e-2, count), RECORDS * max(1, steps // RECORDS // SCALE)
    sweep = partial(tj.sweep, problem, algorithm, alpha=alphas, seeds=seeds, steps=steps, predict=False, **arguments)
    ours, wall, cpu = timed(lambda: sweep().runs["final_rmsve"])
    theirs, plain_wall, plain_cpu = timed(plain(problem, alphas, seeds, steps))
    print(
        f"{name:9}{count * seeds:6,} runs x {steps:5,} steps: {wall:.2f} s against {plain_wall:.2f} s, "
        f"{plain_wall / wall:.1f}x (CPU {cpu:.2f} s against {plain_cpu:.2f} s); "
        f"median final error {np.median(ours):.4g} against {np.median(theirs):.4g}",
        flush=True,
    )


if __name__ == "__main__":
    for name, workload in workloads().items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            compare(name, *workload)
