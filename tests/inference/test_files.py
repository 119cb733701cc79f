import csv
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio

from segshift.core.errors import InputError
from segshift.data.domains import open_test, open_written_labels
from segshift.inference import outputs, stream
from segshift.inference.files import PredictSettings, predict_files
from segshift.inference.ledger import Ledger
from segshift.inference.predictor import Predictor, load_predictor
from segshift.inference.scoring import evaluate_masks, evaluate_model
from tests.inference.toys import (
    CLASSES,
    as_batch,
    labelled_folder,
    read_image,
    save_image,
    scene,
    toy_model,
)

SIZES = {"a": (40, 56), "deep/=b é": (33, 71), "c": (40, 56)}
EVERYTHING = {"overlays": True, "confidence": True, "areas": True}


@pytest.fixture
def photos(tmp_path):
    for seed, (name, size) in enumerate(SIZES.items()):
        save_image(tmp_path / "photos" / f"{name}.png", scene(*size, seed)[0])
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def predict(source, out, model=None, **settings):
    return predict_files(model or toy_model(), source, out, PredictSettings(**settings), "cpu")


def labels_of(image, **card):
    return load_predictor(toy_model(**card), "cpu").predict(image)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def visible(folder):
    return {name: content for name, content in contents(folder).items() if name[0] != "."}


