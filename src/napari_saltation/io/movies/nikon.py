"""Nikon's ND2, through nd2."""

import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from nd2 import ND2File

from napari_saltation.io.movies.stack import Place, Stack, StackReader
from napari_saltation.io.units import calibration_in


class Nd2Reader(StackReader):
    kind = "a Nikon ND2 file"

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        file = handles.enter_context(ND2File(path))
        sizes = dict(file.sizes)
        loops = [size for name, size in sizes.items() if name not in "CYXS"]
        image_shape = [size for name, size in sizes.items() if name in "YXS"]

        def exposure(place: Place) -> int:
            """All the channels of one exposure are stored together."""
            return int(np.ravel_multi_index(place[: len(loops)], loops)) if loops else 0

        def image(place: Place) -> np.ndarray:
            channels = file.read_frame(exposure(place)).reshape(-1, *image_shape)
            return channels[place[-1] if "C" in sizes else 0]

        def stamp(place: Place) -> float:
            described = file.frame_metadata(exposure(place))
            if isinstance(described, dict):  # from before 2009
                return float(described.get("TimeMSec", math.nan)) / 1000
            milliseconds = described.channels[0].time.relativeTimeMs
            return milliseconds / 1000 if milliseconds >= 0 else math.nan

        width, height, _ = file.voxel_size()
        # nd2 gives 1 for a size that is not known.
        known = width != 1 if file.is_legacy else all((file.metadata.channels or [])[0].volume.axesCalibrated[:2])
        periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
        calibration = calibration_in((next(iter(periods), None), "ms"), (height * known, "µm"), (width * known, "µm"))
        taken = file.attributes.sequenceCount
        stack = Stack(
            "".join(sizes),
            tuple(sizes.values()),
            image,
            calibration,
            stamp,
            was_taken=lambda place: file.is_legacy or exposure(place) < taken,
        )
        return [stack]
