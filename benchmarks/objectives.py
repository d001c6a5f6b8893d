"""Each objective beside LightGBM's and XGBoost's: `python -m benchmarks.objectives [FOLDER]`.

Prints Markdown tables. Fits are timed on synthetic rows. Accuracy is measured on those of the
tables named below that FOLDER holds as Parquet files.
"""

import argparse
import importlib
import importlib.util
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import mean_tweedie_deviance, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from benchmarks.measure import median_time
from benchmarks.workloads import make
from gputrees.builder.boosting.ranking import ndcg
from gputrees.builder.boosting.survival import concordance
from gputrees.data.examples import Examples
from gputrees.data.lifetimes import Lifetimes
from gputrees.data.queries import Queries

N_FEATURES = 28
WARM_UP_ROWS = 2000
QUANTILES = [0.1, 0.5, 0.9]
QUERY_ROWS = 100

#: The start of each library's class names, and the same booster in its own terms.
BOOSTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gputrees": ("HistGradientBoosting", {"l2_regularization": 1.0, "early_stopping": False}),
    "lightgbm": ("LGBM", {"reg_lambda": 1.0, "verbose": -1}),
    "xgboost": (
        "XGB",
        {"learning_rate": 0.1, "grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0}
        | {"enable_categorical": True},
    ),
}


class Maker(NamedTuple):
    """Makes one library's boosters of 100 rounds and 31 leaves."""

    library: str
    threads: int

    def __call__(self, kind: str, **own: dict[str, Any]) -> Any:
        """A "Classifier", a "Regressor" or another kind, with its library's item of `own`."""
        stem, shared = BOOSTERS[self.library]
        booster = getattr(importlib.import_module(self.library), stem + kind)
        return booster(random_state=0, n_jobs=self.threads, **shared | own.get(self.library, {}))


