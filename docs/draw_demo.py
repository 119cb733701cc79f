"""Draw the README's picture from a finished demo: `python docs/draw_demo.py segshift-demo`."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import segshift
from segshift.core.palette import colour_table

COLUMNS = 5

run = Path(sys.argv[1])
source, test = (sorted((run / "scenes" / name / "images").iterdir()) for name in ("source", "test"))
rows = {"Source": [Image.open(p) for p in source[:COLUMNS]]}
rows["Target"] = [Image.open(p) for p in test[:COLUMNS]]
for title, stage in (("Not adapted", "baseline"), ("Adapted", "student")):
    model = segshift.load(run / "stages" / stage)
    colours = colour_table(len(model.card.classes))
    rows[title] = [colours[model.predict(image)] for image in rows["Target"]]

figure = Figure(figsize=(8.4, 4.9), layout="constrained")
for axes, (title, pictures) in zip(figure.subplots(len(rows), COLUMNS), rows.items(), strict=True):
    axes[0].set_ylabel(title)
    for panel, picture in zip(axes, pictures, strict=True):
        panel.imshow(np.asarray(picture))
        panel.set(xticks=[], yticks=[], frame_on=False)
figure.savefig(Path(__file__).with_name("demo.png"), dpi=100)
