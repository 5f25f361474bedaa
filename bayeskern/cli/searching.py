"""``compare --search``: a study whose contenders are the structures that a search finds."""

import signal
from argparse import Namespace
from functools import partial

import bayeskern as bk
from bayeskern.cli import page
from bayeskern.cli.console import Section, tell
from bayeskern.cli.study import Study
from bayeskern.cli.tables import Dataset
from bayeskern.validation import KernelSearch

_MOST_CHARTED_OUTPUTS = 4


class SearchStudy(Study):
    """Its kernel has seen every row, so it is neither cross-validated again nor checked."""

    comparison: KernelSearch

    def __init__(self, args: Namespace, data: Dataset) -> None:
        self.args, self.data, self.others = args, data, {}
        if self.has_gaps:
            raise ValueError("--search needs every target in every row. Give one at a time.")

    def search(self) -> None:
        args, data = self.args, self.data
        tell("Searching for the kernel. Ctrl-C stops the search and keeps what it has found.")
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            rows = {"task": data.schema.task, "cv": args.folds, "groups": data.groups}
            effort = {"max_time": args.max_time, "random_state": args.seed, "n_jobs": args.jobs}
            self.comparison = bk.search_kernels(data.X, data.y, **rows, **effort)
        finally:
            signal.signal(signal.SIGINT, usual)
        self.name, self.contenders = self.comparison.best, self.comparison.models
        self.model, self.sampled = self.contenders[self.name], None

    @property
    def ranking(self) -> list[Section]:
        return self.comparison._structures()

    def chapter(self) -> list[str]:
        """The report's account of the best structure."""
        from bayeskern.plots.components import PANEL_SIZE, count_panels, output_names

        search, count = self.comparison, count_panels(self.comparison)
        parts, names = page.prose(*search._explanation()), output_names(search)
        for name in names[:_MOST_CHARTED_OUTPUTS]:
            title = "Components" if len(names) == 1 else f"Components of {name}"
            caption = "Each part of the best structure, less its mean, with a 95% band."
            size = PANEL_SIZE[0], count * PANEL_SIZE[1]
            draw = partial(search.plot_components, output=name)
            parts.append(page.chart(title, caption, draw, size, (count, 1)))
        return parts
