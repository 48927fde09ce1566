"""Segment many frames on Dask's worker processes. The model travels to them as a pickle."""

from typing import Any

import dask.array as da
import numpy as np

import mtlconv
from pictures import command_line, save_picture
from selfie_segmentation import download_model

FRAMES, FRAMES_A_TASK = 64, 16


def segment(frames: Any, model: mtlconv.Model) -> Any:
    mtlconv.set_num_threads(1)  # There is a process for each core.
    return np.concatenate([model(frame[None] / 255) for frame in frames])


def masks_of(frames: Any, model: mtlconv.Model) -> Any:
    """(N, 256, 256, 3) to (N, 256, 256, 1). Dask spawns its workers, so each can open the GPU."""
    blocks = da.from_array(frames, chunks=(FRAMES_A_TASK, -1, -1, -1))
    chunks, meta = (*blocks.chunks[:3], 1), np.empty((0, 0, 0, 0), np.float32)
    masks = blocks.map_blocks(segment, model, chunks=chunks, meta=meta)
    return masks.compute(scheduler="processes", chunksize=1)


def main() -> None:
    args = command_line(__doc__, "astronaut.png", "masks.png")
    picture = args.picture.resize((256, 256))
    frames = np.stack([picture.rotate(angle) for angle in np.linspace(-30, 30, FRAMES)])
    masks = masks_of(frames, mtlconv.load(download_model()))
    save_picture(255 * np.hstack(masks[:: FRAMES // 4, ..., 0]), args.output)


if __name__ == "__main__":
    main()
