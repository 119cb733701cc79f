import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import segshift
from segshift.core.errors import InputError
from segshift.data.domains import open_domains, open_target
from segshift.methods.source_only import SourceOnly
from segshift.pipeline import translation
from segshift.pipeline.translated import with_images
from segshift.training.step import Step
from tests.data.samples import photo, save, save_geotiff
from tests.methods.toys import COLOURS, SHIFT, SIDE, draw_folder, train_toy, weights

SMALL_GAN = {"translation__method": "cyclegan", "translation__cyclegan": {"width": 4, "blocks": 1}}
PLAIN = {"scale": [1, 1], "jitter": 0, "hue": 0}


@pytest.fixture
def ready(toy, tmp_path):
    """The source with the target's tint, as JPEG files of twice the size."""
    for path in (toy / "source/images").iterdir():
        tinted = (np.asarray(Image.open(path)) + SHIFT).clip(0, 255).astype(np.uint8)
        larger = tinted.repeat(2, 0).repeat(2, 1)
        save(tmp_path / "ready" / f"{path.stem}.jpg", larger, quality=98, subsampling=0)
    return tmp_path / "ready"


def seen_by_the_student(monkeypatch, toy, out, **settings):
    """The source's pixels, from 0 to 255, and their labels."""
    batches, forward = [], SourceOnly.forward
    monkeypatch.setattr(
        SourceOnly, "forward", lambda *given: batches.append(given[1]) or forward(*given)
    )
    train_toy(toy, out, "source-only", 4, augment=PLAIN, **settings)
    images = torch.cat([batch.source for batch in batches[-4:]]).permute(0, 2, 3, 1) * 255
    return images.numpy(), torch.cat([batch.labels for batch in batches[-4:]]).numpy()


@pytest.mark.parametrize(
    "how", ["fda", "folder", pytest.param("cyclegan", marks=pytest.mark.slow), "none"]
)
def test_removes_a_colour_shift_and_leaves_edges(how, toy, ready, tmp_path, monkeypatch):
    settings = {"translation__folder": str(ready), "translation__method": how}
    if how == "cyclegan":
        # A discriminator would learn four images' layouts by heart.
        toy = tmp_path / "larger"
        draw_folder(toy / "source", seed=0, count=64)
        draw_folder(toy / "target", seed=1, shift=SHIFT, count=64)
        gan = {"width": 8, "blocks": 1, "lr": 1e-3}
        settings |= {"translation__steps": 400, "translation__cyclegan": gan}
    images, labels = seen_by_the_student(monkeypatch, toy, tmp_path / "run", **settings)
    means = np.array([images[labels == label].mean(0) for label in range(3)])
    left = np.abs(means - COLOURS - SHIFT).mean() / np.abs(SHIFT).mean()
    assert left == pytest.approx(float(how == "none"), abs=0.35)
    nearest = np.square(images[..., None, :] - means).sum(-1).argmin(-1)
    assert (nearest == labels).mean() > 0.995


def test_only_the_baseline_is_spared(toy, ready, tmp_path):
    tiny = {"model": "speck", "translation.folder": str(ready), "translation.cyclegan.width": 2}
    result = segshift.sweep(
        *(toy / "source", toy / "target"),
        out=tmp_path / "sweep",
        recipe="source-only",
        set=tiny,
        device="cpu",
        vary={"translation.method": ["none", "fda", "cyclegan", "folder"]},
        steps=3,
    )
    stages = [tmp_path / "sweep" / row.runs[0] / "stages" for row in result.rows]
    assert len({weights(folder / "baseline") for folder in stages}) == 1
    assert len({weights(folder / "student") for folder in stages}) == 4
    assert weights(stages[2] / "translation.perceptual") == weights(stages[2] / "baseline")


def test_cyclegan_resumes_its_writing_without_training_again(toy, tmp_path, monkeypatch):
    settings = SMALL_GAN | {"translation__relative_steps": 0.5}
    train_toy(toy, tmp_path / "whole", "source-only", 6, **settings)
    taken, take = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda step: taken.append(step.method) or take(step))
    with monkeypatch.context() as broken:
        broken.setattr(translation, "_save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train_toy(toy, tmp_path / "broken", "source-only", 6, **settings)
    train_toy(toy, tmp_path / "broken", "source-only", 6, **settings)
    kinds = [type(method).__name__ for method in taken]
    assert kinds == ["SourceOnly"] * 3 + ["CycleGan"] * 3 + ["SourceOnly"] * 6
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_cyclegan_takes_any_bands_and_a_named_perceptual_model(tmp_path):
    for name, seed in (("source", 0), ("target", 9)):
        for path in (draw_folder(tmp_path / name, seed) / "images").glob("*.png"):
            pixels = photo((SIDE, SIDE), seed + int(path.stem), bands=5).astype(np.uint16) * 9
            save_geotiff(path.with_suffix(".tif"), pixels)
            path.unlink()
    train_toy(tmp_path, tmp_path / "named", "source-only", 2)
    settings = SMALL_GAN | {"translation__perceptual": str(tmp_path / "named"), "source_scale": 0.7}
    train_toy(tmp_path, tmp_path / "run", "source-only", 2, **settings)
    assert {path.name for path in (tmp_path / "run/stages").iterdir()} == {"translation", "student"}
    with Image.open(tmp_path / "run/stages/translation/images/0.tif") as written:
        assert (written.n_frames, written.size) == (5, (SIDE, SIDE))


def test_a_ready_folder_is_matched_by_name_at_any_depth(toy, tmp_path):
    source = open_domains([toy / "source"], None, None).source
    for shade in (3, 2, 1, 0):
        save(tmp_path / f"part-{9 - shade}/{shade}.png", np.full((9, 13, 3), shade, np.uint8))
    images = with_images(source, open_target(tmp_path)).folder.images
    for shade, image in enumerate(images):
        assert np.array_equal(image.read().pixels, np.full((SIDE, SIDE, 3), shade))


def test_mistakes_are_told_before_training(toy, ready, tmp_path):
    run = tmp_path / "run"
    with pytest.raises(InputError, match=r"name the translated images with translation\.folder"):
        train_toy(toy, run, "dacs", 2, translation__method="folder")
    with pytest.raises(InputError, match="fda needs --source and --target"):
        segshift.train(toy / "source", out=run, steps=2, set=["translation.method=fda"])
    shutil.move(ready / "2.jpg", ready / "two.jpg")
    with pytest.raises(InputError, match="no translation of 1 of the source's images, such as 2"):
        train_toy(toy, run, "dacs", 2, translation__folder=str(ready))
    assert not run.exists()
