"""A model's scores for a table, worked out on a backend."""

from collections.abc import Hashable, Iterator

from gputrees.arrays import Array, on_device, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.predict import (
    find_leaves,
    leaves_by_tree,
    map_rows,
    placed_forest,
    sum_over_trees,
)
from gputrees.data.table import Table
from gputrees.model import combining
from gputrees.model.combining import Finish
from gputrees.model.record import Model

_MEDIAN_BYTES = 40  # what finding a weighted median takes for each answer


def scores(backend: Backend, model: Model, table: Table, finish: Finish) -> Array:
    """`finish` of each row's scores, where the table is. Only a block's scores exist at a time."""
    values = leaf_addends(backend, model)
    if model.combination == "median":
        forest = placed_forest(backend, model.trees)
        votes = backend.asarray(combining.integer_votes(model))

        def median(block: Array) -> Array:
            answers = values[:, 0][find_leaves(backend, forest, block)]
            return finish(model, combining.weighted_median(answers, votes))

        return map_rows(backend, table, median, _MEDIAN_BYTES * model.n_members)

    def finish_sums(sums: Array) -> Array:
        return backend.finish(model, sums, finish)

    return sum_over_trees(backend, model.trees, values, table, model.n_groups, finish_sums)


def member_answers(backend: Backend, model: Model, table: Table) -> Iterator[Array]:
    """Each tree's (rows, width) answers in turn, where the table is."""
    values = member_leaves(backend, model)
    for leaves in leaves_by_tree(backend, model.trees, table):
        answers = values.take(leaves, axis=0)
        yield answers if on_device(table.matrix) else to_host(answers)


def member_leaves(backend: Backend, model: Model) -> Array:
    """`combining.member_leaves` in the backend's memory, where it then stays."""
    key = "answers", backend.place, model.counts_votes
    return model.trees.cached(
        key, lambda: backend.keep(backend.asarray(combining.member_leaves(model)))
    )


def leaf_addends(backend: Backend, model: Model) -> Array:
    """`combining.leaf_addends` in the backend's memory, where it then stays."""
    if model.combination != "weighted_vote":
        return member_leaves(backend, model)
    key = "addends", backend.place, combination_key(model)
    return model.trees.cached(
        key, lambda: backend.keep(combining.leaf_addends(model, backend.asarray))
    )


def combination_key(model: Model) -> Hashable:
    """All that the leaves' addends depend on beside the trees. A user can change it after `fit`."""
    return model.combination, None if model.votes is None else model.votes.tobytes()
