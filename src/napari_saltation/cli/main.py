"""The `saltation` command."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from napari_saltation.core.errors import InputError

COMMANDS = ["demo", "track", "detect", "train", "evaluate", "link", "hops", "follow", "transport", "study", "export"]


class _Commands(click.Group):
    """Each command is the function of its name in the module of its name, imported only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"napari_saltation.cli.{cmd_name}"), cmd_name)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a log on Windows cannot hold every file's name
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="napari-saltation")
def saltation() -> None:
    """Detect and track wind-blown sand grains and moving neurofilaments."""
    atexit.register(gc.freeze)  # or Python spends half a second collecting garbage on its way out
