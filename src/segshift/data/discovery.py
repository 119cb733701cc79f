"""Finding a folder's images, and the mask that belongs to each."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from segshift.core.errors import InputError
from segshift.core.files import require_folder
from segshift.data.benchmarks import Benchmark, Role, recognise
from segshift.data.findings import Findings
from segshift.data.listing import SUFFIXES, list_pictures, subfolder

_IMAGE_FOLDERS = ("images", "jpegimages")
_MASK_FOLDERS = ("masks", "labels", "annotations", "segmentationclass")
_MASK_ENDING = re.compile(r"[_.-](mask|labels?|seg|segmentation|gt)$", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    root: Path
    images: dict[str, Path]
    masks: dict[str, Path]
    """By the image's name. Empty for a target."""
    benchmark: Benchmark | None = None


def find_images(folder: str | Path) -> dict[str, Path]:
    """Name to path for a folder's images, sorted. Opens no file."""
    findings = Findings()
    images = list_folder(Path(folder), "target", findings).images
    findings.raise_problems()
    return images


def list_folder(root: Path, role: Role, findings: Findings) -> Listing:
    """Raises for what leaves nothing to go on with; faults of single files go to `findings`."""
    require_folder(root)
    if benchmark := recognise(root, role):
        return _list_benchmark(root, role, benchmark, findings)
    image_folder = subfolder(root, _IMAGE_FOLDERS)
    if role == "target":
        if image_folder:
            return Listing(root, _some(list_pictures(image_folder, findings), image_folder), {})
        loose = list_pictures(root, findings, (*_MASK_FOLDERS, "segmentationobject"))
        return Listing(root, _some(_without_masks(loose), root), {})

    masks = _list_masks(root, findings)
    if not image_folder:
        raise InputError(f"{root} has no images/ folder. A labelled folder has images/ and masks/.")
    images = _some(list_pictures(image_folder, findings), image_folder)
    if chosen := _voc_segmented(root):
        images = _some({n: path for n, path in images.items() if n in chosen}, image_folder)
    return _paired(root, images, masks, findings)


def match_masks(
    images: dict[str, Path], masks: dict[str, Path], findings: Findings
) -> tuple[dict[str, Path], list[Path]]:
    """Each image's mask, and the masks left over. An image with none or two is a problem."""
    candidates, spare = defaultdict(list), []
    by_file_name = {name + path.suffix: name for name, path in images.items()}
    for name, path in masks.items():
        owners = (name, _MASK_ENDING.sub("", name), by_file_name.get(name))
        if owner := next((owner for owner in owners if owner in images), None):
            candidates[owner].append(path)
        else:
            spare.append(path)
    for name, path in images.items():
        if not candidates[name]:
            findings.problem(path, f"{path} has no mask. Add {name}.png, or remove the image.")
        elif len(candidates[name]) > 1:
            both = " and ".join(map(str, candidates[name]))
            findings.problem(path, f"{path} has more than one mask: {both}. Keep one.")
    return {name: paths[0] for name, paths in candidates.items() if paths}, spare


def _paired(
    root: Path, images: dict[str, Path], masks: dict[str, Path], findings: Findings
) -> Listing:
    matched, spare = match_masks(images, masks, findings)
    for path in spare:
        findings.problem(path, f"{path} has no image of its name. Add one, or remove the mask.")
    return Listing(root, {n: path for n, path in images.items() if n in matched}, matched)


def _list_masks(root: Path, findings: Findings) -> dict[str, Path]:
    for name in _MASK_FOLDERS:
        if (folder := subfolder(root, [name])) and (masks := list_pictures(folder, findings)):
            return masks
    if polygons := _polygon_file(root):
        raise InputError(
            f"{polygons[0]} holds {polygons[1]} polygons, and segshift reads masks. "
            f"{_POLYGON_CURES[polygons[1]]}"
        )
    raise InputError(f"{root} has no masks. A labelled folder has images/ and masks/.")


_POLYGON_CURES = {
    "COCO": "Export the labels again as masks (in CVAT, 'Segmentation mask 1.1'), "
    "or draw them with pycocotools' annToMask into masks/.",
    "LabelMe": "Export them with LabelMe's labelme2voc.py, and give the folder that it writes.",
}


def _polygon_file(root: Path) -> tuple[Path, str] | None:
    for path in sorted([*root.glob("*.json"), *root.glob("*/*.json")])[:20]:
        if not path.is_file():
            continue
        with path.open("rb") as file:
            start = file.read(2**20)
        if b'"shapes"' in start:
            return path, "LabelMe"
        if any(key in start for key in (b'"segmentation"', b'"annotations"', b'"file_name"')):
            return path, "COCO"
    return None


def _voc_segmented(root: Path) -> set[str]:
    """Pascal VOC has masks for only some of its images, and lists those."""
    lists = root.glob("ImageSets/Segmentation/*.txt")
    texts = (path.read_text(encoding="utf-8-sig", errors="replace") for path in lists)
    return {line.strip() for text in texts for line in text.splitlines()} - {""}


def _without_masks(files: dict[str, Path]) -> dict[str, Path]:
    """Without a_mask.png where there is an a.jpg."""
    owners = {name: _MASK_ENDING.sub("", name) for name in files}
    return {n: path for n, path in files.items() if owners[n] == n or owners[n] not in files}


def _some(images: dict[str, Path], folder: Path) -> dict[str, Path]:
    if not images:
        raise InputError(f"{folder} holds no images. segshift reads {', '.join(SUFFIXES)}.")
    return images


def _list_benchmark(root: Path, role: Role, benchmark: Benchmark, findings: Findings) -> Listing:
    files = list_pictures(benchmark.images, findings)
    shared = {n: m[1] for n in files if (m := re.fullmatch(benchmark.image_pattern, n))}
    images = _some({name: files[name] for name in shared}, benchmark.images)
    if role == "target":
        return Listing(root, images, {}, benchmark)
    masks = {
        n: benchmark.masks / f"{stem}{benchmark.mask_ending}.png" for n, stem in shared.items()
    }
    for name, mask in masks.items():
        if not mask.is_file():
            image = images.pop(name)
            findings.problem(image, f"{image} has no mask: {mask} is missing. Unpack it there.")
    return Listing(root, images, {name: masks[name] for name in images}, benchmark)
