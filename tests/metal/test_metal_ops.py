"""The programs that reach behind the public interface, tests/ops and tools, on the stand-in."""

import json
import os
import re
import sys

import pytest
from standin import BUILD, HERE, ROOT, succeed

from support import scaled


@pytest.mark.parametrize("name", sorted(path.stem for path in HERE.parent.glob("ops/test_*.cpp")))
def test_op(name):
    succeed(BUILD / name, scaled(40))


def test_the_script_that_fits_the_cost_table(tmp_path):
    layer = {
        "name": "a",
        "op": "depthwise",
        "input": [5, 6, 4],
        "out_channels": 4,
        "kernel": [3, 3],
    }
    (tmp_path / "layers.json").write_text(json.dumps([layer]))
    options = "--program", BUILD / "fit_costs", "--files", tmp_path / "layers.json", "--batch", 1
    script = ROOT / "tools" / "fit_costs.py"
    report = succeed(sys.executable, script, *options, LD_PRELOAD=os.environ["LD_PRELOAD"])
    present, fitted = map(float, re.findall(r"miss by (\S+)x", report))
    assert "2 layers" in report and 1 <= fitted <= present
