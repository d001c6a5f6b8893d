"""Saved and pickled models come back as they were."""

import copy
import datetime
import decimal
import errno
import os
import pickle
import pickletools
import subprocess
import sys
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score

import gputrees as gt
from gputrees.backends.cuda import probe
from gputrees.storage.state import VERSION
from tests.backends import cuda_backend
from tests.files.models import PREDICTORS, TRANSFORMERS, fitted, mixed_frame, numeric_data


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(model):
        model.save(tmp_path / "model")
        return gt.load(tmp_path / "model")

    return save_and_load


@pytest.fixture(params=["file", "pickle"])
def restored(request, reloaded):
    return reloaded if request.param == "file" else lambda m: pickle.loads(pickle.dumps(m))


def assert_same_model(copy, model, X):
    assert type(copy) is type(model)
    assert repr(copy) == repr(model)
    assert vars(copy).keys() == vars(model).keys()
    assert copy.fingerprint() == model.fingerprint()
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(model, method):
            np.testing.assert_equal(getattr(copy, method)(X), getattr(model, method)(X))
    for name in dir(model):
        is_fitted_attribute = name.endswith("_") and name[0] != "_" and hasattr(model, name)
        if is_fitted_attribute and name not in ("estimator_", "estimators_", "tree_"):
            np.testing.assert_equal(getattr(copy, name), getattr(model, name), name)
    if hasattr(model, "estimators_"):
        copy, model = copy[-1], model[-1]
    np.testing.assert_equal(node_arrays(copy), node_arrays(model))


def node_arrays(tree):
    return {name: array for name, array in vars(tree.tree_).items() if name[0] != "_"}


@pytest.mark.parametrize("estimator", PREDICTORS, ids=repr)
def test_every_estimator_comes_back_the_same(estimator, restored):
    X, labels, values, weights = mixed_frame()
    model = fitted(estimator, X, labels if is_classifier(estimator) else values, weights)
    assert_same_model(restored(model), model, X)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_explanations_and_quantiles_come_back_the_same(is_weighted, restored):
    X, _, y, weights = mixed_frame()
    forest = gt.RandomForestRegressor(5, max_depth=6, keep_targets=True)
    model = fitted(forest, X, y, weights if is_weighted else None)

    def explain(model):
        return [
            model.shap_values(X),
            model.predict_quantiles(X),
            model.outlier_scores(X, y),
            dict(model.oob_permutation_importance(X, y)),
            dict(model.error_curve(X, y)),
            gt.export_text(model[0]),
        ]

    np.testing.assert_equal(explain(restored(model)), explain(model))


@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
def test_transformers_come_back_the_same(estimator, restored):
    X = mixed_frame()[0]
    model = fitted(estimator, X, None).set_output(transform="pandas")
    loaded = restored(model)
    assert repr(loaded) == repr(model)
    pd.testing.assert_frame_equal(loaded.transform(X), model.transform(X), check_exact=True)


def test_a_loaded_model_predicts_alike_on_every_backend(backend, reloaded):
    X, labels, _, _ = mixed_frame()
    model = gt.RandomForestClassifier(4, random_state=0, backend="numpy").fit(X, labels)
    loaded = reloaded(model).set_params(backend=backend)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_several_outputs_and_out_of_bag_values(restored):
    X, y = numeric_data()
    Y = np.column_stack([y, X[:, 0].round()])
    for kind in (gt.RandomForestClassifier, gt.RandomForestRegressor):
        model = kind(25, max_depth=3, oob_score=True, random_state=0).fit(X, Y)
        assert_same_model(restored(model), model, X)


def test_a_loaded_forest_grows_on_as_the_saved_one_would(restored):
    X, y = numeric_data()
    model = restored(gt.RandomForestClassifier(3, random_state=0).fit(X, y))
    model.set_params(n_estimators=5, warm_start=True).fit(X, y)
    whole = gt.RandomForestClassifier(5, random_state=0).fit(X, y)
    assert model.fingerprint() == whole.fingerprint()


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["=1+1", "naïve\n", "007"]),
        np.array(["nan", "", "\ud800\x00"], object),
        np.array([True, False]),
        np.array([True, False], object),
        np.array([-7, 0, 40], np.int8),
        np.array([2**70, 1], object),
        np.array([1.0, 3.0], np.float32),
        np.array(["2024-02-29", "1900-01-01"], "datetime64[D]"),
        np.array([5, 7], "timedelta64[ns]"),
        np.array([datetime.date(2024, 2, 29), datetime.date(1, 1, 1)]),
        np.array([pd.Timestamp("2024-01-01", tz="UTC"), pd.Timestamp("2025-01-01", tz="UTC")]),
        np.array([datetime.timedelta(1, 2, 3), datetime.timedelta(-4)]),
        np.array([datetime.time(9), datetime.time(17, 30)]),
        np.array([decimal.Decimal("0.10"), decimal.Decimal("7")]),
        np.array([b"\xff", b"a"], object),
    ],
    ids=ascii,
)
def test_labels_keep_their_type(classes, reloaded):
    X = np.arange(len(classes))[:, None]
    predicted = reloaded(gt.DecisionTreeClassifier().fit(X, classes)).predict(X)
    assert predicted.dtype == classes.dtype
    assert predicted.tolist() == classes.tolist()


