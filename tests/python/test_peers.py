"""Agreement with LiteRT, which also checks the reference."""

import numpy as np
import pytest

from mtlconv._cases import Case, Trial


def litert_transposed_same(trial):
    interpreter_module = pytest.importorskip("ai_edge_litert.interpreter")
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    case = trial.case
    output_shape = 1, case.x[1] * case.stride[0], case.x[2] * case.stride[1], case.w[0]
    operands = [np.int32(output_shape), trial.w, trial.x, trial.b]
    tensors = [
        schema.TensorT(
            shape=array.shape,
            type=getattr(schema.TensorType, array.dtype.name.upper()),
            buffer=index + 1,
        )
        for index, array in enumerate(operands)
    ]
    options = schema.TransposeConvOptionsT(schema.Padding.SAME, *case.stride[::-1])
    operator = schema.OperatorT(
        inputs=[0, 1, 2, 3],
        outputs=[4],
        builtinOptionsType=schema.BuiltinOptions.TransposeConvOptions,
        builtinOptions=options,
    )
    code = schema.BuiltinOperator.TRANSPOSE_CONV
    graph = schema.SubGraphT([*tensors, schema.TensorT(shape=output_shape)], [], [4], [operator])
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(code, version=3, builtinCode=code)],
        subgraphs=[graph],
        buffers=[schema.BufferT(), *(schema.BufferT(a.view(np.uint8).ravel()) for a in operands)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    interpreter = interpreter_module.Interpreter(model_content=bytes(builder.Output()))
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter.get_tensor(4)


@pytest.mark.parametrize("kernel", [(1, 2), (3, 3), (4, 4), (5, 2), (7, 6)])
@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (3, 2), (4, 3)])
def test_transposed_same_is_litert_s(device, kernel, stride):
    trial = Trial(Case("conv_transpose2d", (1, 4, 5, 3), (2, *kernel, 3), stride, padding="same"))
    expected = litert_transposed_same(trial)
    np.testing.assert_allclose(trial.run(device), expected, atol=1e-5)
