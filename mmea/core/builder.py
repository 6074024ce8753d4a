"""Build components from recipe settings, and serialize them back to settings."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import attrs
lazy from jsonargparse import ArgumentError, ArgumentParser

from mmea.core.component import Component, Options
from mmea.core.registry import Registry
from mmea.core.settings import UNMATCHED_NULL, Settings, join_keys
from mmea.support.errors import MMEAError, UnknownRecipeKeyError, unknown


def build_options[Built: Options](base_class: type[Built], settings: Any, registry: Registry, key: str = "") -> Built:
    """Build an instance of `base_class` from `settings`: a mapping of options, or a component's name or class.

    `registry` resolves component names. `key` is the dotted recipe key of `settings`, for error messages.
    """
    location = key or "recipe"
    if issubclass(base_class, Component) and isinstance(settings, str | type):
        settings = {"use": settings}
    if not isinstance(settings, Mapping):
        raise MMEAError(f"{location}: expected `key: value` settings, but found '{settings}'")
    values = {name: None if value is UNMATCHED_NULL else value for name, value in settings.items()}
    cls, component_name = base_class, None
    if issubclass(base_class, Component):
        cls, component_name = _resolve_component(base_class, values.pop("use", None), registry, location)
    _validate_option_names(cls, values, component_name, key)
    nested_values = {
        name: _build_nested(annotation, values.pop(name), registry, join_keys(key, name))
        for name, annotation in get_nested_annotations(cls).items()
        if name in values
    }
    try:
        instance = cls(**_convert_options(cls, values, key), **nested_values)
    except (ValueError, TypeError) as error:
        raise MMEAError(f"{location}: {error.args[0] if error.args else error}") from error
    vars(instance)["_use"] = component_name
    return instance


def _resolve_component(base_class: Any, use: Any, registry: Registry, location: str) -> tuple[Any, str]:
    """Return the subclass of `base_class` that the setting `use` selects, and the name to store for it."""
    if isinstance(use, type) and issubclass(use, base_class):
        return use, f"{use.__module__}:{use.__qualname__}"
    kind = base_class.kind
    if not isinstance(use, str):
        names = ", ".join(entry.name for entry in registry.get_entries(kind))
        raise MMEAError(f"{location}: the recipe has no such entry. To add it, name its {kind} with `use` ({names})")
    cls = registry.resolve_class(kind, use, location)
    if not issubclass(cls, base_class):
        raise MMEAError(f"{location}: the {kind} '{use}' is not a subclass of mmea.{base_class.__name__}")
    return cls, use


def _validate_option_names(cls: type, values: Settings, component_name: str | None, key: str) -> None:
    valid_names = [field.name for field in _get_option_fields(cls)]
    name = next((name for name in values if name not in valid_names), None)
    if name is None:
        return
    if not key and not component_name:
        raise UnknownRecipeKeyError(name, valid_names)
    raise unknown(join_keys(key, name), f"option of {component_name}" if component_name else "key", name, valid_names)


def _get_option_fields(cls: type) -> list[Any]:
    return [field for field in attrs.fields(cls) if field.init]


def get_nested_annotations(cls: type) -> dict[str, Any]:
    """Return the annotation of each option of `cls` that holds `Options`: `X`, `X | None` or `dict[str, X]`."""
    annotations = get_type_hints(cls)
    names = [field.name for field in _get_option_fields(cls)]
    return {name: annotations[name] for name in names if _find_options_class(annotations[name])}


def _find_options_class(annotation: Any) -> Any:
    candidates = (annotation, *get_args(annotation))
    return next((cls for cls in candidates if isinstance(cls, type) and issubclass(cls, Options)), None)


def _build_nested(annotation: Any, settings: Any, registry: Registry, key: str) -> Any:
    base_class = _find_options_class(annotation)
    if settings is None and isinstance(annotation, UnionType):
        return None
    if get_origin(annotation) is not dict:
        return build_options(base_class, settings, registry, key)
    if not isinstance(settings, Mapping | None):
        raise MMEAError(f"{key}: expected entries by name, but found '{settings}'")
    entries = settings or {}
    for name, entry in entries.items():
        if entry is UNMATCHED_NULL:
            raise unknown(f"{key}.{name}", "entry to remove", name, entries.keys() - {name})
    return {
        name: build_options(base_class, entry, registry, f"{key}.{name}")
        for name, entry in entries.items()
        if entry is not None
    }


def _convert_options(cls: type, values: Settings, key: str) -> Settings:
    """Convert `values` to the annotated types of the options of `cls`, and run the options' validators."""
    annotations = get_type_hints(cls) if values else {}
    fields = attrs.fields_dict(cls)
    converted = {}
    for name, value in values.items():
        field, location = fields[name], join_keys(key, name)
        try:
            converted[name] = _convert_value(value, annotations[name], field)
        except TypeError:
            type_name = inspect.formatannotation(annotations[name]).removeprefix("Literal")
            value_text = "null" if value is None else value
            raise MMEAError(f"{location}: expected {type_name}, but found '{value_text}'") from None
        try:
            if field.validator:
                field.validator(None, field, converted[name])
        except ValueError as error:
            raise MMEAError(f"{location}: {str(error.args[0]).removeprefix(repr(name)).strip()}") from error
    return converted


