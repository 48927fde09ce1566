"""torch.compile's hand-over on MPS, with a mock of PyTorch whose tensors are Metal buffers."""

from standin import in_fresh_python

# The mock's work runs as late as PyTorch's may: at its next synchronize().
MOCK = """
        import sys, types
        from unittest.mock import MagicMock

        queued = []

        def synchronize():
            while queued:
                queued.pop(0)()
            mtlconv.synchronize()

        class Tensor:
            is_mps, is_neg, data_ptr = True, lambda self: False, lambda self: 0

            def __init__(self, values, offset=0):
                self.shape, self.values = values.shape, values
                self.storage_offset = lambda: offset
                self.buffer = mtlconv.to_device(np.full(self.shape, np.nan))
                queued.append(lambda: copy(mtlconv.to_device(values), out=self.buffer))

            def clone(self):
                return Tensor(self.values)

            def new_empty(self, shape):
                return Tensor(np.full(shape, np.nan))  # Its memory's last user is still queued.

        def to_dlpack(x):
            assert not x.storage_offset()
            return x.buffer.__dlpack__()

        copy = mtlconv.trace(lambda x: x + 0)
        torch = MagicMock(Tensor=Tensor, to_dlpack=to_dlpack)
        torch.mps.synchronize = synchronize
        sys.modules |= dict.fromkeys(["torch", "torch.utils", "torch.utils.dlpack"], torch)
        # Without the package's own imports, which need the real PyTorch.
        package = sys.modules["mtlconv._dynamo"] = types.ModuleType("_dynamo")
        package.__path__ = [mtlconv.__path__[0] + "/_dynamo"]
        from mtlconv._dynamo.hand_over import between
"""


def test_both_queues_are_waited_for():
    code = """
        run = between(types.SimpleNamespace(type="mps", index=0), "metal")
        model = mtlconv.trace(lambda a, b: (a * b, a - b), device="metal")
        for seed in range(3):
            a, b = np.random.default_rng(seed).integers(9, size=(2, 64, 64))
            results = run(model, [Tensor(a), Tensor(b, offset=4)])
            assert not queued
            for y, right in zip(results, (a * b, a - b), strict=True):
                assert (y.buffer.numpy() == right).all()
    """
    in_fresh_python(MOCK + code)
