"""`gputrees predict`, `evaluate` and `export`, which use a saved model."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from gputrees.cli.output import check_output, write_batches
from gputrees.data.files import Files, read_batches
from gputrees.data.labels import encode_like
from gputrees.data.streaming import features_of, selection_for
from gputrees.estimators.predictor import Predictor
from gputrees.loading import load
from gputrees.optional import require
from gputrees.storage.archive import replacing


def predict(options: Namespace) -> None:
    """Write the predictions, holding only one batch of rows at a time."""
    if options.output is not None:
        check_output(options.output, [options.model, *options.data])
    files, keep = Files(options.data, **dict(options.csv)), list(dict.fromkeys(options.keep))
    write_batches(_predictions(_load(options.model), files, keep), options.output)


def evaluate(options: Namespace) -> None:
    """Print the usual scores of a classifier or a regressor."""
    model = _load(options.model)
    if not (is_classifier(model) or is_regressor(model)):
        raise ValueError(f"Only classifiers and regressors can be evaluated, not {model!r}.")
    table, y = model._opened(Files(options.data, **dict(options.csv)), options.target)
    scores = (_class_scores if is_classifier(model) else _value_scores)(model, table, y)
    print(f"rows: {len(y)}", *(f"{name}: {each:.6g}" for name, each in scores.items()), sep="\n")


def export(options: Namespace) -> None:
    """Write the model in the format that the output's name ends with."""
    suffix = Path(options.output).suffix.lower()
    if suffix not in (".onnx", ".treelite"):
        raise ValueError(f"The name {options.output} must end in .onnx or .treelite.")
    model = _load(options.model)
    check_output(options.output, [options.model])
    if suffix == ".onnx":
        content = model.to_onnx(options.inputs).SerializeToString()
    else:
        content = model.to_treelite().serialize_bytes()
    with replacing(Path(options.output)) as file:
        file.write(content)
    print(f"Saved {options.output}.")


def _load(path: str) -> Any:
    model = load(path)
    if not (isinstance(model, Predictor) and hasattr(model, "predict")):
        raise ValueError(f"{path} holds a {type(model).__name__}, which makes no predictions.")
    return model


def _predictions(model: Any, files: Files, keep: list[str]) -> Iterator[Any]:
    """For each batch: the kept columns, any probabilities, and the prediction."""
    arrow, schema = require("pyarrow", "files"), model._fitted_record().schema
    for _, batch in read_batches(files, selection_for(schema, keep, text=keep)):
        (table,) = model._read(features_of(batch, schema, keep))[2:]
        predicted, answers = model.predict(table), {}
        if predicted.ndim > 1:
            answers = {f"prediction_{output}": each for output, each in enumerate(predicted.T)}
        else:
            if is_classifier(model):
                names = (f"probability_{label}" for label in model.classes_)
                answers = dict(zip(names, model.predict_proba(table).T, strict=True))
            answers["prediction"] = predicted
        if repeated := sorted(answers.keys() & keep):
            raise ValueError(f"Cannot keep {repeated}: the output has its own columns so named.")
        columns = [*map(batch.column, keep), *map(arrow.array, answers.values())]
        yield arrow.record_batch(columns, [*keep, *answers])


def _class_scores(model: Any, table: Any, y: np.ndarray) -> dict[str, float]:
    record = model._fitted_record()
    truth = encode_like(record.classes, record.n_outputs, y, len(y), type(model).__name__)[:, 0]
    if truth.min() < 0:
        raise ValueError(
            f"The target holds {y[truth < 0].tolist()[0]!r}, which is none of the model's classes, "
            f"{model.classes_.tolist()}."
        )
    shares = model.predict_proba(table)
    scores = {"accuracy": metrics.accuracy_score(truth, shares.argmax(axis=1))}
    if (n_classes := shares.shape[1]) > 1:
        scores["log_loss"] = metrics.log_loss(truth, shares, labels=range(n_classes))
    if n_classes == 2 and truth.min() < truth.max():
        scores["roc_auc"] = metrics.roc_auc_score(truth, shares[:, 1])
    return scores


def _value_scores(model: Any, table: Any, y: np.ndarray) -> dict[str, float]:
    predicted = model.predict(table)
    return {
        "r2": metrics.r2_score(y, predicted),
        "root_mean_squared_error": metrics.root_mean_squared_error(y, predicted),
        "mean_absolute_error": metrics.mean_absolute_error(y, predicted),
    }
