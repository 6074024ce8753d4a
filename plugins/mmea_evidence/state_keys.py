"""Namespaces within a state, whose keys have the form `prefix/name`."""

from mmea import State


def get_substate(state: State, prefix: str) -> State:
    """Return the arrays of `state` that are stored as `prefix/name`, by name."""
    return {key.removeprefix(f"{prefix}/"): value for key, value in state.items() if key.startswith(f"{prefix}/")}


def add_prefix(state: State, prefix: str) -> State:
    """Return the arrays of `state` under the keys `prefix/name`."""
    return {f"{prefix}/{key}": value for key, value in state.items()}
