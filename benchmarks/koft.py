"""byotrack's linker KOFT, a Kalman filter that also measures each track's velocity by optical flow."""

import cv2
import numpy as np
import pandas as pd
import torch
from byotrack import PointDetections
from byotrack.implementation.linker.frame_by_frame.koft import KOFTLinker, KOFTLinkerParameters
from byotrack.implementation.optical_flow.opencv import OpenCVOpticalFlow
from grain_rivals import excess


def koft_link(
    grains: pd.DataFrame, movie: np.ndarray, window: int = 9, downscale: float = 2.0, **settings: float
) -> pd.DataFrame:
    """The detections that it links, with their track_id. The flow is Farnebäck's, on frames less their background."""
    flow = OpenCVOpticalFlow(cv2.FarnebackOpticalFlow.create(winSize=window), downscale)
    linker = KOFTLinker(KOFTLinkerParameters(track_building="detection", **settings), flow)
    places, frames = torch.tensor(grains[["y", "x"]].to_numpy(np.float32)), grains["frame"].to_numpy()
    linker.reset()
    for frame, image in enumerate(excess(movie)):
        linker.update(image[..., None] / np.float32(255), PointDetections(places[frames == frame]))
    rows = [
        (track.identifier, frame, y, x)
        for track in linker.collect()
        for frame, (y, x) in enumerate(track.points.tolist(), track.start)
    ]
    return pd.DataFrame(rows, columns=["track_id", "frame", "y", "x"]).dropna(ignore_index=True)
