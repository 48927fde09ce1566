"""from_torch on whole modules, and timm's published networks both ways."""

import pickle
import threading

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import mtlconv
from models.fetch import import_timm
from mtlconv.bench.unet import unet
from support import MODELS, require, run_python
from torch_modules import PLACES, Wrapped, assert_close, compiled, pytorch_ran, randomized

nn = torch.nn


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_a_model_owns_its_weights_at_every_size(device, dtype):
    module = randomized(unet(4, 1))
    model = mtlconv.from_torch(module, device=device, dtype=dtype)
    inputs = [torch.randn(1, 3, 8, 8), torch.randn(2, 3, 6, 10)]
    expected = list(map(module, inputs))
    for tensor in module.state_dict().values():
        tensor.zero_()
    results = list(map(model, inputs))
    assert isinstance(model, mtlconv.Model) and results[0].dtype == dtype
    assert_close(results, expected, 1e-4 if dtype == "float32" else 1e-2)
    assert any(row.layers.startswith("0.down.0") for row in model.profile(inputs[0].shape))


def test_a_saved_model_and_a_pickle_need_no_pytorch(tmp_path):
    module, x = randomized(unet(4, 1)), torch.randn(1, 3, 8, 8)
    model = mtlconv.from_torch(module, device="cpu")
    model.save(tmp_path / "unet.mtlconv", x.shape)
    (tmp_path / "unet.pickle").write_bytes(pickle.dumps(model))
    np.savez(tmp_path / "data", x=x, y=module(x))
    script = """
import pickle, sys, numpy as np, mtlconv
sys.modules["torch"] = None
data = np.load("data.npz")
for model in mtlconv.load("unet.mtlconv"), pickle.load(open("unet.pickle", "rb")):
    np.testing.assert_allclose(model(data["x"]), data["y"], atol=1e-4)"""
    run_python("-c", script, device="cpu", cwd=tmp_path)


class Pair(nn.Module):
    def forward(self, left, right, factor=3):
        return {"sum": left.relu_() + right, "rest": (None, [left * factor, torch.ones(2)])}


def test_inputs_have_their_names_and_outputs_are_flattened():
    model = mtlconv.from_torch(Pair(), device="cpu")
    left = np.float32([-1, 2])
    results = model({"right": [10, 20], "left": left})
    assert [y.tolist() for y in results] == [[10, 22], [0, 6], [1, 1]]
    assert left.tolist() == [-1, 2]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_modules_as_people_hold_them(kind, place):
    from torch.nn.utils import prune

    with torch.enable_grad():
        module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)).eval()
        prune.l1_unstructured(module.to(kind)[0], "weight", 0.5)
    module[2].register_forward_hook(lambda _module, _inputs, y: y * 2)
    module.to(place, memory_format=torch.channels_last)
    x = torch.randn(1, 3, 6, 6)
    with torch.inference_mode():
        y = mtlconv.from_torch(module, device="cpu")(x)
    assert_close(y, module.cpu().float()(x))


def test_a_refusal_lists_all_that_cannot_run():
    odd = Wrapped(
        lambda m, x: nn.functional.avg_pool3d(x, 1, divisor_override=2).cumsum(1).sin().sin()
    )
    module = nn.Sequential(nn.Conv3d(1, 2, 1), nn.BatchNorm3d(2), odd)
    with pytest.raises(ValueError, match=r"^from_torch: ") as caught:
        mtlconv.from_torch(module)(np.ones((2, 1, 2, 2, 2)))
    text = str(caught.value)
    for part in "avg_pool3d (1): divisor_override", "cumsum (1), sin (2): not", "call eval()":
        assert part in text
    assert "it changes its own 1.running_mean" in text


@pytest.mark.parametrize("first", [None, torch.zeros(2)])
def test_an_attribute_may_be_a_cache_but_not_state(first):
    def cached(m, x):
        m.last, m.kept = x, torch.arange(2.0) if m.kept is None else m.kept
        return x + m.kept

    def summed(m, x):
        m.kept = x if m.kept is None else x + m.kept
        return m.kept

    with torch.device("meta"):
        y = mtlconv.from_torch(Wrapped(cached, kept=first), device="cpu")([1, 1])
    assert y.tolist() == [1, 1 + (first is None)]
    with pytest.raises(ValueError, match="from one call to the next"):
        mtlconv.from_torch(Wrapped(summed, kept=first))([1, 1])


def test_what_cannot_be_exported():
    model = mtlconv.from_torch(nn.Sequential(nn.Conv2d(3, 4, 1)), device="cpu")
    with pytest.raises(ValueError, match=r"^from_torch: .*\(1, 5, 5, 3\).*channel"):
        model(np.ones((1, 5, 5, 3)))
    assert model(np.ones((1, 3, 5, 5))).shape == (1, 4, 5, 5)
    with pytest.raises(ValueError, match=r"^from_torch: torch.export cannot trace"):
        mtlconv.from_torch(Wrapped(lambda m, x: x if x.sum() > 0 else -x))(np.ones(2))
    with pytest.raises(TypeError, match=r"^from_torch: the module cannot be copied.*lock"):
        mtlconv.from_torch(Wrapped(None, lock=threading.Lock()))
    with pytest.raises(TypeError, match="layout"):
        mtlconv.from_torch(nn.ReLU(), layout="NHWC")


def published(name):
    if name == "unet":
        return randomized(unet(8))
    path = MODELS / f"{name}.pt"
    require(path.exists(), f"{path.name}, from `make models`")
    module = import_timm().create_model(name)
    module.load_state_dict(torch.load(path))
    return module.eval()


@pytest.mark.parametrize(
    "name",
    [
        *("resnet18", "mobilenetv2_100", "mobilenetv3_small_100", "convnext_atto"),
        *("unet", "vit_tiny_patch16_224"),
    ],
)
@pytest.mark.parametrize("place", PLACES)
def test_a_network_runs_whole(name, place):
    module, x = published(name).to(place), torch.randn(1, 3, 224, 224, device=place)
    right, fast = module(x), compiled(module)
    assert_close(fast(x), right, 1e-3)
    assert not pytorch_ran(fast, x) & {"convolution", "addmm", "add", "copy_"}
    if name in ("convnext_atto", "unet"):
        assert_close(mtlconv.from_torch(module, device="cpu")(x.cpu()), right, 1e-3)
