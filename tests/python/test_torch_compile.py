"""torch.compile(backend="mtlconv") behaves as eager mode does. An unexpected warning fails."""

import copy
import functools
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch

import mtlconv
from mtlconv._dynamo import island
from support import run_python
from torch_modules import PLACES, Wrapped, assert_close, compiled, pytorch_ran, randomized

nn, F = torch.nn, torch.nn.functional


@pytest.fixture(params=PLACES)
def place(request):
    torch.manual_seed(0)
    with torch.no_grad():
        yield request.param


@pytest.fixture
def models(monkeypatch):
    """Those that the back end has made, weakly."""
    made, trace = [], island.trace

    def recorded(*arguments, **options):
        made.append(weakref.ref(model := trace(*arguments, **options)))
        return model

    monkeypatch.setattr(island, "trace", recorded)
    return made


def network(place, *between):
    first = nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
    last = nn.Conv2d(8, 8, 3, 2, groups=8), nn.Hardswish(inplace=True), nn.Conv2d(8, 4, 1)
    return randomized(nn.Sequential(*first, *between, *last)).to(place)


def image(place, batch=2, size=12):
    return torch.randn(batch, 4, size, size + 1, device=place)


def check(fast, module, x, tolerance=1e-4):
    y, right = fast(x), module(x)
    assert_close(y, right, tolerance)
    assert (y.dtype, y.device, y.stride()) == (right.dtype, right.device, right.stride())


def one_warning(function, *inputs):
    with pytest.warns(RuntimeWarning) as caught:
        result = function(*inputs)
    [text] = [str(x.message) for x in caught if x.category is RuntimeWarning]
    return result, text.splitlines()[1:]


def test_pytorch_finds_the_back_end_and_is_not_imported_by_us():
    run_python("-c", "import sys, mtlconv; assert 'torch' not in sys.modules")
    script = """
import sys, torch
conv = torch.nn.Conv2d(1, 1, 1).requires_grad_(False)
assert torch.compile(conv, backend="mtlconv")(torch.zeros(1, 1, 1, 1)) == conv.bias
assert "mtlconv" in sys.modules"""
    run_python("-c", script)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("kind", [torch.float32, torch.float16], ids=str)
def test_tensors_are_shared_in_either_layout(place, layout, kind):
    module = network(place).to(kind, memory_format=layout)
    fast, x = compiled(module), image(place).to(kind, memory_format=layout)
    check(fast, module, x, 1e-4 if kind == torch.float32 else 1e-2)
    assert not pytorch_ran(fast, x) & {"convolution", "copy_", "clone"}
    first = fast(x)
    kept = first.clone()
    fast(x + 1)
    assert torch.equal(first, kept)


def test_inputs_as_people_hold_them(place):
    module = network(place)
    fast, x = compiled(module), image(place, 3)
    shifted = torch.cat([x.new_zeros(1), x.ravel()])[1:].view(x.shape)
    for given in x[1:], x[:, :, ::2], x[:1].expand(2, -1, -1, -1), x.mT, shifted, x[:0]:
        assert_close(fast(given), module(given))
    scaled = Wrapped(lambda m, x: m.inner(x.permute(0, 3, 1, 2) / 255), inner=module)
    check(compiled(scaled), scaled, torch.randint(256, (1, 9, 9, 4), device=place).byte())


@pytest.mark.parametrize("dynamic", [None, True])
def test_new_sizes_share_one_model(place, dynamic, models):
    def forward(m, x):
        y = F.interpolate(m.inner(x), size=x.shape[2:], mode="bilinear") + x
        return (
            y.flatten(2) / y.shape[2] + torch.arange(x.shape[0], device=x.device)[:, None, None]
        ).mT

    module = Wrapped(forward, inner=network(place))
    fast = compiled(module, dynamic=dynamic)
    for batch, size in (2, 12), *((3 + i % 3, 14 + i) for i in range(12)):
        check(fast, module, image(place, batch, size))
    assert len(models) == (1 if dynamic else 2)


