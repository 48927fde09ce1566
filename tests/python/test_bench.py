"""The benchmark runs, and refuses a wrong result. No test depends on a speed."""

import argparse
import importlib.util
import json
import re
from pathlib import Path

import pytest

import mtlconv
from models.fetch import import_timm
from mtlconv import bench
from support import require

LAYER = {"origin": "test", "input": [9, 8, 4], "out_channels": 4, "kernel": [3, 3]}
LAYER |= {
    "stride": [2, 1],
    "dilation": [1, 1],
    "padding": [[1, 0], [1, 1]],
    "output_padding": [0, 0],
}


def run(*words):
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    before = mtlconv.get_num_threads()
    try:
        return bench.run(parser.parse_args([*map(str, words), "--rounds=1", "--device=cpu"]))
    finally:
        mtlconv.set_num_threads(before)


@pytest.fixture
def layers(tmp_path):
    ops = {"depthwise": 4, "conv2d": 1, "conv_transpose2d": 1}
    entries = [LAYER | {"name": op, "op": op, "groups": groups} for op, groups in ops.items()]
    (tmp_path / "layers.json").write_text(json.dumps(entries))
    return "--file", tmp_path / "layers.json", "--threads=1"


@pytest.mark.parametrize("suite", ["signals", "volumes"])
def test_other_ranks_agree_with_every_peer(suite, tmp_path):
    entries = json.loads((Path(bench.__file__).parent / f"{suite}.json").read_text())
    kinds = {(entry["op"], "channels_first" in entry): entry for entry in entries}
    small = [
        entry | {"input": [5] * len(entry["kernel"]) + [4], "out_channels": 4}
        for entry in kinds.values()
    ]
    (tmp_path / "layers.json").write_text(json.dumps(small))
    report = tmp_path / "report.json"
    assert (
        run(suite, "--file", tmp_path / "layers.json", "--threads=1", "--no-tune", "--json", report)
        == 0
    )
    assert [row["skipped"] for row in json.loads(report.read_text())["rows"]] == [{}] * len(small)


def test_layers_are_timed_saved_and_shown_again(layers, tmp_path, capsys):
    assert run(*layers, "--no-peers", "--json", tmp_path / "report.json") == 0
    table = capsys.readouterr().out
    assert len(json.loads((tmp_path / "report.json").read_text())["rows"]) == 3
    assert "conv_transpose2d" in table
    assert run("--load", tmp_path / "report.json") == 0
    assert capsys.readouterr().out == table


def test_a_wrong_result_is_not_timed(layers, monkeypatch, capsys):
    right = mtlconv.Layer.__call__
    monkeypatch.setattr(
        mtlconv.Layer, "__call__", lambda *given, **named: right(*given, **named) + 1
    )
    for words in layers, ["overhead"]:
        assert run(*words, "--no-peers") == 1
        assert "error: " in capsys.readouterr().err


def test_a_module_through_torch_compile(monkeypatch, capsys):
    torch = pytest.importorskip("torch")
    require(importlib.util.find_spec("timm"), "timm, from `make models`")
    import_timm()
    monkeypatch.setattr("mtlconv.bench.networks.IMAGE", (3, 16, 16))
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    assert run("torch", "--layers=unet", "--threads=1", "--no-peers") == 0
    assert re.search(r"^\| unet +\| +[\d.]+ \|", capsys.readouterr().out, re.MULTILINE)


def test_overhead(capsys):
    assert run("overhead", "--no-peers") == 0
    assert "| function " in capsys.readouterr().out
