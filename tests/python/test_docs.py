"""The Python in the manual runs: each page's blocks in order, as one program."""

import re

import pytest

from support import DEVICES, EMULATED, ROOT, run_python

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_page(page, tmp_path):
    program = "\n".join(BLOCK.findall(page.read_text()))
    for module in re.findall(r"^(?:import|from) (\w+)", program, re.MULTILINE):
        pytest.importorskip(module)
    run_python("-c", program, device="cpu" if DEVICES[0] in EMULATED else DEVICES[0], cwd=tmp_path)
