"""StreamPix's SEQ, through PIMS."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from pims import NorpixSeq

from napari_saltation.core.errors import InputError
from napari_saltation.io.movies.stack import Place, Stack, StackReader

_GREY, _BGR, _RGB = 100, 200, 400
_FIRST_VERSION_IN_MICROSECONDS = 5


class SeqReader(StackReader):
    kind = "an uncompressed StreamPix sequence"

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        export = InputError(f"{path} is compressed, or in a colour format that does not open. Export it as TIFF.")
        try:
            file = NorpixSeq(str(path), as_raw=True)
        except OSError as error:
            raise export if "uncompressed" in str(error) else error from None
        handles.callback(file.close)
        header = file.header_dict
        if (coding := header["image_format"]) not in (_GREY, _BGR, _RGB):
            raise export
        samples = 1 if coding == _GREY else 3
        dtype = np.dtype(f"<u{header['bit_depth'] // 8 // samples}")

        def image(place: Place) -> np.ndarray:
            if place[0] >= len(file):
                raise ValueError("the file ends there")
            rows = np.asarray(file.get_frame(place[0]))[:, : file.width * samples * dtype.itemsize]  # less any padding
            return rows.view(dtype).reshape(file.height, file.width, samples)[..., :: -1 if coding == _BGR else 1]

        # Its "suggested frame rate" is that of playback, so only the stamps give the interval.
        stack = Stack(
            "TYXS",
            (header["allocated_frames"] or len(file), file.height, file.width, samples),
            image,
            stamp=lambda place: file.get_time_float(place[0]),
            tick=1e-6 if header["version"] >= _FIRST_VERSION_IN_MICROSECONDS else 1e-3,
        )
        return [stack]
