"""saltation link"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import for_each, outputs_from
from napari_saltation.cli.options import PATH, calibration_options, output_option, settings_options
from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.progress import Progress
from napari_saltation.grains.linking.settings import LinkSettings


@click.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@output_option("the tracks")
@calibration_options
@settings_options(LinkSettings)
def link(tables: tuple[Path, ...], output: str, calibration: dict[str, Any], settings: dict[str, Any]) -> None:
    """Link grains into trajectories, one for each flight, and class each as rest, creep or hop.

    Each of TABLES needs only the columns frame, y and x. The frame rate and pixel size are saved with the tracks;
    only a table whose headings give a unit, as in X (µm), needs the pixel size here.
    """
    import napari_saltation as ns
    from napari_saltation.grains.linking.link import summary
    from napari_saltation.io.outputs.identity import table_identity

    def work(source: Path, target: Path, progress: Progress) -> str:
        with outputs_from(table_identity(source)) as outputs:
            claimed = outputs.claim(target)
            grains = ns.read_table(source, calibration=calibration_of(None, **calibration))
            tracks = ns.link(
                grains, recording=ns.Recording.of(grains).calibrated(**calibration), progress=progress, **settings
            )
            del grains
            ns.write_table(tracks, claimed)
        return summary(tracks)

    for_each(tables, output, "tracks", work)