def areas(out):
    with (out / "areas.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_tree_is_mirrored_with_its_extras(run, photos, out):
    result = predict(photos, out, run, **EVERYTHING)
    assert (result.predicted, result.already_done, result.problems) == (3, 0, [])
    for name, size in SIZES.items():
        image = read_image(photos / f"{name}.png")
        assert np.array_equal(read_image(out / f"{name}.png"), labels_of(image))
        assert read_image(out / "overlays" / f"{name}.jpg").shape == (*size, 3)
        top = toy_model().network(as_batch(image)).logits.softmax(1).amax(1)[0].detach().numpy()
        assert np.abs(read_image(out / "confidence" / f"{name}.png") / 255 - top).mean() < 0.03
    rows, counts = areas(out), np.bincount(read_image(out / "a.png").ravel())
    assert [(row["image"], row["class"], int(row["pixels"])) for row in rows[:3]] == [
        ("a", "red", counts[0]),
        ("a", "green", counts[1]),
        ("a", "'=1+1", counts[2]),
    ]
    assert float(rows[0]["percent"]) == pytest.approx(100 * counts[0] / (40 * 56), abs=1e-3)


@pytest.mark.parametrize("encoding", ["index", "source"])
def test_written_masks_score_as_the_model_does(run, tmp_path, out, encoding):
    folder = labelled_folder(tmp_path / "test", [(40, 50), (31, 64)])
    predict(folder, out, run, encoding=encoding, flip=True, scales="0.75,1", **EVERYTHING)
    assert set(read_image(out / "0.png").flat) == ({0, 1, 2} if encoding == "index" else {7, 8, 30})
    test = open_test(folder, CLASSES)
    expected = evaluate_model(load_predictor(run, "cpu"), test, flip=True, scales=(0.75, 1))
    assert evaluate_masks(open_written_labels(out, test.folder), test) == expected


def test_batches_give_what_single_images_do(photos, out, monkeypatch):
    batches, label = [], Predictor.label
    predict(photos, out)
    monkeypatch.setattr(stream, "batch_size", lambda *_: 4)
    monkeypatch.setattr(
        Predictor,
        "label",
        lambda p, rasters, **k: batches.append(len(rasters)) or label(p, rasters, **k),
    )
    predict(photos, out.with_name("batched"))
    assert batches == [1, 2]
    assert visible(out.with_name("batched")) == visible(out)


def test_a_geotiff_goes_by_windows_and_keeps_its_place(tmp_path, out, monkeypatch):
    image = np.maximum(scene(200, 310)[0], 1)
    image[:30] = 0
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 4e5, 0, -0.5, 5e6)}
    layout = {"height": 200, "width": 310, "count": 3, "dtype": "uint8", "tiled": True}
    with rasterio.open(tmp_path / "map.tif", "w", nodata=0, **place, **layout) as file:
        file.write(image.transpose(2, 0, 1))
    monkeypatch.setattr(outputs, "_MAX_OVERLAY_PIXELS", 200 * 310 // 8)
    predict(tmp_path / "map.tif", out, tile=64, **EVERYTHING)
    with rasterio.open(out / "map.tif") as mask:
        assert (mask.crs, mask.transform, mask.nodata) == (*place.values(), 255)
        labels = mask.read(1)
    assert (labels[:30] == 255).all()
    assert (labels == labels_of(image))[30:].mean() >= 0.99
    assert float(areas(out)[0]["square_metres"]) == (labels == 0).sum() / 4
    predict(tmp_path / "map.tif", tmp_path / "whole", overlays=True)
    pictures = [read_image(each / "overlays" / "map.jpg") for each in (out, tmp_path / "whole")]
    assert pictures[0].shape == (67, 104, 3)
    assert np.abs(pictures[0].astype(int) - pictures[1]).mean() < 1


def test_bad_images_are_named_and_the_rest_predicted(photos, out):
    whole = (photos / "a.png").read_bytes()
    (photos / "cut.png").write_bytes(whole[: len(whole) // 2])
    (photos / "empty.jpg").touch()
    save_image(photos / "deep.png", np.full((20, 20), 3000, np.uint16))
    result = predict(photos, out, areas=True)
    messages = {Path(each.file).name: each.message for each in result.problems}
    assert messages.keys() == {"cut.png", "empty.jpg", "deep.png"}
    assert "uint16" in messages["deep.png"]
    assert visible(out).keys() == {"classes.yaml", "areas.csv", *(f"{n}.png" for n in SIZES)}
    (photos / "cut.png").write_bytes(whole)
    assert predict(photos, out, areas=True).predicted == 1
    assert len(areas(out)) == 4 * 3


def test_an_interrupted_folder_goes_on(photos, out, monkeypatch):
    calls, label = [], Predictor.label

    def stop_at_the_third(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return label(*arguments, **options)

    monkeypatch.setattr(Predictor, "label", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        predict(photos, out, **EVERYTHING)
    result = predict(photos, out, **EVERYTHING)
    assert (result.predicted, result.already_done) == (1, 2)
    predict(photos, out.with_name("unbroken"), **EVERYTHING)
    assert visible(out) == visible(out.with_name("unbroken"))


def test_a_kill_just_after_a_mask_appears_leaves_it_ours(photos, out):
    predict(photos, out)
    ledger = Ledger(out)
    killed = ledger.recording(ledger.get("a"), [out / "a.png"])
    killed.__enter__()
    assert predict(photos, out).predicted == 1


def test_changes_are_noticed(photos, out):
    predict(photos, out, **EVERYTHING)
    assert predict(photos, out).predicted == 0
    save_image(photos / "a.png", scene(40, 56, 9)[0])
    (out / "c.png").unlink()
    assert predict(photos, out).predicted == 2
    assert np.array_equal(read_image(out / "a.png"), labels_of(photos / "a.png"))
    assert not {"areas.csv", "overlays/a.jpg"} & visible(out).keys()
    assert "overlays/c.jpg" in visible(out)

    assert predict(photos, out, scale=0.5).predicted == 3
    assert np.array_equal(read_image(out / "a.png"), labels_of(photos / "a.png", scale=0.5))
    retrained = toy_model()
    retrained.network.head.bias.data[1] += 100
    assert predict(photos, out, retrained, scale=0.5).predicted == 3
    assert (read_image(out / "c.png") == 1).all()


def test_moved_inputs_are_predicted_again(photos, out):
    predict(photos, out)
    assert predict(photos.rename(photos.with_name("moved")), out).predicted == 3


def refused(tmp_path, message, *arguments, **settings):
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        predict(*arguments, **settings)
    assert contents(tmp_path) == before


def test_inputs_are_never_overwritten(tmp_path, photos):
    (tmp_path / "link").symlink_to(photos)
    for out in (photos, photos / "masks", tmp_path / "link"):
        refused(tmp_path, "input folder", photos, out)
    refused(tmp_path, r"a\.png would be overwritten", photos / "a.png", photos)


@pytest.mark.parametrize("name", ["c.png", "classes.yaml", "areas.csv", "overlays/a.jpg"])
def test_the_users_files_are_never_overwritten(tmp_path, photos, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    refused(tmp_path, "would be overwritten", photos, out, **EVERYTHING)


def test_a_corrected_mask_is_kept(tmp_path, photos, out):
    predict(photos, out)
    save_image(out / "a.png", np.zeros((40, 56), np.uint8))
    refused(tmp_path, "changed since", photos, out, flip=True)


def test_two_inputs_cannot_share_an_output(tmp_path, photos, out):
    predict(photos, out)
    other = shutil.copytree(photos, tmp_path / "other")
    refused(tmp_path, "would both be written", other, out)
    save_image(other / "confidence" / "a.png", scene(8, 8)[0])
    refused(tmp_path, "would both be written", other, tmp_path / "new", confidence=True)
    save_image(other / "a.jpg", scene(8, 8)[0])
    refused(tmp_path, "have one name", other, tmp_path / "new")


def test_one_folder_holds_one_models_labels(tmp_path, photos, out):
    predict(photos / "a.png", out)
    refused(tmp_path, "another model or other settings", photos / "c.png", out, flip=True)
    predict(photos / "c.png", out, areas=True)
    assert {row["image"] for row in areas(out)} == {"a", "c"}


def test_mistakes_lose_nothing(tmp_path, photos, out, capfd):
    predict(photos, out)
    (tmp_path / "film.mp4").write_text("not a video")
    refused(tmp_path, "no model", photos, out, tmp_path / "absent")
    refused(tmp_path, "does not exist", tmp_path / "absent", out)
    refused(tmp_path, "cannot be decoded", tmp_path / "film.mp4", out)
    refused(tmp_path, "no class called", photos, out, encoding="cityscapes")
    refused(tmp_path, "Cannot write", photos, tmp_path / "film.mp4" / "out")
    with Ledger(out).working(0):
        refused(tmp_path, "Another process", photos, out)
    assert capfd.readouterr() == ("", "")


def test_a_failure_to_write_ends_the_job(photos, out):
    out.mkdir()
    (out / "deep").write_text("in the way")
    with pytest.raises(InputError, match="Cannot write"):
        predict(photos, out)


def test_ranks_share_the_files_out(photos, out, monkeypatch):
    predict(photos, out.with_name("alone"), areas=True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, share in ((1, 1), (0, 2)):
        monkeypatch.setenv("RANK", str(rank))
        assert predict(photos, out, areas=True).predicted == share
    assert visible(out) == visible(out.with_name("alone"))


def test_a_video_gives_a_mask_a_frame_and_resumes(tmp_path, out):
    film = tmp_path / "film.avi"
    writer = cv2.VideoWriter(str(film), cv2.VideoWriter.fourcc(*"MJPG"), 12, (64, 48))
    for seed in range(20):
        writer.write(scene(48, 64, seed)[0][..., ::-1].copy())
    writer.release()
    assert predict(film, out, overlays=True).predicted == 20
    (out / "film" / "000003.png").unlink()
    assert predict(film, out, overlays=True).predicted == 1
    for seed in (0, 3, 19):
        assert (read_image(out / "film" / f"{seed:06d}.png") == scene(48, 64, seed)[1]).mean() > 0.8
    overlay = cv2.VideoCapture(str(out / "overlays" / "film.mp4"))
    assert (overlay.get(cv2.CAP_PROP_FRAME_COUNT), overlay.get(cv2.CAP_PROP_FPS)) == (20, 12)

    film.write_bytes(film.read_bytes()[: film.stat().st_size // 2])
    result = predict(film, out)
    assert "cut short" in result.problems[0].message
    assert 0 < result.predicted == len(list((out / "film").iterdir())) < 15
