"""The pictures of the filament tutorial."""

from napari_saltation.samples.axon import Axon, simulate

FRAME = 40


def shoot(studio):
    viewer = studio.viewer
    viewer.open_sample("napari-saltation", "neurofilaments")
    tracking = studio.open("Camshift tracking")
    placement = tracking.movie.require().placement
    placement.go_to(viewer, FRAME)
    tracking.seeds.click_button.click()
    truth = simulate(Axon(), seed=0)[1]
    marked = truth[truth.frame == FRAME + 30 * (truth.track_id == 2)]
    tracking.seeds.chooser.layer.add(marked[["frame", "y", "x"]].round().to_numpy())
    viewer.reset_view()
    studio.save("filaments-seeds")

    tracking.track_button.click()
    studio.finish(tracking)
    tracking.editor.go_to([1], 75)
    tracking.below.turn_to(tracking.editor.kymographs)
    studio.save("filaments-tracks")

    transport = studio.open("Transport analysis")
    transport.cell_body.setCurrentText("left")
    studio.finish(transport)
    transport.below.turn_to(transport.estimates)
    studio.save("filaments-transport")

    transport.kymograph_button.click()
    studio.finish(transport)
    studio.save("filaments-kymograph", transport.below)
