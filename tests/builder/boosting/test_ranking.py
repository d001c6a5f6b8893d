"""LambdaMART's derivatives and NDCG, against their definitions."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from gputrees.arrays import to_host
from gputrees.backends import lambdas, select_backend
from gputrees.builder.boosting.ranking import LambdaRank, ndcg
from gputrees.data.examples import Examples
from gputrees.data.queries import Queries

SIZES = (1, 2, 15, 16, 17, 33, 100, 5)


def shuffled_queries(sizes=SIZES):
    """Grades, query ids and scores with ties. The last query has no relevant row."""
    rng = np.random.default_rng(0)
    qid = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    grades = rng.integers(5, size=len(qid)) * (qid < len(sizes) - 1)
    return grades.astype(float), qid, rng.normal(size=len(qid)).round(1)


def derivatives_on(name, grades, qid, raw, n_jobs=None):
    backend, objective = select_backend(name, n_jobs), LambdaRank(10)
    examples = Examples(grades, None, np.zeros(len(qid), np.uint8), extras={"qid": qid})
    prepared = objective.prepare(examples.placed(backend.asarray))
    return np.stack([*map(to_host, objective.derive(backend, prepared, backend.asarray(raw)))])


def derivatives_by_hand(grades, raw):
    ranks = np.argsort(np.argsort(-raw, kind="stable"))
    gains, discounts = 2**grades - 1, np.where(ranks < 32, 1 / np.log2(ranks + 2), 0)
    best = np.sort(gains)[::-1] @ np.sort(discounts)[::-1]
    found, pull = np.zeros((2, len(raw))), 0
    for worse, better in combinations(np.argsort(grades), 2):
        change = (gains[better] - gains[worse]) * abs(discounts[better] - discounts[worse])
        weight = change / (best or 1) / (abs(raw[better] - raw[worse]) + 0.01)
        upset = 1 / (1 + np.exp(raw[better] - raw[worse]))
        found[0, [better, worse]] += -weight * upset, weight * upset
        found[1, [better, worse]] += weight * upset * (1 - upset)
        pull += 2 * weight * upset
    return found * np.log2(1 + pull) / (pull or 1)


def test_derivatives_are_those_of_every_pair():
    grades, qid, raw = shuffled_queries()
    found = derivatives_on("numpy", grades, qid, raw)
    for rows in qid == np.unique(qid)[:, None]:
        expected = derivatives_by_hand(grades[rows], raw[rows])
        np.testing.assert_allclose(found[:, rows], expected, atol=1e-8)


@pytest.mark.parametrize("spread", [0.0, 1.0, 1e4])
def test_derivatives_have_the_same_bits_everywhere(backends, spread):
    grades, qid, raw = shuffled_queries((*SIZES, 9000, 40, 3))
    expected = derivatives_on("numpy", grades, qid, raw * spread)
    assert np.isfinite(expected).all()
    for name in backends[1:]:
        found = derivatives_on(name, grades, qid, raw * spread, n_jobs=2)
        np.testing.assert_array_equal(found, expected)


def test_a_large_query_costs_its_rows_times_the_top_ranks(monkeypatch):
    counts, pair_terms = [], lambdas.pair_terms

    def counted(*arguments):
        counts.append(arguments[0].size)
        return pair_terms(*arguments)

    monkeypatch.setattr(lambdas, "pair_terms", counted)
    derivatives_on("numpy", *shuffled_queries((10_000, 1)))
    assert sum(counts) == 32 * 10_001


@pytest.mark.parametrize("k", [1, 10, 1000])
def test_ndcg_is_scikit_learns_of_exponential_gains(k):
    grades, qid, raw = shuffled_queries(SIZES[1:])
    weights = np.arange(1.0, qid.max() + 2)
    examples = Examples(grades, weights[qid], np.zeros(len(qid), np.uint8), extras={"qid": qid})
    each = [
        ndcg_score([2 ** grades[rows] - 1], [raw[rows]], k=k) if grades[rows].any() else 1.0
        for rows in qid == np.unique(qid)[:, None]
    ]
    assert ndcg(Queries.of(examples, k), raw) == pytest.approx(np.average(each, weights=weights))
