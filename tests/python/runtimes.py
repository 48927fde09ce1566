"""The formats' own runtimes, with their optimizations off, to compare `load` with."""

import importlib
import importlib.util

import numpy as np
import pytest

from support import require


def package(name):
    """Imports what a test cannot do without."""
    require(importlib.util.find_spec(name.split(".")[0]), name)
    return importlib.import_module(name)


def onnxruntime(data, inputs):
    runtime = package("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def litert(data, inputs):
    """Quantized outputs are real values, as `load` gives them."""
    module = package("ai_edge_litert.interpreter")
    kinds = module.OpResolverType
    # Only the XNNPACK delegate has MediaPipe's operator.
    kind = kinds.AUTO if b"TransposeBias" in data else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = module.Interpreter(model_content=data, experimental_op_resolver_type=kind)
    ports = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for port, x in ports:
        interpreter.resize_tensor_input(port["index"], x.shape)
    interpreter.allocate_tensors()
    for port, x in ports:
        interpreter.set_tensor(port["index"], x)
    interpreter.invoke()
    results = []
    for port in interpreter.get_output_details():
        y, (scale, zero_point) = interpreter.get_tensor(port["index"]), port["quantization"]
        results.append((y.astype(float) - zero_point) * scale if scale else y)
    return results


def expected(data, inputs):
    return (litert if data[4:8] == b"TFL3" else onnxruntime)(data, inputs)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def normal(*shape):
    """The same numbers for the same shape, whichever tests have run."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_agree(results, wanted, tolerance, names=None):
    """Each within `tolerance` of its own largest value."""
    faults = []
    for name, y, right in zip(names or range(len(wanted)), as_tuple(results), wanted, strict=True):
        right = np.asarray(right, float)
        allowed = tolerance * np.abs(right[np.isfinite(right)]).max(initial=0)
        if y.shape != right.shape:
            faults.append(f"output {name} has shape {y.shape}, not {right.shape}")
        elif not np.allclose(y, right, 0, allowed):
            faults.append(
                f"output {name} is off by {np.abs(y - right).max():.3g}, over {allowed:.3g}"
            )
    if faults:
        pytest.fail("\n".join(faults))
