"""Which part of a file is the movie."""

from typing import Annotated, Literal

from pydantic import Field

from napari_saltation.core.settings import Settings, setting


class Opening(Settings):
    channel: int | None = setting(None, "Channel", "Which of a file's channels, counted from 0.", ge=0)
    plane: Annotated[int, Field(ge=0)] | Literal["max"] | None = setting(
        None, "Plane", "Which of a file's focal planes, counted from 0, or max for their maximum projection."
    )
    position: int | None = setting(
        None, "Position", "Which of a file's stage positions, series or datasets, counted from 0.", ge=0
    )
    axes: str | None = setting(
        None,
        "Axes",
        "What a file's axes are, if it does not say or says wrongly, such as TCYX: "
        "T time, C channel, Z plane, P position, Y, X, and S for RGB.",
        pattern="^[TCZPYXS]+$",
    )
    first_frames: int | None = setting(
        None, "First frames", "Use only this many frames, as of a file that was cut short.", ge=1
    )
    evenly_spaced: bool = setting(
        False, "Evenly spaced", "Take the frames as evenly spaced in time, whatever their time stamps say."
    )


def typed_name(field: str) -> str:
    """What a command or a sheet calls a field. Their plain `channel` is the choice of colour within an RGB movie."""
    return "movie_channel" if field == "channel" else field
