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
    detector.track_button.click()
    studio.finish(detector)

    analyser = studio.open("Saltation analysis")
    settings = analyser.state.settings(SaltationSettings)
    settings.update(grain_diameter=175e-6, grain_density=2650, sheet_thickness=0.91e-3)
    studio.finish(analyser)
    Placement.of(movie).go_to(studio.viewer, FRAME)
    analyser.below.turn_to(analyser.plots)
    analyser.plots.menu.setCurrentText("Lift-off and impact")
    studio.save("saltation-analysis")

    linker = studio.open("Trajectories")
    linker.below.turn_to(analyser.tables)
    linker.editor.next_button.click()
    studio.finish(linker)
    studio.save("saltation-trajectories")

    figures = analyser.result.figures()
    sheet = Image.new("RGB", (2 * 700, 2 * 260), "white")
    for place, name in enumerate(["flux", "hops", "concentration", "wind"]):
        figures[name].savefig(buffer := io.BytesIO(), dpi=100)
        sheet.paste(Image.open(buffer), (700 * (place % 2), 260 * (place // 2)))
    sheet.save(Path(__file__).parent.parent / "images" / "saltation-plots.png", optimize=True)
