import hist
import numpy as np
import pytest
import uproot

from framework.reporting.histogram_file import write_histograms

AXES = {
    "regular": (hist.axis.Regular(4, 0, 1), [-1, 0.1, 0.1, 0.6, 2]),
    "integer": (hist.axis.Integer(0, 3), [0, 2, 2, 5]),
    "category": (hist.axis.StrCategory(["a", "b"]), ["a", "b", "b"]),
    "boolean": (hist.axis.Boolean(), [True, True, False]),
}


@pytest.mark.parametrize("storage", ["Int64", "AtomicInt64", "Unlimited", "Double", "Weight"])
@pytest.mark.parametrize("axis_names", [["regular"], ["integer"], ["category"], ["boolean"], ["regular"] * 2])
def test_histogram_of_any_counting_storage_is_written(storage, axis_names, tmp_path):
    axes, values = zip(*map(AXES.get, axis_names), strict=True)
    histogram = hist.Hist(*axes, storage=getattr(hist.storage, storage)()).fill(*values)
    write_histograms(tmp_path / "histograms.root", {"job": {"A/h": histogram}})
    with uproot.open(tmp_path / "histograms.root") as file:
        assert np.array_equal(file["job/A/h"].values(), histogram.values())
        assert file["job/A/h"].values(flow=True).sum() == len(values[0])
