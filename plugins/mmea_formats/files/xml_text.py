"""Validation and decoding of XML files."""

import codecs
import re
from pathlib import Path
from xml.parsers import expat

from mmea import MMEAError
from mmea_formats.files.decoding import MAX_DEPTH, read_bytes

MAX_ENTITY_LENGTH = 1000
INVALID_TOKEN_HINT = ". It must be XML in the encoding that it declares, with & written as &amp;. Turtle ends in .ttl."


class XmlValidator:
    """An expat parser that enforces the limits on nesting and entities, and records the declared encoding."""

    def __init__(self) -> None:
        self.declared_encoding: str | None = None
        self.depth = 0
        self.entity_lengths: dict[str, int] = {}
        self.parser = expat.ParserCreate()
        self.parser.XmlDeclHandler = self._handle_declaration
        self.parser.EntityDeclHandler = self._handle_entity
        self.parser.StartElementHandler = self._enter_element
        self.parser.EndElementHandler = self._exit_element

    def _handle_declaration(self, _version: str, encoding: str | None, _standalone: int) -> None:
        self.declared_encoding = encoding

    def _enter_element(self, *_: object) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels")

    def _exit_element(self, _name: str) -> None:
        self.depth -= 1

    def _handle_entity(self, name: str, _is_parameter: bool, value: str | None, *_: object) -> None:
        limit = f"the limit of {MAX_ENTITY_LENGTH:,} characters"
        if value is None or len(value) > MAX_ENTITY_LENGTH:
            raise ValueError(f"the entity '{name}' is external, or longer than {limit}")
        references = re.findall("&([^;]+);", value)
        self.entity_lengths[name] = len(value) + sum(self.entity_lengths.get(reference, 0) for reference in references)
        if self.entity_lengths[name] > MAX_ENTITY_LENGTH:
            raise ValueError(f"the entity '{name}' expands beyond {limit}")


def read_xml(path: Path) -> str:
    """Validate the XML file at `path`, and return its text without the XML declaration."""
    data = read_bytes(path)
    default_encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    validator = XmlValidator()
    try:
        validator.parser.Parse(data, True)
        text = data.decode(validator.declared_encoding or default_encoding)
    except (expat.ExpatError, ValueError, LookupError) as error:
        reason = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        hint = INVALID_TOKEN_HINT if reason == expat.errors.XML_ERROR_INVALID_TOKEN else ""
        raise MMEAError(f"{path}, line {validator.parser.CurrentLineNumber}: {reason}{hint}") from error
    # Oxigraph reads only UTF-8, and rejects a declaration of any other encoding.
    return re.sub(r"^\ufeff?(<\?xml[^>]*\?>)?", "", text, count=1)
