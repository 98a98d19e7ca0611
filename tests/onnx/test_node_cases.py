"""The onnx package's own cases. They take long to make, so this is one test."""

import re
from pathlib import Path

import onnx

import xpgrad as xg
from tests.onnx import node_cases
from xpgrad.errors import UnsupportedError

# docs/onnx.md gives the reasons.
DIFFERENT = re.compile(
    "test_(bernoulli|training_dropout|logsoftmax_small_log_probability|sce_small_loss|attention_4d_causal_fp16"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)


def test_cases_pass_or_are_refused_when_loaded():
    found = node_cases.outcomes(node_cases.cases())
    refused = {name for name, error in found.items() if isinstance(error, UnsupportedError)}
    assert all("does not support" in str(found[name]) for name in refused)
    assert {n: e for n, e in found.items() if e and n not in refused and not DIFFERENT.match(n)} == {}
    standard = list(filter(node_cases.has_standard_dtypes, node_cases.cases()))
    passed = [case for case in standard if found[case.name] is None]
    assert len(passed) >= 0.9 * len(standard)
    if onnx.__version__ == "1.24.0":
        page = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
        assert f"{len(passed):,} of the {len(standard):,}" in page
    for options, every in (({"wrap": xg.jit}, 17), ({"backend": "strict"}, 3)):
        some = node_cases.outcomes(passed[::every], **options)
        assert {name: error for name, error in some.items() if error} == {}
