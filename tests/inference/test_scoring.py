import copy
from dataclasses import replace

import numpy as np
import pytest

from segshift.core.errors import InputError
from segshift.data.domains import open_test, open_written_labels
from segshift.data.mask_files import mask_encoding, mask_writer, write_classes
from segshift.inference.predictor import load_predictor
from segshift.inference.scoring import class_iou, confusion, evaluate_masks, evaluate_model
from tests.inference.toys import CLASSES, labelled_folder, read_image, save_image, toy_model


def test_void_predictions_and_absent_classes():
    matrix = confusion(np.array([0, 0, 1, 1, 255]), np.array([0, 255, 1, 0, 2]), 3)
    assert matrix.tolist() == [[1, 0, 0, 1], [1, 1, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(class_iou(matrix), [100 / 3, 50, np.nan])


def test_the_most_classes_do_not_overflow():
    labels = np.arange(256, dtype=np.uint8)
    assert np.array_equal(confusion(labels, labels, 255), np.eye(255, 256))


@pytest.mark.parametrize("tile", [2048, 64])
def test_a_model_is_scored_at_each_masks_own_size(tmp_path, tile):
    root = labelled_folder(tmp_path, [(150, 210), (33, 47)])
    test = replace(open_test(root, CLASSES), class_subsets={"two": CLASSES[:2]})
    predictor = load_predictor(toy_model(scale=0.5, tile=tile), "cpu")
    scores = evaluate_model(predictor, test)
    truth = np.concatenate([read_image(root / f"masks/{n}.png")[3:].flat for n in range(2)])
    found = np.concatenate([predictor.predict(root / f"images/{n}.png")[3:].flat for n in range(2)])
    for index, name in enumerate(CLASSES):
        true, said = truth == index, found == index
        both = 100 * (true & said).sum()
        assert scores.iou[name] == pytest.approx(both / (true | said).sum())
        assert scores.class_dice[name] == pytest.approx(2 * both / (true.sum() + said.sum()))
    assert scores.miou == pytest.approx(np.mean(list(scores.iou.values())))
    assert scores.subset_miou == {"two": (scores.iou["red"] + scores.iou["green"]) / 2}


def test_classes_are_joined_by_name(tmp_path):
    root, predictor = labelled_folder(tmp_path, [(40, 40)]), load_predictor(toy_model(), "cpu")
    in_order, reversed_order = (open_test(root, names) for names in (CLASSES, CLASSES[::-1]))
    assert evaluate_model(predictor, reversed_order).iou == evaluate_model(predictor, in_order).iou
    with pytest.raises(InputError, match="share no name"):
        evaluate_model(load_predictor(toy_model(classes=("a", "b", "c")), "cpu"), in_order)


def test_a_missing_prediction_is_not_passed_over(tmp_path):
    test = open_test(labelled_folder(tmp_path, [(20, 20), (20, 20)]), CLASSES)
    with pytest.raises(InputError, match=r"no predicted mask.*1\.png"):
        evaluate_masks(test.subset([0]), test)


def test_scores_equal_those_of_cityscapes_scripts(tmp_path):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official  # noqa: N813
    from cityscapesscripts.helpers.labels import trainId2label

    random, names = np.random.default_rng(0), [trainId2label[index].name for index in range(19)]
    for number in range(3):
        # Ids 0 to 28 include void ones, and leave train, motorcycle and bicycle out.
        ids = random.integers(29, size=(8, 10), dtype=np.uint8).repeat(6, 0).repeat(6, 1)
        save_image(tmp_path / "test" / "masks" / f"{number}.png", ids)
        image = random.integers(256, size=(48, 60, 3), dtype=np.uint8)
        save_image(tmp_path / "test" / "images" / f"{number}.png", image)
    test = open_test(tmp_path / "test", names, classes_file="cityscapes")
    encoding = mask_encoding("cityscapes", names)
    write_classes(tmp_path / "out", encoding)
    for index, image in enumerate(test.folder.images):
        guesses = random.choice([*range(17), 255], size=(48, 60)).astype(np.uint8)
        labels = np.where(random.random((48, 60)) < 0.7, test.read_labels(index), guesses)
        with mask_writer(tmp_path / "out", image, encoding) as write:
            write(None, labels)
    scores = evaluate_masks(open_written_labels(tmp_path / "out", test.folder, names), test)

    options = copy.copy(official.args)
    options.evalInstLevelScore = options.evalPixelAccuracy = False
    matrix = official.generateMatrix(options)
    for number in range(3):
        pair = (str(tmp_path / folder / f"{number}.png") for folder in ("out", "test/masks"))
        official.evaluatePair(*pair, matrix, {}, {}, options)
    expected = {
        label.name: official.getIouScoreForLabel(label.id, matrix, options)
        for label in map(trainId2label.get, range(19))
    }
    assert (scores.iou["train"], scores.iou["bicycle"]) == (0, None)
    assert scores.miou == pytest.approx(100 * official.getScoreAverage(expected, options))
    assert scores.iou == pytest.approx(
        {name: None if np.isnan(iou) else 100 * iou for name, iou in expected.items()}
    )
