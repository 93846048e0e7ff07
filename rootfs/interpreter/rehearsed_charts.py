"""The common uses of matplotlib, for rehearsal.py.

Axes, their ticks and each drawing take most of the time. So a figure has many kinds of plot and few
ticks, and only the first is made a result, which draws it twice.
"""

import sys
from collections.abc import Iterator
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

X = np.linspace(1, 6, 60)
Y = np.cos(X) + 2


def lines_and_bars() -> Iterator[Any]:
    figure = plt.figure(figsize=(10, 6))
    plt.locator_params(nbins=2)
    plt.plot(X, Y, label="solid", linewidth=2)
    plt.plot([1, 2, 3], [1, 4, 2], "o--", color="tab:orange", label="dashed")
    plt.scatter(X, Y + 1, alpha=0.5, label="points")
    plt.fill_between(X, Y, Y - 0.5, color="#87ceeb")
    plt.hist(Y, bins=4, edgecolor="white")
    plt.bar_label(plt.bar([4, 5], [2, 3], yerr=0.2))
    plt.axhline(-1, color="gray", linestyle="-.")
    plt.annotate("peak", (2, 4), (3, 9), arrowprops={"arrowstyle": "->"})
    plt.title("The Quick Brown Fox", fontsize=14, fontweight="bold")
    plt.xlabel("jumps over (0123456789)")
    plt.ylabel("lazy dogs, %")
    plt.xticks([2, 4], ["two", "four"], rotation=45, ha="right")
    plt.xlim(0, 7)
    plt.grid()
    plt.legend(loc="upper left")
    yield figure


def images_and_pies() -> Iterator[Any]:
    figure, (left, right) = plt.subplots(1, 2)
    image = left.imshow(np.outer(Y[:4], X[:4]), cmap="coolwarm", aspect="auto")
    left.scatter([1, 2], [1, 2], c=[0.1, 0.9])
    left.set(xticks=[0], yticks=[])
    figure.colorbar(image, ax=left).ax.locator_params(nbins=2)
    right.pie([3, 2], labels=["most", "rest"], autopct="%1.1f%%")
    figure.suptitle("Shares")
    yield plt.savefig("chart.png")


def boxes_on_a_log_scale() -> Iterator[Any]:
    """Its labels are formulas, whose parser takes long to build."""
    figure, axes = plt.subplots(figsize=(3, 2))
    axes.boxplot([X**3])
    axes.barh(["box"], [1])
    axes.set_xscale("log")
    axes.minorticks_off()
    plt.tight_layout()
    yield figure.canvas.draw()


def tables() -> Iterator[Any]:
    if not (pandas := sys.modules.get("pandas")):
        return
    days = pandas.date_range("2024-01-30", periods=3)
    table = pandas.DataFrame({"low": [1, 3, 2], "high": [4.5, 6, 5]}, index=days)
    figure, (left, middle, right) = plt.subplots(1, 3, sharey=True, subplot_kw={"yticks": []})
    table.plot(ax=left, title="Days")
    table.set_axis(["a", "b", "c"])["low"].plot.bar(ax=middle)
    right.plot(days, table["high"])
    right.set_xticks(days[:1])
    yield figure.canvas.draw()


STEPS = (lines_and_bars, images_and_pies, boxes_on_a_log_scale, tables)
