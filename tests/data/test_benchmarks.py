import shutil

import numpy as np
import pytest
from cityscapesscripts.helpers.labels import trainId2label
from numpy.testing import assert_array_equal

from segshift.core.errors import InputError
from segshift.data.check import check
from segshift.data.discovery import find_images
from segshift.data.domains import open_domains, open_test
from segshift.data.presets import LABEL_IDS
from tests.data import miniatures
from tests.data.samples import problems, source

NAMES = [trainId2label[train_id].name for train_id in range(19)]
ALL = list(range(19))
SIXTEEN = [train_id for train_id in ALL if train_id not in (9, 14, 16)]
TEN = [0, 2, 5, 6, 7, 8, 9, 10, 13, 14]


def assert_scene(folder, train_ids, count):
    expected = np.full(20, 255)
    expected[train_ids] = range(len(train_ids))
    assert folder.classes == tuple(NAMES[train_id] for train_id in train_ids)
    assert len(folder) == count
    for index in range(count):
        assert_array_equal(folder.read_labels(index), expected[miniatures.scene()])
    assert_array_equal(folder.class_pixels, 4 * 46)


def test_the_preset_is_that_of_the_official_scripts():
    official = {trainId2label[i].name: (trainId2label[i].id,) for i in range(19)}
    assert list(LABEL_IDS.values.items()) == list(official.items())


@pytest.mark.parametrize(
    ("name", "train_ids", "count"),
    [
        ("gta5", ALL, 4),
        ("synthia", SIXTEEN, 4),
        ("cityscapes", ALL, 4),
        ("vkitti", TEN, 4),
        ("kitti", ALL, 2),
        ("acdc", ALL, 4),
    ],
)
def test_each_layout_as_a_source(tmp_path, name, train_ids, count):
    root = getattr(miniatures, f"make_{name}")(tmp_path / "set")
    assert_scene(source(root), train_ids, count)


@pytest.mark.parametrize("name", ["cityscapes", "kitti", "acdc"])
def test_one_folder_is_both_target_and_test(tmp_path, name):
    root = getattr(miniatures, f"make_{name}")(tmp_path / "set")
    domains = open_domains([miniatures.make_vkitti(tmp_path / "virtual")], root, root)
    assert len(domains.target) == 4
    assert_scene(domains.test, TEN, 2)
    assert not {i.path for i in domains.target.images} & {
        i.path for i in domains.test.folder.images
    }


def test_kitti_archives_unpacked_into_one_folder(tmp_path):
    for part in miniatures.make_kitti(tmp_path / "apart").iterdir():
        shutil.copytree(part, tmp_path / "one", dirs_exist_ok=True)
    assert list(find_images(tmp_path / "one")) == ["000000", "000001", "000002", "000003"]
    assert_scene(open_test(tmp_path / "one", None), ALL, 2)


def test_synthia_is_scored_on_16_and_13_classes(tmp_path):
    city = miniatures.make_cityscapes(tmp_path / "city")
    domains = open_domains([miniatures.make_synthia(tmp_path / "set")], city, city)
    assert_scene(domains.test, SIXTEEN, 2)
    subsets = open_test(city, domains.source.classes).class_subsets
    assert subsets == domains.test.class_subsets == domains.source.class_subsets
    assert set(subsets["16"]) - set(subsets["13"]) == {"wall", "fence", "pole"}


@pytest.mark.parametrize("name", ["cityscapes", "acdc", "synthia"])
def test_a_preset_chooses_classes_whatever_the_ids(tmp_path, name):
    root = getattr(miniatures, f"make_{name}")(tmp_path / "set")
    assert_scene(source(root, classes="kitti10"), TEN, 4)


def test_known_bad_pairs_are_skipped_and_said(tmp_path):
    root = miniatures.make_gta5(tmp_path / "set")
    (root / "images/15188.png").write_bytes(b"")
    shutil.copy(root / "labels/00001.png", root / "labels/15188.png")
    report = check([root])
    assert (report.problems, report.folders[0].images) == ([], 4)
    assert [warning.file[-9:-4] for warning in report.warnings] == ["15188", "20801"]


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("gta5", "labels"),
        ("synthia", "RAND_CITYSCAPES/GT/LABELS"),
        ("cityscapes", "gtFine/train"),
        ("cityscapes", "leftImg8bit"),
        ("vkitti", "vkitti_1.3.1_scenegt"),
        ("kitti", "data_semantics"),
        ("acdc", "gt"),
    ],
)
def test_a_missing_part_is_named(tmp_path, name, part):
    root = getattr(miniatures, f"make_{name}")(tmp_path / name)
    shutil.rmtree(root / part)
    assert str(root / part) in problems(root)


def test_an_unknown_preset_lists_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r"Did you mean 'kitti10'.*synthia16"):
        source(miniatures.make_kitti(tmp_path), classes="kitti")
