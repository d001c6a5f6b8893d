"""The order of many categories, and the codes that training rows get."""

import numpy as np
import pytest
from scipy import sparse

from gputrees.data.level_sums import N_FOLDS, LevelSums, statistics_of
from gputrees.data.ordering import Part, learn_ordering, with_fold_codes
from gputrees.data.table import Table, read_table, read_training_table

ROWS, LEVELS, SEED = 1500, 80, 7


def problem(n_classes=0, form=np.asarray):
    generator = np.random.default_rng(0)
    codes = generator.integers(0, LEVELS, ROWS)
    y = generator.normal(size=LEVELS)[codes] + generator.normal(size=ROWS)
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    X = np.column_stack([np.where(generator.random(ROWS) < 0.05, np.nan, codes), y * 0])
    weights = generator.random(ROWS) * (generator.random(ROWS) < 0.9)
    return form(X), Part(read_training_table(form(X), [0], np.asarray), y[:, None], weights)


def learn(part, n_classes=(), **options):
    def each(step, *arguments):
        return [step(part, *arguments)]

    return learn_ordering(each, part.table.schema, n_classes, SEED, **options)


def test_statistics_worked_by_hand():
    # Each fold has one row of each of two levels, whose targets are 0 and 1.
    cells = np.arange(2 * N_FOLDS)
    found = statistics_of(LevelSums.of(cells, 2, cells % 2, np.full(len(cells), 1024.0), 2))
    np.testing.assert_allclose(found.overall, [-2.5 / 6, 2.5 / 6])
    np.testing.assert_allclose(found.out_of_fold, [[-2 / 5, 2 / 5]] * N_FOLDS)
    assert found.explained == pytest.approx(1 - 0.1**2 / 0.5**2)


def test_a_category_that_the_other_folds_lack_is_missing_in_training():
    codes = np.append(np.arange(ROWS) % LEVELS, LEVELS + np.arange(10))
    table = read_training_table(codes[:, None], [0], np.asarray)
    for y in (np.sin(codes), codes * 0.0):
        part = Part(table, y[:, None])
        trained = learn(part).training_table(part).matrix[:, 0]
        np.testing.assert_array_equal(np.isnan(trained), codes >= LEVELS)


def test_many_classes_go_by_the_class_most_in_excess_and_then_by_the_excess():
    codes = np.arange(ROWS) % LEVELS
    y = np.where((codes >= 40) & (np.arange(ROWS) < 400), 3, codes % 3)
    table = read_training_table(codes[:, None], [0], np.asarray)
    levels = np.array(learn(Part(table, y[:, None]), (4,)).schema.columns[0].categories)
    assert (np.diff(2 * (levels % 3) + (levels < 40)) >= 0).all()


@pytest.mark.parametrize("n_classes", [(), (2,), (6,)])
def test_any_cut_into_parts_gives_the_same_codes(n_classes):
    _, whole = problem(*n_classes)
    whole.weights[:3] = 0
    (matrix, schema), expected = vars(whole.table).values(), learn(whole, n_classes)
    parts = [
        Part(Table(matrix[rows], schema), whole.targets[rows], whole.weights[rows], rows.start)
        for rows in (slice(0, 3), slice(3, 900), slice(900, ROWS))
    ]

    def each(step, *arguments):
        return [step(part, *arguments) for part in parts]

    found = learn_ordering(each, schema, n_classes, SEED)
    assert found.schema == expected.schema != schema
    pieces = [found.training_table(part).matrix for part in parts]
    np.testing.assert_array_equal(np.vstack(pieces), expected.training_table(whole).matrix)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_training_codes_can_be_had_again(form):
    X, part = problem(form=form)
    ordering, counted = learn(part), part.weights > 0
    trained, plain = ordering.training_table(part), read_table(X, ordering.schema, np.asarray, "")
    dense = problem()[1]
    np.testing.assert_array_equal(trained.block(), learn(dense).training_table(dense).matrix)
    np.testing.assert_array_equal(trained.block()[~counted], plain.block()[~counted])
    again = with_fold_codes(plain, ordering.fold_codes, SEED, counted, np.asarray)
    np.testing.assert_array_equal(again.block(), trained.block())
    warm = learn(part._replace(table=plain), keep_order=True)
    np.testing.assert_array_equal(warm.fold_codes[0], ordering.fold_codes[0])


def test_neither_scale_nor_ignored_rows_nor_other_outputs_change_the_order():
    _, part = problem()
    expected, y = learn(part).schema, part.targets
    noise = np.random.default_rng(1).normal(size=y.shape)
    for targets in (y * 1e307, y + 1e6, np.where(part.weights[:, None], y, 1e99), np.c_[noise, y]):
        assert (
            learn(part._replace(targets=targets, weights=part.weights * 1e-200)).schema == expected
        )
    for targets in (noise, y * 0):
        assert learn(part._replace(targets=targets)).schema == part.table.schema
