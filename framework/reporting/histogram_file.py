"""A run's histograms as a ROOT file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.logs import logger


def write_histograms(path: Path, histograms: Mapping[str, Mapping[str, Any]]) -> None:
    """Write each histogram as `job/Algorithm/name`."""
    import uproot

    with uproot.recreate(path.open("w+b")) as file:
        for job, job_histograms in histograms.items():
            for name, histogram in job_histograms.items():
                try:
                    file[f"{job}/{name}"] = _convert_counts(histogram)
                except (TypeError, ValueError) as error:  # ROOT has at most three axes
                    logger.warning("Histogram %s/%s is not in histograms.root: %s", job, name, error)


def _convert_counts(histogram: Any) -> Any:
    """uproot writes no histogram of 64-bit integers. Doubles hold counts exactly up to 2⁵³."""
    import hist

    if histogram.values().dtype.kind == "f":
        return histogram
    converted = hist.Hist(*histogram.axes, label=getattr(histogram, "label", None))
    converted.view(flow=True)[...] = histogram.values(flow=True)
    return converted
