"""From a booster's `loss` and the parameters beside it to an objective."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gputrees.builder.dataset import Dataset
from gputrees.callers import caller_level
from gputrees.estimators.parameters import NONE, Option, Options, key_of, real, words
from gputrees.objectives.base import Objective
from gputrees.objectives.classification import Logistic, Softmax
from gputrees.objectives.custom import Custom
from gputrees.objectives.outputs import EachOutput
from gputrees.objectives.regression import REGRESSION_OBJECTIVES, arguments_of, regression_objective

#: What a file has in place of a user's own loss.
LEFT_OUT = "custom"


def is_custom(loss: Any) -> bool:
    """Whether `loss` is a function or an `Objective`. A class is callable, but is neither."""
    return isinstance(loss, Objective) or (callable(loss) and not isinstance(loss, type))


def _are_quantiles(values: Any) -> bool:
    if not isinstance(values, list | tuple | np.ndarray) or not np.iterable(values):
        return False
    are_numbers = len(values) > 0 and all(isinstance(each, Real) for each in values)
    return are_numbers and bool((np.diff([0, *values, 1]) > 0).all())


_CUSTOM = Option(
    "a function or an instance of gputrees.Objective",
    lambda x: is_custom(x) or (isinstance(x, str) and x == LEFT_OUT),
)
CLASSIFIER_OPTIONS: Options = {"loss": (words("log_loss"), _CUSTOM)}
REGRESSOR_OPTIONS: Options = {
    "delta": (real("(0, inf)"), NONE),
    "loss": (key_of(REGRESSION_OBJECTIVES), _CUSTOM),
    "power": (real("[1, 2]"),),
    "quantile": (real("(0, 1)"), Option("a rising list of such floats", _are_quantiles), NONE),
}


def classifier_objective(loss: Any, dataset: Dataset) -> Objective:
    """The log loss or a user's own, with the link that the classes need."""
    ours: Objective = Logistic() if dataset.n_classes == 2 else Softmax(dataset.n_classes)
    if dataset.n_outputs > 1:
        ours = EachOutput((Logistic(),) * dataset.n_outputs, "labels")
    return Custom(loss, ours.link, ours.n_outputs) if _is_given(loss) else ours


def regressor_objective(parameters: Mapping[str, Any], dataset: Dataset) -> Objective:
    """The objective that a regressor's parameters ask for, on each column of `y`."""
    loss = parameters["loss"]
    if _is_given(loss):
        link = loss.link if isinstance(loss, Objective) else "identity"
        if link not in ("identity", "exp"):
            raise ValueError(
                f"A regressor's loss needs the link 'identity' or 'exp', not {link!r}."
            )
        return Custom(loss, link, dataset.n_outputs)

    names = arguments_of(loss).keys() & parameters.keys()
    objective = regression_objective(loss, **{name: parameters[name] for name in names})
    if objective.n_outputs > 1 and dataset.n_outputs > 1:
        raise ValueError("Several quantiles need a y of one column. Fit a model for each.")
    return objective if dataset.n_outputs == 1 else EachOutput((objective,) * dataset.n_outputs)


def warn_of_unused(regressor: Any) -> None:
    """Warn of each parameter that is not at its default, although only other losses take it."""
    for name in REGRESSOR_OPTIONS:
        value, default = getattr(regressor, name), regressor.__dataclass_fields__[name].default
        takers = [f"loss={loss!r}" for loss in REGRESSION_OBJECTIVES if name in arguments_of(loss)]
        is_unused = takers and name not in arguments_of(regressor.loss)
        if is_unused and not np.array_equal(value, default):
            warnings.warn(
                f"{name}={value} has no effect with loss={regressor.loss!r}. Pass "
                f"{' or '.join(takers)} to use it.",
                UserWarning,
                stacklevel=caller_level(),
            )


def can_be_evaluated(loss: Any) -> bool:
    """Whether `loss` has values, and not only gradients."""
    return not is_custom(loss) or Custom(loss, "identity", 1).has_loss


def _is_given(loss: Any) -> bool:
    if isinstance(loss, str) and loss == LEFT_OUT:
        raise ValueError(
            "A saved model does not hold its custom loss. To fit, pass the function or the "
            "Objective itself, as in set_params(loss=my_loss)."
        )
    return is_custom(loss)
