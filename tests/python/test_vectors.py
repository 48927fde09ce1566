"""Published inputs and outputs, through every kernel and through the reference itself."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mtlconv._cases import Trial
from support import assert_every_kernel, cases_of

FOLDER = os.environ.get("MTLCONV_VECTORS")
FILES = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []
VECTORS = [vector for file in FILES for vector in json.loads(file.read_text())["cases"]]

pytestmark = pytest.mark.skipif(not FOLDER, reason="MTLCONV_VECTORS is not set")


def array(entry):
    return np.reshape(np.float32(entry["data"]), entry["shape"])


def test_the_folder_holds_vectors():
    assert VECTORS


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_vector(device, vector):
    for case in cases_of(vector, vector["x"]["shape"], vector["w"]["shape"]):
        trial = Trial(case)
        trial.x, trial.w = (array(vector[name]).astype(case.dtype) for name in "xw")
        trial.b = vector["b"] and array(vector["b"])
        ours = trial.expectation()
        published = replace(ours, y=array(vector["y"]), tolerance=2 * ours.tolerance)
        assert published.fault(ours.y.astype(case.dtype)) is None
        assert_every_kernel(trial, device, published)
