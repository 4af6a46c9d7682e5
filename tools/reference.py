"""Write docs/reference.md from the docstrings and the command line: python tools/reference.py"""

import inspect
import re
from enum import Enum
from pathlib import Path

from typer.main import get_command

import solarflow as sf
from solarflow.accessor import METHODS
from solarflow.cli.app import app

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Reference

`python tools/reference.py` writes this page, and a test keeps it current. `help(sf.invert)` and the like give each
argument and an example. Functions marked • are also methods of a Dataset: `sf.select(atm)` is `atm.solarflow.select()`.
"""


def summary(text):
    """The first paragraph, on one line, fit for a table's cell."""
    return " ".join(inspect.cleandoc(text or "").split("\n\n")[0].split()).replace("``", "`").replace("|", r"\|")


def call(name, member):
    if not callable(member) or (inspect.isclass(member) and issubclass(member, Exception | Enum)):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_shown(parameter.default))
        for parameter in inspect.signature(member).parameters.values()
    ]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def _shown(default):
    plain = default is inspect.Parameter.empty or default is None or type(default) in (bool, int, float, str, tuple)
    return default if plain else ...


def api(title, module):
    yield f"\n## {title}\n\n| Name | Purpose |\n| --- | --- |"
    for name in sorted(module.__all__):
        if inspect.ismodule(member := getattr(module, name)):
            continue
        mark = " •" * (module is sf and name in METHODS)
        purpose = summary(member.__doc__) if callable(member) else ", ".join(f"`{key}`" for key in member)
        yield f"| `{call(name, member)}`{mark} | {purpose} |"


def commands():
    yield "\n## Commands\n\nBad input ends in one message and exit status 1."
    for name, command in sorted(get_command(app).commands.items()):
        yield f"\n### solarflow {name}\n\n{summary(command.help)}\n"
        yield "| Argument | Default | Meaning |\n| --- | --- | --- |"
        for parameter in command.params:
            is_option = parameter.param_type_name == "option"
            spelling = ", ".join(parameter.opts) if is_option else parameter.metavar or parameter.name.upper()
            if is_option and parameter.metavar:
                spelling += f" {parameter.metavar}"
            default = "required" if parameter.required else _default(parameter.default)
            yield f"| `{summary(spelling)}` | {default} | {summary(parameter.help)} |"


def _default(value):
    return "" if value is None or value is False else f"`{value}`"


def page():
    parts = [api("solarflow", sf), api("solarflow.jobs", sf.jobs), api("solarflow.turchin", sf.turchin), commands()]
    return re.sub(" +", " ", OPENING + "\n".join(line for part in parts for line in part) + "\n")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
