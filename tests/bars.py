"""MNIST-format files that are easy to learn."""

import gzip
import struct

import numpy as np


def write_bars(folder, part, count, opener):
    """Images in which the label is the height of a bright bar."""
    random = np.random.default_rng(count)
    labels = random.integers(0, 10, count, dtype=np.uint8)
    images = random.integers(0, 100, (count, 28, 28), dtype=np.uint8)
    images[np.arange(count), 2 * labels + 4] = 255
    suffix = ".gz" if opener is gzip.open else ""
    with opener(folder / f"{part}-images-idx3-ubyte{suffix}", "wb") as file:
        file.write(struct.pack(">4I", 0x803, count, 28, 28) + images.tobytes())
    with opener(folder / f"{part}-labels-idx1-ubyte{suffix}", "wb") as file:
        file.write(struct.pack(">2I", 0x801, count) + labels.tobytes())
