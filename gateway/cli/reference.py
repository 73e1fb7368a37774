"""Writes the reference page of the commands from their own help: `make reference`."""

import inspect
from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from gateway.cli import app
from gateway.cli.filters import FILTERS

_INTRODUCTION = """\
# Commands

<!-- Written by `make reference` from gateway/cli/. Change the commands, not this page. -->

Data goes to stdout; logs and progress go to stderr.
`gateway --install-completion` sets up completion in your shell.

| exit code | means |
|---|---|
| 0 | done |
| 1 | it ran, but some items failed |
| 2 | invalid input, or an invalid project |
| 3 | a service is unreachable |
| 4 | a defect in the gateway |
| 130, 141 | cut short by Ctrl-C, or by a reader such as `head` that left |

Commands take `--project DIR`, the project's folder (by default the current one), and reports take `--json`.
A change to many messages asks first, unless `--yes` is given. [Recovery](recovery.md#filters) explains the
filters that several commands share.
"""
_COMMON = {"--project", "--json", "--yes"}
_FILTERS = {f"--{name.replace('_', '-')}" for name in FILTERS}


def _sections(command: Any, name: str) -> Iterator[str]:
    children = getattr(command, "commands", {})
    if name != "gateway" and (not children or command.invoke_without_command):
        options = {
            max(it.opts, key=len): it
            for it in command.params
            if it.param_type_name == "option" and not it.hidden
        }
        arguments = [it for it in command.params if it.param_type_name == "argument"]
        usage = [name, *map(_argument, arguments)]
        filtered = options.keys() >= _FILTERS
        yield f"\n## {name}\n\n`{' '.join(usage)}{' [FILTERS]' * filtered}`\n"
        yield inspect.cleandoc(command.help or "")
        if own := [flag for flag in options if flag not in _COMMON and not (filtered and flag in _FILTERS)]:
            yield "\n| option | does |\n|---|---|"
            yield from (_row(flag, options[flag]) for flag in own)
    for child_name, child in children.items():
        yield from _sections(child, f"{name} {child_name}")


def _argument(argument: Any) -> str:
    word = argument.metavar or argument.name.upper()
    return (word if argument.required else f"[{word}]") + ("" if argument.nargs == 1 else "...")


def _row(flag: str, option: Any) -> str:
    value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    default = f" Default: `{option.default}`." if option.default and not option.is_flag else ""
    cells = (f"`{flag}{value}`", f"{option.help or ''}{default}")
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def page() -> str:
    return "\n".join([_INTRODUCTION.rstrip(), *_sections(get_command(app), "gateway")]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
