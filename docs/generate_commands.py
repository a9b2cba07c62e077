"""Rewrite the end of commands.md from the commands' own help."""

import textwrap
from pathlib import Path

import click

from logitflow.cli.main import main

PAGE_PATH = Path(__file__).with_name("commands.md")
MARKER = "<!-- generate_commands.py writes the rest. -->\n"
COMMON_OPTIONS = ("store", "as_json", "debug", "help")


def format_command(name, command):
    context, formatter = click.Context(command), click.HelpFormatter(width=100)
    options = [
        parameter
        for parameter in command.params
        if isinstance(parameter, click.Option) and parameter.name not in COMMON_OPTIONS
    ]
    records = [option.get_help_record(context) for option in options]
    usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
    formatter.write_text(f"logitflow {usage}")
    with formatter.indentation():
        formatter.write_text(textwrap.dedent(command.help).partition("\n\n")[0])
        if records:
            formatter.write_dl(records)
    return formatter.getvalue()


def build_page():
    commands = "\n".join(format_command(*item) for item in main.commands.items())
    return f"{PAGE_PATH.read_text().partition(MARKER)[0]}{MARKER}\n```\n{commands}```\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(build_page())