def _convert_value(value: Any, annotation: Any, field: Any) -> Any:
    """Convert `value` to the type `annotation` of the attrs `field`, or raise TypeError."""
    # A stored recipe lists every option, so values that need no conversion bypass the slow parser.
    if type(value) is annotation and isinstance(value, int | float | str):
        return value
    default = _get_field_default(field)
    if type(value) is type(default) and value == default:
        return default
    if isinstance(value, str) and inspect.formatannotation(annotation).startswith("list[str]"):
        value = [value]
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument(f"--{field.name}", type=annotation)
    try:
        converted = parser.parse_object({field.name: value})[field.name]
    except ArgumentError as error:
        raise TypeError from error
    if converted is None and type(None) not in get_args(annotation) and annotation is not Any:
        raise TypeError
    return converted


def _get_field_default(field: Any) -> Any:
    return field.default.factory() if hasattr(field.default, "factory") else field.default


def serialize_options(value: Any) -> Any:
    """Return the settings that rebuild `value`, including the options that have their default."""
    if isinstance(value, Options):
        settings = {
            field.name: serialize_options(getattr(value, field.name)) for field in _get_option_fields(type(value))
        }
        return {"use": get_component_name(value)} | settings if isinstance(value, Component) else settings
    if isinstance(value, Mapping):
        return {key: serialize_options(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_options(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def get_default_settings(cls: type) -> Settings:
    """Return the serialized default of each option of `cls` that has one."""
    fields = [field for field in _get_option_fields(cls) if field.default is not attrs.NOTHING]
    return {field.name: serialize_options(_get_field_default(field)) for field in fields}


def fill_missing_defaults(stored_settings: Any, instance: Any) -> Any:
    """Return `stored_settings` with the default of each option of `instance` that they lack, at every level."""
    if not isinstance(stored_settings, dict) or not isinstance(instance, Options | dict):
        return stored_settings
    if isinstance(instance, dict):
        return {key: fill_missing_defaults(value, instance.get(key)) for key, value in stored_settings.items()}
    settings = {
        key: fill_missing_defaults(value, getattr(instance, key, None)) for key, value in stored_settings.items()
    }
    return get_default_settings(type(instance)) | settings


def get_component_name(component: Component) -> str:
    """Return the name by which a recipe selected `component`, or else its class path."""
    return vars(component).get("_use") or f"{type(component).__module__}:{type(component).__qualname__}"


def iterate_options(options: Options, key: str = "") -> Iterator[tuple[str, Options]]:
    """Yield (dotted recipe key, instance) for `options`, whose key is `key`, and for all `Options` nested in it."""
    yield key, options
    for name in get_nested_annotations(type(options)):
        value = getattr(options, name)
        if isinstance(value, dict):
            for entry_name, entry in value.items():
                yield from iterate_options(entry, join_keys(key, f"{name}.{entry_name}"))
        elif value:
            yield from iterate_options(value, join_keys(key, name))
