"""ONNX's own test cases, where the first input and the outputs are float32."""

import numpy as np

import mtlconv
from mtlconv.importers.onnx import OPERATORS
from runtimes import as_tuple, package
from support import EMULATED, MODELS, require

# Of the cases that use only our operators, these are refused, and no others.
REFUSED = (
    *("cubic", "antialias", "training_dropout"),
    *("test_mod_", "reduce_prod"),  # They run only on constants and sizes.
    "range_float",  # The size of its result depends on its input's value.
    "downsample_scales_linear_align_corners",  # onnxruntime gives another result.
)


def cases(onnx):
    """Each one's name and model, with every input but the first as an initializer, and its data."""
    folder = MODELS / "onnx-cases"
    require(folder.exists(), "ONNX's cases, from `make models`")
    for path in sorted(folder.glob("*/*/model.onnx")):
        model = onnx.load(path)
        graph = model.graph
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [port for port in graph.input if port.name not in stored]
        types = [port.type.tensor_type.elem_type for port in (*inputs[:1], *graph.output)]
        are_tensors = all(port.type.HasField("tensor_type") for port in inputs)
        if not inputs or not are_tensors or set(types) != {onnx.TensorProto.FLOAT}:
            continue
        given, wanted = (
            [onnx.load_tensor(path.parent / f"test_data_set_0/{side}_{i}.pb") for i in range(count)]
            for side, count in (("input", len(inputs)), ("output", len(graph.output)))
        )
        for port, tensor in zip(inputs[1:], given[1:], strict=True):
            tensor.name = port.name
            graph.initializer.append(tensor)
        yield path.parent.name, model, *map(onnx.numpy_helper.to_array, (given[0], *wanted))


def test_none_is_wrong_and_only_known_kinds_are_refused(device):
    ran, wrong, refused = 0, [], []
    for index, (name, model, x, *wanted) in enumerate(cases(package("onnx"))):
        # Each new kernel takes an emulator a second or so to compile.
        if device in EMULATED and index % 10:
            continue
        try:
            results = as_tuple(mtlconv.load(model.SerializeToString(), device=device)(x))
        except ValueError as error:
            is_ours = all(node.op_type in OPERATORS for node in model.graph.node)
            if is_ours and not any(kind in name for kind in REFUSED):
                refused.append(f"{name}: {error}")
            continue
        ran += 1
        for y, right in zip(results, wanted, strict=True):
            if y.shape != right.shape or not np.allclose(y, right, 1e-3, 1e-5, equal_nan=True):
                wrong.append(name)
    assert not wrong
    assert not refused, "\n".join(refused)
    assert ran > (40 if device in EMULATED else 560)
