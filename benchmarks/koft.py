"""byotrack's linker KOFT, a Kalman filter that also measures each track's velocity by optical flow."""

import cv2
import numpy as np
import pandas as pd
import torch
from byotrack import PointDetections
from byotrack.implementation.linker.frame_by_frame.koft import KOFTLinker, KOFTLinkerParameters
from byotrack.implementation.optical_flow.opencv import OpenCVOpticalFlow
from grain_rivals import excess, gaps_filled

# The best that a search found, one setting at a time, against the truth of other movies of the same scenes.
SETTINGS = {
    "association_threshold": 1e-4,
    "detection_std": 0.5,
    "process_std": 0.05,
    "flow_std": 4.0,
    "initial_std_factor": 80.0,
    "n_valid": 2,
    "n_gap": 6,
}
FLOW_WINDOW_PX = 9  # in frames of half the size


def koft_link(grains: pd.DataFrame, movie: np.ndarray) -> pd.DataFrame:
    """The flow is Farnebäck's, between frames less their background."""
    flow = OpenCVOpticalFlow(cv2.FarnebackOpticalFlow.create(winSize=FLOW_WINDOW_PX), downscale=2)
    linker = KOFTLinker(KOFTLinkerParameters(track_building="detection", **SETTINGS), flow)
    places, frames = torch.tensor(grains[["y", "x"]].to_numpy(np.float32)), grains["frame"].to_numpy()
    linker.reset()
    for frame, image in enumerate(excess(movie)):
        linker.update(image[..., None] / np.float32(255), PointDetections(places[frames == frame]))
    rows = [
        (track.identifier, frame, y, x)
        for track in linker.collect()
        for frame, (y, x) in enumerate(track.points.tolist(), track.start)
    ]
    return gaps_filled(pd.DataFrame(rows, columns=["track_id", "frame", "y", "x"]).dropna())
