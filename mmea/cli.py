"""The entry point of the command line."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence
lazy from importlib.metadata import version

from mmea.support.console import StderrHandler
from mmea.support.errors import MMEAError, unknown
lazy from mmea.commands.options import call_command

COMMAND_SUMMARIES = {
    "align": "Find the links between two graphs, in RDF or tables.",
    "cluster": "Find the duplicates within one source, or across any number.",
    "update": "Add new records to a stored run of align or cluster.",
    "fit": "Run a recipe on two graphs, and evaluate it on their test links.",
    "evaluate": "Evaluate a finished run again, optionally with another matcher.",
    "predict": "Write the links that a finished run predicts.",
    "explain": "Show the evidence for and against a pair, or which relations correspond.",
    "sweep": "Run a grid of recipes, data sets, image ratios and seeds.",
    "tune": "Search for a recipe's best settings on validation links.",
    "report": "Generate tables, figures and a page from a run or a sweep.",
    "data": "List, fetch, inspect or generate data sets.",
    "recipes": "List, show, copy or validate recipes.",
    "plugins": "List the installed components and their options.",
}
"""The help line of each command. Listing them here avoids importing every command's module for `--help`."""
INTERRUPTED_EXIT_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv`), and return the exit status."""
    logger = logging.getLogger("mmea")
    handler = StderrHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        _dispatch_command(list(sys.argv[1:] if arguments is None else arguments))
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MMEAError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the saved state.", file=sys.stderr)
        return INTERRUPTED_EXIT_STATUS
    finally:
        logger.removeHandler(handler)
    return 0


def _dispatch_command(arguments: list[str]) -> None:
    command_name, *command_arguments = arguments or ["--help"]
    if command_name in ("-h", "--help"):
        print("usage: mmea COMMAND [--help]\n\nFind the matching entities of knowledge graphs or tables.\n")
        print("\n".join(f"  {name:10}{summary}" for name, summary in COMMAND_SUMMARIES.items()))
        return
    if command_name == "--version":
        print(version("mmea"))
        return
    if command_name not in COMMAND_SUMMARIES:
        raise unknown("mmea", "command", command_name, COMMAND_SUMMARIES)
    module = importlib.import_module(f"mmea.commands.{command_name}")
    module.show(call_command(command_name, getattr(module, command_name), command_arguments))
