"""Cut a person out of a photograph with MediaPipe's selfie segmentation (Apache-2.0).

The model comes from the mediapipe 0.10.21 wheel, a download of 36 MB.
"""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import mtlconv
from pictures import command_line, save_picture

CACHE = Path.home() / ".cache" / "mtlconv"


def download_model() -> bytes:
    pattern = "mediapipe-0.10.21-*.whl"
    if not any(CACHE.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", CACHE]
        any_wheel = ["--platform", "manylinux_2_28_x86_64", "--python-version", "3.11"]
        subprocess.run([*map(str, pip), *any_wheel, "mediapipe==0.10.21"], check=True)
    with zipfile.ZipFile(next(CACHE.glob(pattern))) as wheel:
        return wheel.read("mediapipe/modules/selfie_segmentation/selfie_segmentation.tflite")


def main() -> None:
    args = command_line(__doc__, "astronaut.png", "cutout.png")
    model = mtlconv.load(download_model())
    mask = model(np.asarray(args.picture.resize((256, 256)))[None] / 255)[0, :, :, 0]
    alpha = Image.fromarray(255 * mask).resize(args.picture.size, Image.Resampling.BILINEAR)
    save_picture(np.dstack([np.asarray(args.picture), np.asarray(alpha)]), args.output)


if __name__ == "__main__":
    main()
