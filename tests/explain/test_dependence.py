"""Partial dependence and shap's Explanation, on the frame that a model was trained on."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import shap
from matplotlib import pyplot
from matplotlib.text import Text
from sklearn import inspection

import gputrees as gt
from tests.files.models import mixed_frame
from tests.support import noisy

matplotlib.use("agg")
FRAME, LABELS, VALUES, WEIGHTS = mixed_frame(120)
ANSWERS = np.where(np.median(VALUES) < VALUES, "yes", "no")


@pytest.fixture(scope="module")
def forest():
    return gt.RandomForestRegressor(4, max_depth=5, random_state=0, backend="numpy").fit(
        FRAME, VALUES
    )


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("features", [[0], [4, 1]])
def test_numbers_give_what_scikit_learn_gives(classes, features):
    X, y = noisy(120, classes=classes)
    kind = gt.RandomForestClassifier if classes else gt.RandomForestRegressor
    model = kind(3, max_depth=4, random_state=0, backend="numpy").fit(X, y)
    settings = {"kind": "both", "grid_resolution": 4}
    ours = gt.partial_dependence(model, X, features, **settings)
    theirs = inspection.partial_dependence(model, X, features, **settings)
    for name in ("grid_values", "average", "individual"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-12)


@pytest.mark.parametrize("feature", FRAME.columns)
def test_each_kind_of_column_is_set_in_its_own_terms(forest, feature):
    found = gt.partial_dependence(forest, FRAME, feature, grid_resolution=4, sample_weight=WEIGHTS)
    (grid,) = found.grid_values
    assert (grid[-1] is None or grid[-1] != grid[-1]) == FRAME[feature].isna().any()
    for value, mean in zip(grid, found.average[0], strict=True):
        predicted = forest.predict(FRAME.assign(**{feature: value}))
        assert mean == pytest.approx(np.average(predicted, weights=WEIGHTS))


def test_every_backend_gives_the_same_bits(backends):
    model = gt.ExtraTreesClassifier(2, max_depth=3, random_state=0, backend="numpy").fit(
        FRAME, LABELS
    )
    first, *others = (
        gt.partial_dependence(model.set_params(backend=name), FRAME, "size", kind="both")
        for name in backends
    )
    for other in others:
        np.testing.assert_array_equal(other.average, first.average)
        np.testing.assert_array_equal(other.individual, first.individual)


@pytest.mark.parametrize(
    "features", ["number", "town", "day", ("day", "floor"), ("number", "size")]
)
def test_it_is_drawn(forest, features):
    kind = "both" if isinstance(features, str) else "average"
    ax = gt.plot_partial_dependence(forest, FRAME, features, kind=kind, grid_resolution=5)
    ax.figure.canvas.draw()
    texts = [*ax.get_xticklabels(), *(ax.get_legend().get_texts() if ax.get_legend() else [])]
    assert "missing" in [text.get_text() for text in texts]


@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_either_of_two_classes_is_drawn(method):
    model = gt.HistGradientBoostingClassifier(max_iter=3, backend="numpy")
    model.fit(FRAME, ANSWERS)
    for target, index in (("no", 0), ("yes", 1), (None, 1)):
        ax = gt.plot_partial_dependence(
            model, FRAME, "number", target=target, grid_resolution=3, response_method=method
        )
        assert ax.get_ylabel() == f"class {model.classes_[index]}"
        for value, drawn in ax.lines[0].get_xydata():
            mean = getattr(model, method)(FRAME.assign(number=value)).mean(axis=0)
            assert drawn == pytest.approx((mean if mean.ndim else [-mean, mean])[index])


def test_a_classifier_of_several_outputs_is_drawn_by_output_and_class():
    targets = np.column_stack([LABELS, ANSWERS])
    model = gt.DecisionTreeClassifier(max_depth=3, backend="numpy").fit(FRAME, targets)
    ax = gt.plot_partial_dependence(model, FRAME, "number", target=(1, "yes"), grid_resolution=3)
    assert ax.get_ylabel() == "class yes of output 1"
    for value, drawn in ax.lines[0].get_xydata():
        expected = model.predict_proba(FRAME.assign(number=value))[1][:, 1].mean()
        assert drawn == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"target must be one of \[\(0, 'high'\)"):
        gt.plot_partial_dependence(model, FRAME, "number", target=1, grid_resolution=3)


def test_an_explanation_puts_dates_on_an_axis_of_years(forest):
    days = FRAME["day"].dt
    years = (days.year + days.day_of_year / 365).to_numpy(float)
    np.testing.assert_allclose(forest.explain(FRAME)[:, "day"].data, years, atol=0.01)


def test_mistakes_are_named(forest):
    with pytest.raises(ValueError, match="'height', which is not a column"):
        gt.partial_dependence(forest, FRAME, "height")
    with pytest.raises(ValueError, match="one column or two different"):
        gt.partial_dependence(forest, FRAME, ["day", "day"])
    model = gt.DecisionTreeClassifier(max_depth=2, backend="numpy").fit(FRAME, LABELS)
    with pytest.raises(ValueError, match=r"target must be one of \['high', 'low', 'middle'\]"):
        gt.plot_partial_dependence(model, FRAME, "size")
    assert (
        gt.plot_partial_dependence(model, FRAME, "size", target="low").get_ylabel() == "class low"
    )


def test_an_explanation_matches_columns_by_name(forest):
    explained = forest.explain(FRAME[FRAME.columns[::-1]])
    assert explained.feature_names == list(FRAME.columns)
    np.testing.assert_array_equal(explained.values, forest.shap_values(FRAME))
    np.testing.assert_allclose(
        explained.values.sum(1) + explained.base_values, forest.predict(FRAME)
    )
    assert explained.display_data[:, 1].tolist() == FRAME["town"].fillna("missing").tolist()


@pytest.mark.parametrize("of_classes", [False, True])
def test_shaps_plots_draw_an_explanation(forest, of_classes):
    if of_classes:
        model = gt.DecisionTreeClassifier(max_depth=4, backend="numpy").fit(FRAME, LABELS)
    explained = model.explain(FRAME[:30])[:, :, "low"] if of_classes else forest.explain(FRAME[:30])
    shap.plots.beeswarm(explained, show=False)
    shap.plots.bar(explained, show=False)
    shap.plots.bar(explained[0], show=False)
    for name in ("number", "day", "serial", "size"):
        ax = shap.plots.scatter(explained[:, name], color=explained, show=False)
    assert "medium" in [label.get_text() for label in ax.get_xticklabels()]
    pyplot.close("all")
    shap.plots.waterfall(explained[0], show=False)
    labels = " ".join(label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels())
    assert FRAME["town"][0] in labels
    assert str(FRAME["day"][0].date()) in labels


def test_an_arrays_column_can_be_named_as_the_result_names_it():
    X, y = noisy(100, classes=0)
    model = gt.DecisionTreeRegressor(max_depth=3).fit(X, y)
    by_index = gt.partial_dependence(model, X, 1)
    by_name = gt.partial_dependence(model, X, by_index.feature_names[0])
    np.testing.assert_equal(by_name.average, by_index.average)


@pytest.mark.parametrize(
    ("name", "level"), [("plan", r"$\frac{$"), (r"$\sqrt{$", "basic"), ("{ in $", "$^")]
)
def test_dollar_signs_are_drawn_as_text(name, level):
    X = pd.DataFrame({name: [level, "other"] * 20, "size": np.arange(40.0) % 7})
    y = np.where(X[name] == level, r"$\frac{$", "no")
    model = gt.RandomForestClassifier(3, max_features=2, backend="numpy").fit(X, y)
    explained = model.explain(X)[:, :, 0]
    for draw, wanted in (
        (lambda: shap.plots.waterfall(explained[0], show=False), f"{level} = {name}"),
        (lambda: shap.plots.bar(explained[0], show=False), f"{level} = {name}"),
        (lambda: shap.plots.scatter(explained[:, 0], show=False), level),
        (lambda: shap.plots.beeswarm(explained, show=False), name),
        (lambda: gt.plot_partial_dependence(model, X, name), level),
        (lambda: gt.plot_partial_dependence(model, X, (name, "size")), level),
        (lambda: gt.plot_importances(model), name),
        (lambda: gt.plot_tree(model[0]), name),
    ):
        draw()
        figure = pyplot.gcf()
        figure.canvas.draw()
        texts = [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]
        pyplot.close("all")
        assert any(wanted in text for text in texts)
