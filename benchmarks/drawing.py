"""Labelled folders for timing, drawn so that nothing is downloaded."""

import cv2
import numpy as np
from PIL import Image

from segshift.core.parallel import map_ahead

_SAVING = {"jpg": {"quality": 90}, "png": {"compress_level": 1}}


def draw_folder(root, count, size=(1024, 512), suffix="jpg", classes=11):
    """`count` images of `size` (width, height) under `root`/images, and their masks.

    They are smooth blobs with grain, which compress about as photographs do.
    """

    def draw(index):
        random = np.random.default_rng(index)
        coarse = random.integers(256, size=(8, 16, 3), dtype=np.uint8)
        image = cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)
        mask = (image[..., 0].astype(np.uint16) * classes // 256).astype(np.uint8)
        grain = random.integers(16, size=image.shape, dtype=np.uint8)
        picture = Image.fromarray(cv2.add(image, grain))
        picture.save(root / f"images/{index}.{suffix}", **_SAVING[suffix])
        Image.fromarray(mask).save(root / f"masks/{index}.png", **_SAVING["png"])

    for part in ("images", "masks"):
        (root / part).mkdir(parents=True)
    list(map_ahead(draw, range(count)))
    return root
