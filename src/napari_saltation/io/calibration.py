"""What a pixel and a frame measure."""

from napari_saltation.settings import Settings, setting


class Calibration(Settings):
    """None is unknown: nothing is ever assumed."""

    frame_interval_s: float | None = setting(
        None, "Frame interval", "Time from one frame to the next, as filmed.", unit="s", gt=0
    )
    pixel_height_m: float | None = setting(None, "Pixel height", "Size of a pixel along y.", unit="m", gt=0)
    pixel_width_m: float | None = setting(None, "Pixel width", "Size of a pixel along x.", unit="m", gt=0)
