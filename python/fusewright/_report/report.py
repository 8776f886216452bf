"""The report that `explain` returns, and the forms that it can take."""

import json
import os
from pathlib import Path

from fusewright._base.errors import InvalidInputError
from fusewright._report.findings import Findings
from fusewright._report.page import render_page
from fusewright._report.text import render_text


class Report(Findings):
    def __repr__(self) -> str:
        return f"<fusewright report of {len(self.kernels)} kernels: print it>"

    def __str__(self) -> str:
        return render_text(self)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file and no network."""
        Path(path).write_text(render_page(self), encoding="utf-8", errors="replace")

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the profiled call in the JSON format that Perfetto opens."""
        if self._peak_rate is None:
            raise InvalidInputError("there is no trace: call explain with profile=True")
        events = [
            {
                "name": f"kernel {kernel}, {self.kernels[kernel].kind}",
                "ph": "X",
                "pid": 1,
                "tid": thread + 1,
                "ts": start * 1e6,
                "dur": (end - start) * 1e6,
                "args": {"ops": self.kernels[kernel].ops, "source": self.kernels[kernel].source},
            }
            for kernel, thread, start, end in self._spans
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))
