"""Runs a file as `__main__`."""

import _ast
import builtins
import io
import os
import sys
from types import CodeType, ModuleType, TracebackType

from . import channel, formats, plots

OUR_FOLDER = os.path.dirname(__file__)
INTERRUPTED = 130

# The frames beneath the script's own: start.py, run and _execute.
OUR_DEPTH = 3

os.set_inheritable(channel.FD, False)
plots.watch_for_pyplot()


def compile_script(source: bytes | str, path: str) -> tuple[CodeType, CodeType | None]:
    """The statements, and apart from them the last one if it is an expression."""
    tree = compile(source, path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, _ast.Module)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, _ast.Expr):
        return compile(tree, path, "exec", dont_inherit=True), None
    tree.body.pop()
    statements = compile(tree, path, "exec", dont_inherit=True)
    return statements, compile(_ast.Expression(last.value), path, "eval", dont_inherit=True)


def new_main_module(path: str | None) -> ModuleType:
    main = ModuleType("__main__")
    if path is None:
        vars(main).update(__annotations__={}, __builtins__=builtins)
        return main
    # The class is at hand without importing importlib, as that of this module's own loader.
    loader = type(__spec__.loader)("__main__", path)  # type: ignore[call-arg]
    vars(main).update(
        __loader__=loader, __annotations__={}, __builtins__=builtins, __file__=path, __cached__=None
    )
    return main


def become_main(arguments: list[str], path: str | None) -> dict[str, object]:
    """Returns the globals. A session has no path, and imports from its working folder."""
    sys.argv = arguments
    sys.orig_argv = [sys.orig_argv[0], *arguments]
    if not getattr(sys.flags, "safe_path", False):  # An image may have Python 3.10.
        sys.path.insert(0, os.path.dirname(os.path.normpath(path)) if path else "")
    sys.setrecursionlimit(sys.getrecursionlimit() + OUR_DEPTH)
    main = sys.modules["__main__"] = new_main_module(path)
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = main
    return vars(main)


def _without_our_frames(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(OUR_FOLDER):
            entries.append(entry)
        entry = entry.tb_next
    for each in reversed(entries):
        each.tb_next, entry = entry, each
    return entry


def report(error: BaseException) -> int:
    """Does what python3 does with an exception that nothing caught, and returns the exit code."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        print(error.code, file=sys.stderr)
        return 1
    error.__traceback__ = _without_our_frames(error.__traceback__)
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as request:
        return report(request)
    except BaseException as failure:
        failure.__traceback__ = _without_our_frames(failure.__traceback__)
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(failure), failure, failure.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(type(error), error, error.__traceback__)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def _load(path: str) -> tuple[CodeType, CodeType | None] | None:
    """Nothing, and no warning either, if the file does not compile."""
    with open(path, "rb", buffering=0) as file:
        source = file.readall()
    stderr = sys.stderr
    sys.stderr = warnings = io.StringIO()
    try:
        code = compile_script(source, path)
    except Exception:
        return None
    finally:
        sys.stderr = stderr
    if text := warnings.getvalue():
        stderr.write(text)
    return code


def send_value(value: object) -> None:
    if value is not None and channel.is_ours() and not plots.send_if_figure(value):
        channel.send_result(formats.formats_of(value))


def _execute(arguments: list[str]) -> BaseException | None:
    path = os.path.join(os.getcwd(), arguments[0])
    if not (code := _load(path)):
        # python3 words some errors differently from `compile`, and allows deeper nesting.
        os.execv(sys.executable, [sys.orig_argv[0], *arguments])
    statements, last_expression = code
    namespace = become_main(arguments, path)
    try:
        exec(statements, namespace)
        if last_expression:
            send_value(eval(last_expression, namespace))
    except BaseException as error:
        return error
    return None


def run(arguments: list[str]) -> int:
    """`arguments` are those after `python3`. Returns the exit code."""
    error = _execute(arguments)
    code = 0 if error is None else report(error)
    if channel.is_ours():
        plots.send_open_figures()
    return code
