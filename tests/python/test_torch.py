"""PyTorch's modules, tensors and types. Agreeing with it also checks the reference."""

from dataclasses import replace

import numpy as np
import pytest

import mtlconv
from mtlconv._layers import LAYERS
from support import assert_same, some_cases

MODULES = [
    ("Conv2d", (3, 8, 3), {"padding": 1}),
    ("Conv2d", (1, 4, (2, 5)), {"stride": (2, 1), "bias": False}),
    ("Conv2d", (6, 4, (4, 2)), {"padding": "same", "dilation": (1, 3), "groups": 2}),
    ("Conv2d", (4, 8, 3), {"padding": (1, 2), "groups": 4, "padding_mode": "reflect"}),
    ("Conv2d", (4, 4, 3), {"padding": 2, "stride": 2, "padding_mode": "replicate"}),
    ("Conv2d", (4, 4, 4), {"padding": "same", "groups": 4, "padding_mode": "circular"}),
    ("Conv2d", (4, 4, 1), {"padding": "valid"}),
    ("ConvTranspose2d", (4, 6, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
    ("ConvTranspose2d", (6, 4, (2, 3)), {"stride": (3, 2), "dilation": 2, "groups": 2}),
    ("ConvTranspose2d", (4, 4, 4), {"stride": 2, "padding": 1, "groups": 4, "bias": False}),
    ("Conv2d", (4, 6, 3), {"stride": (2,), "padding": [1], "dilation": (2,)}),
    ("ConvTranspose2d", (4, 6, 3), {"stride": (2,), "padding": (1,), "output_padding": (1,)}),
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "sizes", "options"), MODULES)
def test_from_torch(torch, device, name, sizes, options):
    torch.manual_seed(0)
    module = getattr(torch.nn, name)(*sizes, **options)
    x = torch.randn(2, sizes[0], 7, 9)
    expected = module(x).detach()
    y = mtlconv.from_torch(module, device=device)(x)
    np.testing.assert_allclose(y, expected.numpy(), atol=1e-5)
    nhwc = mtlconv.from_torch(module, layout="NHWC", activation="relu", device=device)
    y = nhwc(x.permute(0, 2, 3, 1))
    np.testing.assert_allclose(y, expected.relu().permute(0, 2, 3, 1).numpy(), atol=1e-5)


@pytest.mark.parametrize("op", [op for op in LAYERS if op.endswith(("1d", "3d"))])
def test_random_signals_and_volumes(torch, device, op):
    modes = {"zeros": "zeros", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}
    for case in some_cases(op, 30):
        torch.manual_seed(case.seed)
        options = {"stride": case.stride, "dilation": case.dilation, "groups": case.groups}
        options["padding"] = [min(case.sides(i)[0], case.x[1 + i] - 1) for i in range(case.rank)]
        if case.is_transposed:
            options["padding"] = [
                min(pad, (case.span(i) - 1) // 2) for i, pad in enumerate(options["padding"])
            ]
            options["output_padding"] = (np.minimum(case.output_padding, case.stride) // 2).tolist()
        else:
            options["padding_mode"] = modes.get(case.padding_mode, "zeros")
            spans = [case.span(i) - 2 * options["padding"][i] for i in range(case.rank)]
            case = replace(case, x=(case.x[0], *map(max, case.x[1:-1], spans), case.x[-1]))
        kind = getattr(torch.nn, f"Conv{'Transpose' * case.is_transposed}{case.rank}d")
        module = kind(case.x[-1], case.w[0], case.w[1:-1], bias=case.bias, **options).double()
        x = torch.randn(case.x, dtype=torch.float64).movedim(-1, 1)
        layer = mtlconv.from_torch(module, device=device)
        assert isinstance(layer, mtlconv.Layer)
        np.testing.assert_allclose(layer(x.numpy()), module(x).detach(), 1e-4, 1e-4, err_msg=case)


def test_a_subclass_that_pads_by_itself_is_followed(torch):
    class Causal(torch.nn.Conv1d):
        def forward(self, x):
            return super().forward(torch.nn.functional.pad(x, (2, 0)))

    module, x = Causal(4, 3, 3), torch.randn(1, 4, 10)
    np.testing.assert_allclose(
        mtlconv.from_torch(module, device="cpu")(x), module(x).detach(), atol=1e-5
    )
    with pytest.warns(RuntimeWarning, match="overrides forward"):
        mtlconv.from_torch(module, layout="NLC")


def test_from_torch_takes_bfloat16(torch):
    module = torch.nn.Conv2d(1, 1, 1, bias=False, dtype=torch.bfloat16)
    assert mtlconv.from_torch(module)([[1]]).item() == module.weight.item()


def test_from_torch_warns_of_a_forward_that_it_cannot_follow(torch):
    class Padded(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(torch.nn.functional.pad(x, (0, 1, 0, 1)))

    with pytest.warns(RuntimeWarning, match="Padded overrides forward"):
        mtlconv.from_torch(Padded(1, 1, 2))
    normalized = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv2d(1, 1, 1, bias=False))
    assert mtlconv.from_torch(normalized)([[1]]).item() == normalized.weight.item()


def test_what_torch_cannot_hand_over(torch):
    with pytest.raises(TypeError, match=r"^from_torch: .*Module, but is a Tensor"):
        mtlconv.from_torch(torch.ones(1))
    with pytest.raises(ValueError, match=r"^from_torch: .*lazy"):
        mtlconv.from_torch(torch.nn.LazyConv2d(1, 1))
    with pytest.raises(TypeError, match=r"^depthwise: x .*detach"):
        mtlconv.depthwise(torch.ones(2, 2, requires_grad=True), [[1]])


def wrappers(torch):
    from torch.nn.utils import parametrizations, prune, spectral_norm, weight_norm

    def pruned(module, name="weight"):
        return prune.l1_unstructured(module, name, 0.3)

    return {
        "weight norm": weight_norm,
        "spectral norm": spectral_norm,
        "pruned": pruned,
        "pruned twice, and the bias": lambda module: pruned(pruned(pruned(module)), "bias"),
        "parametrized weight norm": parametrizations.weight_norm,
        "parametrized spectral norm": parametrizations.spectral_norm,
    }


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", ["Conv2d", "ConvTranspose2d"])
def test_from_torch_gives_the_next_forward_pass_and_leaves_the_module_alone(torch, kind, training):
    torch.manual_seed(0)
    x = torch.randn(1, 4, 5, 5)
    for name, wrap in wrappers(torch).items():
        module = wrap(getattr(torch.nn, kind)(4, 6, 3)).train(training)
        for parameter in module.parameters():
            parameter.data.normal_()
        state = {key: value.clone() for key, value in module.state_dict().items()}
        attributes = dict(vars(module))
        layer = mtlconv.from_torch(module, device="cpu")
        assert all(value.equal(state[key]) for key, value in module.state_dict().items()), name
        assert all(value is attributes[key] for key, value in vars(module).items()), name
        np.testing.assert_allclose(layer(x), module(x).detach(), 1e-4, 1e-4, err_msg=name)


def test_from_torch_warns_of_hooks(torch):
    module, every = torch.nn.Conv2d(1, 1, 1), torch.nn.modules.module
    for register, words in [
        (module.register_forward_hook, "forward hook"),
        (module.register_forward_pre_hook, "forward pre-hook"),
        (every.register_module_forward_hook, "forward hook"),
        (every.register_module_forward_pre_hook, "forward pre-hook"),
    ]:
        with register(print), pytest.warns(RuntimeWarning, match=f"Conv2d has a {words}"):
            mtlconv.from_torch(module)
    for module.forward in torch.relu, torch.nn.Conv2d(1, 1, 1).forward:
        with pytest.warns(RuntimeWarning, match="overrides forward"):
            mtlconv.from_torch(module)


def test_from_torch_takes_a_lazy_module_that_was_loaded(torch):
    trained, lazy = torch.nn.Conv2d(1, 1, 1, bias=False), torch.nn.LazyConv2d(1, 1, bias=False)
    lazy.load_state_dict(trained.state_dict())
    assert mtlconv.from_torch(lazy)([[1]]).item() == trained.weight.item()


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16", "float64"])
def test_parameters_are_weights(torch, op, stored):
    torch.manual_seed(0)
    x = torch.randn(1, 5, 5, 4).to(getattr(torch, stored))
    w, b, slopes = (
        torch.nn.Parameter(torch.randn(shape).to(x.dtype))
        for shape in ((1 if op == "depthwise" else 4, 3, 3, 4), 4, 4)
    )

    def convolve(x, w, b, slopes):
        options = {"activation": ("prelu", slopes), "dtype": "float32", "device": "cpu"}
        return getattr(mtlconv, op)(x, w, b, **options)

    expected = convolve(*(tensor.detach().float().numpy() for tensor in (x, w, b, slopes)))
    assert_same(convolve(x, w, b, slopes), expected)
    assert_same(convolve(x, w * 1, b, slopes), expected)
    assert_same(mtlconv.Conv2d(w).get_weights()[0], w.detach().float().numpy())


def test_torch_dtypes(torch, dtype):
    given, one = getattr(torch, dtype), np.ones((1, 1))
    assert mtlconv.depthwise(one, one, dtype=given).dtype == dtype
    assert mtlconv.to_device(one, given).dtype == dtype
    assert mtlconv.from_torch(torch.nn.Conv2d(1, 1, 1), dtype=given)(one).dtype == dtype
    for other in torch.float64, torch.bfloat16:
        with pytest.raises((TypeError, ValueError), match=f"float32, float16 or None.*{other}"):
            mtlconv.Depthwise(one, dtype=other)
