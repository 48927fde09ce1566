"""The last release's examples and pickles, checked by its own tests, on today's library."""

import pytest

from released import unpack_release
from support import DEVICES, run_python


@pytest.mark.parametrize("tests", ["test_examples.py", "test_layers.py"])
def test_the_release_s_tests_still_pass(tests, tmp_path):
    unpack_release(tmp_path, "examples", "tests", "pyproject.toml")
    run_python("-m", "pytest", f"tests/{tests}", device=DEVICES[0], cwd=tmp_path)
