"""The objectives that have a fused kernel. Numba compiles their own methods, for lanes of rows.

A method's `self` is the `Scores`, which has the objective's parameters under the same names.
"""

from typing import Any

from gputrees import objectives
from gputrees.arithmetic.elementary import exp, select
from gputrees.backends.numba.compiler import inlined
from gputrees.objectives import GAMMA, HUBER, LOGISTIC, PINBALL, POISSON, SQUARED, TWEEDIE

inlined(objectives.capped_exp)
inlined(objectives.without_cancellation)
_squared_gradients = inlined(objectives.SquaredError.gradients)
_squared_loss = inlined(objectives.SquaredError.loss)
_pinball_gradients = inlined(objectives.Quantile.gradients)
_pinball_loss = inlined(objectives.Quantile.loss)
_poisson_gradients = inlined(objectives.Poisson.gradients)
_poisson_loss = inlined(objectives.Poisson.loss)
_gamma_gradients = inlined(objectives.Gamma.gradients)
_gamma_loss = inlined(objectives.Gamma.loss)
_huber_gradients = inlined(objectives.Huber.gradients)
_huber_loss = inlined(objectives.Huber.loss)
_tweedie_gradients = inlined(objectives.Tweedie.gradients)
_tweedie_loss = inlined(objectives.Tweedie.loss)
_logistic_gradients = inlined(objectives.Logistic.gradients)
_logistic_loss = inlined(objectives.Logistic.loss)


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
