"""Detect one block of frames, link its grains roughly, and go back to the pixels where they overlap or go missing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import runs, shake_at, steadied
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.linking.rough import link_roughly
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.refit.appearance import Appearance, Detections, learn_appearance, lone_grains
from napari_saltation.grains.refit.merging import CROWDED, OF_DISCS, OF_SPOTS, REFITTED, Reach, merged
from napari_saltation.grains.refit.neighbours import has_neighbour
from napari_saltation.grains.refit.pixels import Pixels
from napari_saltation.grains.refit.settings import RefitSettings
from napari_saltation.grains.refit.silhouettes import Silhouettes
from napari_saltation.grains.refit.states import DETECTION, DOUBTFUL, first_states, loosen
from napari_saltation.grains.refit.sweep import Clock, Followed, sweep
from napari_saltation.grains.voting import voted_grains

_FEWEST_LONE_GRAINS = 20  # Fewer cannot show what a grain looks like.
# For every six detections with a close neighbour, about one grain is lost in a blend. So this share is a 4% loss.
_CROWDED_SHARE = 0.25


@dataclass(frozen=True)
class BlockFinder:
    """Call it with one of the detector's blocks, on any thread or machine, for the points to link."""

    detector: Detector
    linking: LinkSettings
    settings: RefitSettings
    threads: int = 1
    """For each block. More than one pays only if there are fewer blocks than cores."""

    def recording(self) -> Recording:
        return self.detector.recording.with_settings("refit", self.settings)

    def __call__(self, block: range) -> pd.DataFrame:
        with self.detector.holding(block) as detector:
            return self._points(detector, block)

    def _points(self, detector: Detector, block: range) -> pd.DataFrame:
        if self.threads > 1 and detector.model is None:
            grains = without_recording(detector.run(self.threads, frames=block))
        else:
            grains = voted_grains(detector, block, self.linking)
        grains[REFITTED], grains[CROWDED] = False, False
        if not (self.settings.refit and detector.settings.split_touching and len(grains)):
            return grains
        discs, frame, place = "diameter_px" in grains, grains["frame"].to_numpy(), steadied(grains)
        reach = Reach(*(detector.scene.grain_size * each for each in (OF_DISCS if discs else OF_SPOTS)))
        if discs and not has_neighbour(frame, place, np.arange(len(frame)), reach.alone).any():
            return grains  # Discs are fitted on whole frames, which is wasted if none meet.
        if not (links := link_roughly(grains, detector.recording, self.linking)):
            return grains
        found = Detections(frame, place, shake_at(grains, frame), grains["contrast"].to_numpy(float), links)
        if len(lone := lone_grains(found, reach.alone)) < _FEWEST_LONE_GRAINS:
            return _not_refitted(grains, found, reach)
        sample = np.unique(frame[lone]).tolist()
        pixels = Silhouettes(detector, block, sample, grains) if discs else Pixels(detector, block, sample)
        if not (look := learn_appearance(found, lone, pixels, reach.alone)):
            return _not_refitted(grains, found, reach)
        return merged(grains, found, *_follow(found, pixels, look, discs), pixels, reach, look)


def _not_refitted(grains: pd.DataFrame, found: Detections, reach: Reach) -> pd.DataFrame:
    """The detections as they are, marked if so many are close together that grains will have been missed."""
    close = has_neighbour(found.frame, found.place, np.arange(len(grains)), reach.close)
    grains[CROWDED] = close.mean() > _CROWDED_SHARE
    return grains


def _follow(found: Detections, pixels: Pixels, look: Appearance, discs: bool) -> tuple[np.ndarray, np.ndarray]:
    """The frame and the state of every grain, in order of frame.

    It sweeps forward, then back. Grains that leave a splash together are told apart only by going back into it.
    """
    first, stop = runs(found.frame)
    clock = Clock(found.frame[first], found.links.time[first], np.ascontiguousarray(found.shake[first] - pixels.corner))
    states = first_states(look, found.place, found.contrast, found.links.velocity)
    if discs:  # A cluster of discs can give steady detections in the wrong places, so none is taken on trust.
        states[:, DETECTION] = DOUBTFUL
    followed = Followed(states, np.column_stack([first, stop]))
    followed = sweep(pixels.films(backward=False), followed, clock, pixels.in_air, look, backward=False)
    loosen(followed.states, look)
    followed = sweep(pixels.films(backward=True), followed, clock, pixels.in_air, look, backward=True)
    return np.repeat(clock.frame, np.diff(followed.rows)[:, 0]), followed.states[::-1]
