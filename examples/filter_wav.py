"""Low-pass filter a 16-bit WAV file in chunks, so that it never has to fit in memory."""

import argparse
import wave

import numpy as np
from numpy.typing import ArrayLike

import mtlconv

TAPS, CHUNK = 255, 4096


def low_pass(cutoff: float) -> mtlconv.Depthwise1d:
    """A windowed sinc for any number of channels. `cutoff` is a share of the sample rate."""
    taps = np.sinc(2 * cutoff * (np.arange(TAPS) - TAPS // 2)) * np.hamming(TAPS)
    return mtlconv.Depthwise1d(taps / taps.sum(), padding="same")


def as_bytes(samples: ArrayLike) -> bytes:
    return np.clip(np.rint(samples), -(2**15), 2**15 - 1).astype(np.int16).tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--output", default="filtered.wav")
    parser.add_argument("--cutoff", type=float, default=1000, help="in Hz")
    args = parser.parse_args()
    with wave.open(args.source) as source:
        if source.getsampwidth() != 2:
            parser.error(f"{args.source} must have 16-bit samples")
        stream = low_pass(args.cutoff / source.getframerate()).stream()
        with wave.open(args.output, "wb") as output:
            output.setparams(source.getparams())
            while frames := source.readframes(CHUNK):
                chunk = np.frombuffer(frames, np.int16).reshape(-1, source.getnchannels())
                output.writeframes(as_bytes(stream(chunk)))
            output.writeframes(as_bytes(np.asarray(stream.flush())))


if __name__ == "__main__":
    main()
