"""Files that are no models, damaged ones, and ones that ask for too much."""

import gzip
import io
import json
import os
import pickle
import random
import struct
import sys
import threading
import warnings
import zipfile

import numpy as np
import pytest

import mtlconv
import onnx_models
import test_onnx_operators
import test_tflite
import test_tflite_operators
import tflite_models
from runtimes import normal
from support import MODELS, run_script, scaled

CAP = """
import resource
mtlconv.conv2d(np.ones((4, 4)), np.ones((1, 1, 1, 1)))
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30,) * 2)
"""
capped = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")


def small(kind):
    g = (onnx_models if kind == "onnx" else tflite_models).Graph()
    x = g.input((2, 3))
    return g.bytes((g.Mul if kind == "onnx" else g.MUL)(x, normal(3)))


def zipped(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, "contents")
    return file.getvalue()


FOREIGN = {
    "empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "web page": b"\n\n<!DOCTYPE html>\n<html lang='en'>",
    "be a PyTorch checkpoint": zipped("archive/data.pkl"),
    "pickle, perhaps a PyTorch": pickle.dumps({"weight": 1}, 2),
    "Keras": zipped("metadata.json"),
    "MediaPipe": b"\0\0" + zipped("detector.tflite"),
    "zip archive": zipped("model.onnx"),
    "safetensors": struct.pack("<Q", 8) + json.dumps({"a": 1}).encode(),
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "gzip": gzip.compress(b"model"),
    r"\.ort": b"\x14\0\0\0ORTM",
    "JSON": b'{"error": "Not Found"}',
    "be text": "Entrée introuvable".encode(),
    "zeros": bytes(100),
    "TensorFlow": b"\x08\x01\x12\x03abc",
    "another format": random.Random(0).randbytes(100),
}


