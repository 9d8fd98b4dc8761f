"""The README's pictures: what `saltation demo` opens."""

from napari_saltation.core.progress import silent
from napari_saltation.gui.demo import fill
from napari_saltation.samples import demos


def shoot(studio):
    studio.finish(fill(studio.viewer, "sand", demos.sand(silent)))
    studio.save("demo-sand")

    studio = type(studio)()
    studio.finish(analysis := fill(studio.viewer, "filaments", demos.filaments(silent)))
    analysis.below.turn_to(analysis.editor.kymographs)
    studio.save("demo-filaments")
    studio.viewer.close()
