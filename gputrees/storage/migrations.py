"""Files and pickles of earlier format versions. Nothing else knows their layouts.

Version 1 held an estimator's private attributes, each in a packed form: `_seed`, `_schema`,
`_model` (only the trees), `_rows`, `_kept_targets` and `_foreign_members`. The rest of the model
was in its public attributes.
"""

from typing import Any

import numpy as np

from gputrees.builder.sampling import RowSampler
from gputrees.builder.training import Lot, Training
from gputrees.checks import expect
from gputrees.data.columns import Column
from gputrees.data.fixed_point import Weights
from gputrees.data.schema import Schema
from gputrees.model.record import ForeignModel, Model, Record, with_votes
from gputrees.model.task import Task
from gputrees.model.trees import Trees
from gputrees.storage.records import unpack_rows, unpack_schema
from gputrees.storage.trees import unpack_trees


def is_version_1(state: dict[str, Any]) -> bool:
    """Whether a state is of version 1. A subclass's plain `vars` has no version number."""
    return state["_version"] == 1 if "_version" in state else "_seed" in state


def former_defaults(kind: type) -> dict[str, Any]:
    """What a state that lacks a parameter did, where that is not today's default."""
    former = {"many_categories": "sorted", "shared_trees": False}
    return {name: value for name, value in former.items() if hasattr(kind, name)}


def from_version_1(old: dict[str, Any], kind: type, *, is_packed: bool) -> dict[str, Any]:
    """Today's attributes for an estimator of this `kind`. It uses `old` up."""
    if "_seed" not in old:  # not fitted
        return old
    if is_packed:
        _unpack(old)
    else:
        _renew_objects(old)
    seed, rows, kept = old.pop("_seed"), old.pop("_rows", None), old.pop("_kept_targets", None)
    if "n_outputs_" not in old:  # a transformer
        return old | {"_training": Training(seed)}
    model = _model(old)
    lots = () if rows is None else (Lot(range(model.n_members), rows),)
    return old | {"_model": model, "_training": Training(seed, lots, kept=kept)}


def _unpack(old: dict[str, Any]) -> None:
    if "_schema" in old:
        old["_schema"] = unpack_schema(old["_schema"] | {"keys": None})
    if "_model" in old:
        trees = old["_model"]
        criterion = _criterion(trees["n_classes"], trees["logarithmic"])
        old["_model"] = unpack_trees(trees | {"criterion": criterion}, old["_schema"])
    if "_rows" in old:
        old["_rows"] = unpack_rows(old["_rows"])


def _renew_objects(old: dict[str, Any]) -> None:
    """Plain `vars` held the records themselves, whose fields have changed since."""
    if "_model" in old:
        forest, task = old["_model"].forest, old["_model"].task
        criterion = _criterion(task.n_classes, task.logarithmic)
        old["_model"] = Trees(
            forest, Task(task.n_classes, task.n_outputs, criterion, task.monotonic)
        )
    if "_rows" in old:
        rows, weights = old["_rows"], vars(old["_rows"].weights)
        renewed = Weights(len(weights["multiples"]), **weights)
        old["_rows"] = RowSampler(renewed, rows.n_draws, rows.replace)


def _criterion(n_classes: Any, logarithmic: Any) -> str:
    return (("gini", "entropy") if n_classes else ("squared_error", "poisson"))[bool(logarithmic)]


def _model(old: dict[str, Any]) -> Record:
    classes = old.get("classes_", [])
    parts = {
        "classes": tuple(classes if isinstance(classes, list) else [classes]),
        "n_outputs": old["n_outputs_"],
        "member_features": old.pop("estimators_features_", None),
    }
    if "_foreign_members" in old:
        names = tuple(old.get("feature_names_in_", ())) or None
        schema = Schema((Column(),) * old["n_features_in_"], names, is_float32=False)
        model: Record = ForeignModel(**parts, schema=schema, estimators=old.pop("_foreign_members"))
    else:
        schema, trees = old.pop("_schema"), old["_model"]
        expect(old["n_features_in_"] == len(schema), "n_features_in_ is wrong")
        model = Model(**parts, schema=schema, trees=trees, backend=old["backend_"])
    if "estimator_weights_" in old:
        model = with_votes(model, np.asarray(old["estimator_weights_"])[: model.n_members])
    return model
