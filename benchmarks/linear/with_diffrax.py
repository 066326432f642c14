"""The workload's gradient in diffrax: jit, vmap, and one solve from each dose or sample to the next."""

from collections.abc import Callable
from functools import cache, partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.linear import workload as w

jax.config.update("jax_enable_x64", True)

Scalars = tuple[jax.Array, ...]

# More subjects at once are no faster, and the reverse pass keeps every piece's checkpoints in memory.
CHUNK = 1000


def prepare(workload: w.Workload, tuned: bool) -> Callable[[], np.ndarray]:
    compiled = _gradient_function(workload.shared_times, tuned)
    chunks = [
        (
            jnp.asarray(workload.parameters[start : start + CHUNK]),
            jnp.asarray(
                workload.times[0] if workload.shared_times else workload.times[start : start + CHUNK]
            ),
        )
        for start in range(0, len(workload), CHUNK)
    ]
    # Copying to NumPy waits for the result.
    return lambda: np.concatenate([np.asarray(compiled(*chunk)) for chunk in chunks])


@cache
def _gradient_function(shared_times: bool, tuned: bool) -> Callable[[jax.Array, jax.Array], jax.Array]:
    gradient = jax.grad(partial(_loss, _advance_tuned if tuned else _advance_plain))
    return jax.jit(jax.vmap(gradient, in_axes=(0, None if shared_times else 0)))


def _loss(advance: Callable[..., jax.Array], parameters: jax.Array, times: jax.Array) -> jax.Array:
    clearance, volume, fraction, metabolite_volume = parameters
    extraction = clearance / (w.QH + clearance)
    # Worked out once for the subject rather than at every stage of every step.
    rates = (
        (1 - extraction) * w.KA,
        (w.QH * extraction + w.QS) / volume,
        w.QS / volume,
        fraction * extraction * w.KA,
        fraction * extraction * w.QH / volume,
        (w.CLM + w.QM) / metabolite_volume,
        w.QM / metabolite_volume,
    )
    moments = jnp.concatenate([w.INTERVAL * jnp.arange(w.N_DOSES), times])
    order = jnp.argsort(moments)
    moments, doses = moments[order], jnp.where(order < w.N_DOSES, w.DOSE, 0.0)

    def piece(amounts: jax.Array, event: Scalars) -> tuple[jax.Array, jax.Array]:
        dose, start, end = event
        amounts = advance(amounts.at[0].add(dose), start, end, rates)
        return amounts, amounts

    _, at_ends = jax.lax.scan(piece, jnp.zeros(5), (doses[:-1], moments[:-1], moments[1:]))
    sampled = at_ends[jnp.argsort(order)[w.N_DOSES :] - 1]
    return jnp.sum(jnp.log(sampled[:, 1] / volume) ** 2 + jnp.log(sampled[:, 3] / metabolite_volume) ** 2)


def _equations(_: object, amounts: Scalars, rates: Scalars) -> Scalars:
    depot, central, peripheral, metabolite, metabolite_peripheral = amounts
    absorbed, lost, distributed, first_pass, formed, metabolite_lost, metabolite_distributed = rates
    returned, metabolite_returned = w.QS / w.V3S * peripheral, w.QM / w.V3M * metabolite_peripheral
    return (
        -w.KA * depot,
        absorbed * depot - lost * central + returned,
        distributed * central - returned,
        first_pass * depot + formed * central - metabolite_lost * metabolite + metabolite_returned,
        metabolite_distributed * metabolite - metabolite_returned,
    )


# A low limit on the steps of a piece keeps the reverse pass's buffers small.
_solve = partial(diffrax.diffeqsolve, stepsize_controller=diffrax.PIDController(w.RTOL, w.ATOL), max_steps=64)


def _advance_plain(amounts: jax.Array, start: jax.Array, end: jax.Array, rates: Scalars) -> jax.Array:
    term = diffrax.ODETerm(lambda *arguments: jnp.stack(_equations(*arguments)))
    return _solve(term, diffrax.Tsit5(), start, end, None, amounts, rates).ys[0]


def _advance_tuned(amounts: jax.Array, start: jax.Array, end: jax.Array, rates: Scalars) -> jax.Array:
    """The fastest found among Bosh3, Tsit5, Dopri5 and Dopri8, in forward mode and by both adjoints.

    The tuple matters most: vmap then makes each amount a contiguous vector of subjects, which XLA vectorises.
    Steps of 8 h meet the tolerance and divide a day evenly, so no step is spent on finding a step size.
    """
    term, adjoint = diffrax.ODETerm(_equations), diffrax.RecursiveCheckpointAdjoint(checkpoints=4)
    solution = _solve(term, diffrax.Dopri8(), start, end, 8.0, tuple(amounts), rates, adjoint=adjoint)
    return jnp.concatenate(solution.ys)
