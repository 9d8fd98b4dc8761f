"""Choosing, loading and saving the trained model."""

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QComboBox

from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.dialogs import ask_to_open
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.widgets.grains.detector import DetectionState, DetectorWidget

if TYPE_CHECKING:
    from napari_saltation.grains.model import Model

MODEL_FILES = "Model (*.json)"
_OF_THE_MOVIE = ("bed", "frames", "region")


def use_model(state: ViewerState, name: str, model: "Model") -> None:
    """Offer this model in every widget and choose it, with the settings that it was trained under."""
    detection, settings = state.part(DetectionState), state.settings(DetectSettings)
    kept = {name: getattr(settings.value, name) for name in _OF_THE_MOVIE}
    settings.value = DetectSettings.of(model.settings, **kept)
    detection.model.value = model
    detection.models.value = detection.models.value | {name: model}


class ModelChooser(QComboBox):
    """Adds a row with the models trained or loaded in this viewer, and a Load button."""

    def __init__(self, owner: DetectorWidget) -> None:
        super().__init__(toolTip="The model from Train SVM, which keeps what looks like your grains.")
        self._state, self._runner = owner.state, owner.runner
        self._model, self._known = owner.model, owner.state.part(DetectionState).models
        self.load_button = owner.button("Load…", self._load, "Load a model, and the settings it was trained under.")
        owner.main.add_row(self, self.load_button, label="Model").layout().setStretch(0, 1)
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
        if not (path := ask_to_open(self, MODEL_FILES)):
            return

        def work(_: object) -> "Model":
            from napari_saltation.grains.model import Model

            return Model.load(path)

        def done(model: "Model") -> str:
            use_model(self._state, path.name, model)
            return f"Loaded {path.name}, with the settings it was trained under."

        self._runner.run(work, done)
