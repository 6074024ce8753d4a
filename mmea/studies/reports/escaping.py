"""Escaping of user-supplied text for each output format."""

import re

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After the \\ that ends a row, these two would be parsed as its arguments.
    "[": "{[}",
    "*": "{*}",
    "Δ": r"$\Delta$",
}
_LATEX_TRANSLATION = str.maketrans(_LATEX_ESCAPES)


def sanitize_text(value: object) -> str:
    """Return `value` as one line, with spaces for the control characters that XML and LaTeX reject."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def escape_latex(text: str) -> str:
    """Escape the special characters and the dash ligatures of LaTeX in `text`."""
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX_TRANSLATION))


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax in `text`. An underscore inside a word is not syntax, and is left as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", text)


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return re.sub(r"^(?= *[-=+@])", "'", text)


def truncate_middle(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters, keeping its end, where variants of a method differ."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2 - 1]}…{text[-(max_length // 2) :]}"
