"""What each parameter may be. A name means the same in every estimator that has it."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic.criteria import CRITERIA, SYNONYMS
from gputrees.backends import BACKEND_NAMES

_NAMED = CRITERIA | {synonym: CRITERIA[name] for synonym, name in SYNONYMS.items()}


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. It is both errors, as scikit-learn's is."""


class Option(NamedTuple):
    """One form that a parameter may take."""

    description: str
    accepts: Callable[[Any], bool]


def count(least: int, most: float = math.inf) -> Option:
    """An integer in a closed range."""
    interval = f"[{least}, inf)" if most == math.inf else f"[{least}, {most}]"
    return Option(
        f"an int in the range {interval}",
        lambda x: isinstance(x, Integral) and least <= int(x) <= most,
    )


def real(interval: str, *, or_int: bool = True) -> Option:
    """A number in an interval such as "(0, 1]". Without `or_int`, an int would be a count."""
    low, high = map(float, interval[1:-1].split(","))

    def accepts(x: Any) -> bool:
        if not isinstance(x, Real) or (isinstance(x, Integral) and not or_int):
            return False
        is_closed_end = (x == low and interval[0] == "[") or (x == high and interval[-1] == "]")
        return is_closed_end or low < float(x) < high

    return Option(f"a float in the range {interval[0]}{low}, {high}{interval[-1]}", accepts)


def words(*choices: str) -> Option:
    """One of some strings."""
    return key_of(choices)


def key_of(table: Collection[str]) -> Option:
    """One of the strings that a table has."""
    return Option(", ".join(map(repr, table)), lambda x: isinstance(x, str) and x in table)


NONE = Option("None", lambda x: x is None)
FLAG = Option("a bool", lambda x: isinstance(x, bool | np.bool_))
_SHARE = real("(0, 1]", or_int=False)
_SEQUENCE = Option("a list", lambda x: isinstance(x, Iterable) and not isinstance(x, str))
_RANDOM_STATE = Option("a RandomState", lambda x: isinstance(x, np.random.RandomState))
_ESTIMATOR = Option("an estimator", lambda x: hasattr(x, "fit") and hasattr(x, "predict"))

Options = Mapping[str, tuple[Option, ...]]

OPTIONS: Options = {
    "backend": (words("auto", *BACKEND_NAMES), NONE),
    "bootstrap": (FLAG,),
    "bootstrap_features": (FLAG,),
    "categorical_features": (_SEQUENCE, words("from_dtype"), NONE),
    "ccp_alpha": (real("[0, inf)"),),
    "chi2_alpha": (real("(0, 1]"), NONE),
    "class_weight": (
        Option("a dict or a list of dicts", lambda x: isinstance(x, dict | list)),
        words("balanced"),
        NONE,
    ),
    "estimator": (_ESTIMATOR, NONE),
    "hard_fraction": (real("[0, 1]"),),
    "keep_targets": (FLAG,),
    "learning_rate": (real("(0, inf)"),),
    "loss": (words("linear", "square", "exponential"),),
    "many_categories": (words("by_target", "sorted"),),
    "max_bins": (count(3, 2**16),),
    "max_depth": (count(1), NONE),
    "max_features": (count(1), _SHARE, words("sqrt", "log2"), NONE),
    "max_leaf_nodes": (count(2), NONE),
    "max_samples": (count(1), real("(0, inf)", or_int=False), NONE),
    "memory_limit": (real("(0, inf)")._replace(description="a number of bytes"), NONE),
    "min_impurity_decrease": (real("[0, inf)"),),
    "min_samples_leaf": (count(1), real("(0, 1)", or_int=False)),
    "min_samples_split": (count(2), _SHARE),
    "min_weight_fraction_leaf": (real("[0, 0.5]"),),
    "monotonic_cst": (_SEQUENCE._replace(description="a list or a dict"), NONE),
    "n_estimators": (count(1),),
    "n_jobs": (Option("an int other than 0", lambda x: isinstance(x, Integral) and x != 0), NONE),
    "oob_score": (FLAG, Option("a callable", callable)),
    "random_state": (count(0, 2**32 - 1), _RANDOM_STATE, NONE),
    "splitter": (words("best", "random"),),
    "verbose": (count(0), FLAG),
    "voting": (words("soft", "hard"),),
    "warm_start": (FLAG,),
}

BOOSTER_OPTIONS: Options = {
    "class_weight": (Option("a dict", lambda x: isinstance(x, dict)), words("balanced"), NONE),
    "early_stopping": (words("auto"), FLAG),
    "interaction_cst": (
        Option("a list or a tuple", lambda x: isinstance(x, list | tuple)),
        words("pairwise", "no_interactions"),
        NONE,
    ),
    "l1_regularization": (real("[0, inf)"),),
    "l2_regularization": (real("[0, inf)"),),
    "max_features": (real("(0, 1]", or_int=False),),
    "max_features_per_tree": (real("(0, 1]", or_int=False),),
    "max_iter": (count(1),),
    "min_hessian_leaf": (real("[0, inf)"),),
    "min_samples_leaf": (count(1),),
    "min_split_gain": (real("[0, inf)"),),
    "n_iter_no_change": (count(1),),
    "scoring": (
        Option("a name", lambda x: isinstance(x, str)),
        Option("a callable", callable),
        NONE,
    ),
    "shared_trees": (words("auto"), FLAG),
    "subsample": (real("(0, 1]"),),
    "tol": (real("[0, inf)"),),
    "validation_fraction": (real("(0, 1)", or_int=False), count(1), NONE),
}


def warn_of_old_criterion(criterion: Any) -> None:
    """For `__post_init__`: scikit-learn gives this warning when the estimator is made."""
    if isinstance(criterion, str) and criterion == "friedman_mse":
        warnings.warn(
            'Value `"friedman_mse"` for `criterion` is deprecated, as it is in scikit-learn. Use '
            '`criterion="squared_error"`, which gives the same trees.',
            FutureWarning,
            stacklevel=4,
        )


def criteria(*, of_classes: bool) -> Option:
    """One of the criteria for classes, or for values."""
    return words(*(name for name in _NAMED if _NAMED[name].of_classes == of_classes))


def check_parameters(values: Mapping[str, Any], options: Options, owner: str) -> None:
    """Raise an error that names the first parameter that fits none of its `options`."""
    for name, value in values.items():
        if name in options and not any(option.accepts(value) for option in options[name]):
            allowed = " or ".join(option.description for option in options[name])
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {allowed}. Got {value!r} instead."
            )
