"""The examples, against scipy and PyTorch. They run on the default device."""

import importlib

import numpy as np
import pytest

import mtlconv
from support import DEVICES, EMULATED, ROOT, downloaded, run_python

Image = pytest.importorskip("PIL.Image")
ndimage = pytest.importorskip("scipy.ndimage")
photographs = pytest.importorskip("skimage.data")

pytestmark = pytest.mark.skipif(DEVICES[0] in EMULATED, reason="too slow on an emulated GPU")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


@pytest.fixture
def cat():
    return photographs.chelsea().astype(np.float32)


def run(name, folder, *arguments):
    script = ROOT / "examples" / f"{name}.py"
    return run_python(script, *arguments, device=DEVICES[0], cwd=folder).stdout


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3, strict=True)


def test_demo(tmp_path):
    Image.fromarray(photographs.coffee()).save(tmp_path / "my photo.png")
    assert f"on {DEVICES[0]} in " in run("demo", tmp_path, "my photo.png")
    taps = np.array([1, 4, 6, 4, 1]) / 16
    blurred = ndimage.correlate(photographs.coffee() / 1, np.outer(taps, taps)[..., None])
    assert np.abs(np.asarray(Image.open(tmp_path / "demo.png")) - blurred[::2, ::2]).max() < 0.501


def test_filters(example, cat, tmp_path):
    filters = example("filters")
    assert_close(filters.blur(cat, 2.5), ndimage.gaussian_filter(cat, (2.5, 2.5, 0)))
    for channel, axis in np.ndindex(3, 2):
        assert_close(filters.sobel(cat)[..., channel, axis], ndimage.sobel(cat[..., channel], axis))
    assert_close(filters.downsample(cat), ndimage.gaussian_filter(cat, (1, 1, 0))[::2, ::2])
    zoomed = ndimage.zoom(cat, (2, 2, 1), order=1, mode="nearest", grid_mode=True)
    assert_close(filters.upsample(cat), zoomed)
    run("filters", tmp_path)
    assert Image.open(tmp_path / "filters.png").size == (902, 600)


def test_dask(example, cat, tmp_path, monkeypatch):
    da = pytest.importorskip("dask.array")
    dask_blur = example("dask_blur")
    blurred = dask_blur.blur_blocks(da.from_array(cat, chunks=(70, 100, 3)), 3)
    assert_close(blurred.compute(), ndimage.gaussian_filter(cat, (3, 3, 0)))
    with pytest.raises(ValueError, match=r"2\^31"):
        mtlconv.Depthwise([[1]]).output_shape((dask_blur.SIDE, dask_blur.SIDE, 3))
    monkeypatch.setattr(dask_blur, "SIDE", 2 * dask_blur.BLOCK)
    monkeypatch.setattr("sys.argv", ["dask_blur.py", "--output", str(tmp_path / "out.png")])
    dask_blur.main()
    assert Image.open(tmp_path / "out.png").size == (100, 100)


def test_selfie_segmentation(example, tmp_path):
    pytest.importorskip("tflite")
    downloaded(example("selfie_segmentation").download_model)
    run("selfie_segmentation", tmp_path)
    alpha = np.asarray(Image.open(tmp_path / "cutout.png"))[..., 3]
    assert alpha[120, 225] > 250, "the face"
    assert alpha[20, 490] < 5, "the background"


def test_frames_on_dask_s_processes(example, tmp_path):
    pytest.importorskip("dask.array")
    pytest.importorskip("tflite")
    model = mtlconv.load(downloaded(example("selfie_segmentation").download_model))
    run("dask_frames", tmp_path)
    first = Image.fromarray(photographs.astronaut()).resize((256, 256)).rotate(-30)
    expected = 255 * model(np.asarray(first)[None] / 255)[0, ..., 0]
    assert np.abs(np.asarray(Image.open(tmp_path / "masks.png"))[:, :256] - expected).max() < 0.6
    assert expected.max() > 250


def torch_resnet18(weights, images):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    weights = {name: torch.from_numpy(array) for name, array in weights.items()}

    def convolve(x, conv, norm, stride, padding):
        x = functional.conv2d(x, weights[f"{conv}.weight"], None, stride, padding)
        names = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    x = convolve(torch.from_numpy(images).permute(0, 3, 1, 2), "conv1", "bn1", 2, 3)
    x = functional.max_pool2d(x.relu(), 3, 2, 1)
    for stage, block in np.ndindex(4, 2):
        name, stride = f"layer{stage + 1}.{block}", 2 if stage > 0 and block == 0 else 1
        y = convolve(x, f"{name}.conv1", f"{name}.bn1", stride, 1).relu()
        if stride == 2:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2, 0)
        x = (x + convolve(y, f"{name}.conv2", f"{name}.bn2", 1, 1)).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


def test_resnet18(example, tmp_path):
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    resnet = example("resnet18")
    weights = downloaded(resnet.download_weights)
    assert "cat" in run("resnet18", tmp_path).splitlines()[0]
    pictures = photographs.chelsea(), photographs.coffee()
    images = np.concatenate([resnet.preprocess(Image.fromarray(array)) for array in pictures])
    scaled = np.float32((images / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
    model = mtlconv.trace(lambda x: resnet.resnet18(weights, x))
    assert_close(model(images), torch_resnet18(weights, scaled))


def test_filter_wav(tmp_path):
    signal, wavfile = pytest.importorskip("scipy.signal"), pytest.importorskip("scipy.io.wavfile")
    sound = np.random.default_rng(0).integers(-9000, 9000, (10_000, 2), np.int16)
    wavfile.write(tmp_path / "noise.wav", 8000, sound)
    run("filter_wav", tmp_path, "noise.wav", "--cutoff=700")
    rate, filtered = wavfile.read(tmp_path / "filtered.wav")
    expected = ndimage.convolve1d(sound / 1, signal.firwin(255, 700, fs=8000), 0, mode="constant")
    assert rate == 8000 and np.abs(filtered - expected).max() < 0.51
