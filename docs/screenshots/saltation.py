"""The pictures of docs/tutorial-saltation.md."""

import io
from pathlib import Path

from PIL import Image

from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.gui.layers.placement import Placement

FRAME = 120


def shoot(studio):
    (movie,) = studio.viewer.open_sample("napari-saltation", "sand")
    detector = studio.open("Detect grains")
    detector.detect_button.click()
    studio.finish(detector)

    linker = studio.open("Trajectories")
    linker.link_button.click()
    studio.finish(linker)
    studio.viewer.layers["grains"].visible = False
    studio.viewer.fit_to_view()
    Placement.of(movie).go_to(studio.viewer, FRAME)
    shown = studio.viewer.layers["trajectories"].features.query(f"{FRAME - 40} < frame <= {FRAME}")
    linker.editor.picked.setText(str(shown.groupby("track_id").y.agg(lambda y: y.max() - y.min()).idxmax()))
    studio.save("saltation-trajectories")
    linker.editor.picked.clear()

    analyser = studio.open("Saltation analysis")
    settings = analyser.state.settings(SaltationSettings)
    settings.update(grain_diameter=175e-6, grain_density=2650, sheet_thickness=0.91e-3)
    analyser.measure_button.click()
    studio.finish(analyser)
    studio.save("saltation-analysis")

    figures = analyser.result.figures()
    sheet = Image.new("RGB", (4 * 385, 440), "white")
    for place, name in enumerate(["flux", "ends", "concentration", "wind"]):
        figures[name].set_figheight(4)
        figures[name].savefig(buffer := io.BytesIO(), dpi=110)
        sheet.paste(Image.open(buffer), (385 * place, 0))
    sheet.save(Path(__file__).parent.parent / "images" / "saltation-plots.png", optimize=True)
