"""The last release, from the repository's history."""

import os
import subprocess
from pathlib import Path

import pytest

RELEASE = "1b0c931"


def unpack_release(folder, *paths):
    """Writes those of its paths into `folder`. Without the history it skips, except in CI."""
    command = ["git", "-C", Path(__file__).parent.parent, "archive", RELEASE, *paths]
    result = subprocess.run(command, capture_output=True)
    if result.returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs git's history")
    subprocess.run(["tar", "-x", "-C", folder], input=result.stdout, check=True)
