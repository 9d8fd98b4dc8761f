"""Write the settings, commands and API into docs/reference.md, from the code.

uv run python docs/make_reference.py
"""

import inspect
import re
from pathlib import Path

import click
import docstring_parser

import napari_saltation as ns
from napari_saltation.cli.main import COMMANDS, saltation
from napari_saltation.core.settings import Settings

PAGE = Path(__file__).with_name("reference.md")
MARK = "<!-- Written by make_reference.py from here on. -->\n"
GROUPS = {
    ns.DetectSettings: "Detecting",
    ns.TrainSettings: "Training",
    ns.LinkSettings: "Linking",
    ns.RefitSettings: "Refitting dense flow",
    ns.SaltationSettings: "Saltation analysis",
    ns.FollowSettings: "Following filaments",
    ns.TransportSettings: "Transport analysis",
}


def table(*rows: tuple[str, ...]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def settings(kind: type[Settings]) -> str:
    rows = [
        (f"`{name}`", f"`{field.default!r}`", field.json_schema_extra["unit"], field.description)
        for name, field in kind.model_fields.items()
    ]
    text = f"### {GROUPS[kind]}: `{kind.__name__}`\n\n" + table(("Setting", "Default", "Unit", "Meaning"), *rows)
    for preset, changes in kind.presets.items():
        values = (
            f"`{name}={round(value, 3) if isinstance(value, float) else value!r}`" for name, value in changes.items()
        )
        text += f"\nThe preset `{preset}` sets {', '.join(values)}.\n"
    return text


def command(name: str) -> str:
    context = click.Context(saltation.get_command(None, name), info_name=f"saltation {name}")
    usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
    of_settings = {field.description for kind in GROUPS for field in kind.model_fields.values()}
    rows = [
        (f"`{option.opts[-1]}`", option.help)
        for option in context.command.params
        if isinstance(option, click.Option) and option.help.split("  [")[0] not in of_settings
    ]
    return f"### `{usage}`\n\n{inspect.cleandoc(context.command.help)}\n\n" + table(("Option", "Meaning"), *rows)


def public(name: str) -> str:
    thing, call = getattr(ns, name), ""
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        call = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))
    members = [
        f"\n#### `{name}.{member}`\n\n{markdown(text)}"
        for member in (vars(thing) if inspect.isclass(thing) else ())
        if not member.startswith("_") and inspect.isroutine(method := getattr(thing, member))
        if "---" in (text := inspect.cleandoc(method.__doc__ or ""))
    ]
    return f"### `ns.{name}{call}`\n\n{markdown(inspect.getdoc(thing))}" + "".join(members)


def markdown(numpydoc: str) -> str:
    prose, _, example = numpydoc.replace("``", "`").partition("Examples\n--------\n")
    parsed = docstring_parser.parse(prose, docstring_parser.Style.NUMPYDOC)
    parts = list(filter(None, (parsed.short_description, parsed.long_description)))
    entries = [(f"`{each.arg_name}`", each) for each in parsed.params]
    entries += [("*Yields*" if each.is_generator else "*Returns*", each) for each in parsed.many_returns]
    entries += [("*Raises*", each) for each in parsed.raises]
    if rows := [(name, each.type_name or "", " ".join((each.description or "").split())) for name, each in entries]:
        parts.append(table(("Name", "Type", "Meaning"), *rows).rstrip())
    return "\n\n".join(parts + [f"```pycon\n{example.strip()}\n```"] * bool(example)) + "\n"


def page() -> str:
    sections = [
        "## Settings\n\nEach is a keyword in Python, a field in its widget, and an option of its command: "
        "`grain_size` is `--grain-size`. `None` is measured from the data, or unknown.\n",
        *map(settings, GROUPS),
        "## Commands\n\nEach also takes the settings of its step.\n",
        *map(command, COMMANDS),
        "## Python\n\nThe examples need `import napari_saltation as ns`, NumPy as `np`, pandas as `pd`, and "
        "`sand_movie` from `napari_saltation.samples.movies`. A `progress` function is called with a stage's name, "
        "the work done and the total, and may raise to cancel.\n",
        *(public(name) for name in sorted(ns.__all__, key=str.lower) if is_documented_here(name)),
    ]
    return PAGE.read_text("utf-8").split(MARK)[0] + MARK + "\n" + "\n".join(sections)


def is_documented_here(name: str) -> bool:
    return not inspect.ismodule(getattr(ns, name)) and getattr(ns, name) not in GROUPS


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
