"""Rows as JSON gives them."""

import json

import numpy as np
import pandas as pd
import pytest

import gputrees as gt

pytestmark = pytest.mark.filterwarnings("error")

ROWS = 60


@pytest.fixture(scope="module")
def fitted():
    generator = np.random.default_rng(0)
    seconds = pd.to_timedelta(generator.integers(-(10**8), 10**8, ROWS), "s")
    X = pd.DataFrame(
        {
            "size": generator.normal(size=ROWS).round(3),
            "flag": pd.array(generator.random(ROWS) < 0.5),
            "city": generator.choice(["Oslo", "Lima", "7"], ROWS),
            "day": (pd.Timestamp("2024-01-01") + seconds).floor("D"),
            "sent": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + seconds[::-1],
            "wait": seconds / 1000,
        }
    ).mask(generator.random((ROWS, 6)) < 0.1)
    X["wait"] = X["wait"].dt.floor("ms")
    forest = gt.RandomForestRegressor(5, random_state=0, backend="numpy")
    return X, forest.fit(X, generator.normal(size=ROWS))


def as_json(X, orient="records"):
    return json.loads(X.to_json(orient=orient, date_format="iso"))


def test_each_form_is_predicted_as_the_frame_is(fitted):
    X, model = fitted
    rows, expected = as_json(X), model.predict(X)
    columns = {name: [row[name] for row in rows] for name in X}
    arrays = {name: X[name] for name in X}
    for form in (rows, columns, arrays, as_json(X, "columns"), X.to_dict("records")):
        np.testing.assert_array_equal(model.predict(form), expected)
    alone = [model.predict({"extra": [1, 2], **row})[0] for row in rows]
    np.testing.assert_array_equal(alone, expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"day": "09/03/2024"}, "'day'.*'09/03/2024' is not one in ISO 8601"),
        ({"wait": "P1M"}, "'wait'.*ISO 8601"),
        ({"day": 1_700_000_000}, "'day' held date values"),
        ({"sent": "2024-03-09T10:00"}, "'sent' had a time zone"),
        ({"size": "1.5"}, "'size' held number values"),
        ({"size": 10**400}, "'size'.*too large"),
        ({"size": [1, 2]}, "'flag' and 'size' do not have the same rows"),
    ],
)
def test_a_bad_value_is_named(fitted, change, cause):
    X, model = fitted
    with pytest.raises(ValueError, match=cause):
        model.predict(as_json(X)[0] | change)


def test_a_missing_key_is_named(fitted):
    X, model = fitted
    rows = as_json(X)
    del rows[3]["city"]
    with pytest.raises(ValueError, match=r"Row 3 of X lacks the keys \['city'\]"):
        model.predict(rows)
    with pytest.raises(ValueError, match=r"^X lacks the keys \['city'\]"):
        model.predict(rows[3])
    with pytest.raises(ValueError, match="X is empty"):
        model.predict({name: [] for name in X})


def test_a_fit_takes_records(fitted):
    X, y = fitted[0][["size", "flag", "city"]], np.arange(ROWS)
    tree = gt.DecisionTreeRegressor(random_state=0, backend="numpy")
    assert tree.fit(X, y).fingerprint() == tree.fit(as_json(X), y).fingerprint()
    assert tree.feature_names_in_.tolist() == list(X)


def test_an_imputer_answers_in_records(fitted):
    X = fitted[0]
    imputer = gt.ForestImputer(3, max_iter=1, random_state=0, backend="numpy").fit(X)
    rows = json.loads(json.dumps(imputer.transform(as_json(X))))
    np.testing.assert_array_equal(fitted[1].predict(rows), fitted[1].predict(imputer.transform(X)))
    assert [imputer.transform(row) for row in as_json(X)[:10]] == rows[:10]
