"""`help()` on an estimator describes all its parameters and attributes, and no others."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.validation import has_fit_parameter

import gputrees as gt
import gputrees.dask

LOCAL = [kind for kind in map(vars(gt).get, gt.__all__) if hasattr(kind, "fit")]
ON_DASK = [getattr(gputrees.dask, name) for name in gputrees.dask.__all__]


def described(kind):
    """The names under "Parameters" and under "Attributes" that have a type and a meaning."""
    sections = re.split(r"\n(?:Parameters|Attributes)\n-+\n", kind.__doc__)[1:]
    return [re.findall(r"^(\w+) : .+\n    \S", section, re.MULTILINE) for section in sections]


@pytest.mark.parametrize("kind", LOCAL + ON_DASK)
def test_every_parameter_is_described(kind):
    """The docstring is held to what an instance does: its defaults, and the words it accepts."""
    entries = re.findall(r"^(\w+) : (.+), default=(.+)\n    \S", kind.__doc__, re.MULTILINE)
    defaults = kind().get_params(deep=False)
    assert {name: default for name, _, default in entries} == {
        name: repr(value) for name, value in defaults.items()
    }
    for name, form, _ in entries:
        listed = set(re.findall(r"'(\w+)'", form))
        for word in listed:
            kind(**{name: word})._check_parameters()
        if listed and name != "scoring":
            with pytest.raises(ValueError, match=f"The '{name}' parameter") as refusal:
                kind(**{name: "unheard of"})._check_parameters()
            accepted = set(re.findall(r"'(\w+)'", str(refusal.value).split(" must be ")[1]))
            assert accepted - {"friedman_mse"} == listed  # that one is deprecated


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("kind", LOCAL)
def test_every_attribute_is_described(kind):
    model = kind(backend="numpy")
    wanted = {"oob_score": True, "bootstrap": True, "n_estimators": 3, "max_iter": 2}
    model.set_params(**{name: wanted[name] for name in wanted.keys() & model.get_params().keys()})
    X = pd.DataFrame({"a": np.arange(40), "b": np.arange(40) % 3})
    needed = {name: np.ones(40) for name in ("qid", "event") if has_fit_parameter(model, name)}
    model.fit(X, np.arange(40) % 2, **needed)
    public = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    assert described(kind)[1] == [name for name in public if hasattr(model, name)]
