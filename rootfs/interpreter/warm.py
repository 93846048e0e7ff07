"""The interpreter that waits inside a template's snapshot, with its modules imported."""

import importlib
import os
import sys

from . import channel, generators, heap, import_graph, preloaded, rehearsal, shutdown

# Variables that the loader, libc, Python or a preloaded library reads only as it starts, by
# how their entries begin.
READ_AT_START = (
    *(b"LD_", b"GLIBC_", b"MALLOC_", b"LC_", b"LOCPATH", b"TZ", b"XDG_"),
    *(b"LANG=", b"LANGUAGE=", b"HOME="),
    *(b"PYTHON", b"OPENSSL_", b"SOURCE_DATE_EPOCH"),
    *(b"NPY_", b"NUMPY_", b"OMP_", b"OPENBLAS_", b"GOTO", b"PANDAS_"),
    *(b"MPL", b"MATPLOTLIB", b"PILLOW_"),
)
MODULE_SUFFIXES = (".py", ".pyc", ".so")

_own_variables = {b"=".join(pair) for pair in os.environb.items()}

# A session's PYTHONPATH starts with this folder, for its children. It does that work itself.
_reseeders = os.fsencode(f"{os.path.dirname(os.path.dirname(__file__))}/reseeders")
_session_path = b":".join(filter(None, [_reseeders, os.environb.get(b"PYTHONPATH")]))


def _is_read_at_start(key: bytes, value: bytes) -> bool:
    is_ours = key == b"PYTHONPATH" and value == _session_path
    return (key + b"=").startswith(READ_AT_START) and not is_ours


def replaces_something_loaded(filename: str) -> bool:
    """Whether a new interpreter would have read this entry of the working folder by now."""
    if filename.partition(".")[0] not in sys.modules:
        return filename == "matplotlibrc"
    return filename.endswith(MODULE_SUFFIXES) or os.path.exists(f"{filename}/__init__.py")


def _adopt(arguments: list[str], variables: list[bytes], is_stale: bool) -> None:
    """Takes on the job's environment, or gives way to a new interpreter if it is too late to."""
    changed = dict(each.split(b"=", 1) for each in variables if each not in _own_variables)
    if (
        is_stale
        or any(_is_read_at_start(*each) for each in changed.items())
        or any(map(replaces_something_loaded, os.listdir()))
    ):
        environment = dict(each.split(b"=", 1) for each in variables)
        os.set_inheritable(channel.FD, True)
        os.execve(sys.executable, [*sys.orig_argv[:2], "new", *arguments], environment)
    for key, value in changed.items():
        os.environb[key] = value


def wait_for_job(
    preload: list[str], graph: import_graph.ImportGraph
) -> tuple[list[str], preloaded.Preloaded]:
    """Returns the arguments that follow `python3`, and what looks after the preloaded modules.

    The snapshot is taken while this waits.
    """
    for name in preload:
        importlib.import_module(name)
    rehearsal.rehearse()
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None  # It is chosen on first use, from TMPDIR.
    reseeders = generators.reseeders_for_calls()
    for reseed in reseeders:
        reseed()
    workspace = os.getcwd()
    graph.stop()
    modules = preloaded.Preloaded(graph)
    modules.guard_imports()
    shutdown.spare_loaded_modules()
    heap.tidy()

    channel.send(channel.READY)
    raw_arguments, variables, disk_may_have_changed = channel.split(channel.receive())
    arguments = [os.fsdecode(each) for each in channel.split(raw_arguments)]

    is_stale = False
    if disk_may_have_changed:
        os.chdir(workspace)
        is_stale = modules.are_outdated()
    _adopt(arguments, channel.split(variables), is_stale)
    for reseed in reseeders:
        reseed()
    return arguments, modules
