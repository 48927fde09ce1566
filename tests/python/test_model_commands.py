"""`python -m mtlconv` with a MODEL."""

import sys

import numpy as np
import pytest

import mtlconv
import sample_model
from mtlconv import __main__ as command_line
from mtlconv import ops
from support import EMULATED

onnx = pytest.importorskip("onnx")

NAME = "scale\x1b[2J\n"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    threads = mtlconv.get_num_threads()

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["mtlconv", *words])
        with pytest.raises(SystemExit) as caught:
            command_line.main()
        return caught.value.code or 0, capsys.readouterr().out

    yield run
    mtlconv.set_num_threads(threads)


@pytest.fixture(autouse=True)
def free(tmp_path):
    """A model of free sizes that overflows float16 on the way to a small result."""
    make, float32 = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [
        make.make_node("MaxPool", ["x"], ["pooled"], "pool", kernel_shape=[2, 2]),
        make.make_node("Mul", ["pooled", "large"], ["scaled"], NAME),
        make.make_node("Softmax", ["scaled"], ["y"], "softmax"),
    ]
    x, y = (
        make.make_tensor_value_info(name, float32, [1, 2, name + "h", name + "w"]) for name in "xy"
    )
    graph = make.make_graph(nodes, "g", [x], [y], [make.make_tensor("large", float32, [], [1e5])])
    onnx.save(
        make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8),
        tmp_path / "free.onnx",
    )


@pytest.mark.parametrize(
    "shape", [["1,2,4,5"], ["1x2x4x5"], ["(1, 2, 4, 5)"], ["1", "2", "4", "5"]]
)
def test_convert(run, shape):
    assert (
        run(
            "convert",
            "free.onnx",
            "out",
            "--shape",
            *shape,
            "--dtype=float16",
            "--outputs",
            "pooled",
        )[0]
        == 0
    )
    model = mtlconv.load("out")
    assert (model.dtype, model.outputs) == ("float16", (("pooled", (1, 2, 3, 4)),))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["convert", "free.onnx", "out"], "(1, 2, None, None): give --shape"),
        (["convert", "free.onnx", "free.onnx", "--shape=1,2,4,5"], "would be lost"),
        (["profile", "free.onnx", "--shape=1,4,5,2"], "NHWC"),
        (["profile", "missing.onnx"], "missing.onnx"),
        (["bench", "layer"], "neither a file nor one of layers"),
        (["check", "--shape=1,2"], "for a MODEL"),
    ],
)
def test_a_mistake_is_a_message(run, words, message):
    assert message in run(*words)[0]


def test_profile_prints_names_as_text(run):
    status, table = run("profile", "free.onnx", "--shape=1,2,4,5", "--device=cpu")
    assert status == 0 and "scale\\x1b[2J\\n" in table and "\x1b" not in table


def test_check_names_the_first_overflow(run, device):
    words = "check", "free.onnx", "--shape=1,2,4,5", "--device", device
    status, report = run(*words, "--dtype=float16")
    assert status == 1 and "FAILED: 'scale\\x1b[2J\\n'" in report and "overflows float16" in report
    status, report = run(*words)
    assert status == 0 and "would overflow" in report and "agree with the CPU" in report
    np.save("small.npy", np.full((1, 2, 3, 3), 0.1))
    assert (
        run("check", "free.onnx", "--input=small.npy", "--dtype=float16", "--device", device)[0]
        == 0
    )


def test_check_passes_every_kind_of_op(run, device, dtype):
    sample_model.traced().save("sample", *sample_model.SHAPES)
    status, report = run("check", "sample", "--device", device, "--dtype", dtype)
    assert status == 0 and "agree with the CPU" in report


def test_check_does_not_blame_float16_for_a_result_of_almost_0(run):
    mtlconv.trace(lambda x: ops.sigmoid(x - 30)).save("faint", (4, 4))
    assert run("check", "faint", "--device=cpu", "--dtype=float16")[0] == 0


def test_bench(run, device):
    pytest.importorskip("onnxruntime")
    words = "--shape=1,2,4,5", "--outputs=pooled", "--rounds=1", "--threads=1", "--device", device
    status, table = run("bench", "free.onnx", *words, *["--no-tune"] * (device in EMULATED))
    assert status == 0 and "Launches" in table and "onnxruntime on the CPU" not in table


def test_bench_checks_against_the_file_s_own_runtime(run, monkeypatch):
    pytest.importorskip("onnxruntime")
    words = "bench", "free.onnx", "--shape=1,2,4,5", "--rounds=1", "--no-tune", "--device=cpu"
    assert "onnxruntime on the CPU" in run(*words)[1]
    right = mtlconv.Model.__call__
    monkeypatch.setattr(mtlconv.Model, "__call__", lambda *given: right(*given) + 1)
    assert run(*words)[0] == 1


def test_bench_times_core_ml_where_onnxruntime_has_it(run, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    session, asked = onnxruntime.InferenceSession, []

    def on_the_cpu(path, options, providers):
        asked.append(providers[0])
        return session(path, options, providers=providers[-1:])

    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CoreMLExecutionProvider"])
    words = "bench", "free.onnx", "--shape=1,2,4,5", "--rounds=1", "--no-tune", "--device=cpu"
    status, table = run(*words, "--threads=1")
    assert status == 0 and "| Core ML " in table
    assert ("CoreMLExecutionProvider", {"ModelFormat": "MLProgram"}) in asked


def test_bench_models(run, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    assert "`make models`" in run("bench", "models", "--device=cpu")[0]
    words = "bench", "models", "--file=list.json", "--rounds=1", "--no-tune", "--device=cpu"
    for listed, message in [
        ("{", "must be JSON of the form"),
        ('["free.onnx"]', "must be JSON of the form"),
        ("[]", "lists no model"),
        ('[{"file": "free.onnx", "shapes": [[1, 7, 4, 5]]}]', "free: model: input"),
    ]:
        (tmp_path / "list.json").write_text(listed)
        assert message in run(*words)[0]
    (tmp_path / "list.json").write_text('[{"file": "free.onnx", "shapes": [[1, 2, 4, 5]]}]')
    status, table = run(*words, "--threads=1", "--json=report.json")
    assert status == 0 and "| free " in table and "of 1 ratios" in table
    assert run("bench", "--load=report.json") == (0, table)
    right = mtlconv.Model.__call__
    monkeypatch.setattr(mtlconv.Model, "__call__", lambda *given: right(*given) + 1)
    assert run(*words)[0] == 1


def test_a_suite_s_name_wins_over_a_file_s(run, tmp_path, monkeypatch):
    (tmp_path / "ops").write_text("not a model")
    monkeypatch.setattr(mtlconv.bench.gpu, "PAST_THE_CACHE", 1 << 20)
    monkeypatch.setattr(mtlconv.bench.gpu, "bytes_a_second", lambda device: 1e10)
    status, table = run("bench", "ops", "--layers", "pool", "--rounds=1", "--device=cpu")
    assert status == 0 and "| max 2x2 " in table