@pytest.mark.filterwarnings("ignore:(?s)mtlconv left.*between devices")  # A float is on the CPU.
def test_numbers_among_the_arguments(place):
    module = Wrapped(lambda m, x, n, f: F.pad(m.inner(x), (n, 0)) * f + n, inner=network(place))
    fast, x = compiled(module), image(place)
    for n, f in (2, 0.5), (3, 0.5), (4, 0.5), (3, 1.5), (5, 2.5):
        assert_close(fast(x, n, f), module(x, n, f))


def step(module, x, wrap=lambda step: step, **options):
    with torch.enable_grad():
        module(x).square().sum().backward()
    wrap(torch.optim.Adam(module.parameters(), 0.1, **options).step)()


def recalibrate(module, x):
    module.train()(3 * x)
    module.eval()


def halve_and_restore(module, x):
    module.half()[0].weight.data.mul_(2)
    module.float()


CHANGES = {
    "load_state_dict": lambda m, x: m.load_state_dict(network(x.device).state_dict()),
    "assign": lambda m, x: m.load_state_dict(network(x.device).state_dict(), assign=True),
    "step": step,
    "fused step": lambda m, x: step(m, x, fused=True),
    "compiled step": lambda m, x: step(m, x, torch.compile(backend="aot_eager"), fused=True),
    "in place": lambda m, x: m[0].weight[:4].neg_(),
    "a buffer": lambda m, x: m[1].running_var.mul_(2),
    "new data": lambda m, x: setattr(m[0].weight, "data", -m[0].weight.data),
    "new parameter": lambda m, x: setattr(m[0], "weight", nn.Parameter(-m[0].weight)),
    "statistics": recalibrate,
    "half and back": halve_and_restore,
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_noticed(place, change, models):
    module, x = network(place), image(place)
    fast = compiled(module)
    for _ in range(3):
        check(fast, module, x)
        before = fast(x)
        CHANGES[change](module, x)
        assert not torch.allclose(module(x), before, atol=1e-3)
    check(fast, module, x)
    assert len(models) == 4


def test_half_after_compiling(place):
    module, x = network(place), image(place)
    fast = compiled(module)
    check(fast, module, x)
    check(fast, module.half(), x.half(), 1e-2)


def test_weights_without_versions_are_compared(place, models):
    with torch.inference_mode():
        module, x = network(place), image(place)
        fast = compiled(module)
        for _ in range(2):
            check(fast, module, x)
            check(fast, module, x)
            module[0].weight[-1, -1].neg_()
    assert len(models) == 2


def test_modules_of_one_class_keep_their_own_weights_and_are_freed(place, models):
    modules, x = [network(place), network(place)], image(place)
    run = compiled(lambda module, x: module(x))
    for index in 0, 1, 0, 1:
        assert_close(run(modules[index], x), modules[index](x))
    assert len(models) == 2
    modules.pop()
    gc.collect()
    assert [model() is None for model in models] == [False, True]


def test_weights_that_never_hold_still_are_left(place, models):
    module, x = network(place), image(place)
    fast = compiled(module)

    def train():
        for _ in range(30):
            module[0].bias.add_(0.1)
            check(fast, module, x)

    assert "change at every call" in one_warning(train)[1][0]
    assert len(models) < 20
    assert "convolution" not in pytorch_ran(fast, x)


def test_state_in_a_buffer_keeps_no_models(place, models):
    def forward(m, x):
        m.state = m.inner(x + m.state).tanh()
        return m.state

    module, x = Wrapped(forward, inner=nn.Conv2d(4, 4, 1).to(place)), image(place)
    module.register_buffer("state", torch.zeros_like(x))
    twin, fast = copy.deepcopy(module), compiled(module)
    results, _ = one_warning(lambda: [fast(x) for _ in range(30)])
    assert_close(results, [twin(x) for _ in range(30)])
    gc.collect()
    assert len(models) < 20 and not any(model() for model in models)


def test_in_place_operators_and_views(place):
    def forward(m, x, total):
        x[:, :2].mul_(2)
        y = m.inner(x)
        part = y[:, 1]
        y.add_(1)
        total += y.mean()
        m.count += y.amax()
        return {"y": y, "parts": [part, (y.mT, None)], "x": x[0], "copy": y.clone(), "n": 3}

    module = Wrapped(forward, inner=network(place))
    module.register_buffer("count", torch.zeros((), device=place))
    twin, x, total = copy.deepcopy(module), image(place), torch.zeros((), device=place)
    fast, inputs = compiled(module), (x.clone(), total.clone())
    for _ in range(3):
        results, right = fast(*inputs), twin(x, total)
        for each in results, right:
            each["y"].neg_(), each["x"].add_(1)
        assert_close((results, inputs, module.count), (right, (x, total), twin.count))
    assert "convolution" not in pytorch_ran(fast, *inputs)


def test_the_rest_runs_around_what_is_left(place):
    odd = Wrapped(lambda m, x: x.cumsum(1).sin() + x.sort(-1)[0].sin() + x[:, :1])
    module, x = network(place, odd), image(place)
    fast = compiled(module)
    y, lines = one_warning(fast, x)
    assert_close(y, module(x))
    assert lines == ["  cumsum (1), sin (2), sort (1): not supported"]
    assert not pytorch_ran(fast, x) & {"convolution", "add"}


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x + F.max_pool2d(x, 1, return_indices=True)[1], "only its first result"),
        (lambda x: F.conv2d(x, x[:1, :, :1, :1].expand(8, -1, -1, -1)), "computed from an input"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=3), "divisor_override"),
        (lambda x: torch.div(x, 0.3, rounding_mode="floor"), "rounding_mode"),
        (lambda x: F.interpolate(x, scale_factor=1.01), "ambiguous"),
        (lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"), "mode='bicubic'"),
        (lambda x: x.as_strided(x.shape, (1, 2, 3, 4)) * x.sin(), "sin (1)"),
        (lambda x: x.bfloat16().square().float(), "it is in bfloat16"),
        (lambda x: x * ((x > 0) + (x > 1)), "it is in bool"),
        (lambda x: x * x.argmax(1, True), "it is in int64"),
        (lambda x: (x.reshape(2, 2, 2, 2, 2, 2, -1) * 2).view(x.shape), "axes"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "cond (1)"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_is_left_is_right(place, function, reason):
    module, x = network(place, Wrapped(lambda m, x: function(x))), image(place)
    y, lines = one_warning(compiled(module), x)
    assert_close(y, module(x), 2e-2 if "bfloat16" in reason else 1e-4)
    assert any(reason in line for line in lines), lines


@pytest.mark.parametrize("name", ["float64", "bfloat16"])
def test_other_types_stay_with_pytorch(name):
    module, x = network("cpu").to(getattr(torch, name)), image("cpu").to(getattr(torch, name))
    with torch.no_grad():
        y, [line] = one_warning(compiled(module), x)
        assert torch.equal(y, module(x))
    assert "convolution (3)" in line and line.endswith(f"it is in {name}")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((x.float() * 1000).square() / 1e6).half(),
        lambda x: x * 1000 / (x.float().square().sum() * 30) * 1000,
        lambda x: torch.where(x.clamp(max=0.1) >= 0.1, x, -1),
        lambda x: F.scaled_dot_product_attention(x * 200, x * 200, x),
        lambda x: torch.baddbmm(x[0, :, :, :1], x[0] * 200, x[0].mT * 200, alpha=1e-5),
    ],
    ids=["casts", "a wide number", "a comparison", "attention", "a scaled product"],
)
def test_float16_is_as_wide_as_eager_mode_s(function):
    """PyTorch's kernels for CUDA narrow such a number, so this is for the CPU."""
    torch.manual_seed(0)
    same = nn.Conv2d(4, 4, 1, bias=False).half().requires_grad_(False)
    nn.init.dirac_(same.weight)
    module = Wrapped(lambda m, x: function(m.same(x)), same=same)
    check(compiled(module), module, image("cpu").half(), 1e-2)


