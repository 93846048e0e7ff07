"""Does what scripts commonly do, so that the imports and caches behind it are in the snapshot.

Nothing here may leave a trace that a script could see: no file, figure, option or warning.
"""

import io
import linecache
import sys
import traceback
from typing import Any

from . import formats, plots, script

SCRIPT = b"import sys\nfor n in [1, 2.5]:\n    print(f'{n}', file=sys.stderr)\n{'a': n}\n"
TABLE = "day,city,sales,price\n2024-01-01,Oslo,3,1.5\n2024-01-02,Rome,4,\n2024-02-03,Oslo,5,2.5\n"


def _rehearse_python() -> None:
    script.compile_script(SCRIPT, "rehearsal")
    script.new_main_module("rehearsal")
    formats.formats_of({"a": 1})
    for encoding in ("ascii", "cp1252", "idna", "latin-1", "utf-8-sig", "utf-16"):
        "a".encode(encoding)
    try:
        formats.METHODS["absent"]
    except KeyError:
        traceback.format_exc()
    linecache.clearcache()


def _read_table(pandas: Any) -> Any:
    return pandas.read_csv(io.BytesIO(TABLE.encode()), parse_dates=["day"])


def _rehearse_pandas(pandas: Any) -> None:
    table = _read_table(pandas)
    summary = table.groupby("city").agg(total=("sales", "sum"), price=("price", "mean"))
    pivot = table.pivot_table(index="city", columns=table["day"].dt.month, values="sales")
    joined = table.merge(summary.reset_index(), on="city").sort_values("total")
    for each in (summary, pivot, joined, table.describe(), table["city"].value_counts()):
        formats.formats_of(each)
        each.to_csv(io.StringIO())
        each.to_json()
        each.to_dict()


def _rehearse_pyplot(pyplot: Any) -> None:
    figure, axes = pyplot.subplots()
    axes.plot([1, 2, 3], label="line")
    axes.scatter([1, 2], [2, 1])
    axes.set(title="Title", xlabel="x", ylabel="y")
    axes.legend()
    if pandas := sys.modules.get("pandas"):
        _read_table(pandas).groupby("city")["sales"].sum().plot.bar(ax=axes)
    figure.tight_layout()
    plots.render(figure)
    pyplot.close(figure)


def rehearse() -> None:
    _rehearse_python()
    if pandas := sys.modules.get("pandas"):
        _rehearse_pandas(pandas)
    if pyplot := sys.modules.get(plots.PYPLOT):
        _rehearse_pyplot(pyplot)
