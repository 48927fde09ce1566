"""torch.compile's back end among PyTorch's streams."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA here")


@pytest.fixture
def fast():
    """Adds 200 to its input, in milliseconds."""
    conv = torch.nn.Conv2d(64, 64, 1, device="cuda").requires_grad_(False)
    torch.nn.init.dirac_(conv.weight), conv.bias.fill_(1)
    torch.compiler.reset()
    return torch.compile(torch.nn.Sequential(*[conv] * 200), backend="mtlconv")


def image():
    return torch.zeros(4, 64, 128, 128, device="cuda")


@pytest.mark.parametrize("aside", [False, True])
def test_work_is_ordered_both_ways_and_the_host_does_not_wait(fast, aside):
    with torch.cuda.stream(torch.cuda.Stream() if aside else None):
        x = image()
        for value in range(4):
            torch.cuda._sleep(10**9)
            y = fast(x.fill_(value))
            is_queued = not torch.cuda.current_stream().query()
            x.fill_(-1)
            assert (y == value + 200).all()
        assert is_queued


def test_a_capture_gets_pytorch_s_kernels(fast):
    x, graph = image(), torch.cuda.CUDAGraph()
    fast(x), fast._orig_mod(x)
    with pytest.warns(RuntimeWarning, match="captured"), torch.cuda.graph(graph):
        y = fast(x)
    x.fill_(3)
    graph.replay()
    assert (y == 203).all()


def test_tensors_are_given_back(fast):
    before = torch.cuda.memory_allocated()
    for _ in range(50):
        assert fast(image()).sum() > 0
    assert torch.cuda.memory_allocated() - before < 5 * image().nbytes