def test_attention_stays_dynamic_until_it_is_too_large(models):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, m(x))

    m = nn.Conv2d(2, 2, 1).requires_grad_(False)
    fast = compiled(attend, dynamic=True)
    for length in range(5, 16):
        check(fast, attend, torch.randn(1, 2, length, 4))
    assert len(models) == 1
    assert "too much memory" in one_warning(fast, torch.randn(1, 2, 3000, 4))[1][0]


def test_a_region_without_gradients_gives_none(place):
    module = Wrapped(
        torch.no_grad()(lambda m, x: (m.inner(x), m.inner[0].weight.cumsum(0))),
        inner=network(place),
    )
    with torch.enable_grad():
        assert not any(y.requires_grad for y in compiled(module)(image(place)))


def test_tensors_can_still_grow_and_are_let_go(place, device):
    module, x = network(place), image(place)
    y = compiled(module, options={"device": device})(x)
    storages = [weakref.ref(each.resize_(10**5).untyped_storage()) for each in (x, y)]
    mtlconv.synchronize(device)
    del x, y
    gc.collect()
    assert not any(storage() is not None for storage in storages)


def test_a_long_chain_of_constants(place):
    def forward(m, x):
        return m.inner(x), functools.reduce(lambda p, _: p + 1, range(600), x.new_zeros(2))

    module = Wrapped(forward, inner=network(place))
    assert compiled(module)(image(place))[1].tolist() == [600, 600]


