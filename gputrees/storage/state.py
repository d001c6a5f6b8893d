"""The versioned state that files and pickles share: an estimator's attributes, and its records."""

from typing import Any

import numpy as np

from gputrees.checks import expect
from gputrees.data.schema import Schema
from gputrees.model.record import Model, Record
from gputrees.storage import migrations, records

#: Raise it with any change that an earlier release would misread, and migrate the old version.
VERSION = 3

#: The attributes that hold an estimator's records. A transformer has a schema, and no model.
RECORDS: dict[str, tuple[str, Any, Any]] = {
    "_model": ("model", records.pack_model, records.unpack_model),
    "_schema": ("schema", records.pack_schema, records.unpack_schema),
    "_training": ("training", records.pack_training, records.unpack_training),
}


def check_version(version: Any) -> None:
    """Refuse a format that this release does not know."""
    expect(type(version) is int and version >= 1, f"{version!r} is not a format version")
    expect(
        version <= VERSION,
        f"it has format version {version}, which is newer than this release reads ({VERSION}); "
        "upgrade gputrees",
    )


def derived_attributes(learnt: Record | Schema | None) -> dict[str, Any]:
    """The fitted attributes that follow from a record, and so are not stored."""
    if learnt is None:
        return {}
    if isinstance(learnt, Schema):
        given = learnt.given
        named = {"feature_names_in_": np.array(given.names, object)} if given.names else {}
        return {"n_features_in_": len(given), **named}
    attributes = {**derived_attributes(learnt.schema), "n_outputs_": learnt.n_outputs}
    if isinstance(learnt, Model):
        attributes["backend_"] = learnt.backend
    if learnt.classes:
        classes, sizes = list(learnt.classes), [len(each) for each in learnt.classes]
        attributes["classes_"] = classes if learnt.n_outputs > 1 else classes[0]
        if learnt.link == "labels":  # beside one array of probabilities, scikit-learn takes no list
            attributes["classes_"] = np.stack(classes)
        attributes["n_classes_"] = sizes if learnt.n_outputs > 1 else sizes[0]
    return attributes


def pack(attributes: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state. Attributes that are not our records pass through as they are."""
    held = {name: RECORDS[name] for name in RECORDS if name in attributes}
    packed = {key: packer(attributes[name]) for name, (key, packer, _) in held.items()}
    left_out = {*held, *derived_attributes(_learnt(attributes))}
    plain = {name: value for name, value in attributes.items() if name not in left_out}
    return {"_version": VERSION, **plain, "_records": packed}


def unpack(state: dict[str, Any], kind: type) -> dict[str, Any]:
    """The attributes of an estimator of this `kind`, from its state in any version."""
    attributes = migrations.former_defaults(kind) | state
    version = attributes.pop("_version", None)  # a subclass's `__getstate__` may give plain `vars`
    if version is not None:
        check_version(version)
    if migrations.is_version_1(state):
        attributes = migrations.from_version_1(attributes, kind, is_packed=version is not None)
    elif version is not None:
        packed = attributes.pop("_records")
        expect(not attributes.keys() & RECORDS, "it has a record in the wrong place")
        for name, (key, _, unpacker) in RECORDS.items():
            attributes |= {name: unpacker(packed[key])} if key in packed else {}
    return attributes | derived_attributes(_learnt(attributes))


def check_records(attributes: dict[str, Any]) -> None:
    """Have the records that were read from a file check themselves."""
    model = attributes.get("_model")
    if model is not None:
        model.check()
    attributes["_training"].check(model)


def _learnt(attributes: dict[str, Any]) -> Record | Schema | None:
    return attributes.get("_model") or attributes.get("_schema")
