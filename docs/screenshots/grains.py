"""The pictures of tutorial-grains.md. The simulator's truth stands in for the user's clicks."""

import numpy as np

from napari_saltation.samples.movies import SAND, SAND_SEED
from napari_saltation.samples.sand import simulate

FRAME = 100


def shoot(studio):
    viewer = studio.viewer
    viewer.open_sample("napari-saltation", "sand")
    viewer.dims.set_current_step(0, FRAME)
    truth = simulate(SAND, SAND_SEED)[1]

    def marks(rows):
        points = truth.loc[rows, ["frame", "y", "x"]].to_numpy()
        return points + np.random.default_rng(0).normal(0, 0.7, points.shape) * [0, 1, 1]

    def press(widget, button):
        button.click()
        print(studio.finish(widget))

    def hide(*names):
        for name in names:
            if name in viewer.layers:
                viewer.layers[name].visible = False

    detect = studio.open("Detect grains")
    press(detect, detect.track_button)
    studio.save("grains-detect")
    hide("bed", "trajectories")

    studio.open("Background")
    studio.save("grains-background")

    train = studio.open("Train SVM")
    train.grains.mark_button.click()
    train.grains.layer.add(marks(truth.clear & (truth.frame % 20 == 0) & (truth.track_id % 2 == 0)))
    train.grains.layer.selected_data = set()
    press(train, train.train_button)
    studio.save("grains-train")

    evaluate = studio.open("Evaluate detector")
    evaluate.annotations.chooser.layer = None
    evaluate.annotations.mark_button.click()
    visible = (truth.snr > 2.5) & truth.x.between(1, SAND.shape[1] - 2) & truth.y.between(1, SAND.bed_row)
    evaluate.annotations.layer.add(marks(visible & truth.frame.isin([30, FRAME + 10, 170])))
    viewer.dims.set_current_step(0, FRAME + 10)
    press(evaluate, evaluate.evaluate_button)
    hide("annotated frames")
    studio.save("grains-evaluate")

    kernel = studio.open("Segmentation kernel")
    press(kernel, kernel.compare_button)
    studio.save("grains-sweep")