@pytest.mark.parametrize("message", FOREIGN)
def test_a_foreign_file_is_named(message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(FOREIGN[message])
    for source in path, FOREIGN[message]:
        with pytest.raises(ValueError, match=f"^load: the file seems to .*{message}"):
            mtlconv.load(source)


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_every_kind_of_source(kind, tmp_path):
    data, path, pipe = small(kind), tmp_path / "model.txt", tmp_path / "pipe"
    path.write_bytes(data)
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    for source in pipe, path, str(path), data, bytearray(data), memoryview(data):
        assert (mtlconv.load(source, device="cpu")(np.ones((2, 3))) == normal(3)).all()
    for source in 3, None, [1, 2], io.BytesIO(data):
        with pytest.raises(TypeError, match="source must be a path or bytes"):
            mtlconv.load(source)
    with pytest.raises(ValueError, match="is a folder"):
        mtlconv.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        mtlconv.load(tmp_path / "lost")
    with pytest.raises(ValueError, match="at least one"):
        mtlconv.load(data, outputs=[])


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_file_that_is_cut_off_anywhere(kind):
    data = small(kind)
    # A flatbuffer's last bytes may be padding.
    for length in range(8, len(data) - (4 if kind == "tflite" else 0)):
        with pytest.raises(ValueError, match="cut off"):
            mtlconv.load(data[:length])


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_an_extra_is_needed_only_for_its_own_format(kind):
    run_script(f"""
        import sys, pytest
        assert not {{"onnx", "tflite", "flatbuffers", "google.protobuf"}} & sys.modules.keys()
        sys.modules["{kind}"] = None
        with pytest.raises(ImportError, match=r"pip install 'mtlconv\\[{kind}\\]'"):
            mtlconv.load({small(kind)})
        with pytest.raises(ValueError, match="Git LFS"):
            mtlconv.load({FOREIGN["Git LFS"]})
        mtlconv.load({small("tflite" if kind == "onnx" else "onnx")})
    """)


def test_onnx_s_messages_are_imported_alone_and_the_rest_still_works():
    run_script(f"""
        import sys
        data = {small("onnx")}
        mtlconv.load(data)
        assert "onnx" not in sys.modules
        import onnx
        assert isinstance(onnx.load_from_string(data).graph, onnx.GraphProto)
        mtlconv.load(onnx.load_from_string(data).SerializeToString())
    """)


def greedy_models():
    """Small files that describe far more than a gigabyte."""
    n, one = 50_000, np.ones((1, 1), "f4")
    row, column, mebibytes = np.ones((1, n), "f4"), np.ones((n, 1), "f4"), [16, 2**18]
    for make in (
        lambda g, x: g.ConstantOfShape([n, n]),
        lambda g, x: g.ConstantOfShape(g.Mul(g.Shape(x), n)),
        lambda g, x: g.Sum(*(g.Neg(g.ConstantOfShape(mebibytes)) for _ in range(200))),
        lambda g, x: g.Sum(x, *[g.ConstantOfShape(mebibytes)] * 200),
        lambda g, x: g.Concat(*[g.ConstantOfShape(mebibytes)] * 200, axis=0),
        lambda g, x: g.Range(0, n * n, 1),
        lambda g, x: g.Expand(one, [n, n]),
        lambda g, x: g.Tile(one, [n, n]),
        lambda g, x: g.Pad(one, [n] * 4),
        lambda g, x: g.Add(row, column),
        lambda g, x: g.MatMul(column, row),
        lambda g, x: g.Gather(row, np.zeros(n, int)),
        lambda g, x: g.Resize(one, None, None, [n, n]),
        lambda g, x: g.Resize(x, None, None, [1, n * n]),
        lambda g, x: g.Conv(one[None, None], one[None, None], pads=[10_000] * 4),
        lambda g, x: g.ReduceSum(np.zeros((n * n, 0), "f4"), [1]),
    ):
        g = onnx_models.Graph()
        yield g.bytes(make(g, g.input((1, 1)))), "past their limit"
    g = onnx_models.Graph()
    yield g.bytes(g.Add(g.input([1]), g.onnx.TensorProto(data_type=1, dims=[n, n]))), "do not fill"
    g = onnx_models.Graph()
    yield g.bytes(g.Expand(g.input([1]), [n, n])), "elements for inputs of this size"
    g = onnx_models.Graph()
    yield g.bytes(g.Relu(g.input([1] * 7))), "limit of 6 axes"
    g = onnx_models.Graph()
    y = g.Relu(g.input([1]))
    g.nodes *= 100_001
    yield g.bytes(y), "limit of 100000"

    g = tflite_models.Graph()
    w = test_tflite.sparse(g, np.eye(2, dtype="f4"), [0, 1], [0, 1], {})
    g.graph.tensors[w].shape = [2, 2**30]
    yield g.bytes(g.MUL(g.input((1,)), g.DENSIFY(w))), "past their limit"
    g = tflite_models.Graph()
    yield g.bytes(g.MUL(g.input((1,)), g.TILE(one, [n, n]))), "past their limit"
    g = tflite_models.Graph()
    yield g.bytes(g.MUL(g.input((1,)), g.constant(one, (n, n)))), "do not fill"


@capped
@pytest.mark.unsanitized
def test_limits_hold_under_a_cap_on_memory(tmp_path):
    cases = []
    for index, (data, message) in enumerate(greedy_models()):
        (tmp_path / str(index)).write_bytes(data)
        cases.append((str(tmp_path / str(index)), message))
    for index, (start, message) in enumerate(
        [(b"\x89HDF", "HDF5"), (b"\x08\x01", "another format")]
    ):
        with open(tmp_path / f"huge{index}", "wb") as file:
            file.write(start), file.truncate(2**32)
        cases.append((file.name, message))
    run_script(
        f"import pytest\n{CAP}\nfor path, message in {cases}:\n"
        "    with pytest.raises(ValueError, match=message):\n"
        "        print(path), mtlconv.load(path)"
    )


def mutated(data, r):
    """With a few bytes changed. Half of the time they are near an end, where the structure is."""
    data = bytearray(data)
    for _ in range(r.choice([1, 1, 2, 4, 16])):
        at = r.randrange(len(data)) if r.randrange(2) else r.randrange(-20_000, 20_000) % len(data)
        extreme = r.choice([b"\0", b"\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\xff" * 4])
        new = r.choice([r.randbytes(1), bytes([data[at] ^ 1 << r.randrange(8)]), extreme])
        data[at : at + len(new)] = new
    return bytes(data)


def fuzz(path, seeds):
    """Each mutant loads and gives its shapes, or is a ValueError."""
    warnings.simplefilter("ignore")  # Of weights that have become NaN.
    data, refused = path.read_bytes(), 0
    for seed in seeds:
        print(path, seed, flush=True)
        try:
            model = mtlconv.load(mutated(data, random.Random(seed)))
            model.output_shapes(*([size or 2 for size in x.shape or ()] for x in model.inputs))
        except ValueError:
            refused += 1
    assert refused


def fuzzed_files(folder):
    """The tests' own models, which are nearly all structure, and two published ones."""
    for module in test_onnx_operators, test_tflite_operators:
        for index, group in enumerate(module.GROUPS):
            g, outputs = module.built(group)
            path = folder / f"{module.__name__}{index}"
            path.write_bytes(g.bytes(*outputs))
            yield path
    published = MODELS / "basic_pitch_onnx.onnx", MODELS / "hand_recrop.tflite"
    yield from (path for path in published if path.exists())


@capped
@pytest.mark.unsanitized
def test_a_damaged_file_is_at_worst_a_value_error(tmp_path):
    paths = list(map(str, fuzzed_files(tmp_path)))
    run_script(
        f"from pathlib import Path\nfrom test_load_errors import fuzz\n{CAP}\n"
        f"for path in {paths}:\n    fuzz(Path(path), range({scaled(60)}))"
    )
