"""The user's own metrics: functions of the model's output and the targets, on the test set."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.trees import leaves, mapped
from autograd_lab.errors import ShapeError
from autograd_lab.training.learner import Learner
from autograd_lab.training.metrics import CHUNK, chunks, read
from autograd_lab.training.samples import Samples
from autograd_lab.training.snapshot import Start

Metrics = Mapping[str, Callable[..., Any]]


def checked_metrics(metrics: Any, has_test_set: bool) -> Metrics:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and name and callable(f) for name, f in metrics.items()
    ):
        raise TypeError(f'metrics must be a dict such as {{"f1": function}}, but is {metrics!r}')
    if metrics and not has_test_set:
        raise ValueError("metrics are measured on the test set, so pass one as `test`")
    return dict(metrics)


def measure_metrics(
    metrics: Metrics, learner: Learner, parts: Iterable[Samples]
) -> dict[str, float]:
    """Each metric under its name in the history."""
    program, results = learner.program, []
    targets = [name for name, x in program.placeholders.items() if x.role == "target"]
    before = Start(program, learner.train.spread(2))
    for part in parts:
        is_split = part.count > CHUNK and learner.evaluator.gauge(part.feeds).totals
        for _, feeds in chunks(part) if is_split else [(1.0, part.feeds)]:
            try:
                output = read(program, feeds)
            finally:
                before.restore()  # `predict` keeps what a model assigns to its attributes
            results.append((output, *(feeds[name] for name in targets if name in feeds)))
    arguments = _joined(results)
    return {f"test_{name}": _value(name, f, arguments) for name, f in metrics.items()}


def _value(name: str, metric: Callable[..., Any], arguments: Any) -> float:
    try:
        # Copies, since a metric may well sort or round its arrays in place.
        value = metric(*mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, arguments))
    except Exception as error:
        error.add_note(f"The metric {name!r} is called with the output, and then each target.")
        raise
    if not hasattr(value, "__float__") or np.size(value) != 1:
        what = f"an array of shape {np.shape(value)}" if np.ndim(value) else repr(value)
        raise TypeError(f"the metric {name!r} must return one number, but returned {what}")
    return float(value.item() if hasattr(value, "item") else value)


def _joined(results: list[Any]) -> Any:
    """The batches' results as one, in the same tuples and dicts."""
    if len(results) == 1:
        return results[0]
    columns = zip(*([leaf for _, leaf in leaves(result)] for result in results))
    joined = (_concatenated(column) for column in columns)
    return mapped(lambda _: next(joined), results[0])


def _concatenated(arrays: tuple[Array, ...]) -> Any:
    if not isinstance(arrays[0], np.ndarray):
        return arrays[0]
    if len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate([np.atleast_1d(array) for array in arrays])
    if len({array.shape[2:] for array in arrays}) == 1:  # sequences: a row for each position
        return np.concatenate([array.reshape(-1, *array.shape[2:]) for array in arrays])
    shapes = " and ".join(map(str, sorted({array.shape for array in arrays})[:2]))
    raise ShapeError(f"metrics need the whole test set, but shapes {shapes} cannot be joined")
