"""ONNX's own tests of single ops, run through the importer."""

import functools
import importlib
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as generators

import autograd_lab as al
from autograd_lab.files.onnx_import_ops import RULES

MANUAL = Path(__file__).parents[2] / "docs" / "onnx.md"
FLOATS = (np.float16, np.float32, np.float64)


@functools.cache
def cases():
    """Importing a module of `generators` adds its cases. The other ops' would take long."""
    wanted = {kind.lower() for kind in RULES}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(generators.__path__):
            if module.name.replace("_", "").removesuffix("op") in wanted:
                importlib.import_module(f"{generators.__name__}.{module.name}")
    return [
        case
        for case in generators._NodeTestCases
        if "_expanded" not in case.name and case.model.graph.node[-1].op_type in RULES
    ]


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def with_constants(model, feeds, names):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for name in names:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds[name]), name))
    return model


def outcome(case):
    """None if the case passes, and the error if it is refused. A wrong result raises."""
    ((inputs, expected),) = case.data_sets
    feeds = {info.name: as_array(data) for info, data in zip(case.model.graph.input, inputs)}
    # A program refuses to be fed a NaN.
    has_nan = [
        n for n, a in feeds.items() if getattr(a, "dtype", int) in FLOATS and np.isnan(a).any()
    ]
    try:
        try:
            graph = al.from_onnx(with_constants(case.model, feeds, has_nan))
        except al.GraphError as error:
            if "computed at run time" not in str(error):
                raise
            # The cases feed shapes and axes. Exported models store them, so try that too.
            has_data = case.model.graph.node[-1].op_type not in ("ConstantOfShape", "Range")
            stored = list(feeds)[1:] if has_data else list(feeds)
            graph = al.from_onnx(with_constants(case.model, feeds, stored))
    except al.GraphError as error:
        return error
    program = graph.compile()
    results = program.predict(**{name: feeds[name] for name in program.feeds})
    results = results.values() if isinstance(results, dict) else [results]
    for actual, wanted in zip(results, map(as_array, expected), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), case.name
        np.testing.assert_allclose(actual, wanted, case.rtol, case.atol, err_msg=case.name)
    return None


@functools.cache
def outcomes(kind):
    return [outcome(case) for case in cases() if case.model.graph.node[-1].op_type == kind]


@pytest.mark.parametrize("kind", [kind for kind in RULES if not kind.startswith("Random")])
def test_each_case_passes_or_is_refused_by_name(kind):
    assert None in outcomes(kind)
    for error in filter(None, outcomes(kind)):
        assert re.search(
            rf"\n  ({kind} with|{kind} as it is used|the op|an input with) ", str(error)
        )


def test_the_manual_lists_the_ops():
    listed = MANUAL.read_text("utf-8").partition("### Supported ops")[2].split("\n\n")[1]
    assert re.findall(r"\w+", listed) == list(RULES)


def test_the_manual_gives_the_counts():
    text = " ".join(MANUAL.read_text("utf-8").split())
    version = re.search(r"onnx (\d+\.\d+) has", text)[1]
    if not onnx.__version__.startswith(f"{version}."):
        pytest.skip(f"the counts are those of onnx {version}")
    results = [result for kind in RULES for result in outcomes(kind)]
    passed = results.count(None)
    assert (
        f"has {len(results)} node tests for these {len(RULES)} ops: {passed} pass, "
        f"{len(results) - passed} are refused by name"
    ) in text
