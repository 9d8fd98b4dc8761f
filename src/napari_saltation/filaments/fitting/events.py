"""Find where filaments fold, sever and anneal, from their ends."""

from typing import NamedTuple

import numpy as np

from napari_saltation.filaments.fitting.cargo import Cargo, median

_FOLDED = 0.85  # A filament shorter than this share of its full length is folded.
_SETTLING = 5  # Lengths are compared over this many frames on each side of an event.


class Event(NamedTuple):
    cargo: Cargo
    frame: int
    kind: str
    partner: Cargo | None = None


def find_events(cargoes: list[Cargo]) -> list[Event]:
    """A piece's event is in its first or last frame, and its partner is the whole filament."""
    filaments = [cargo for cargo in cargoes if not cargo.is_spot]
    events = []
    for piece in cargoes:
        for kind, frame, way in (("sever", piece.start, -1), ("anneal", piece.stop - 1, 1)):
            for whole in filaments:
                if whole is not piece and _is_made_of(whole, piece, cargoes, frame, way):
                    own = int(np.clip(frame, whole.start, whole.stop - 1))
                    events += [Event(piece, frame, kind, whole), Event(whole, own, kind, piece)]
                    break
    changed = {event.cargo for event in events}
    for cargo in filaments:
        length = cargo.ends[:, 1] - cargo.ends[:, 0]
        full = np.quantile(length, 0.9)
        folded = np.flatnonzero(length < _FOLDED * full - cargo.sigma)
        if cargo not in changed:
            events += [
                Event(cargo, cargo.start + row, "fold") for row in folded[np.diff(folded, prepend=-9) > _SETTLING]
            ]
    return events


def _ends_near(cargo: Cargo, frame: int, way: int) -> np.ndarray:
    """Its ends in the few frames from this one on, nearest first."""
    rows = frame - cargo.start + way * np.arange(_SETTLING)
    return cargo.ends[rows[(rows >= 0) & (rows < len(cargo.ends))]]


def _is_made_of(whole: Cargo, piece: Cargo, cargoes: list[Cargo], frame: int, way: int) -> bool:
    """Whether, just past the piece's last sighting, `whole` lies where it and one other lay, and is as long as both."""
    if not whole.start - _SETTLING <= frame + way < whole.stop + _SETTLING or not len(
        after := _ends_near(whole, frame + way, way)
    ):
        return False
    length, slack = median(after[:, 1] - after[:, 0]), 4 * whole.sigma

    def lies_in(ends: np.ndarray) -> bool:
        return len(ends) > 0 and after[0, 0] - 2 * slack < ends[0, 0] and ends[0, 1] < after[0, 1] + 2 * slack

    own = _ends_near(piece, frame, -way)
    if not lies_in(own):
        return False
    others = (_ends_near(other, frame, -way) for other in cargoes if other is not piece)
    lengths = [median(ends[:, 1] - ends[:, 0]) for ends in others if lies_in(ends)]
    mine = median(own[:, 1] - own[:, 0])
    # While the two are only just apart, the whole still seems to span them, so its usual length counts too.
    return any(
        abs(mine + other - total) < min(slack, mine / 2, other / 2)
        for other in lengths
        for total in (length, whole.length)
    )
