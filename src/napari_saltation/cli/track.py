"""saltation track"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
import pydantic

from napari_saltation.cli.blocks import Job, by_blocks, with_notes, worker_options
from napari_saltation.cli.options import (
    PATH,
    model_option,
    movie_options,
    output_option,
    recorded_settings,
    settings_options,
)
from napari_saltation.core.settings import Settings
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.refit.settings import RefitSettings
from napari_saltation.grains.settings import DetectSettings

# The bed is given once, to the detector, which records it for the linker.
_LINK_FIELDS: dict[str, Any] = {
    name: (field.annotation, field) for name, field in LinkSettings.model_fields.items() if name != "bed"
}


@click.command()
@click.argument("movies", nargs=-1, required=True, type=PATH)
@output_option("the tracks")
@model_option
@worker_options
@settings_options(DetectSettings)
@settings_options(pydantic.create_model("Linking", __base__=Settings, **_LINK_FIELDS), "linking", file=False)
@settings_options(RefitSettings, "refitting", file=False)
@movie_options
def track(linking: dict[str, Any], refitting: dict[str, Any], **shared: Any) -> None:
    """Go from each movie to trajectories: detect, link, and refit where grains overlap.

    In a folder, run.tif gives run.tracks.parquet. If the run is interrupted, give the same command again: it goes on
    from where it stopped.
    """
    from napari_saltation.grains.refit.block import BlockFinder
    from napari_saltation.grains.refit.merging import REFITTED
    from napari_saltation.grains.refit.pieces import link_in_pieces
    from napari_saltation.grains.track import STAGE
    from napari_saltation.io.tables.storage import write_blocks

    earlier = click.get_current_context().params["settings_file"]
    link_settings = LinkSettings.of(recorded_settings(LinkSettings, earlier), **linking)
    refit_settings = RefitSettings.of(recorded_settings(RefitSettings, earlier), **refitting)

    def plan(detector: Any, checkpoint: Any) -> Job:
        finder = BlockFinder(detector, link_settings, refit_settings)

        def save(tables: Iterator[Any], output: Any) -> str:
            counts: Counter[str] = Counter()

            def counted(tracks: Any) -> Any:
                linked = tracks["in_trajectory"]
                counts["trajectories"] += tracks["track_id"][linked].nunique()
                counts["points"] += int(linked.sum())
                counts["refitted"] += int(tracks[REFITTED][linked].sum())
                return tracks

            recording, parts = link_in_pieces(
                tables, finder.recording, link_settings, shared["threads"], checkpoint.shelve
            )
            write_blocks(map(counted, parts), output, recording)
            summary = "{trajectories:,} trajectories with {points:,} points, {refitted:,} of them refitted"
            return with_notes(summary.format_map(counts), recording.notes)

        return Job(STAGE, finder, save)

    by_blocks(plan, "tracks", ".parquet", [link_settings.model_dump(), refit_settings.model_dump()], **shared)
