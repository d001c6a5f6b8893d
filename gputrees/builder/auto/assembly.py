"""Joining the members' trees into one model, on the given columns and the added ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gputrees.builder.auto.feature_generation import ColumnSpec, FeatureGenerator
from gputrees.builder.auto.members import FoldFit
from gputrees.builder.boosting.assembly import as_trees
from gputrees.data.added import TARGET
from gputrees.data.schema import Schema
from gputrees.model.forest import FLAG_BITS, TEST_WORD, Forest, concatenate, features_of
from gputrees.model.record import Link, Model


def joined_model(
    generator: FeatureGenerator, fits: list[tuple[FoldFit, float]], base: np.ndarray, link: Link
) -> tuple[Model, np.ndarray]:
    """The sum of the fits' trees, each fit with its weight, and its columns' importances."""
    first, dataset = fits[0][0], generator.dataset
    fits = [(fit, weight) for fit, weight in fits if weight]
    if not fits:  # nothing was learnt, but a model needs a tree
        fits = [(replace(first, forest=first.forest[:1]), 0.0)]
    tested = {
        fit.features[feature]
        for fit, _ in fits
        for feature in np.unique(features_of(fit.forest.splits))
    }
    specs = sorted(feature for feature in tested if isinstance(feature, ColumnSpec))
    schema = _widened_schema(generator, specs)
    features: list[int | ColumnSpec] = [*range(len(dataset.schema)), *specs]
    columns = {feature: number for number, feature in enumerate(features)}
    forests = [_on_columns(fit, columns, weight) for fit, weight in fits]
    importances = np.zeros(len(schema))
    for fit, weight in fits:
        for feature, share in zip(fit.features, fit.gains / (fit.gains.sum() or 1.0), strict=True):
            if feature in columns:
                importances[columns[feature]] += share * weight
    model = Model(
        schema=schema,
        classes=dataset.classes,
        n_outputs=1,
        combination="sum",
        base=base,
        link=link,
        shared_trees=len(base) > 1,
        trees=as_trees(concatenate(forests), len(schema)),
        backend=dataset.backend_names,
    )
    return model, importances / (importances.sum() or 1.0)


def _widened_schema(generator: FeatureGenerator, specs: Sequence[ColumnSpec]) -> Schema:
    """The given columns, and then these."""
    schema, classes = generator.schema, generator.dataset.classes
    added, names = list(map(generator.learnt, specs)), list(schema.labels)
    for column, spec in zip(added, specs, strict=True):
        name = column.describe(names, f"share of {classes[0][spec.label]}" if classes else TARGET)
        while name in names:
            name += "'"
        names.append(name)
    named = zip(added, names[len(schema) :], strict=True)
    return schema.widened([replace(column, name=name) for column, name in named])


def _on_columns(fit: FoldFit, columns: dict[int | ColumnSpec, int], weight: float) -> Forest:
    """A fit's trees with their leaves weighted, testing the numbered columns of the model."""
    splits, tested = fit.forest.splits.copy(), features_of(fit.forest.splits)
    moved = np.array([columns.get(feature, 0) for feature in fit.features], np.int32)
    splits[:, TEST_WORD] += (moved[tested] - tested) << FLAG_BITS
    return replace(fit.forest, splits=splits, leaf_moments=fit.forest.leaf_moments * weight + 0.0)
