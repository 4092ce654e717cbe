"""The `pydcrf` command. Its modules import what is slow inside their commands, for quick help."""

from importlib import import_module
from typing import Any

import click

from pydcrf._version import __version__
from pydcrf.cli.messages import plain_errors

# Each command's module, in the order of the help.
_COMMANDS = {
    "demo": "demo",
    "refine": "refine",
    "evaluate": "choose",
    "tune": "choose",
    "fit": "choose",
    "bench": "bench",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with plain_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with plain_errors():
            return super().invoke(ctx)


@click.group(
    "pydcrf",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="pydcrf")
def main() -> None:
    """Make a segmentation follow the edges of its image, with a dense CRF.

    Start with `pydcrf demo`. `pydcrf COMMAND --help` explains a command.
    """
