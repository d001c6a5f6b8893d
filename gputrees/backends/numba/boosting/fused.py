"""The objectives that have a fused kernel. Numba compiles their own methods, for lanes of rows.

A method's `self` is the `Scores`, which has the objective's parameters under the same names.
"""

from typing import Any

from gputrees.arithmetic.elementary import exp, select
from gputrees.backends.numba.compiler import inlined
from gputrees.objectives.base import GAMMA, HUBER, LOGISTIC, PINBALL, POISSON, SQUARED, TWEEDIE
from gputrees.objectives.classification import Logistic
from gputrees.objectives.regression import (
    Gamma,
    Huber,
    Poisson,
    Quantile,
    SquaredError,
    Tweedie,
    capped_exp,
    without_cancellation,
)

inlined(capped_exp)
inlined(without_cancellation)
_squared_gradients = inlined(SquaredError.gradients)
_squared_loss = inlined(SquaredError.loss)
_pinball_gradients = inlined(Quantile.gradients)
_pinball_loss = inlined(Quantile.loss)
_poisson_gradients = inlined(Poisson.gradients)
_poisson_loss = inlined(Poisson.loss)
_gamma_gradients = inlined(Gamma.gradients)
_gamma_loss = inlined(Gamma.loss)
_huber_gradients = inlined(Huber.gradients)
_huber_loss = inlined(Huber.loss)
_tweedie_gradients = inlined(Tweedie.gradients)
_tweedie_loss = inlined(Tweedie.loss)
_logistic_gradients = inlined(Logistic.gradients)
_logistic_loss = inlined(Logistic.loss)


@inlined
def gradients(scores: Any, score: Any, target: Any) -> tuple[Any, Any]:
    """For `SOFTMAX`, the score is a log probability, and the target is one for the row's class."""
    if scores.loss == SQUARED:
        return _squared_gradients(scores, target, score)
    if scores.loss == PINBALL:
        return _pinball_gradients(scores, target, score)
    if scores.loss == POISSON:
        return _poisson_gradients(scores, target, score)
    if scores.loss == GAMMA:
        return _gamma_gradients(scores, target, score)
    if scores.loss == LOGISTIC:
        return _logistic_gradients(scores, target, score)
    if scores.loss == HUBER:
        return _huber_gradients(scores, target, score)
    if scores.loss == TWEEDIE:
        return _tweedie_gradients(scores, target, score)
    probability = exp(score)
    return probability - target, probability * (1.0 - probability)


@inlined
def loss(scores: Any, score: Any, target: Any) -> Any:
    """For `SOFTMAX`, the score is the log probability of the row's own class."""
    if scores.loss == SQUARED:
        value = _squared_loss(scores, target, score)
    elif scores.loss == PINBALL:
        value = _pinball_loss(scores, target, score)
    elif scores.loss == POISSON:
        value = _poisson_loss(scores, target, score)
    elif scores.loss == GAMMA:
        value = _gamma_loss(scores, target, score)
    elif scores.loss == LOGISTIC:
        value = _logistic_loss(scores, target, score)
    elif scores.loss == HUBER:
        value = _huber_loss(scores, target, score)
    elif scores.loss == TWEEDIE:
        value = _tweedie_loss(scores, target, score)
    else:
        value = 0.0 - score
    return select(value > 0.0, value, 0.0)
