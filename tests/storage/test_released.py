"""The files and pickles of every released format version answer as they did when they were made."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import gputrees as gt
from gputrees.storage.state import VERSION
from tests.files import models
from tests.files.models import answers_of, released_data

FOLDER = Path(models.__file__).parent
FILES = sorted(FOLDER.glob("version_*/*.gputrees"))
PICKLES = sorted(FOLDER.glob("pickles_*/*.pickle"))


def opened(path):
    return gt.load(path) if path in FILES else pickle.loads(path.read_bytes())


def test_every_version_has_files_and_pickles():
    expected = {f"{kind}_{n + 1}" for kind in ("version", "pickles") for n in range(VERSION)}
    assert {path.parent.name for path in FILES + PICKLES} == expected


@pytest.mark.parametrize("path", FILES + PICKLES, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_released_model_answers_as_it_did(path):
    model = opened(path)
    assert type(model).__name__ == path.stem.partition("-")[0]
    X, y, _ = released_data(model)
    with np.load(path.with_suffix(".npz")) as expected:
        np.testing.assert_equal(answers_of(model, X, y), dict(expected))


def test_the_plain_attributes_of_a_released_subclass_open():
    """What a subclass pickled in format version 1, if its `__getstate__` gave `vars(self)`."""
    state, X, expected = pickle.loads((FOLDER / "plain_state_1.pickle").read_bytes())
    model = gt.RandomForestRegressor.__new__(gt.RandomForestRegressor)
    model.__setstate__(state)
    np.testing.assert_equal(model.predict(X), expected)
    assert len(model.estimators_samples_) == 3
