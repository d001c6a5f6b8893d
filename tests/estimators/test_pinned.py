"""Fresh fits learn what they learnt when their fingerprints were stored."""

import json

import pytest

from tests.files.pinned import FINGERPRINTS, FITS, fingerprint_of

PINNED = json.loads(FINGERPRINTS.read_text())


def test_every_fit_is_pinned_and_no_two_are_alike():
    assert PINNED.keys() == FITS.keys()
    assert len(set(PINNED.values())) == len(FITS)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_has_its_pinned_fingerprint(name, backend):
    assert fingerprint_of(name, backend) == PINNED[name]
