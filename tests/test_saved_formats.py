"""Models that an earlier release saved (by models/make.py) still load, and give what they gave."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import stmjax
from stmjax.estimators.saving import FORMAT_VERSION

MODELS = Path(__file__).parent / "models"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize(
    "name", ["topics", "regressor", "classifier", "inverse", "distributed", "embedding"]
)
def test_a_committed_model_gives_what_it_gave(version, name):
    folder = MODELS / f"format-{version}"
    model = stmjax.load(folder / f"{name}.stmjax")
    for call in json.loads((folder / "expected.json").read_text())[name]:
        result = getattr(model, call["method"])(*call["arguments"])
        assert_allclose(result, call["result"], rtol=1e-4, atol=1e-5)
    if hasattr(model, "summary"):
        assert len(model.summary().to_frame()) >= 3
