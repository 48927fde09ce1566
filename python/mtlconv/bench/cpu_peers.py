"""PyTorch, onnxruntime and LiteRT on the CPU, each with its weights prepared beforehand.

A builder returns a call from numpy to numpy, and the case that it really computes. Both arrays
are seen with their channels last, though in memory they may come first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._cases import Case
from .measure import installed
from .workload import Workload

Built: TypeAlias = tuple[Callable[[], NDArray[Any]], Case]
Builder: TypeAlias = Callable[[Workload, NDArray[Any], int], Built]


def _torch(work: Workload, x: NDArray[Any], threads: int, prepacked: bool, layout: str) -> Built:
    import torch

    from .torch_conv import TorchConv

    torch.set_num_threads(threads)
    conv = TorchConv(work, "cpu", torch.float32, layout, bias=True)
    convolve = conv.prepacked() if prepacked else conv

    def call() -> NDArray[Any]:
        result: NDArray[Any] = conv.finish(convolve(conv.prepare(torch.from_numpy(x)))).numpy()
        return result

    return call, work.case


def onnxruntime(work: Workload, x: NDArray[Any], threads: int) -> Built:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    case = work.case
    before, after = zip(*map(case.sides, range(case.rank)), strict=True)
    attributes: dict[str, Any] = {
        "kernel_shape": case.w[1:-1],
        "strides": case.stride,
        "dilations": case.dilation,
        "group": case.groups,
        "pads": [*before, *after],
    }
    if case.is_transposed:
        attributes["output_padding"] = case.output_padding
    op = "ConvTranspose" if case.is_transposed else "Conv"
    nodes = [helper.make_node(op, ["x", "w", "b"], ["y"], **attributes)]
    if not case.channels_first:
        last = case.rank + 1
        nodes = [
            helper.make_node("Transpose", ["x"], ["x_first"], perm=[0, last, *range(1, last)]),
            helper.make_node(op, ["x_first", "w", "b"], ["y_first"], **attributes),
            helper.make_node("Transpose", ["y_first"], ["y"], perm=[0, *range(2, last + 1), 1]),
        ]
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, case.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(work.torch_weights(), "w"), numpy_helper.from_array(work.b, "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    outputs, inputs = ["y"], {"x": case.arranged(x)}
    if case.channels_first:
        order = 0, *range(2, case.rank + 2), 1
        return lambda: session.run(outputs, inputs)[0].transpose(order), case
    return lambda: session.run(outputs, inputs)[0], case


def _onnxruntime_row(work: Workload, x: NDArray[Any], threads: int) -> Built:
    call, _ = onnxruntime(work.as_row(), x[:, None], threads)
    return lambda: call()[:, 0], work.case


def _litert(work: Workload, x: NDArray[Any], threads: int) -> Built:
    from ai_edge_litert.interpreter import Interpreter

    from .tflite import build_model

    model, case = build_model(work)
    interpreter = Interpreter(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]

    def call() -> NDArray[Any]:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(result))

    return call, case


def available(case: Case) -> dict[str, Builder]:
    builders: dict[str, Builder] = {}
    if installed("torch"):
        import torch

        # Outside 2-D, PyTorch may be faster with a conversion to its other layout.
        for layout in ["nhwc"] if case.rank == 2 and not case.channels_first else ["nhwc", "nchw"]:
            name = "torch" if layout == "nhwc" else "torch nchw"
            builders[name] = functools.partial(_torch, prepacked=False, layout=layout)
        if torch.backends.mkldnn.is_available():
            builders["torch prepacked"] = functools.partial(_torch, prepacked=True, layout="nhwc")
    if installed("onnx", "onnxruntime"):
        builders["onnxruntime"] = onnxruntime
        if case.rank == 1:
            builders["onnxruntime 2-D"] = _onnxruntime_row
    if installed("ai_edge_litert") and case.rank == 2 and not case.channels_first:
        builders["litert"] = _litert
    return builders
