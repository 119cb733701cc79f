"""The README and the docs: their links, their generated page and their examples."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import segshift
from tests import toys
from tests.data import miniatures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^(<!-- Not run: .*\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
SHORT = {"steps": 2, "budget": None, "weights": "none", "crop": 32, "batch": 2}

# Cuts every training short, and leaves the rest of a command as the page has it.
SHELL_PRELUDE = """
set -e
segshift() {
  local words=()
  while (($#)); do
    case $1 in --budget|--steps|--crop|--batch) shift ;; *) words+=("$1") ;; esac
    shift
  done
  case ${words[0]} in
    adapt|train|distill|sweep) words+=(--steps 2 --weights none --crop 32 --batch 2) ;;
  esac
  command segshift "${words[@]}"
}
"""


def examples(page, language):
    """Those not marked as needing something that a test cannot have."""
    found = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    return [code for excuse, kind, code in found if kind == language and not excuse]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_settings_page_is_up_to_date():
    writer = runpy.run_path(str(ROOT / "docs" / "write_settings.py"))
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["page"]()


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    """A folder with all that the examples name."""
    root = tmp_path_factory.mktemp("examples")
    for number, name in enumerate(("day", "dusk", "dusk-test", "photos", "labelled")):
        toys.folder(root / name, [(64, 80)] * 10, seed=10 * number)
    toys.save_image(root / "photo.jpg", toys.scene(64, 80, 0)[0])
    miniatures.make_gta5(root / "gta5")
    miniatures.make_cityscapes(root / "cityscapes")
    segshift.adapt(root / "day", root / "dusk", out=root / "run", **SHORT)
    shutil.copy(root / "run" / "model.onnx", root)
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p, "sh") or examples(p, "python")], ids=lambda p: p.name
)
def test_the_examples_run(page, furnished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(furnished, tmp_path / "work"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    script = SHELL_PRELUDE + "".join(examples(page, "sh"))
    ended = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr

    for name in ("adapt", "train"):
        whole = getattr(segshift, name)
        monkeypatch.setattr(segshift, name, lambda *a, f=whole, **k: f(*a, **k | SHORT))
    with mock.patch.dict(segshift.METHODS), mock.patch.dict(segshift.NETWORKS):
        for code in examples(page, "python"):
            exec(code, {"__name__": "example"})
