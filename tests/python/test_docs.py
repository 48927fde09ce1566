"""The manual is true: each page's Python runs, as one program, and its lists match the code."""

import importlib
import re

import pytest

import mtlconv
from support import DEVICES, EMULATED, ROOT, downloaded, run_python

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_page(page, tmp_path, monkeypatch):
    program = "\n".join(BLOCK.findall(page.read_text()))
    for module in re.findall(r"^(?:import|from) (\w+)", program, re.MULTILINE):
        pytest.importorskip(module)
    if "selfie_segmentation.tflite" in program:
        pytest.importorskip("tflite")
        pytest.importorskip("skimage")
        monkeypatch.syspath_prepend(ROOT / "examples")
        model = downloaded(importlib.import_module("selfie_segmentation").download_model)
        (tmp_path / "selfie_segmentation.tflite").write_bytes(model)
    run_python("-c", program, device="cpu" if DEVICES[0] in EMULATED else DEVICES[0], cwd=tmp_path)


@pytest.mark.parametrize(("title", "package"), [("ONNX", "onnx"), ("TFLite", "tflite")])
def test_the_table_of_operators(title, package):
    pytest.importorskip(package)
    section = (ROOT / "docs/models.md").read_text().partition("## Operators")[2].partition("\n#")[0]
    header, _, *rows = (line.split("|") for line in section.splitlines() if line.startswith("|"))
    column = header.index(f" {title} ")
    listed = [name for row in rows for name in re.findall(r"`(\w+)`", row[column])]
    assert sorted(listed) == sorted(
        importlib.import_module(f"mtlconv.importers.{package}").OPERATORS
    )


def test_the_table_of_pytorch_s_operators():
    pytest.importorskip("torch")
    from mtlconv.importers.aten.nodes import OPERATORS

    section = (ROOT / "docs/pytorch.md").read_text().partition("## Operators")[2]
    listed = re.findall(r"`(\w+)`", section.partition("|---")[2])
    names = {re.sub(r"^mtlconv::|\..*", "", name) for name in OPERATORS}
    # An entry stands for its variants too, as `clamp` does for `clamp_min`.
    pairs = {(a, b) for a in listed for b in names if re.fullmatch(rf"{a}(\dd)?(_.*)?", b)}
    assert {a for a, _ in pairs} == set(listed) and {b for _, b in pairs} == names


def test_every_op_is_in_the_reference():
    section = (ROOT / "docs/python.md").read_text().partition("## Ops")[2].partition("\n#")[0]
    assert set(mtlconv.ops.__all__) <= set(re.findall(r"`(\w+)", section))
