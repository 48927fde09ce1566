"""Published models, and the traps that other engines fell into, against their own runtimes."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import mtlconv
from runtimes import as_tuple, assert_agree, expected, package
from support import EMULATED, MODELS, ROOT, require

ENTRIES = {x["file"]: x for x in json.loads((ROOT / "tests/models/models.json").read_text())}
RUNNABLE = [name for name, entry in ENTRIES.items() if "refused" not in entry]
SMALL = "hand_recrop.tflite", "ppocr_v2_cls.onnx"
TRAPS = os.environ.get("MTLCONV_TRAPS")


def path_of(name):
    if "timm" in ENTRIES[name] and not (MODELS / name).exists():
        pytest.importorskip("torch")
    require((MODELS / name).exists(), f"{name}, from `make models`")
    package(name.rpartition(".")[2])
    return MODELS / name


def pictured(entry, name):
    """One of scikit-image's pictures, in the model's own size, layout and range."""
    shape, (low, high) = entry["shape"], entry["range"]
    is_nhwc = shape[3] == 3
    height, width = shape[1:3] if is_nhwc else shape[2:]
    picture = package("PIL.Image").fromarray(getattr(package("skimage.data"), name)())
    pixels = np.asarray(picture.convert("RGB").resize((width, height)), np.float32)[None]
    return (pixels if is_nhwc else pixels.transpose(0, 3, 1, 2)) * ((high - low) / 255) + low


def input_for(entry):
    if "picture" in entry:
        return pictured(entry, entry["picture"])
    return np.random.default_rng(0).uniform(*entry["range"], entry["shape"]).astype(np.float32)


def skip_if_slow(device, is_small=False):
    if device in EMULATED and not is_small:
        pytest.skip("too slow on an emulated GPU")


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_model_gives_its_runtime_s_results(name, device):
    skip_if_slow(device, name in SMALL)
    path, entry = path_of(name), ENTRIES[name]
    x = input_for(entry)
    results = mtlconv.load(path, device=device)(x)
    assert_agree(results, expected(path.read_bytes(), [x]), entry.get("tolerance", 1e-3))


@pytest.mark.parametrize("name", sorted(ENTRIES.keys() - RUNNABLE))
def test_a_refusal_counts_each_operator(name):
    with pytest.raises(ValueError) as caught:
        mtlconv.load(path_of(name))
    listed = [line.split(":")[0] for line in str(caught.value).split("\n  ")[1:]]
    assert listed == [f"{op} ({count})" for op, count in ENTRIES[name]["refused"].items()]


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        *((f"{x}.onnx", "chelsea") for x in ("resnet18", "mobilenet_v2", "mobilenet_v3_small")),
        ("convnext_atto.onnx", "coffee"),
        ("pplcnet_orientation.onnx", "page"),
        ("ppocr_v2_cls.onnx", "text"),
        ("ppocr_v4_det.onnx", "page"),
        ("selfie_segmentation.tflite", "astronaut"),
    ],
)
def test_float16_gives_the_same_class_or_mask(name, picture, device):
    skip_if_slow(device)
    path = path_of(name)
    x = pictured(ENTRIES[name], picture)
    wide, narrow = (mtlconv.load(path, device=device, dtype=t)(x) for t in ("float32", "float16"))
    assert narrow.dtype == np.float16 and np.isfinite(narrow).all()
    if wide.ndim == 2:
        assert narrow.argmax() == wide.argmax()
    else:
        assert 0.05 < np.mean(wide > 0.5) < 0.95
        assert np.mean((narrow > 0.5) != (wide > 0.5)) < 0.01


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("ppocr_v4_det.onnx", [(1, 3, 192, 384), (2, 3, 160, 256)]),
        ("ppocr_v4_rec.onnx", [(2, 3, 48, 40), (1, 3, 48, 97)]),
    ],
)
def test_free_sizes_survive_a_pickle(name, shapes, device):
    skip_if_slow(device)
    path = path_of(name)
    model = pickle.loads(pickle.dumps(mtlconv.load(path, device=device)))
    assert model.inputs == (("x", (None, 3, None, None)),)
    for shape in shapes:
        x = pictured({"shape": shape, "range": (-1, 1)}, "page").repeat(shape[0], 0)
        assert_agree(model(x), expected(path.read_bytes(), [x]), 1e-3)


def test_a_head_that_cannot_run_can_be_left_off():
    path = path_of("face_landmark_with_attention.tflite")
    model = mtlconv.load(path, outputs=["conv_faceflag"], device="cpu")
    assert model.outputs == (("conv_faceflag", (1, 1, 1, 1)),)
    entry = {"shape": (1, 192, 192, 3), "range": (0, 1)}
    face = package("skimage.data").astronaut()[None, 20:212, 130:322] / 255
    assert model(face).item() > 0 > model(pictured(entry, "brick")).item()


@pytest.mark.parametrize(
    "path",
    sorted(x for x in Path(TRAPS).iterdir() if x.suffix in (".onnx", ".tflite")) if TRAPS else [],
    ids=lambda path: getattr(path, "name", None),
)
def test_a_trap(path, device):
    package(path.suffix[1:])
    model, random = mtlconv.load(path, device=device), np.random.default_rng(0)
    inputs = [random.standard_normal(port.shape, np.float32) for port in model.inputs]
    results = as_tuple(model(*inputs))
    for y, right in zip(results, expected(path.read_bytes(), inputs), strict=True):
        np.testing.assert_allclose(y, right, rtol=0, atol=1e-4, strict=True)
