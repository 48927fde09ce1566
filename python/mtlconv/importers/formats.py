"""Tells a file's format from its first bytes, or says what else the file seems to be."""

from __future__ import annotations

import os
import re
from typing import BinaryIO, Literal

HEAD_BYTES = 4096
LARGEST_PROTOBUF = 2**31 - 1

_EXPORT = "export the model to ONNX or TFLite"
_TORCH = "a PyTorch checkpoint; export the model with torch.onnx.export, or use mtlconv.from_torch"
_ZIP = rb"\0{0,4}PK(\x03\x04|\x05\x06)"
_FOREIGN = [
    (rb"\Z", "empty"),
    (rb"version https://(git-lfs|hawser)", "a Git LFS pointer, not the model; run `git lfs pull`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<(\?xml|!--)[^\0]*)?<(!doctype\s+html|html|head|body)",
        "a web page (HTML), not the model; download the raw file",
    ),
    (_ZIP + rb".*(\.pkl|/archive_format)", _TORCH),
    (_ZIP + rb".*\.tflite", "a zip archive of TFLite models, such as a MediaPipe task; unpack it"),
    (_ZIP + rb".*(metadata|config)\.json", f"a zip archive, perhaps of a Keras model; {_EXPORT}"),
    (
        _ZIP + rb".*\.npy|\x93NUMPY",
        "numpy's arrays (.npy, or a zip archive of them), with no graph",
    ),
    (_ZIP, "a zip archive; unpack it, or if it is a PyTorch checkpoint, " + _EXPORT),
    (rb"\x80[\x02-\x05]", f"a pickle, perhaps {_TORCH}"),
    (rb"\x89HDF", f"an HDF5 file, perhaps of a Keras model; {_EXPORT}"),
    (rb'....\0{4}\{\s*["}]', f"a safetensors file, which has weights but no graph; {_EXPORT}"),
    (rb"..\0\0ORTM", "in onnxruntime's own .ort format; load the ONNX file that it was made from"),
    (rb"..\0\0ET\d\d", f"an ExecuTorch program; {_EXPORT}"),
    (rb"GGUF", f"a GGUF file; {_EXPORT}"),
    (rb"\x1f\x8b", "compressed with gzip; unpack it"),
    (rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "a compressed archive; unpack it"),
    (rb".{257}ustar", "a tar archive; unpack it"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "a picture"),
    (rb"\0+\Z", "damaged: it starts with nothing but zeros"),
    (rb"\s*[{\[][^\0-\x08]*\Z", "JSON text"),
    (rb"[^\0-\x08\x0e-\x1f]*\Z", "text"),
]


def refusal(what: str) -> ValueError:
    return ValueError(f"load: the file seems to be {what}")


def format_of(head: bytes) -> Literal["saved", "tflite", "protobuf"]:
    """A protobuf has no mark of its own, so that is whatever has no other's."""
    if head.startswith(b"MTLCONV\0"):
        return "saved"
    if head[4:8] == b"TFL3":
        return "tflite"
    for pattern, what in _FOREIGN:
        if re.match(pattern, head, re.DOTALL):
            raise refusal(what)
    # Every writer starts an ONNX model with one of its first fields.
    if head[0] not in b"\x08\x12\x1a\x22\x28\x32\x3a\x42":
        raise _unknown()
    return "protobuf"


def _unknown() -> ValueError:
    return refusal("damaged or of another format: it is no ONNX, TFLite or saved mtlconv model")


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise EOFError
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise _unknown()


def check_onnx(file: BinaryIO) -> None:
    """Step over a protobuf's outermost fields, without reading them, to see that it has a graph."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    has_graph = False
    try:
        for _ in range(100_000):
            if file.tell() == size:
                break
            number, wire_type = divmod(_varint(file), 8)
            allowed = (0, 2) if number > 8 else (0,) if number in (1, 5) else (2,)
            if not 0 < number < 100 or wire_type not in allowed:
                raise _unknown()
            length = _varint(file)
            has_graph |= number == 7
            if wire_type == 2:
                if length > size - file.tell():
                    raise EOFError
                file.seek(length, os.SEEK_CUR)
    except EOFError:
        kind = "an ONNX model that is" if has_graph else "a protobuf, perhaps of ONNX, that is"
        raise refusal(f"{kind} cut off or damaged: it ends early, at {size} bytes") from None
    if not has_graph:
        raise refusal(
            "a protobuf with no ONNX graph: one that is cut off, a single tensor, or a TensorFlow "
            "or Core ML model"
        )
    if size > LARGEST_PROTOBUF:
        raise refusal("damaged: ONNX keeps the weights of a model over 2 GiB in other files")
