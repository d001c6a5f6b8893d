"""Files that are not what `save` wrote are refused, before any kernel sees their trees."""

import io
import json
import pickle
import re
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputrees as gt
from gputrees.data.table import read_training_table
from gputrees.storage import archive
from gputrees.storage.state import VERSION
from gputrees.storage.trees import _subtrees_nest
from tests.files.models import TRANSFORMERS, fitted, mixed_frame

X, LABELS, VALUES, WEIGHTS = mixed_frame(120)


@pytest.fixture(scope="module")
def model():
    tree = gt.DecisionTreeClassifier(max_depth=4)
    model = gt.BaggingClassifier(tree, 3, max_features=6, random_state=0, backend="numpy")
    return model.fit(X, LABELS, WEIGHTS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def saved(model, path):
    """The bytes of a sound file."""
    model.save(path)
    return path.read_bytes()


def members_of(saved):
    with zipfile.ZipFile(io.BytesIO(saved)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def repack(path, members, *, sign=False, compression=zipfile.ZIP_STORED):
    """Write a sound ZIP file. With `sign`, the header's checksum is made to match as well."""
    members = dict(members)
    header = json.loads(members.pop(archive.HEADER))
    with zipfile.ZipFile(path, "w", compression) as opened:
        for name, content in members.items():
            opened.writestr(name, content)
        signature = {"checksum": archive.listing_checksum(opened)} if sign else {}
        opened.writestr(archive.HEADER, json.dumps(header | signature))


def named(ending, members):
    return next(name for name in members if name.endswith(ending))


@given(st.data())
def test_a_truncated_file_is_refused(saved, path, data):
    path.write_bytes(saved[: data.draw(st.integers(4, len(saved) - 1))])
    with pytest.raises(ValueError, match="truncated"):
        gt.load(path)


@settings(max_examples=1000)
@given(st.randoms(use_true_random=False))
def test_changed_bytes_never_change_the_model(saved, path, random):
    damaged = bytearray(saved)
    damaged[random.randrange(len(saved))] ^= random.randrange(1, 256)
    path.write_bytes(damaged)
    try:
        loaded = gt.load(path)
    except ValueError as error:
        cause = str(error).removeprefix(f"Cannot load {path}")
        assert re.search("damaged|altered|not a gputrees", cause)
    else:  # ZIP has bytes that mean nothing, such as dates
        loaded.save(path)
        assert path.read_bytes() == saved


def test_foreign_files_are_refused(model, path):
    arrays = io.BytesIO()
    np.savez(arrays, cuts=np.arange(3))
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(model), arrays.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a gputrees model file"):
            gt.load(path)


def test_a_newer_format_is_named(saved, path):
    header = json.dumps({"format": "gputrees", "version": VERSION + 1})
    repack(path, members_of(saved) | {archive.HEADER: header})
    with pytest.raises(
        ValueError, match=rf"version {VERSION + 1}, which is newer.*upgrade gputrees"
    ):
        gt.load(path)


def test_a_repacked_file_opens_only_if_its_content_is_the_same(model, saved, path):
    members = members_of(saved)
    repack(path, members)
    assert gt.load(path).fingerprint() == model.fingerprint()
    cuts = named("cuts.npy", members)
    repack(path, members | {cuts: members[cuts][:-1] + b"\x01"})
    with pytest.raises(ValueError, match="altered: its checksum"):
        gt.load(path)


def test_claimed_sizes_are_not_allocated(saved, path):
    huge, members = io.BytesIO(), members_of(saved)
    header = {"descr": "<u8", "fortran_order": False, "shape": (2**28,)}
    np.lib.format.write_array_header_1_0(huge, header)
    cuts, directory = named("cuts.npy", members), saved.rindex(b"PK\x01\x02")
    bomb, big_entry = path.with_name("bomb"), path.with_name("big entry")
    repack(path, members | {cuts: huge.getvalue()}, sign=True)
    repack(bomb, members | {cuts: bytes(2**24)}, sign=True, compression=zipfile.ZIP_DEFLATED)
    big_entry.write_bytes(
        saved[: directory + 20] + b"\xff\xff\xff\x7f" * 2 + saved[directory + 28 :]
    )

    tracemalloc.start()
    for file, cause in [(path, "header claims"), (bomb, "compressed"), (big_entry, "more bytes")]:
        with pytest.raises(ValueError, match=cause):
            gt.load(file)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


def test_a_garbled_array_header_is_refused(saved, path):
    members = members_of(saved)
    cuts = named("cuts.npy", members)
    repack(path, members | {cuts: members[cuts].replace(b"}", b"(", 1)}, sign=True)
    with pytest.raises(ValueError, match="Cannot load"):
        gt.load(path)


def test_pickled_arrays_and_other_classes_are_not_built(saved, path):
    members, objects = members_of(saved), io.BytesIO()
    np.save(objects, np.array([print], object))
    repack(path, members | {named("classes.npy", members): objects.getvalue()}, sign=True)
    with pytest.raises(ValueError, match="not a plain array"):
        gt.load(path)
    document = members[archive.DOCUMENT].replace(b"BaggingClassifier", b"load")
    repack(path, members | {archive.DOCUMENT: document}, sign=True)
    with pytest.raises(ValueError, match="'load' is not an estimator"):
        gt.load(path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tests", 4 * X.shape[1]),
        ("tests", 2),  # a subset of the numeric column 0
        ("left_sizes", 20),
        ("tree_sizes", 0),
        ("leaf_weights", 0),
        ("leaf_rows", 0),
        ("member_features", X.shape[1]),
    ],
)
def test_a_wrong_index_is_named(name, value, saved, path):
    document, arrays = archive.read(io.BytesIO(saved))
    array = arrays[named(name, arrays)] = arrays[named(name, arrays)].copy()
    array[0] = value
    archive.write(path, document, arrays)
    with pytest.raises(ValueError, match=f": {name}"):
        gt.load(path)


@pytest.mark.parametrize(
    ("estimator", "name", "damage"),
    [
        (gt.RandomForestRegressor(2, keep_targets=True), "members", lambda array: array + 1),
        (gt.RandomForestRegressor(2, keep_targets=True), "leaf_sizes", lambda array: array + 1),
        (gt.RandomForestRegressor(2), "multiples", lambda array: array[1:]),
        (gt.AdaBoostRegressor(), "estimator_weights", lambda array: array[:1]),
        (TRANSFORMERS[0], "initial_values", lambda array: array + 100),
        (TRANSFORMERS[1], "leaf_sums", lambda array: array[1:]),
    ],
)
def test_what_other_estimators_add_is_checked_too(estimator, name, damage, path):
    fitted(estimator, X, VALUES, WEIGHTS).save(path)
    document, arrays = archive.read(io.BytesIO(path.read_bytes()))
    arrays[named(name, arrays)] = damage(arrays[named(name, arrays)])
    archive.write(path, document, arrays)
    with pytest.raises(ValueError, match=f": {name}"):
        gt.load(path)


@pytest.mark.parametrize(
    "kind", [gt.RandomForestRegressor, gt.BaggingRegressor, gt.RandomTreesEmbedding]
)
def test_members_that_drew_samples_need_their_sampler(kind, path):
    model = kind(n_estimators=2, backend="numpy").fit(np.eye(12), np.arange(12.0))
    model._training = replace(model._training, lots=())
    model.save(path)
    with pytest.raises(ValueError, match="the row sampler is missing"):
        gt.load(path)


def assert_refused_or_usable(path):
    """The `numpy` backend checks every index, so it would raise where a kernel would stray."""
    try:
        loaded = gt.load(path)
    except ValueError:
        return
    loaded.set_params(backend="numpy")
    assert all(member.tree_.node_count == 2 * member.get_n_leaves() - 1 for member in loaded)
    if loaded._model.schema == read_training_table(X, None, np.asarray).schema:
        assert set(loaded.predict(X)) <= set(loaded.classes_)


@settings(max_examples=300)
@given(st.randoms(use_true_random=False))
def test_signed_files_with_wrong_arrays_are_refused_or_usable(saved, path, random):
    document, arrays = archive.read(io.BytesIO(saved))
    name = random.choice([name for name in arrays if arrays[name].dtype.kind in "iu"])
    array = arrays[name].astype(random.choice([arrays[name].dtype, np.int64, np.uint64, float]))
    array.flat[random.randrange(array.size)] = np.array(random.choice([0, 1, 2, 5, 30, -1]))
    arrays[name] = random.choice([array, array, array, array[1:], array[None], array[:0]])
    archive.write(path, document, arrays)
    assert_refused_or_usable(path)


def places_in(value):
    """Every (container, key) pair in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if key != "categories":
                yield from places_in(value[key])


@settings(max_examples=600)
@given(st.randoms(use_true_random=False))
def test_signed_files_with_wrong_json_are_refused_or_usable(saved, path, random):
    document, arrays = archive.read(io.BytesIO(saved))
    container, key = random.choice(list(places_in(document)))
    if random.randrange(4):
        container[key] = random.choice([None, -1, 0, 2, 2**70, 0.5, "", [], {}, {"$set": [[]]}])
    else:
        del container[key]
    archive.write(path, document, arrays)
    assert_refused_or_usable(path)


def is_tree(left_sizes):
    if not left_sizes:
        return True
    size, *rest = left_sizes
    return size <= len(rest) and is_tree(rest[:size]) and is_tree(rest[size:])


def test_the_check_of_subtree_sizes_agrees_with_their_definition():
    n_sound = 0
    for sizes in np.ndindex(6, 6, 5, 4, 3, 2):
        for first in (0, 2):
            expected = is_tree(sizes[:first]) and is_tree(sizes[first:])
            assert _subtrees_nest(np.array(sizes), np.array([0, first, 6])) == expected
            n_sound += expected
    assert n_sound == 132 + 2 * 14  # Catalan numbers count the trees
