"""Resize and Upsample. Coordinates are in float32 and in onnxruntime's order, which breaks ties."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from .. import arrays, images
from ..parameters import Array, Axes, Flag, Floats, Operator, Value

_HALF = np.float32(0.5)
_TIE = 1e-6  # This near to halfway counts as halfway.


def _coordinates(rule: str, size: int, count: int, scale: float, roi: list[float]) -> Value:
    i = images.positions(count)
    n, m, factor, start, end = np.array([size, count, scale, *roi], np.float32)
    if rule == "asymmetric":
        return i / factor
    if rule == "align_corners":
        return i * (n - 1) / max(m - 1, 1)
    if rule == "tf_crop_and_resize":
        middle = i + _HALF * (start + end) * (n - 1)
        return start * (n - 1) + i * (end - start) * (n - 1) / (m - 1) if count > 1 else middle
    if rule == "pytorch_half_pixel" and count == 1:
        return i
    if rule == "half_pixel_symmetric":  # This one's sum is in float64.
        offset = n / 2 * (1 - m / (factor * n))
        return (offset + (i.astype(float) + 0.5) / factor - 0.5).astype(np.float32)
    centres = (i + _HALF) / factor
    return centres if rule == "tf_half_pixel_for_nn" else centres - _HALF


def _rounded(places: Array, rule: str) -> Array:
    below = np.floor(places)
    part = places - below
    is_above = {
        "floor": False,
        "ceil": part > 0,
        "round_prefer_floor": part - _HALF > _TIE,
        "round_prefer_ceil": part - _HALF >= -_TIE,
    }
    return np.asarray(below + is_above[rule])


def _counts(shape: list[int], scales: list[float]) -> list[int]:
    if len(scales) != len(shape) or not all(0 < scale < np.inf for scale in scales):
        raise ValueError(f"the scales {scales!r:.100} do not suit sizes of {shape}")
    return [int(np.float32(s) * np.float32(n)) for s, n in zip(scales, shape, strict=True)]


def _fitted(shape: list[int], sizes: list[int], policy: str) -> tuple[list[int], list[float]]:
    """The result's sizes, and the scales."""
    if len(sizes) != len(shape):
        raise ValueError(f"the sizes {sizes} do not suit sizes of {shape}")
    scales = np.array(sizes, np.float32) / np.array(shape, np.float32)
    if policy != "stretch":
        scales[:] = scales.min() if policy == "not_larger" else scales.max()
        sizes = [int(size + 0.5) for size in scales * np.array(shape, np.float32)]
    return sizes, scales.tolist()


def _check_whole(shape: list[int], scales: list[float], sizes: list[int]) -> None:
    for old, scale, new in zip(shape, scales, sizes, strict=True):
        if new > 1 and not math.isclose(old * scale, new, rel_tol=1e-6):
            raise ValueError(
                f"ONNX and onnxruntime disagree on align_corners where a scale of {scale:g} takes "
                f"{old} pixels to a fraction; export the model with sizes instead"
            )


def upsample(
    x: Value, /, scales: Floats, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Value:
    places, counts = {}, _counts(list(x.shape), scales)
    for axis, count in enumerate(counts if tuple(counts) != x.shape else ()):
        at = _coordinates("asymmetric", x.shape[axis], count, scales[axis], [0, 1])
        places[axis] = np.ceil(at) if mode == "nearest" and scales[axis] < 1 else at
    return images.sample_axes(x, places, mode)


def resize(
    x: Value,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Axes | None = None,
    /,
    *,
    antialias: Literal[0] = 0,
    axes: Axes | None = None,
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
        "tf_half_pixel_for_nn",
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,  # Only for the cubic mode, which is refused.
    exclude_outside: Flag = 0,  # Between two pixels, that is the same as clamping.
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
    opset: int,
) -> Value:
    if opset < 11:  # Its second input is the scales.
        return upsample(x, roi or [], mode=mode)
    if bool(scales) == bool(sizes):
        raise ValueError("it must have either scales or sizes")
    rule = coordinate_transformation_mode
    axes = arrays.axis_indices(axes or range(x.ndim), x.ndim)
    shape = [x.shape[axis] for axis in axes]
    if sizes:
        sizes, scales = _fitted(shape, sizes, keep_aspect_ratio_policy)
    else:
        scales = scales or []
        sizes = _counts(shape, scales)
        if rule == "align_corners" and opset >= 19:
            _check_whole(shape, scales, sizes)
    is_crop = rule == "tf_crop_and_resize"
    if is_crop and roi and len(roi) != 2 * len(axes):
        raise ValueError(f"roi has {len(roi)} values for {len(axes)} axes")
    places = {}
    for i, axis in enumerate(axes):
        bounds = roi[i :: len(axes)] if is_crop and roi else [0.0, 1.0]
        # As in onnxruntime, a scale that changes no size changes nothing.
        if (scales[i] != 1 and sizes != shape) or bounds != [0, 1]:
            places[axis] = _coordinates(rule, shape[i], sizes[i], scales[i], bounds)
    chosen = {axis: _rounded(at, nearest_mode) for axis, at in places.items()}
    y = images.sample_axes(x, chosen if mode == "nearest" else places, mode)
    for axis, at in places.items():
        if is_crop and np.any(is_outside := (at < 0) | (at > x.shape[axis] - 1)):
            y = arrays.where(
                is_outside.reshape(-1, *[1] * (x.ndim - 1 - axis)), extrapolation_value, y
            )
    return y


OPERATORS: dict[str, Operator] = {"Resize": resize, "Upsample": upsample}
