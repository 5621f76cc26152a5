"""Write the generated pages of the manual: one per public module, and one for the commands."""

import inspect
import shutil
from pathlib import Path

import typer

import cellkin as ck
from cellkin.cli import app

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "reference"
MODULES = [ck, ck.analysis, ck.switching, ck.dilution, ck.cytometry, ck.simulate, ck.plot]
HELP_WIDTH = 100


def format_module_page(module):
    """List a mkdocstrings directive for each exported function, and then for each class."""
    prefix = module.__name__.replace("cellkin", "ck", 1)
    exports = {name: getattr(module, name) for name in sorted(module.__all__)}
    sections = [f"# {prefix}", inspect.getdoc(module)]
    for is_selected in (inspect.isfunction, inspect.isclass):
        sections += [
            f"::: {value.__module__}.{value.__name__}\n    options:\n      heading: {prefix}.{name}"
            for name, value in exports.items()
            if is_selected(value)
        ]
    return "\n\n".join(sections) + "\n"


def iter_command_sections(command, name, parent=None):
    context = typer.Context(command, parent, name, terminal_width=HELP_WIDTH)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        yield from iter_command_sections(child, child_name, context)


def main():
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    OUTPUT_DIRECTORY.mkdir()
    for module in MODULES:
        (OUTPUT_DIRECTORY / f"{module.__name__}.md").write_text(format_module_page(module))
    sections = iter_command_sections(typer.main.get_command(app), "cellkin")
    (OUTPUT_DIRECTORY / "commands.md").write_text("\n".join(["# Commands\n", *sections]))


if __name__ == "__main__":
    main()
