"""A method: a matcher and the steps before it. A method that trains embeddings is a `Recipe`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from mmea.core.builder import iterate_options
from mmea.core.component import Component, Options, not_negative
from mmea.matching.matcher import Matcher, State, Task

DEFAULT_RECIPE = "evidence_text"
"""The default recipe of `align` and `cluster`."""
EpochLog = list[dict[str, Any]]
LogCallback = Callable[[EpochLog], None]
"""A callback that receives the log so far, before training and after each epoch."""


@attrs.frozen(eq=False)
class Solution:
    """The result of `Method.solve`."""

    state: State
    """The fitted state of the matcher."""
    inputs: list[str]
    """The names of the graph inputs that were read."""
    model: Any = None
    """The trained model, if there is one."""
    inherited_seconds: float = 0.0
    """The training time in seconds that was taken over from a checkpoint or the stage cache."""


class Method(Options):
    """A method for matching two graphs.

    Args:
        name: The name in results; by default that of the recipe file.
        description: A one-line description.
        citation: The work to cite.
        published: Published figures for the method. They are only displayed.
        plugins: Standalone `.py` files to load as plugins.
        seed: The seed of the split, the image mask and the model, which use separate random streams.
    """

    name: str = "recipe"
    description: str = ""
    citation: str = ""
    published: dict[str, Any] = attrs.field(factory=dict)
    plugins: list[str] = attrs.field(factory=list)
    seed: int = not_negative(default=0)
    matcher: Matcher

    def collect_inputs(self) -> set[str]:
        """Return the names of the graph inputs that any component reads."""
        return {*part.inputs() for _, part in iterate_options(self) if isinstance(part, Component)}

    def solve(
        self, task: Task, checkpoint: Path | None = None, cache: Path | None = None, report: LogCallback | None = None
    ) -> Solution:
        """Fit the matcher on `task`. Only methods that train use `checkpoint`, `cache` and `report`."""
        state = self.matcher.fit(task, None)
        return Solution(state, sorted(self.matcher.inputs_used(state)))
