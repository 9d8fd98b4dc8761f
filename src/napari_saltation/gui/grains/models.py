"""Choosing, loading and saving the trained model."""

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QComboBox

from napari_saltation.errors import InputError
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.dialogs import ask_to_open, ask_to_save
from napari_saltation.gui.grains.detector import DetectorStep
from napari_saltation.gui.shared import Shared

if TYPE_CHECKING:
    from napari_saltation.grains.model import Model

_FILES = "Model (*.json)"
_OF_THE_MOVIE = ("bed", "frames", "region")


def use_model(shared: Shared, name: str, model: "Model") -> None:
    """Offer this model in every widget and choose it, with the settings that it was trained under."""
    known, settings = shared.live("models", {}), shared.settings(DetectSettings)
    kept = {name: getattr(settings.value, name) for name in _OF_THE_MOVIE}
    settings.value = DetectSettings.of(model.settings, **kept)
    shared.live("model").value = model
    known.value = known.value | {name: model}


def save_model(step: DetectorStep) -> None:
    if (model := step.model.value) is None:
        raise InputError("There is no model to save. Click some grains, and press Train.")
    if path := ask_to_save(step, "model.json", _FILES):
        model.save(path)
        step.runner.say(f"Saved {path.name}.")


class ModelChooser(QComboBox):
    """Adds a row with the models trained or loaded in this viewer, and a Load button."""

    def __init__(self, step: DetectorStep) -> None:
        super().__init__(toolTip="The model from Train SVM, which keeps what looks like your grains.")
        self._shared, self._runner = step.shared, step.runner
        self._model, self._known = step.model, step.shared.live("models", {})
        self.load_button = step.button("Load…", self._load, "Load a model, and the settings it was trained under.")
        step.main.add_row(self, self.load_button, label="Model").layout().setStretch(0, 1)
        self.currentIndexChanged.connect(self._on_picked)
        self._model.changed.connect(self._refill)
        self._known.changed.connect(self._refill)
        self._refill()

    def _refill(self) -> None:
        self._models = [None, *self._known.value.values()]
        self.blockSignals(True)
        self.clear()
        self.addItems(["none", *self._known.value])
        self.setCurrentIndex(next((row for row, m in enumerate(self._models) if m is self._model.value), 0))
        self.blockSignals(False)

    def _on_picked(self, row: int) -> None:
        self._model.value = self._models[row]

    def _load(self) -> None:
        if not (path := ask_to_open(self, _FILES)):
            return

        def work(_: object) -> "Model":
            from napari_saltation.grains.model import Model

            return Model.load(path)

        def done(model: "Model") -> str:
            use_model(self._shared, path.name, model)
            return f"Loaded {path.name}, with the settings it was trained under."

        self._runner.run(work, done)