def test_parameters_keep_their_type(reloaded):
    X, y = numeric_data()
    parameters = {
        "class_weight": {np.int64(0): np.float32(0.5), 1: 2},
        "monotonic_cst": {0: 1, -1: -1},
        "categorical_features": (),
        "max_features": 1.0,
        "min_samples_leaf": np.int16(2),
        "bootstrap": np.True_,
    }
    loaded = reloaded(gt.RandomForestClassifier(2, **parameters).fit(X, y))
    assert repr({name: getattr(loaded, name) for name in parameters}) == repr(parameters)


def test_columns_marked_with_an_index_are_saved_as_a_list_and_other_frames_are_refused(reloaded):
    X, labels, _, _ = mixed_frame()
    model = gt.DecisionTreeClassifier(categorical_features=X.columns[-1:]).fit(X, labels)
    assert reloaded(model).categorical_features == ["is_new"]
    model.sample = X
    with pytest.raises(ValueError, match=r"'sample'.*DataFrame"):
        reloaded(model)


def test_names_that_look_like_the_formats_tags_stay_names(reloaded):
    X = pd.DataFrame({"$array": [0, 1, 2, 3], "../b": ["$tuple", "null", "1", "1"]})
    model = gt.DecisionTreeRegressor(monotonic_cst={"$array": 1}).fit(X, [0, 1, 2, 4])
    assert_same_model(reloaded(model), model, X)


def test_a_random_state_goes_on_from_where_it_was(reloaded):
    X, y = numeric_data()
    model = gt.ExtraTreesClassifier(2, random_state=np.random.RandomState(3)).fit(X, y)
    assert clone(reloaded(model)).fit(X, y).fingerprint() == clone(model).fit(X, y).fingerprint()


def test_a_very_deep_tree(restored):
    X, y = np.arange(200.0)[:, None], np.arange(200) % 2
    model = restored(gt.DecisionTreeClassifier().fit(X, y))
    assert model.get_depth() > 100
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("estimator", PREDICTORS, ids=repr)
def test_trees_without_splits(estimator, reloaded):
    for X, y in [([[1.0, 2.0]], [3]), (np.ones((6, 2)), [0, 1, 1] * 2), (np.eye(4), [5] * 4)]:
        model = fitted(estimator, X, y)
        assert_same_model(reloaded(model), model, X)


