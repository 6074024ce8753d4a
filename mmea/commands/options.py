"""Derive a command's options from the signature and the docstring of its Python function."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from jsonargparse import ActionYesNo, ArgumentParser, set_parsing_settings
lazy from docstring_parser import parse

from mmea.support.errors import MMEAError, unknown
lazy from mmea.core.builder import get_nested_annotations, iterate_options
lazy from mmea.core.registry import Registry
lazy from mmea.core.settings import parse_yaml
lazy from mmea.training.recipe import load_recipe

HELP_FLAGS = frozenset({"-h", "--help"})


class CommandParser(ArgumentParser):
    """An argument parser that raises MMEAError instead of exiting."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise an MMEAError with the first line of `message`."""
        raise MMEAError(f"{message.splitlines()[0].rstrip(':')}. See `{self.prog} --help`.")


def call_command(command_name: str, function: Callable[..., Any], arguments: list[str]) -> Any:
    """Parse the command-line `arguments` of `command_name`, and return the result of calling `function` with them."""
    parameter_names = inspect.signature(function).parameters
    arguments = _normalize_hyphens(arguments, parameter_names)
    overrides: dict[str, Any] = {}
    if "overrides" in parameter_names:
        arguments, overrides = _split_overrides(arguments, parameter_names)
    parser = _build_parser(command_name, function)
    if command_name == "fit" and HELP_FLAGS.intersection(arguments):
        recipe = parser.parse_args([argument for argument in arguments if argument not in HELP_FLAGS])["recipe"]
        _add_recipe_help(parser, recipe, overrides)
    options = parser.parse_args(arguments).as_dict()
    return function(*options.pop("files", ()), **options, **overrides)


def _normalize_hyphens(arguments: list[str], parameter_names: Collection[str]) -> list[str]:
    """Replace `--left-key` with `--left_key` in `arguments`, for each of `parameter_names`."""
    canonical_options = {f"--{name.replace('_', '-')}": f"--{name}" for name in parameter_names}
    parts = (argument.partition("=") for argument in arguments)
    return [canonical_options.get(option, option) + separator + value for option, separator, value in parts]


def _build_parser(command_name: str, function: Callable[..., Any]) -> CommandParser:
    function = inspect.unwrap(function)
    parameters = inspect.signature(function).parameters
    set_parsing_settings(parse_optionals_as_positionals=not inspect.getfullargspec(function).kwonlyargs)
    docstring = parse(function.__doc__ or "")
    help_texts = {parameter.arg_name: parameter.description for parameter in docstring.params}
    epilog = f"Also --KEY VALUE: {help_texts['overrides']}" if "overrides" in help_texts else None
    parser = CommandParser(prog=f"mmea {command_name}", description=docstring.description, epilog=epilog)
    flag_names = [name for name, parameter in parameters.items() if parameter.annotation is bool]
    repeatable_names = [name for name, parameter in parameters.items() if parameter.default == ()]
    skipped_names: set[str | int] = {"overrides", "files", *flag_names, *repeatable_names}
    parser.add_function_arguments(function, as_positional=True, as_group=False, skip=skipped_names)
    if "files" in parameters:
        parser.add_argument("files", nargs="*", help=help_texts["files"])
    for name in repeatable_names:
        parser.add_argument(f"--{name}", action="append", default=[], help=help_texts.get(name))
    for name in flag_names:
        default = parameters[name].default
        parser.add_argument(
            f"--{name}", action=ActionYesNo, nargs="?" if default else None, default=default, help=help_texts.get(name)
        )
    return parser


def _split_overrides(arguments: list[str], parameter_names: Collection[str]) -> tuple[list[str], dict[str, Any]]:
    """Split `arguments` into those for the parser, and the `--key value` pairs that are not in `parameter_names`."""
    parser_arguments = []
    overrides: dict[str, Any] = {}
    remaining_arguments = iter(arguments)
    for argument in remaining_arguments:
        key, separator, value = argument.removeprefix("--").partition("=")
        if not argument.startswith("--") or {key, key.removeprefix("no_")} & {*parameter_names, "help"}:
            parser_arguments.append(argument)
            continue
        if not separator:
            value = next(remaining_arguments, "--")
        if value.startswith("--"):
            raise unknown(argument, "option, or one without its value:", key, set(parameter_names) - {"overrides"})
        # Scalars stay strings until the option's type is known, so that a directory named 007 keeps its name.
        is_yaml = value in ("null", "~") or value.startswith(("[", "{"))
        overrides[key] = parse_yaml(value, f"--{key}") if is_yaml else value
    return parser_arguments, overrides


def _add_recipe_help(parser: CommandParser, recipe: str, overrides: dict[str, Any]) -> None:
    """Add the options of every component of `recipe` to `parser`, with the recipe's values as defaults."""
    parser.usage = "%(prog)s [--recipe RECIPE] [--out OUT] [--KEY VALUE ...]"
    for key, options in iterate_options(load_recipe(recipe, overrides, Registry(trusting=True))):
        nested_names = set[str | int](get_nested_annotations(type(options)))
        added_keys = parser.add_class_arguments(type(options), key or None, as_group=False, skip=nested_names)
        parser.set_defaults({name: getattr(options, name.rpartition(".")[2]) for name in added_keys})
