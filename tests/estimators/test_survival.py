"""`HistGradientBoostingSurvival`, as a user meets it."""

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import cross_val_score

import gputrees as gt
from gputrees.arrays import on_device, to_host
from gputrees.backends import select_backend
from tests.files.models import mixed_frame
from tests.support import fit_everywhere, seeded

SURVIVAL = gt.HistGradientBoostingSurvival(
    max_iter=4, min_samples_leaf=5, max_leaf_nodes=8, early_stopping=False, backend="numpy"
)
each_loss = pytest.mark.parametrize("loss", ["cox", "aft"])


def patients(n_rows=400, seed=0):
    """Whole days, so that some are tied and some are zero. Column 0 raises the hazard."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2))
    death, end = rng.exponential(20 * np.exp(-X[:, 0])), rng.uniform(0, 40, n_rows)
    return X, np.minimum(death, end).round(), death <= end


def structured(times, event):
    return np.rec.fromarrays([event, times], names=["died", "days"])


@each_loss
def test_survival_curves_are_the_true_ones(loss):
    rng = np.random.default_rng(0)
    X, times = rng.integers(3, size=(6000, 1)), np.array([0, 0.1, 0.3, 1, 2])
    noise = stats.expon() if loss == "cox" else stats.lognorm(0.5)
    death, end = noise.rvs(len(X), rng) * np.exp(-X[:, 0]), rng.uniform(0, 2.5, len(X))
    model = seeded(SURVIVAL, loss=loss, max_iter=30, learning_rate=0.3)
    model.fit(X, np.minimum(death, end), event=death <= end)
    groups = np.arange(3)[:, None]
    expected = noise.sf(times * np.exp(groups))
    np.testing.assert_allclose(model.predict_survival(groups, times), expected, atol=0.03)
    np.testing.assert_allclose(np.diff(model.predict(groups)), 1.0, atol=0.1)


@pytest.mark.parametrize(("first", "second"), [("cox", "aft"), ("aft", "cox")])
def test_a_warm_start_keeps_its_loss(first, second):
    X, times, event = patients()
    model = seeded(SURVIVAL, loss=first, warm_start=True).fit(X, times, event=event)
    with pytest.raises(ValueError, match="loss must stay"):
        model.set_params(loss=second, max_iter=6).fit(X, times, event=event)
    assert model.set_params(loss=first).fit(X, times, event=event).n_iter_ == 6


def test_with_no_split_cox_gives_the_nelson_aalen_curve():
    _, times, event = patients()
    model = seeded(SURVIVAL).fit(np.ones((len(times), 1)), times, event=event)
    days = np.arange(50)
    at_risk = np.maximum((times >= days[:, None]).sum(axis=1), 1)
    hazard = np.cumsum(((times == days[:, None]) & event).sum(axis=1) / at_risk)
    np.testing.assert_allclose(model.predict_survival([[1]], days + 0.5)[0], np.exp(-hazard))


@pytest.mark.parametrize("event_share", [0.02, 0.5, 1.0])
def test_with_no_split_aft_gives_the_likeliest_log_normal(event_share):
    rng = np.random.default_rng(0)
    death = rng.lognormal(3, 2, 20_000)
    end = np.quantile(death, event_share)
    times, event = np.minimum(death, end), death <= end
    model = seeded(SURVIVAL, loss="aft", max_iter=1).fit(
        np.ones((len(times), 1)), times, event=event
    )
    expected = stats.norm.fit(stats.CensoredData.right_censored(np.log(times), ~event))
    found = model.location_ - model.predict([[1]])[0], model.scale_
    np.testing.assert_allclose(found, expected, rtol=0.01)


@each_loss
@pytest.mark.parametrize("early_stopping", [True, "auto"])
def test_backends_agree_on_a_raw_table(backends, loss, early_stopping):
    X, _, values, weights = mixed_frame()
    times, event = np.exp(values).round(), np.arange(len(X)) % 3 > 0
    model = seeded(SURVIVAL, loss=loss, max_iter=2, early_stopping=early_stopping)
    given = {"event": event, "sample_weight": weights, "metrics": ["concordance"]}
    first, *others = fit_everywhere(model, backends, X, times, **given)
    assert first.do_early_stopping_
    for other in others:
        np.testing.assert_equal(other.history_, first.history_)
        np.testing.assert_equal(*(each.predict_survival(X, [5, 50]) for each in (other, first)))


@each_loss
def test_device_arrays_go_in_and_come_out(backends, loss):
    (X, times, event), place = patients(100), select_backend("cuda").asarray
    expected = seeded(SURVIVAL, loss=loss, max_iter=2).fit(X, times, event=event, offset=X[:, 1])
    model, offset = seeded(expected, backend="cuda"), place(X[:, 1])
    model.fit(place(X), place(times), event=place(event), offset=offset)
    curves = model.predict_survival(place(X), [0, 9], offset=offset)
    assert on_device(curves)
    np.testing.assert_equal(to_host(curves), expected.predict_survival(X, [0, 9], offset=X[:, 1]))


@each_loss
def test_a_structured_y_is_the_same_and_suits_cross_validation(loss):
    X, times, event = patients()
    model, y = seeded(SURVIVAL, loss=loss), structured(times, event)
    expected = seeded(model).fit(X, times, event=event.astype(int))
    assert model.fit(X, y).fingerprint() == expected.fingerprint()
    assert model.score(X, y) == expected.score(X, times, event=event)
    assert cross_val_score(model, X, y, cv=2).min() > 0.65


def test_coxs_weights_count_as_repeats():
    X, times, event = patients()
    X, counts = X.round(), np.arange(len(X)) % 3
    model, rows = seeded(SURVIVAL, min_samples_leaf=1), np.arange(len(X)).repeat(counts)
    expected = seeded(model).fit(X[rows], times[rows], event=event[rows])
    model.fit(X, times, counts, event=event)
    curves = [each.predict_survival(X[rows], [1, 10]) for each in (model, expected)]
    np.testing.assert_allclose(*curves, atol=1e-5)


@each_loss
def test_a_constant_offset_changes_no_curve(loss):
    X, times, event = patients()
    model = seeded(SURVIVAL, loss=loss)
    expected = model.fit(X, times, event=event).predict_survival(X, [1, 10])
    model.fit(X, times, event=event, offset=800)
    np.testing.assert_allclose(model.predict_survival(X, [1, 10], offset=800), expected, atol=1e-3)
    with pytest.raises(ValueError, match="offset"):
        model.predict_survival(X, [1, 10])


@each_loss
def test_rare_events_are_held_out_in_their_share(loss):
    (X, times, _), seen = patients(), set()

    def scorer(model, X, y, event):
        seen.add((len(y), event.sum()))
        return model.score(X, y, event=event)

    model = seeded(SURVIVAL, loss=loss, early_stopping=True, scoring=scorer)
    model.fit(X, times, event=np.arange(400) < 10)
    assert seen == {(360, 9), (40, 1)}


@each_loss
def test_watched_sets_have_the_concordance_of_each_round(loss):
    (X, *given), (X_new, times, event) = patients(), patients(seed=1)
    sets = [(X_new, structured(times, event)), (X_new, times, {"event": event})]
    model = seeded(SURVIVAL, loss=loss)
    model.fit(X, structured(*given), eval_set=sets, metrics=["concordance", "loss"])
    expected = list(model.staged_score(X_new, times, event=event))
    for name in ("eval_0", "eval_1"):
        np.testing.assert_allclose(model.history_[name]["concordance"], expected)
    history = model.history_["train"]
    assert (np.diff(-history["loss"] if loss == "aft" else history["partial_likelihood"]) > 0).all()


@each_loss
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"event": None}, "event was not provided"),
        ({"event": [1, 2] * 30}, "but it holds 2"),
        ({"event": ["dead", "dead"] * 30}, "but it holds 'dead'"),
        ({"event": [1, np.nan] * 30}, "but it holds nan"),
        ({"event": [1, 0]}, "X has 60 rows, but event has 2"),
        ({"event": np.zeros(60)}, "every row is censored"),
        ({"y": [-1, 1] * 30}, "cannot be negative"),
        ({"y": [np.inf, 1] * 30}, "infinity"),
        ({"y": np.arange(60).astype("m8[D]")}, "Divide durations"),
        ({"y": structured(np.ones(60), np.ones(60)), "event": None}, "boolean events"),
        ({"X_val": np.ones((2, 2)), "y_val": [1, 2]}, "event_val was not provided"),
        ({"metrics": ["ndcg"]}, "only for HistGradientBoostingRanker"),
    ],
)
def test_bad_arguments_are_explained(loss, change, message):
    X, times, event = patients(60)
    model = seeded(SURVIVAL, loss=loss, early_stopping="auto")
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": times, "event": event} | change)


@pytest.mark.parametrize("times", [[-1], [np.nan], [[1, 2]], ["1"], np.ones(2, "m8[D]")])
def test_bad_times_are_explained(times):
    X, *given = patients(60)
    with pytest.raises(ValueError, match="times must"):
        seeded(SURVIVAL).fit(X, structured(*given)).predict_survival(X, times)
