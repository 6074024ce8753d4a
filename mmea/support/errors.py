"""The exceptions that invalid input raises, and helpers for their messages."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
MIN_OPTION_SIMILARITY = 0.75
"""The difflib cutoff for suggesting an option. The default of 0.6 matches unrelated training settings."""


def escape_control_characters(text: str) -> str:
    """Escape the characters of `text` that could control a terminal or reorder its display."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


class MMEAError(Exception):
    """An error in the user's input or environment. Its message states the location and the cause."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


class CorruptFileError(MMEAError):
    """A file that mmea wrote is missing or corrupt."""


class UnknownRecipeKeyError(MMEAError):
    """A recipe or its overrides contain the top-level `key`, which is not one of `valid_keys`."""

    def __init__(self, key: str, valid_keys: Iterable[str]) -> None:
        self.key = key
        self.valid_keys = list(valid_keys)
        super().__init__(key, self.valid_keys)

    def __str__(self) -> str:
        return str(unknown(self.key, "key", self.key, self.valid_keys))


def suggest_options[**Parameters, Result](command: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make `command` report an unknown keyword argument as an unknown option, not as an unknown recipe key."""

    @functools.wraps(command)
    def run_command(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return command(*args, **kwargs)
        except UnknownRecipeKeyError as error:
            if error.key not in {keyword.partition(".")[0] for keyword in kwargs}:
                raise  # the key is in the recipe file
            parameters = inspect.signature(command).parameters.values()
            options = [item.name for item in parameters if item.default is not item.empty]
            candidates = [*options, *error.valid_keys]
            matches = difflib.get_close_matches(error.key.lower(), candidates, n=1, cutoff=MIN_OPTION_SIMILARITY)
            listing = f"Valid: {', '.join(sorted(options))}, or a key of the recipe."
            hint = f"Did you mean '{matches[0]}'?" if matches else listing
            raise MMEAError(f"--{error.key}: unknown option of `mmea {command.__name__}`. {hint}") from None

    return run_command


@contextmanager
def convert_system_errors() -> Iterator[None]:
    """Convert operating system errors and failed allocations to MMEAError. Commands use it as a decorator."""
    try:
        yield
    except OSError as error:
        raise MMEAError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
    except (MemoryError, RuntimeError) as error:
        # On CPUs, torch has no exception type for a failed allocation, so only the message identifies it.
        if isinstance(error, RuntimeError) and not re.search("allocate memory|out of memory", str(error)):
            raise
        raise MMEAError("out of memory. Use fewer columns or, in training, a lower --width or batch_size.") from error


def unknown(where: str, what: str, name: object, valid: Iterable[str]) -> MMEAError:
    """Return an error for a `name` that is not in `valid`, suggesting the closest match or else listing all.

    The message starts with the location `where`. `what` is the type of the name, such as "encoder".
    """
    valid_names = sorted(valid)
    matches = difflib.get_close_matches(str(name).lower(), valid_names, n=1)
    hint = f"Did you mean '{matches[0]}'?" if matches else f"Valid: {', '.join(valid_names) or 'none'}."
    return MMEAError(f"{where}: unknown {what} '{name}'. {hint}")
