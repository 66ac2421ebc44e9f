"""A run's report.html."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framework.config.graph import Graph
from framework.reporting import charts, report
from framework.reporting.models import RunSummary
from framework.reporting.tables import ReportTable


def render_report(
    title: str,
    summary: RunSummary,
    graphs: Mapping[str, Graph],
    tables: Mapping[str, Sequence[ReportTable]],
    histograms: Mapping[str, Mapping[str, Any]],
) -> str:
    from framework.reporting.pages import TEMPLATES, render_page

    return render_page(
        TEMPLATES / "report.html",
        heading=title,
        summary=summary,
        flow=charts.FlowChart(summary),
        sizes=charts.SizeChart(summary),
        budgets=report.build_budget_table(summary),
        streams=report.build_stream_table(summary),
        lines=report.build_line_table(summary, graphs),
        heat_maps=charts.compute_heat_maps(summary),
        max_overlap_lines=charts.MAX_OVERLAP_LINES,
        spread=charts.SpreadChart(summary),
        images={
            f"{job}/" * (len(histograms) > 1) + name: _draw_histogram(
                name, histogram, is_weighted=summary.jobs[job].weight_in is not None
            )
            for job, job_histograms in histograms.items()
            for name, histogram in job_histograms.items()
        },
        tables=tables,
        timing=report.build_timing_table(summary),
    )


def _draw_histogram(name: str, histogram: Any, *, is_weighted: bool) -> str:
    import matplotlib

    from framework.reporting.pages import create_figure, encode_figure

    with matplotlib.rc_context({"text.parse_math": False}):
        figure, axes = create_figure()
        projection = histogram.project(0, 1) if histogram.ndim > 2 else histogram
        # To compute error bars itself, mplhep imports scipy.stats, which takes half a second.
        variances = projection.variances() if projection.ndim == 1 else None
        errors = {} if variances is None else {"yerr": np.sqrt(variances)}
        projection.plot(ax=axes, flow="none", **errors)
        if axes.get_xlabel() in ("", "Axis 0"):
            axes.set_xlabel(name.rpartition("/")[2])
        if not axes.get_ylabel():
            axes.set_ylabel("Sum of weights" if is_weighted else "Entries")
        return encode_figure(figure, crop=projection.ndim > 1)