def test_autocast(place):
    module, x = network(place, nn.Upsample(scale_factor=2)), image(place)
    with torch.autocast(place, torch.float16):
        check(compiled(module), module, x, 1e-2)


def test_a_weight_that_a_model_refuses_runs_in_pytorch(place):
    module, x = network(place), image(place)
    module[0].weight[0, 0] = 1e9
    y, [line] = one_warning(compiled(module, options={"dtype": "float16"}), x)
    assert_close(y, module(x))
    assert "float16" in line


def test_training_mode(place):
    module, x = network(place).train(), image(place)
    twin, fast = copy.deepcopy(module), compiled(module)
    y, lines = one_warning(fast, x)
    assert_close((y, fast(x), module.state_dict()), (twin(x), twin(x), twin.state_dict()))
    assert "training mode" in lines[0]
    fast = compiled(network(place, nn.Dropout()).train())
    assert not torch.equal(one_warning(fast, x)[0], fast(x))


@pytest.mark.parametrize("frozen", [0, 4])
def test_gradients(place, frozen, models):
    module, x = network(place, nn.Upsample(scale_factor=2)), image(place)
    module[:frozen].requires_grad_(False)
    twin = copy.deepcopy(module)
    with torch.enable_grad():
        y, lines = one_warning(compiled(module), x)
        y.square().sum().backward()
        twin(x).square().sum().backward()
    assert any("needs a gradient" in line for line in lines)
    assert_close(*([p.grad for p in each.parameters()] for each in (module, twin)))
    assert len(models) == bool(frozen)


def test_a_small_island_is_not_taken(place, models):
    x = image(place)
    y, [line] = one_warning(compiled(lambda x: (x + 1).relu()), x)
    assert torch.equal(y, (x + 1).relu()) and not models
    assert line == "  add (1), relu (1): too little work to pay for the hand-over"


def test_a_graph_break(place):
    module = Wrapped(
        lambda m, x: m.last(y if (y := m.first(x)).sum() > 0 else -y),
        first=network(place),
        last=network(place),
    )
    fast, x = compiled(module), image(place)
    check(fast, module, x)
    assert "convolution" not in pytorch_ran(fast, x)


def test_options(place, device, dtype, models):
    module, x = network(place), image(place)
    options = {"device": device, "dtype": getattr(torch, dtype), "precision": "strict"}
    check(compiled(module, options=options), module, x, 1e-4 if dtype == "float32" else 1e-2)
    assert [model()._core.storage() for model in models] == [(device, dtype, "strict")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devcie": "cpu"}, "options are .* 'devcie'"),
        ({"dtype": "int8"}, "torch.compile: dtype must"),
        ({"precision": "best"}, "torch.compile: precision must"),
        ({"device": "metal:99"}, "metal:99"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(network("cpu"), options=options)(image("cpu"))


def test_threads(place):
    module, inputs = network(place), [image(place, 2 + i % 3, 8 + i) for i in range(12)]
    fast = compiled(module, dynamic=True)
    fast(inputs[1])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(fast), inputs))
    assert_close(results, list(map(module, inputs)))