def squared_error(y: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return raw - y, np.ones_like(raw)


def regressor(maker: Maker, ours: Any, lightgbm: Any, xgboost: Any) -> Any:
    """A regressor of the loss that each library calls so. All take a Tweedie power of 1.5."""
    names = {"lightgbm": {"objective": lightgbm}, "xgboost": {"objective": xgboost}}
    return maker("Regressor", gputrees={"loss": ours}, **names)


def labeller(maker: Maker) -> Any:
    model = maker("Classifier")
    return MultiOutputClassifier(model) if maker.library == "lightgbm" else model


def fit_poisson(maker: Maker, X: Any, counts: Any, exposure: Any) -> Any:
    """The peers take rates that weigh as their exposures, which is the same loss."""
    model, offset = regressor(maker, "poisson", "poisson", "count:poisson"), np.log(exposure)
    if maker.library == "gputrees":
        return model.fit(X, counts, offset=offset)
    return model.fit(X, counts / exposure, sample_weight=exposure)


def fit_quantiles(maker: Maker, X: np.ndarray, y: np.ndarray) -> Any:
    ours = {"loss": "quantile", "quantile": QUANTILES}
    xgboost = {"objective": "reg:quantileerror", "quantile_alpha": QUANTILES}
    if maker.library != "lightgbm":
        return maker("Regressor", gputrees=ours, xgboost=xgboost).fit(X, y)
    each = ({"objective": "quantile", "alpha": quantile} for quantile in QUANTILES)
    return [maker("Regressor", lightgbm=own).fit(X, y) for own in each]


def fit_values(maker: Maker, X: np.ndarray, y: np.ndarray) -> Any:
    model = maker("Regressor")
    return (MultiOutputRegressor(model) if maker.library == "lightgbm" else model).fit(X, y)


def fit_ranker(maker: Maker, X: Any, grades: Any, qid: np.ndarray) -> Any:
    """The peers need rows that are sorted by query."""
    if maker.library == "lightgbm":
        return maker("Ranker").fit(X, grades, group=np.unique(qid, return_counts=True)[1])
    return maker("Ranker").fit(X, grades, qid=qid)


def fit_risk(maker: Maker, loss: str, X: Any, times: Any, event: Any) -> Callable[[Any], Any]:
    """What predicts the risks of other rows."""
    if maker.library == "gputrees":
        return maker("Survival", gputrees={"loss": loss}).fit(X, times, event=event).predict
    if maker.library == "lightgbm":
        raise NotImplementedError
    model = maker("Regressor", xgboost={"objective": f"survival:{loss}"})
    times = np.maximum(times, times[times > 0].min() / 2)
    if loss == "cox":
        return model.fit(X, np.where(event, times, -times)).predict
    xgboost = importlib.import_module("xgboost")  # only its own interface takes bounds
    bounds = {"label_lower_bound": times, "label_upper_bound": np.where(event, times, np.inf)}
    rows = xgboost.QuantileDMatrix(X, enable_categorical=True, nthread=maker.threads, **bounds)
    booster = xgboost.train(model.get_xgb_params() | {"base_score": times.mean()}, rows, 100)
    return lambda X: -booster.inplace_predict(X)


def fits(n_rows: int) -> dict[str, Callable[[Maker], Any]]:
    """For each objective, what fits it to synthetic rows."""
    X, y = make(n_rows, N_FEATURES, 0)
    rng, y = np.random.default_rng(0), (y - y.mean()) / y.std()
    exposure = rng.uniform(0.1, 1.0, n_rows)
    counts = rng.poisson(exposure * np.exp(np.tanh(y)))
    amounts, values = rng.gamma(2.0 * counts), y[:, None] + X[:, :3]
    grades, qid = np.digitize(y, [0, 0.7, 1.4, 2]), np.arange(n_rows) // QUERY_ROWS
    deaths, ends = rng.exponential(np.exp(-np.tanh(y))), rng.exponential(2.0, n_rows)
    lifetimes = {"X": X, "times": np.minimum(deaths, ends), "event": deaths <= ends}

    def plain(target: np.ndarray, *names: Any) -> Callable[[Maker], Any]:
        return lambda maker: regressor(maker, *names).fit(X, target)

    return {
        "squared error": plain(y, "squared_error", "regression", "reg:squarederror"),
        "the same as a function": plain(y, *[squared_error] * 3),
        "Huber": plain(y, "huber", "huber", "reg:pseudohubererror"),
        "Poisson with an exposure": partial(fit_poisson, X=X, counts=counts, exposure=exposure),
        "Tweedie": plain(amounts, "tweedie", "tweedie", "reg:tweedie"),
        "three quantiles": partial(fit_quantiles, X=X, y=y),
        "three values": partial(fit_values, X=X, y=values),
        "three labels": lambda maker: labeller(maker).fit(X, (values > 0).astype(int)),
        "ranking": partial(fit_ranker, X=X, grades=grades, qid=qid),
        "Cox": partial(fit_risk, loss="cox", **lifetimes),
        "log-normal times": partial(fit_risk, loss="aft", **lifetimes),
    }


def claim_counts(maker: Maker, frame: pd.DataFrame, seed: int) -> float:
    (X, X_test), (train, test) = _policies(frame, seed)
    model = fit_poisson(maker, X, train["target"], train["exposure"])
    rates = model.predict(X_test, **({"offset": 0} if maker.library == "gputrees" else {}))
    return mean_tweedie_deviance(test["target"], rates * test["exposure"], power=1)


def claim_costs(maker: Maker, frame: pd.DataFrame, seed: int) -> float:
    (X, X_test), (train, test) = _policies(frame, seed)
    model = regressor(maker, "tweedie", "tweedie", "reg:tweedie")
    model.fit(X, train["amount"] / train["exposure"], sample_weight=train["exposure"])
    yearly, weights = test["amount"] / test["exposure"], test["exposure"]
    return mean_tweedie_deviance(yearly, model.predict(X_test), sample_weight=weights, power=1.5)


def _policies(frame: pd.DataFrame, seed: int) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    """The features of the training and the held-out rows, and then all their columns."""
    parts = train_test_split(frame, random_state=seed)
    return [part.drop(columns=["target", "amount", "exposure"]) for part in parts], parts


def gene_functions(maker: Maker, frame: pd.DataFrame, seed: int) -> float:
    labels = frame.filter(like="target_")
    split = train_test_split(frame.drop(columns=list(labels)), labels, random_state=seed)
    X, X_test, y, y_test = split
    probabilities = labeller(maker).fit(X, y).predict_proba(X_test)
    if isinstance(probabilities, list):
        probabilities = np.column_stack([each[:, 1] for each in probabilities])
    return roc_auc_score(y_test, probabilities)


def search_results(maker: Maker, frame: pd.DataFrame, seed: int) -> float:
    X, y, qid = frame.drop(columns=["target", "qid"]), frame["target"], frame["qid"]
    X, y, qid = X.to_numpy(), y.to_numpy(), qid.to_numpy()
    train, test = next(GroupShuffleSplit(test_size=0.25, random_state=seed).split(X, y, qid))
    scores = fit_ranker(maker, X[train], y[train], qid[train]).predict(X[test])
    return ndcg(Queries.of(Examples.of(y[test], None, qid=qid[test]), 10), scores)


def mortality(loss: str, maker: Maker, frame: pd.DataFrame, seed: int) -> float:
    columns = frame.drop(columns=["target", "event"]), *frame[["target", "event"]].to_numpy().T
    X, X_test, times, test_times, event, test_event = train_test_split(*columns, random_state=seed)
    risks = fit_risk(maker, loss, X, times, event)(X_test)
    return concordance(Lifetimes.of(Examples.of(test_times, None, event=test_event)), risks)


#: A table's name, a metric's, and what gives that metric on one split of the table.
ACCURACIES: list[tuple[str, str, Callable[[Maker, pd.DataFrame, int], float]]] = [
    ("fremtpl2", "Poisson deviance", claim_counts),
    ("fremtpl2", "Tweedie deviance", claim_costs),
    ("yeast", "mean AUC of the labels", gene_functions),
    ("lambdarank", "NDCG@10", search_results),
    ("flchain", "concordance, Cox", partial(mortality, "cox")),
    ("flchain", "concordance, log-normal", partial(mortality, "aft")),
]


def report_accuracy(makers: list[Maker], folder: Path, n_splits: int) -> None:
    """Print each metric's mean over the splits."""
    _print_header(["data", "metric"], makers)
    for name, metric, score in ACCURACIES:
        if (path := folder / f"{name}.parquet").exists():
            frame = pd.read_parquet(path)
            means = [_cell(".4f", _mean_score, score, maker, frame, n_splits) for maker in makers]
            print(f"| {name} | {metric} | {' | '.join(means)} |", flush=True)


def report_speed(makers: list[Maker], n_rows: int, repeats: int) -> None:
    """Print each fit's median time, once everything is compiled."""
    for fit in fits(min(n_rows, WARM_UP_ROWS)).values():
        fit(makers[0])
    _print_header([f"seconds to fit {n_rows:,} × {N_FEATURES}"], makers)
    for name, fit in fits(n_rows).items():
        times = [_cell(".2f", median_time, partial(fit, maker), repeats) for maker in makers]
        print(f"| {name} | {' | '.join(times)} |", flush=True)


def _mean_score(score: Any, maker: Maker, frame: pd.DataFrame, n_splits: int) -> float:
    return float(np.mean([score(maker, frame, seed) for seed in range(n_splits)]))


def _cell(style: str, measure: Callable[..., float], *arguments: Any) -> str:
    """A figure, or "none" if the library has no such objective."""
    try:
        return format(measure(*arguments), style)
    except NotImplementedError:
        return "none"


def _print_header(titles: list[str], makers: list[Maker]) -> None:
    print(f"\n| {' | '.join([*titles, *(maker.library for maker in makers)])} |")
    print("|---" * len(titles) + "|---:" * len(makers) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="where the real tables are")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--rows", type=int, default=200_000, help="0 times nothing")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    given = parser.parse_args()
    makers = [Maker(name, given.threads) for name in BOOSTERS if importlib.util.find_spec(name)]
    if given.folder:
        report_accuracy(makers, given.folder, given.splits)
    if given.rows:
        report_speed(makers, given.rows, given.repeats)


if __name__ == "__main__":
    main()
