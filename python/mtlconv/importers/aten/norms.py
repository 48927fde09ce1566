"""Normalizations, softmax and attention. Of those with several results, only the first is made."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ... import ops
from .. import arrays, channels

if TYPE_CHECKING:
    from ..parameters import Operator, Value


def _affine(count: int, weight: Value, bias: Value) -> tuple[Value, Value]:
    ones = np.ones(count, np.float32)
    return ones if weight is None else weight, ones - 1 if bias is None else bias


def batch_norm(
    x: Value, weight: Value, bias: Value, mean: Value, var: Value, _momentum: float, eps: float
) -> list[Value]:
    return [channels.batch_norm(x, *_affine(x.shape[1], weight, bias), mean, var, eps)]


def batch_norm_without_stats(
    x: Value, weight: Value, bias: Value, _training: bool, _momentum: float, eps: float
) -> list[Value]:
    """An instance norm arrives as this, with its batch moved into the channels."""
    count = x.shape[1]
    one = x if x.shape[0] == 1 else arrays.transpose(x, [1, 0, *range(2, x.ndim)])[None]
    y = channels.group_norm(one, count, *_affine(count, weight, bias), eps)
    return [y if x.shape[0] == 1 else arrays.transpose(y[0], [1, 0, *range(2, x.ndim)])]


def group_norm(
    x: Value, weight: Value, bias: Value, _n: int, count: int, _pixels: int, groups: int, eps: float
) -> list[Value]:
    return [channels.group_norm(x, groups, *_affine(count, weight, bias), eps)]


def layer_norm(x: Value, shape: list[int], weight: Value, bias: Value, eps: float) -> list[Value]:
    rows = x.reshape(*x.shape[: -len(shape)], math.prod(shape))
    factors = (each if each is None else each.reshape(-1) for each in (weight, bias))
    return [ops.layer_norm(rows, *factors, eps=eps).reshape(x.shape)]


def rms_norm(x: Value, shape: list[int], weight: Value, eps: float | None) -> list[Value]:
    wide = x.astype("float32", copy=False)
    squares = ops.mean(wide * wide, tuple(range(-len(shape), 0)), keepdims=True)
    y = wide / ops.sqrt(squares + (2**-23 if eps is None else eps))
    return [y if weight is None else y * weight]


def safe_softmax(x: Value, dim: int, _dtype: object = None) -> Value:
    """A row that is wholly masked gives zeros."""
    return ops.where(ops.equal(ops.max(x, dim, keepdims=True), -np.inf), 0, ops.softmax(x, dim))


def attention(
    q: Value, k: Value, v: Value, mask: Value, dropout: float, is_causal: bool, scale: float | None
) -> list[Value]:
    if dropout:
        raise ValueError("it is in training mode")
    if k.shape[:-2] != q.shape[:-2]:
        raise ValueError("its keys have fewer heads than its queries")
    # As in PyTorch's kernels: float16 is too coarse for what is then exponentiated.
    q, k = (x.astype("float32", copy=False) for x in (q, k))
    scores = (q * (q.shape[-1] ** -0.5 if scale is None else scale)) @ arrays.transpose_matrices(k)
    if is_causal:
        scores = ops.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = ops.softmax(scores) if mask is None else safe_softmax(scores + mask, -1)
    return [weights.astype(v.dtype, copy=False) @ v]


def _kernel(*places: int | None) -> Operator:
    """From where its schema has the mask, the dropout, is_causal and the scale."""

    def operator(*given: Value) -> list[Value]:
        chosen: list[Value] = [None if at is None else given[at] for at in (0, 1, 2, *places)]
        return attention(*chosen)

    return operator


# Their other arguments are for the backward pass, or for what is refused.
ATTENTION = {
    "_scaled_dot_product_attention_math_for_mps": _kernel(3, 4, 5, 7),
    "_scaled_dot_product_cudnn_attention": _kernel(3, 5, 6, 8),
    "_scaled_dot_product_efficient_attention": _kernel(3, 5, 6, 7),
    "_scaled_dot_product_flash_attention": _kernel(None, 3, 4, 6),
    "_scaled_dot_product_flash_attention_for_cpu": _kernel(5, 3, 4, 6),
}

OPERATORS: dict[str, Operator] = {
    "_fused_rms_norm": rms_norm,
    "_log_softmax": lambda x, dim, _widens: ops.log_softmax(x, dim),
    "_native_batch_norm_legit.no_stats": batch_norm_without_stats,
    "_native_batch_norm_legit_no_training": batch_norm,
    "_safe_softmax": safe_softmax,
    "_softmax": lambda x, dim, _widens: ops.softmax(x, dim),
    "native_group_norm": group_norm,
    "native_layer_norm": layer_norm,
    **ATTENTION,
}
