"""Builds small ONNX models."""

import numpy as np

from runtimes import package


class Graph:
    """`graph.Conv(x, w, pads=...)` adds a node, with its arrays and numbers as initializers."""

    def __init__(self, opset=17):
        self.onnx, self.opset = package("onnx"), opset
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, shape, dtype=np.float32):
        code = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        name = f"x{len(self.inputs)}"
        self.inputs.append(self.onnx.helper.make_tensor_value_info(name, code, shape))
        return name

    def constant(self, values):
        """Python's floats are float32, and its integers int64."""
        if not isinstance(values, self.onnx.TensorProto):
            array = np.asarray(values)
            is_python_s = array.dtype == float and not isinstance(values, np.ndarray)
            values = self.onnx.numpy_helper.from_array(array.astype("f4") if is_python_s else array)
        values.name = f"c{len(self.initializers)}"
        self.initializers.append(values)
        return values.name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [
                "" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs
            ]
            made = [f"{op}{len(self.nodes)}" + f".{i}" * (i > 0) for i in range(outputs)]
            self.nodes.append(self.onnx.helper.make_node(op, names, made, **attributes))
            return made[0] if outputs == 1 else made

        return add

    def graph(self, *outputs):
        ports = [self.onnx.ValueInfoProto(name=name) for name in outputs]
        return self.onnx.helper.make_graph(
            self.nodes, "test", self.inputs, ports, self.initializers
        )

    def model(self, *outputs):
        helper = self.onnx.helper
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

    def bytes(self, *outputs):
        return self.model(*outputs).SerializeToString()
