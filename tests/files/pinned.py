"""Small fits whose fingerprints are stored, so that a change to every backend at once is seen.

A change to what a fresh fit learns needs its reason in the commit. After one, store the new
fingerprints with `python -m tests.files.pinned`.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier

import gputrees as gt
from tests.files.models import mixed_frame, queries_or_events

FINGERPRINTS = Path(__file__).with_name("fingerprints.json")
N_ROWS = 160
N_COPIES = 60  # of those rows, in a long table

_tree, _regression_tree = gt.DecisionTreeClassifier, gt.DecisionTreeRegressor
_booster, _regression_booster, _ranker, _survival = (
    partial(kind, max_iter=3, max_leaf_nodes=8, min_samples_leaf=5)
    for kind in (
        gt.HistGradientBoostingClassifier,
        gt.HistGradientBoostingRegressor,
        gt.HistGradientBoostingRanker,
        gt.HistGradientBoostingSurvival,
    )
)

#: Under each name: an estimator, and the kinds of table, target and weights that it is fitted to.
FITS = {
    "tree": (_tree(), "float64 binary none"),
    "tree, entropy": (_tree(criterion="entropy"), "float32 text real"),
    "tree, random cuts": (_tree(splitter="random", max_features=2), "frame text counts"),
    "tree, pruned": (_tree(chi2_alpha=0.1, ccp_alpha=0.004), "gaps text none"),
    "tree, best first": (_tree(max_leaf_nodes=9, class_weight="balanced"), "frame text none"),
    "tree, two outputs": (_tree(min_samples_leaf=3), "integers two none"),
    "regression tree": (_regression_tree(), "float64 values none"),
    "regression tree, poisson": (_regression_tree(criterion="poisson"), "frame amounts real"),
    "regression tree, best first": (_regression_tree(max_leaf_nodes=40), "gaps values real"),
    "regression tree, monotonic": (
        _regression_tree(monotonic_cst=[1, 0, 0, -1, 0]),
        "float32 values counts",
    ),
    "forest": (gt.RandomForestClassifier(3), "float32 binary none"),
    "forest, log loss": (gt.RandomForestClassifier(3, criterion="log_loss"), "frame text real"),
    "forest, balanced samples": (
        gt.RandomForestClassifier(3, class_weight="balanced_subsample", max_samples=0.6),
        "sparse text none",
    ),
    "forest, few bins": (gt.RandomForestClassifier(3, max_bins=8), "gaps binary counts"),
    "forest, many levels": (gt.RandomForestClassifier(3), "streets text none"),
    "forest, levels by class": (gt.RandomForestClassifier(3), "zones text real"),
    "regression forest, levels by mean": (gt.RandomForestRegressor(3), "zones two counts"),
    "forest, best first": (gt.RandomForestClassifier(3, max_leaf_nodes=12), "float64 text none"),
    "regression forest": (gt.RandomForestRegressor(3), "frame values none"),
    "regression forest, two outputs": (
        gt.RandomForestRegressor(3, min_weight_fraction_leaf=0.02),
        "gaps two real",
    ),
    "regression forest, poisson": (
        gt.RandomForestRegressor(3, criterion="poisson", min_impurity_decrease=0.002),
        "integers amounts none",
    ),
    "regression forest, best first": (
        gt.RandomForestRegressor(3, max_leaf_nodes=20, max_features=0.5),
        "frame values counts",
    ),
    "extra trees": (gt.ExtraTreesClassifier(3), "frame text real"),
    "extra regression trees": (gt.ExtraTreesRegressor(3, bootstrap=True), "gaps values none"),
    "bagging": (
        gt.BaggingClassifier(n_estimators=3, max_features=0.7, bootstrap_features=True),
        "frame text counts",
    ),
    "pasting": (
        gt.BaggingRegressor(n_estimators=3, max_samples=0.5, bootstrap=False),
        "float64 values none",
    ),
    "adaboost, stumps": (gt.AdaBoostClassifier(n_estimators=6), "float32 binary none"),
    "adaboost, weighted stumps": (gt.AdaBoostClassifier(n_estimators=6), "frame text real"),
    "adaboost, trees": (
        gt.AdaBoostClassifier(_tree(max_depth=3), n_estimators=4, learning_rate=0.5),
        "gaps text counts",
    ),
    "adaboost.r2": (gt.AdaBoostRegressor(n_estimators=4), "frame values real"),
    "adaboost.r2, exponential": (
        gt.AdaBoostRegressor(n_estimators=4, loss="exponential"),
        "float64 values none",
    ),
    "hard examples": (gt.HardExampleBoostingClassifier(n_estimators=3), "frame text none"),
    "hard examples, regression": (
        gt.HardExampleBoostingRegressor(n_estimators=3),
        "gaps values none",
    ),
    "booster": (_booster(), "float32 binary none"),
    "booster, sampled": (
        _booster(subsample=0.7, max_features=0.5, early_stopping=True, class_weight="balanced"),
        "streets text real",
    ),
    "booster, narrow derivatives": (_booster(), "long text none"),
    "booster, many levels": (_regression_booster(min_samples_leaf=2), "zones values none"),
    "booster, light rows": (_regression_booster(), "frame values light"),
    "booster, constrained": (
        _regression_booster(monotonic_cst=[1, 0, 0, -1, 0], interaction_cst="pairwise"),
        "gaps values counts",
    ),
    "booster, quantile": (_regression_booster("quantile", quantile=0.8), "frame values real"),
    "booster, huber": (_regression_booster("huber"), "gaps two real"),
    "booster, tweedie": (_regression_booster("tweedie"), "frame amounts counts"),
    "booster, shared": (_booster(shared_trees=True), "frame text real"),
    "booster, ranking": (_ranker(), "frame amounts real"),
    "booster, cox": (_survival(), "gaps amounts real"),
    "booster, aft": (_survival("aft"), "frame amounts counts"),
    "booster, poisson": (
        _regression_booster("poisson", max_depth=3, l2_regularization=1.0),
        "sparse amounts none",
    ),
    "automatic": (gt.AutoTreesRegressor("fast", cv=2), "streets values real"),
    "embedding": (gt.ForestEmbedding(n_estimators=3), "frame text none"),
    "imputer": (gt.ForestImputer(2, max_iter=2, skip_complete=True), "gaps values none"),
}


def fingerprint_of(name, backend):
    """The fingerprint of one fit. A transformer has one for each of its forests."""
    estimator, kinds = FITS[name]
    X, y, weights = _data(*kinds.split(), is_classifier(estimator))
    arguments = {} if weights is None else {"sample_weight": weights}
    arguments |= queries_or_events(estimator, N_ROWS)
    model = clone(estimator).set_params(random_state=0, backend=backend).fit(X, y, **arguments)
    if isinstance(model, gt.ForestImputer):
        return " ".join(forest.fingerprint() for forest in model.estimators_.values())
    return getattr(model, "forest_", model).fingerprint()


def _data(table, target, weighting, of_classes):
    frame, labels, values, real_weights = mixed_frame(N_ROWS)
    rng = np.random.RandomState(1)  # its stream never changes
    numbers = rng.normal(size=(N_ROWS, 5)) + np.outer(values, [0.5, 0.2, 0.0, -0.3, 0.0])
    is_gap = rng.rand(N_ROWS, 5) < [0.2, 0.1, 0.0, 0.0, 0.0]
    tables = {
        "float64": numbers,
        "float32": numbers.astype(np.float32),
        "integers": np.rint(3 * numbers).astype(np.int64),
        "gaps": np.where(is_gap, np.nan, numbers),
        "sparse": sparse.csr_array(np.where(abs(numbers) > 1, numbers, 0.0)),
        "frame": frame.drop(columns="street"),
        "streets": frame,  # with a column of more levels than a subset split takes
        "zones": frame.assign(street=[f"z{rank // 2}" for rank in values.argsort().argsort()]),
    }
    pair = np.column_stack([values, numbers[:, 2]])
    targets = {
        "binary": (values > 3).astype(int),
        "text": labels,
        "values": values,
        "amounts": np.rint(abs(values)),
        "two": np.digitize(pair, [0.0, 3.0]) if of_classes else pair,
    }
    weights = {"none": None, "real": real_weights, "counts": rng.randint(4, size=N_ROWS)}
    weights["light"] = np.where(np.arange(N_ROWS) % 2, real_weights, 1e-9)
    if table == "long":
        return np.tile(numbers, (N_COPIES, 1)), np.tile(targets[target], N_COPIES), None
    return tables[table], targets[target], weights[weighting]


if __name__ == "__main__":
    fingerprints = {name: fingerprint_of(name, "numpy") for name in FITS}
    FINGERPRINTS.write_text(json.dumps(fingerprints, indent=2) + "\n")
