"""The files of every released format version open, and answer as they did when they were saved."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import is_classifier

import gputrees as gt
from gputrees.storage.checks import VERSION
from tests.files.models import answers_of, mixed_frame

FILES = sorted(Path(__file__).with_name("files").glob("version_*/*.gputrees"))


def test_every_version_has_files():
    assert {path.parent.name for path in FILES} == {f"version_{n + 1}" for n in range(VERSION)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_answers_as_it_did(path):
    X, labels, values, _ = mixed_frame(60)
    model = gt.load(path)
    assert type(model).__name__ == path.stem
    with np.load(path.with_suffix(".npz")) as expected:
        found = answers_of(model, X, labels if is_classifier(model) else values)
        np.testing.assert_equal(found, dict(expected))
