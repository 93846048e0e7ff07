"""Makes a result of each matplotlib figure that is shown, or left open."""

from __future__ import annotations

import io

from . import channel, formats, hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PYPLOT = "matplotlib.pyplot"

_gallery: Gallery | None = None


def render(figure: Any) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    return png.getvalue()


class Gallery:
    """Stands in for the screen. The backend is untouched, so `matplotlib.use` changes nothing."""

    def __init__(self, pyplot: Any) -> None:
        import functools
        import weakref

        self._pyplot = pyplot
        self._savefig = pyplot.savefig
        self._last_shown: Any = None
        self._sent: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        pyplot.show = functools.wraps(pyplot.show)(lambda *_, block=None: self._show(block))
        pyplot.Figure.show = lambda figure, warn=True: self.send(figure)

    def holds(self, value: object) -> bool:
        return isinstance(value, self._pyplot.Figure)

    def open_figures(self) -> list[Any]:
        windows = self._pyplot._pylab_helpers.Gcf.figs
        return [windows[number].canvas.figure for number in sorted(windows)]

    def send(self, figure: Any) -> None:
        try:
            png = render(figure)
        except Exception as error:
            channel.remark(f"a figure could not be drawn: {' '.join(str(error).split())}")
            return
        if self._sent.get(figure) != hash(png):
            self._sent[figure] = hash(png)
            image = formats.as_text("image/png", png)
            channel.send_result({"text/plain": repr(figure), "image/png": image})

    def _show(self, block: bool | None) -> None:
        figures = self.open_figures()
        for figure in figures:
            self.send(figure)
        if figures and block is not False:
            # As when a person closes the windows: what is drawn next starts a new figure.
            self._last_shown = self._pyplot.gcf()
            self.close_all()
            self._pyplot.savefig = self._save_after_show

    def close_all(self) -> None:
        self._pyplot.close("all")

    def _save_after_show(self, *arguments: Any, **options: Any) -> None:
        """With no screen, python3 would still have the figure, and scripts count on that."""
        save = self._savefig if self._pyplot.get_fignums() else self._last_shown.savefig
        save(*arguments, **options)


def _open_gallery(pyplot: Any) -> None:
    global _gallery
    _gallery = Gallery(pyplot)


def watch_for_pyplot() -> None:
    hooks.after_import(PYPLOT, _open_gallery)


def send_if_figure(value: object) -> bool:
    if not _gallery or not _gallery.holds(value):
        return False
    _gallery.send(value)
    return True


def send_open_figures() -> None:
    if _gallery:
        for figure in _gallery.open_figures():
            _gallery.send(figure)


def close_figures() -> None:
    if _gallery:
        _gallery.close_all()
