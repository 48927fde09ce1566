"""What the tests of PyTorch's graphs share."""

import copy

import torch
from torch.utils._pytree import tree_flatten, tree_map_only

from mtlconv._dynamo.partition import _COSTS

# Where PyTorch's own tensors may be.
PLACES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.mps.is_available()]
torch.backends.cudnn.allow_tf32 = False


class Wrapped(torch.nn.Module):
    """Calls `function` with itself and its inputs. The keywords are its attributes."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def randomized(module):
    """In eval mode, with norms that do something."""
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.uniform_(*(0.5, 1.5) if "var" in name else (-1, 1))
    return module.eval()


def compiled(module, **options):
    """These modules are too small to be worth a GPU's hand-over, so all get the CPU's estimates."""
    _COSTS.update(dict.fromkeys(PLACES, _COSTS["cpu"]))
    torch.compiler.reset()
    return torch.compile(module, backend="mtlconv", **options)


def in_float64(module, *inputs):
    wide = tree_map_only(torch.Tensor, lambda x: x.detach().cpu().double(), inputs)
    with torch.no_grad():
        return copy.deepcopy(module).cpu().double()(*wide)


def assert_close(results, expected, tolerance=1e-4):
    """Relative to each result's largest value."""
    (results, structure), (expected, wanted) = tree_flatten(results), tree_flatten(expected)
    assert structure == wanted
    for index, (y, right) in enumerate(zip(results, expected, strict=True)):
        if not torch.is_tensor(right):
            assert y == right
            continue
        y, right = (torch.as_tensor(x).detach().cpu().double() for x in (y, right))
        scale = right.nan_to_num(0, 0, 0).abs().max().item() if right.numel() else 0
        options = {"rtol": 0, "atol": tolerance * scale, "equal_nan": True}
        torch.testing.assert_close(y, right, **options, msg=lambda x, i=index: f"result {i}: {x}")


def pytorch_ran(function, *inputs):
    """The names of the operators that PyTorch ran in a second call."""
    function(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*inputs)
    return {x.name.removeprefix("aten::") for x in profile.events() if "aten::" in x.name}