@pytest.mark.parametrize("max_depth", [None, 5])
def test_a_two_class_forest_takes_at_most_twelve_bytes_a_node(max_depth, tmp_path):
    X, y = numeric_data(2000)
    model = gt.RandomForestClassifier(max_depth=max_depth, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    n_nodes = sum(tree.tree_.node_count for tree in model)
    assert (tmp_path / "model").stat().st_size <= 12 * n_nodes


@pytest.fixture
def tree():
    return gt.DecisionTreeClassifier(max_depth=3, random_state=0).fit(*numeric_data())


def test_the_file_is_json_and_arrays_that_numpy_opens(tree, tmp_path):
    tree.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert {name.rpartition(".")[2] for name in archive.namelist()} == {"json", "npy"}
    with np.load(tmp_path / "model", allow_pickle=False) as members:
        (cuts,) = (members[name] for name in members if name.endswith("cuts"))
    assert cuts.view(np.float64)[0] == tree.tree_.threshold[0]


@pytest.mark.parametrize("name", ["model", "model.npz", "a.b.c", "m" * 255])
def test_save_writes_exactly_the_path_given(name, tree, tmp_path):
    tree.save(str(tmp_path / name))
    first = (tmp_path / name).read_bytes()
    tree.save(tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    assert (tmp_path / name).read_bytes() == first


def test_save_keeps_a_link_and_the_files_permissions(tree, tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    tree.save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert gt.load(target).fingerprint() == tree.fingerprint()


def test_missing_files_and_folders_are_named(tree, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/model"):
        tree.save(tmp_path / "absent" / "model")
    with pytest.raises(FileNotFoundError, match="absent"):
        gt.load(tmp_path / "absent")


def test_a_full_disk_leaves_the_earlier_file(tree, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "model").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space left"):
        tree.save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    assert (tmp_path / "model").read_bytes() == b"earlier"


def test_a_kill_in_mid_write_leaves_the_earlier_file(tree, tmp_path):
    tree.save(tmp_path / "model")
    earlier = (tmp_path / "model").read_bytes()
    script = """
import os, sys, zipfile, gputrees
model = gputrees.load(sys.argv[1]).set_params(max_depth=4)
zipfile.ZipFile.close = lambda archive: os._exit(9)
model.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model"]).returncode == 9
    assert (tmp_path / "model").read_bytes() == earlier


class Annotated(gt.RandomForestClassifier):
    pass


class Cached(gt.RandomForestClassifier):
    def __getstate__(self):
        return vars(self) | {"cache": None}


@pytest.mark.parametrize(
    ("model", "culprit"),
    [
        (gt.BaggingRegressor(Ridge(), 2), "'estimator'.*Ridge"),
        (gt.RandomForestClassifier(25, oob_score=balanced_accuracy_score), "'oob_score'"),
        (Annotated(2), "Annotated"),
        (Cached(2), "Cached"),
    ],
    ids=["foreign", "callable", "subclass", "own state"],
)
def test_what_a_file_cannot_hold_still_pickles(model, culprit, tmp_path):
    X, y = numeric_data()
    model = fitted(model, X, y)
    with pytest.raises(ValueError, match=f"{culprit}.*Use pickle"):
        model.save(tmp_path / "model")
    assert not os.listdir(tmp_path)
    model.note = {"owner": model}
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.note["owner"] is unpickled
    np.testing.assert_array_equal(unpickled.predict(X), model.predict(X))


def test_a_refit_keeps_nothing_of_other_members(reloaded):
    X, y = numeric_data()
    model = gt.BaggingRegressor(Ridge(), 2).fit(X, y).set_params(estimator=None).fit(X, y)
    assert_same_model(reloaded(model), model, X)


def test_an_unfitted_estimator_pickles_and_is_not_saved(tmp_path):
    model = gt.AdaBoostClassifier(gt.DecisionTreeClassifier(max_depth=2))
    assert repr(pickle.loads(pickle.dumps(model))) == repr(copy.copy(model)) == repr(model)
    with pytest.raises(NotFittedError):
        model.save(tmp_path / "model")


def test_a_pickle_is_versioned_and_names_no_internal_class():
    model = gt.RandomForestClassifier(2).fit(*numeric_data())
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(model))]
    modules = {word for word in words if isinstance(word, str) and word.startswith("gputrees.")}
    assert modules == {"gputrees.estimators.forest", "gputrees.estimators.tree"}
    with pytest.raises(ValueError, match=f"version {VERSION + 1}, which is newer"):
        gt.RandomForestClassifier().__setstate__(model.__getstate__() | {"_version": VERSION + 1})


@pytest.mark.parametrize(
    "estimator",
    [gt.DecisionTreeClassifier(), gt.BaggingClassifier(n_estimators=2), *TRANSFORMERS],
    ids=repr,
)
def test_a_model_that_names_cuda_opens_where_cupy_is_absent(estimator, tmp_path, monkeypatch):
    X, y = numeric_data(40)
    method = "predict_proba" if is_classifier(estimator) else "transform"
    with cuda_backend():
        model = fitted(clone(estimator).set_params(backend="cuda"), X, y)
        X[::3, 0] = np.nan
        expected = getattr(model, method)(X)
        model.save(tmp_path / "model")
        pickled = pickle.dumps(model)

    absent = gt.BackendUnavailableError("CuPy is not installed.")
    monkeypatch.setattr(probe, "current_device", mock.Mock(side_effect=absent))
    for read in (lambda: gt.load(tmp_path / "model"), lambda: pickle.loads(pickled)):
        with pytest.warns(RuntimeWarning, match="backend='cuda'.*'auto'") as caught:
            loaded = read()
        assert (len(caught), loaded.backend) == (1, "auto")
        np.testing.assert_array_equal(getattr(loaded, method)(X), expected)
