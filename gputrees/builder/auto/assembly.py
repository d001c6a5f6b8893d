"""Joining the members' trees into one model, on the given columns and the added ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gputrees.builder.auto.members import FoldFit
from gputrees.builder.auto.widening import Recipe, Widener
from gputrees.data.added import TARGET
from gputrees.data.schema import Schema
from gputrees.model.forest import FLAG_BITS, TEST_WORD, Forest, features_of


def used_recipes(fits: Sequence[FoldFit]) -> list[Recipe]:
    """The added columns that some tree tests."""
    tested = {
        fit.features[feature]
        for fit in fits
        for feature in np.unique(features_of(fit.forest.splits))
    }
    return sorted(feature for feature in tested if isinstance(feature, Recipe))


def widened_schema(widener: Widener, recipes: Sequence[Recipe]) -> Schema:
    """The given columns, and then these."""
    schema, classes = widener.schema, widener.dataset.classes
    added, names = list(map(widener.learnt, recipes)), list(schema.labels)
    for column, recipe in zip(added, recipes, strict=True):
        name = column.describe(names, f"share of {classes[0][recipe.label]}" if classes else TARGET)
        while name in names:
            name += "'"
        names.append(name)
    named = zip(added, names[len(schema) :], strict=True)
    return schema.widened([replace(column, name=name) for column, name in named])


def on_columns(fit: FoldFit, columns: dict[int | Recipe, int], weight: float) -> Forest:
    """A fit's trees with their leaves weighted, testing the numbered columns of the model."""
    splits, tested = fit.forest.splits.copy(), features_of(fit.forest.splits)
    moved = np.array([columns.get(feature, 0) for feature in fit.features], np.int32)
    splits[:, TEST_WORD] += (moved[tested] - tested) << FLAG_BITS
    return replace(fit.forest, splits=splits, leaf_moments=fit.forest.leaf_moments * weight + 0.0)
