"""Builds small TFLite models."""

import numpy as np

from runtimes import package

# Where an operator's options are not named after it.
OPTIONS = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), "Reducer"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "BATCH_MATMUL": "BatchMatMul",
}
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


class Tensor(int):
    """An index, unlike a number that is to be a constant."""


class Graph:
    """`graph.CONV_2D(x, w, strideH=...)` adds a node, with its arrays and numbers as constants."""

    def __init__(self):
        self.schema = schema = package("ai_edge_litert.schema_py_generated")
        package("tflite")
        self.graph, self.model = schema.SubGraphT(), schema.ModelT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, shape=(), dtype="float32", scale=None, zero_point=0, axis=0):
        tensor = self.schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", [abs(size) for size in shape]
        tensor.shapeSignature = list(shape) if -1 in shape else None
        tensor.type = getattr(self.schema.TensorType, str(dtype).upper())
        if scale is not None:
            tensor.quantization = parameters = self.schema.QuantizationParametersT()
            parameters.scale, parameters.quantizedDimension = np.ravel(scale).tolist(), axis
            parameters.zeroPoint = np.broadcast_to(zero_point, np.size(scale)).tolist()
        self.graph.tensors.append(tensor)
        return Tensor(len(self.graph.tensors) - 1)

    def input(self, *description, **quantization):
        self.graph.inputs.append(self.tensor(*description, **quantization))
        return self.graph.inputs[-1]

    def constant(self, values, shape=None, dtype=None, **quantization):
        """Python's numbers take 32 bits."""
        if not isinstance(values, np.ndarray | np.generic):
            values = np.asarray(values, "f4" if np.asarray(values).dtype == float else "i4")
        index = self.tensor(shape or values.shape, dtype or values.dtype, **quantization)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(self.schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        return index

    def __getattr__(self, op):
        def add(*inputs, out=None, outputs=1, custom=None, **options):
            schema, operator = self.schema, self.schema.OperatorT()
            code = schema.OperatorCodeT()
            code.builtinCode = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
            code.deprecatedBuiltinCode = min(code.builtinCode, 127)
            code.customCode = None if hasattr(schema.BuiltinOperator, op) else op
            operator.opcodeIndex, operator.customOptions = len(self.model.operatorCodes), custom
            self.model.operatorCodes.append(code)
            operator.inputs = [
                -1 if x is None else x if isinstance(x, Tensor) else self.constant(x)
                for x in inputs
            ]
            operator.outputs = [self.tensor() if out is None else out for _ in range(outputs)]
            if options:
                name = OPTIONS.get(op, op.title().replace("_", "")) + "Options"
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
                operator.builtinOptions = getattr(schema, f"{name}T")()
                assert options.keys() <= vars(operator.builtinOptions).keys()
                vars(operator.builtinOptions).update(options)
            self.graph.operators.append(operator)
            return operator.outputs[0] if outputs == 1 else operator.outputs

        return add

    def bytes(self, *outputs):
        self.graph.outputs = list(outputs)
        builder = package("flatbuffers").Builder(1024)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
