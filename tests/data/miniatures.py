"""Miniature copies of the benchmarks' layouts. Each `make_*(root)` returns the folder to give.

Every scene is `scene()`: Cityscapes' 19 classes in upright stripes, under two rows of void.
"""

import numpy as np

from tests.data.samples import COLOURS, save, stripes, with_palette

HEIGHT, WIDTH = 48, 76
VOID = 19
LABEL_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33, 4]
SYNTHIA_IDS = [3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11, 22]
VIRTUAL_KITTI_NAMES = {
    0: "Road", 2: "Building", 4: "GuardRail", 5: "Pole", 6: "TrafficLight", 7: "TrafficSign",
    8: "Tree", 9: "Terrain", 10: "Sky", 13: "Car:3", 14: "Truck", 15: "Van:1",
}  # fmt: skip


def scene():
    """Train ids, with VOID."""
    labels = stripes(range(19), (HEIGHT, WIDTH))
    labels[:2] = VOID
    return labels


def _ids(table):
    return np.array(table, np.uint8)[scene()]


def _save_image(path, seed):
    noise = np.random.default_rng(seed).integers(0, 32, (HEIGHT, WIDTH, 3), np.uint8)
    save(path, COLOURS[scene()] // 4 * 3 + noise)


def make_gta5(root, count=4):
    """With one more pair whose sizes differ, as some of the real ones do."""
    palette = COLOURS.copy()
    palette[7], palette[8] = (128, 64, 128), (244, 35, 232)
    for number in [*range(1, count + 1), 20801]:
        ids = _ids(LABEL_IDS)[: HEIGHT - 2 * (number == 20801)]
        _save_image(root / "images" / f"{number:05d}.png", number)
        save(root / "labels" / f"{number:05d}.png", with_palette(ids, palette))
    return root


def make_synthia(root, count=4):
    ids = _ids(SYNTHIA_IDS).astype(np.uint16)
    instances = ids * 300 + 5
    for number in range(count):
        name = f"{number:07d}.png"
        _save_image(root / "RAND_CITYSCAPES/RGB" / name, 100 + number)
        save(root / "RAND_CITYSCAPES/GT/LABELS" / name, np.dstack([ids, instances, ids * 0]))
        save(root / "RAND_CITYSCAPES/GT/COLOR" / name, COLOURS[scene()])
    return root


def make_cityscapes(root, count=4):
    """`count` training images, two for validation, and one in the unlabelled test split."""
    splits = [("train", "aachen", count), ("val", "lindau", 2), ("test", "berlin", 1)]
    for seed, (split, city, images) in enumerate(splits, 2):
        for number in range(images):
            stem = f"{split}/{city}/{city}_{number:06d}_000019"
            _save_image(root / f"leftImg8bit/{stem}_leftImg8bit.png", 100 * seed + number)
            save(root / f"gtFine/{stem}_gtFine_labelIds.png", _ids(LABEL_IDS))
            save(root / f"gtFine/{stem}_gtFine_color.png", COLOURS[scene()])
            (root / f"gtFine/{stem}_gtFine_polygons.json").write_text("{}")
    return root


def make_vkitti(root, count=4):
    """Two sequences, each with colours of its own."""
    for shift, (world, variant) in enumerate([("0001", "clone"), ("0002", "15-deg-left")]):
        colours = np.roll(COLOURS, shift, axis=0)
        for number in range(count // 2):
            name = f"{world}/{variant}/{number:05d}.png"
            _save_image(root / "vkitti_1.3.1_rgb" / name, 500 + 50 * shift + number)
            save(root / "vkitti_1.3.1_scenegt" / name, colours[scene()])
        rows = [
            f"{VIRTUAL_KITTI_NAMES.get(label, 'Misc')} {' '.join(map(str, colours[label]))}"
            for label in range(VOID + 1)
        ]
        table = root / "vkitti_1.3.1_scenegt" / f"{world}_{variant}_scenegt_rgb_encoding.txt"
        table.write_text("\n".join(["Category(:id) r g b", *rows, ""]))
    return root


def make_kitti(root, count=4):
    """`count` detection images (the target) and two with semantic labels (the test)."""
    for number in range(count):
        _save_image(root / f"data_object_image_2/training/image_2/{number:06d}.png", 600 + number)
    for number in range(2):
        _save_image(root / f"data_semantics/training/image_2/{number:06d}_10.png", 700 + number)
        save(root / f"data_semantics/training/semantic/{number:06d}_10.png", _ids(LABEL_IDS))
    return root


def make_acdc(root, count=4):
    """`count` training images and two for validation, each with a clear-weather reference."""
    frames = [("train", number) for number in range(count)] + [("val", 0), ("val", 1)]
    for seed, (split, number) in enumerate(frames, 800):
        condition, frame = ("fog", "night")[number % 2], f"GOPR0475/GOPR0475_frame_{number:06d}"
        _save_image(root / f"rgb_anon/{condition}/{split}/{frame}_rgb_anon.png", seed)
        _save_image(root / f"rgb_anon/{condition}/{split}_ref/{frame}_rgb_ref_anon.png", 0)
        save(root / f"gt/{condition}/{split}/{frame}_gt_labelTrainIds.png", _ids([*range(19), 255]))
        save(root / f"gt/{condition}/{split}/{frame}_gt_labelIds.png", _ids(LABEL_IDS))
    return root
