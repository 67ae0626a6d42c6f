"""`local_spectrum`, and what it returns."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from triadjax.algorithms.base import Tree
from triadjax.problems import checks
from triadjax.studies.local import inputs
from triadjax.studies.local.linearization import Linearization
from triadjax.studies.local.modes import Pairs

_LEADING = 6


@dataclass(frozen=True)
class LocalSpectrum:
    """The update near one parameter vector. A mode with eigenvalue m grows by about αRe m in a step of size α."""

    eigenvalues: np.ndarray  # of the Jacobian, largest real part first, without those that rounding cannot tell from 0
    errors: np.ndarray  # first-order estimates, from rounding and from Arnoldi's residual
    method: str  # "dense" and "batch" see every eigenvalue; "arnoldi" can miss one
    growth: float  # the largest real part; NaN if the network's output or derivative is not finite
    growth_error: float
    unstable: bool  # some real part exceeds its error
    bootstrap_growth: float  # the same three without the curvature term δ∇²q
    bootstrap_error: float
    bootstrap_unstable: bool
    shares: np.ndarray  # each transition's part of `growth`; they sum to it
    kernel_ratio: float  # the worst (1 + γ) Σ_{j≠i} |N_ij| d_j / ((1 − γ) N_ii d_i)
    kernel_condition: bool  # that ratio is below 1, and every pair that is bootstrapped from is also updated
    max_value: float
    value_bound: float  # max |r| / (1 − γ)
    soft_divergence: bool | None  # None if only `max_reward` could tell

    @property
    def drivers(self) -> np.ndarray:
        """The rows of the batch that feed the leading mode, strongest first."""
        order = np.argsort(-self.shares, kind="stable")
        return order[self.shares[order] > 0]

    @property
    def warnings(self) -> list[str]:
        curved = self.unstable and not self.bootstrap_unstable
        signs = {
            "the network's values or derivatives are not finite": np.isnan(self.growth),
            "bootstrapping amplifies a mode": self.bootstrap_unstable,
            "curvature amplifies a mode, as it also does in supervised learning": curved,
            "soft divergence: a value exceeds every possible return": self.soft_divergence,
        }
        return [text for text, seen in signs.items() if seen]

    def to_dict(self) -> dict[str, Any]:
        """The scalar fields, for a logger."""
        return {name: value for name, value in asdict(self).items() if not isinstance(value, np.ndarray)}

    def __str__(self) -> str:
        rows = {
            "growth": f"{self.growth:.4g} ± {self.growth_error:.1g} ({self.method})",
            "without curvature": f"{self.bootstrap_growth:.4g} ± {self.bootstrap_error:.1g}",
            "driven by rows": str(self.drivers[:8].tolist()) if self.unstable else "none",
            "kernel condition": f"{'holds' if self.kernel_condition else 'fails'} (ratio {self.kernel_ratio:.3g})",
            "largest |value|": f"{self.max_value:.4g}, against a bound of {self.value_bound:.4g}"
            + " from this batch's rewards; give max_reward" * (self.soft_divergence is None),
            "warnings": "; ".join(self.warnings) or "none",
        }
        lines = [f"  {name:19}{text}" for name, text in rows.items()]
        return "\n".join(["Local to these parameters and this batch; not a verdict on the run.", *lines])


def local_spectrum(
    apply: Callable[[Tree, Any], Any],
    params: Tree,
    batch: Any,
    *,
    gamma: float,
    target_params: Tree = None,
    double: bool = False,
    curvature: bool = True,
    max_reward: float | None = None,
    iterations: int = 64,
) -> LocalSpectrum:
    """The most unstable modes of the mean TD or Q-learning update at `params`, and the transitions behind them.

    Args:
        apply: `apply(params, state)` for one state: its value, or a vector of action values. Pass the same function
            object at every call, and it is compiled once for each batch size.
        params: a pytree of floating-point arrays. The work is done in their precision, and at least in float32.
        batch: a mapping of arrays with a row per transition: state, reward, next_state and terminated; action, for
            action values; optionally weight (relative frequencies), rho (importance ratios), next_available
            (B, A), which limits the max, and next_policy (B, A), which replaces it with a mean.
        target_params: the parameters that targets are computed with. They are taken to follow `params` promptly.
        double: `params` choose the next action and `target_params` value it.
        curvature: False leaves δ∇²q out of the eigenvalues and shares too, which is cheaper.
        max_reward: the task's largest |reward|, for soft divergence.
        iterations: Arnoldi steps. Networks with up to twice as many parameters get the dense Jacobian.
    """
    gamma = float(checks.shaped("gamma", gamma, (), "one number"))
    checks.require("gamma", np.array(gamma), np.array(0 <= gamma <= 1), "must lie in [0, 1]")
    iterations = checks.whole("iterations", iterations, 2, 2048)
    dtype = inputs.precision(params, target_params)
    with jax.enable_x64(dtype == np.float64 or jax.enable_x64.value), jax.default_matmul_precision("highest"):
        both = params, params if target_params is None else target_params
        online, target = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), both)
        steps, output = inputs.steps_of(apply, online, batch, gamma)
        bound, certain = inputs.value_bound(steps.reward, gamma, max_reward)
        local = Linearization(online, target, steps, apply, bool(double), bool(curvature), iterations)
        measured = local.measure()
        with np.errstate(all="ignore"):
            pairs = Pairs(local, measured)
            rounding = 8 * max(float(jnp.finfo(kind).eps) for kind in (dtype, output))
            modes = {kind: pairs.modes(kind, rounding) for kind in {False, local.curvature}}
            leading, bootstrap, ratio = modes[local.curvature], modes[False], pairs.kernel_ratio(gamma)
            shares = pairs.shares(leading)
    largest = float(np.nan_to_num(float(measured.max_value), nan=np.inf, posinf=np.inf))
    exceeds = largest > bound * (1 + rounding) or largest == np.inf
    return LocalSpectrum(
        leading.values[:_LEADING],
        leading.errors[:_LEADING],
        local.method(local.curvature),
        *leading.summary(),
        *bootstrap.summary(),
        shares=shares,
        kernel_ratio=ratio,
        kernel_condition=ratio < 1 and pairs.closed(),
        max_value=largest,
        value_bound=bound,
        soft_divergence=None if exceeds and not certain and largest < np.inf else exceeds,
    )


def local_spectra(
    apply: Callable[[Tree, Any], Any],
    params: Tree,
    batch: Any,
    *,
    target_params: Tree = None,
    weights: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """`local_spectrum` for parameter sets stacked along a leading axis: a row of its scalar fields for each.

    `target_params` is stacked likewise, and `weights` (sets, transitions) gives each set its own weights.
    """
    stacks = jax.tree.map(np.asarray, (params, target_params)), None if weights is None else np.asarray(weights)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(stacks)}
    if len(lengths) != 1 or lengths == {()}:
        raise ValueError(f"params, target_params and weights must share one leading axis, got {sorted(lengths)}")
    rows = []
    for index in range(lengths.pop()[0]):
        (online, target), weight = jax.tree.map(lambda leaf, index=index: leaf[index], stacks)
        weighted = inputs.columns_of(batch) | ({} if weight is None else {"weight": weight})
        rows.append(local_spectrum(apply, online, weighted, target_params=target, **options).to_dict())
    return pd.DataFrame(rows)
