"""Classify a photograph with ResNet-18 (timm/resnet18.a1_in1k, Apache-2.0; downloads 47 MB).

Only its weights are published, so the network is a traced function. Tracing folds the batch
norms into the convolutions, and fuses the residuals and the ReLUs.
"""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import mtlconv
from mtlconv import Tensor, ops
from pictures import command_line

Weights = dict[str, NDArray[np.float32]]


def download_weights() -> Weights:
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def download_labels() -> list[str]:
    """ImageNet's class names, which timm's repository does not hold."""
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    return [config["id2label"][str(index)] for index in range(1000)]


def resnet18(p: Weights, pixels: Tensor) -> Tensor:
    """(N, H, W, 3), from 0 to 255, to (N, 1000) logits."""

    def conv(x: Tensor, name: str, bn: str, stride: int = 1) -> Tensor:
        w = p[f"{name}.weight"]
        y: Tensor = mtlconv.conv2d(
            x, w, stride=stride, padding=w.shape[-1] // 2, weights_layout="torch"
        )
        scale: NDArray[np.float32] = p[f"{bn}.weight"] / np.sqrt(p[f"{bn}.running_var"] + 1e-5)
        return (y - p[f"{bn}.running_mean"]) * scale + p[f"{bn}.bias"]

    x = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    x = ops.max_pool(ops.maximum(conv(x, "conv1", "bn1", 2), 0), 3, stride=2, padding=1)
    for block in (f"layer{i}.{j}" for i in (1, 2, 3, 4) for j in (0, 1)):
        halves = f"{block}.downsample.0.weight" in p
        y = ops.maximum(conv(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1), 0)
        x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = ops.maximum(x + conv(y, f"{block}.conv2", f"{block}.bn2"), 0)
    pooled: Tensor = ops.mean(x, axis=(1, 2))
    return pooled @ p["fc.weight"].T + p["fc.bias"]


def preprocess(picture: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(ImageOps.fit(picture, (224, 224), bleed=0.025))[None]


def main() -> None:
    args = command_line(__doc__, "chelsea.png", None)
    weights, labels = download_weights(), download_labels()
    model = mtlconv.trace(lambda x: ops.softmax(resnet18(weights, x)))
    odds = model(preprocess(args.picture))[0]
    for index in np.argsort(-odds)[:5]:
        print(f"{odds[index]:6.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
