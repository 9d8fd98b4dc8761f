"""The pictures of the filament tutorial."""

from napari_saltation.samples.axon import Axon, simulate

FRAME = 40


def shoot(studio):
    viewer = studio.viewer
    viewer.open_sample("napari-saltation", "neurofilaments")
    tracking = studio.open("Camshift tracking")
    placement = tracking.movie.require().placement
    placement.go_to(viewer, FRAME)
    tracking.click_button.click()
    truth = simulate(Axon(), seed=0)[1]
    tracking.seeds.layer.add(truth[truth.frame == FRAME][["frame", "y", "x"]].round().to_numpy())
    viewer.reset_view()
    studio.save("filaments-seeds")

    tracking.track_button.click()
    studio.finish(tracking)
    placement.go_to(viewer, 75)
    studio.save("filaments-tracks")

    transport = studio.open("Transport analysis")
    transport.cell_body.setCurrentText("left")
    transport.analyse_button.click()
    studio.finish(transport)
    studio.save("filaments-transport")

    transport.tables.row_clicked.emit(1)
    studio.finish(transport)
    studio.save("filaments-kymograph", transport.plots)
