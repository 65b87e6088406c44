"""The kernel loader, its cache and its background process, on a kernel that compiles quickly."""

import ast
import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numba
import pytest

from selectlit.engine.base import background, compiling, kernel_cache
from selectlit.engine.base.background import BACKGROUND_VARIABLE
from selectlit.engine.base.compiling import KernelLoader, get_loader
from selectlit.engine.base.timer import Timer
from selectlit.interface.precompile import compile_kernels, get_kernel_calls

ROOT = Path(__file__).resolve().parents[1]
TRY_LOAD = KernelLoader.try_load  # conftest.py replaces it during each test
SOURCES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "callee": """
from numba.extending import register_jitable
from toy.constants import FACTOR

@register_jitable
def multiply(x):
    return FACTOR * x
""",
    "kernel": """
from selectlit.engine.base.compiling import compiled
from toy.callee import multiply

@compiled(nogil=True)
def run(x):
    return multiply(x)
""",
}


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Returns a function that imports the kernel afresh, as a new process would."""
    (tmp_path / "toy").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(KernelLoader, "try_load", TRY_LOAD)
    monkeypatch.setattr(compiling, "POLL_INTERVAL_SECONDS", 0.0)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(compiling, "get_loader", KernelLoader)

    def unload():
        for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
            del sys.modules[name]

    def import_afresh():
        unload()
        return importlib.import_module("toy.kernel").run

    yield import_afresh
    unload()
    monkeypatch.undo()
    numba.config.reload_config()


@pytest.fixture
def cache_directory(import_kernel):
    (directory,) = kernel_cache.get_cache_directories()
    return directory


def is_cache_hit(kernel, expected=42):
    assert kernel(21) == expected
    return bool(kernel.dispatcher.stats.cache_hits)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_script(source, directory):
    """Returns the words printed, once every process that holds the script's pipes has ended."""
    command = [sys.executable, "-B", "-W", "error", "-c", source]
    environment = os.environ | {BACKGROUND_VARIABLE: "1", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize(
    ("module", "old", "new"), [("callee", "* x", "* x + x"), ("constants", "2", "3")]
)
def test_an_edited_dependency_is_recompiled(
    import_kernel, cache_directory, tmp_path, module, old, new
):
    assert [is_cache_hit(import_kernel()) for _ in range(2)] == [False, True]
    (tmp_path / "toy" / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert [is_cache_hit(import_kernel(), 63) for _ in range(2)] == [False, True]
    assert len(list(cache_directory.iterdir())) == 1


@pytest.mark.parametrize("first_module", ["toy.kernel", "toy.callee"])
def test_code_imported_before_an_edit_is_not_stored_as_the_new_code(
    import_kernel, tmp_path, first_module
):
    importlib.import_module(first_module)
    (tmp_path / "toy" / "callee.py").write_text(SOURCES["callee"].replace("* x", "* x + x"))
    assert not is_cache_hit(importlib.import_module("toy.kernel").run)
    assert not is_cache_hit(import_kernel(), 63)


def test_an_entry_is_not_used_by_another_numba_processor_or_signature(import_kernel, monkeypatch):
    assert not is_cache_hit(kernel := import_kernel())
    assert kernel.is_cached([21]) and not kernel.is_cached([21.0])
    for change in [(numba, "__version__", "99.0"), (numba.config, "CPU_NAME", "other")]:
        with monkeypatch.context() as context:
            context.setattr(*change)
            assert not kernel.is_cached([21])


def test_a_corrupt_entry_is_replaced(import_kernel, cache_directory):
    assert not is_cache_hit(kernel := import_kernel())
    (path,) = cache_directory.iterdir()
    content = path.read_bytes()
    indices = range(0, len(content), len(content) // 50)
    flipped = [content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :] for i in indices]
    for corrupt in [*(content[:i] for i in indices), *flipped]:
        path.write_bytes(corrupt)
        assert not kernel.is_cached([21])
    assert [is_cache_hit(import_kernel()) for _ in range(2)] == [False, True]


def test_an_unwritable_cache_gives_an_answer(import_kernel, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    monkeypatch.setenv(BACKGROUND_VARIABLE, "1")
    assert not (kernel := import_kernel()).try_load([21], Timer())
    assert not is_cache_hit(kernel)
    with pytest.raises(SystemExit, match="Set NUMBA_CACHE_DIR to a writable"):
        compile_kernels({"toy": (import_kernel(), [21])})


def test_a_read_only_cache_is_read(import_kernel, monkeypatch, capsys):
    def deny_write(path, content):
        raise PermissionError(path)

    compile_kernels({"toy": (import_kernel(), [21])})
    monkeypatch.setattr(kernel_cache, "write_atomically", deny_write)
    compile_kernels({"toy": (import_kernel(), [21])})
    assert is_cache_hit(import_kernel())
    _, first, _, second = capsys.readouterr().out.splitlines()
    assert first.startswith("toy: compiled in") and second == "toy: already cached"


def test_a_full_disk_gives_an_answer(cache_directory, tmp_path):
    pytest.importorskip("resource")
    source = """
import resource
from toy.kernel import run
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(run(21))
"""
    assert run_script(source, tmp_path) == ["42"]
    assert not list(cache_directory.glob("*"))


def test_numba_ignoring_the_cache_directory_never_runs_stale_code(import_kernel, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "InTreeCacheLocator")
    numba.config.reload_config()
    assert [is_cache_hit(import_kernel()) for _ in range(2)] == [False, False]


def test_the_foreground_compiles_after_a_timeout_if_the_limit_allows(
    import_kernel, cache_directory, monkeypatch
):
    kernel = import_kernel()
    assert not kernel.try_load([21], Timer()) and not kernel.try_load([21], Timer())
    assert not list(cache_directory.iterdir())  # conftest.py disables the background process
    monkeypatch.setattr(compiling, "NO_BACKGROUND_TIMEOUT_SECONDS", 0.0)
    assert not kernel.try_load([21], Timer(10))
    assert kernel.try_load([21], Timer()) and import_kernel().try_load([21], Timer(0))


def test_compilation_completes_after_the_script_exits(import_kernel, cache_directory, tmp_path):
    psutil = pytest.importorskip("psutil")

    def find_workers():
        processes = psutil.process_iter(["cmdline"])
        return [p for p in processes if str(cache_directory) in (p.info["cmdline"] or ())]

    # The background process blocks in the import until the test deletes `hold`.
    (hold := tmp_path / "hold").touch()
    (tmp_path / "toy" / "__init__.py").write_text(f"""
import os, sys, time
while os.path.exists({str(hold)!r}) and sys.argv[-1] == {str(cache_directory)!r}:
    time.sleep(0.05)
""")
    source = """
import os, sys, time, warnings
from selectlit.engine.base.timer import Timer
from toy.kernel import run
print(run.try_load([21], Timer()), flush=True)
if hasattr(os, "fork"):
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)  # BLAS has threads
    if not os.fork():
        time.sleep(0.1)  # The poll interval
        sys.exit(run.try_load([21], Timer()))
    assert os.wait()[1] == 0
"""
    cache_directory.mkdir(parents=True)
    (cache_directory / "lock").write_text("corrupt" * 100)
    try:
        assert run_script(source, tmp_path) == ["False"]
        wait_until(lambda: not any(cache_directory.glob("*.job")))
        assert run_script(source, tmp_path) == ["False"]
        if os.name == "posix":  # On Windows, a virtual environment adds a launcher process
            (worker,) = find_workers()
            assert worker.nice() == min(os.nice(0) + 10, 19)
            assert os.getsid(worker.pid) != os.getsid(0)
    finally:
        hold.unlink()
        wait_until(lambda: not find_workers())
    assert not background.is_running(cache_directory) and not any(cache_directory.glob("*.job"))
    assert (kernel := import_kernel()).try_load([21], Timer(0)) and is_cache_hit(kernel)


def test_a_failed_job_does_not_block_the_queue(tmp_path, monkeypatch):
    monkeypatch.setenv(BACKGROUND_VARIABLE, "1")
    monkeypatch.setattr(background.faulthandler, "dump_traceback_later", lambda *_, **__: None)
    (tmp_path / "corrupt.job").write_text("corrupt")
    with background.acquire_lock(tmp_path):
        assert background.submit_job(tmp_path, "valid", os.mkdir, tmp_path / "output")
        background.run_jobs(tmp_path)
        assert not (tmp_path / "output").exists()
    background.run_jobs(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lock", "output"]


def test_numbas_internal_cache_classes_can_be_renamed(import_kernel, monkeypatch):
    for name in ("FunctionCache", "CompileResultCacheImpl"):
        monkeypatch.delattr(f"numba.core.caching.{name}")
    monkeypatch.delattr("numba.core.serialize.dumps")
    source = (ROOT / "selectlit/engine/base/compiling.py").read_text(encoding="utf-8")
    namespace = {"__name__": compiling.__name__, "__package__": compiling.__package__}
    exec(source, namespace)
    monkeypatch.setattr(compiling, "KernelLoader", namespace["KernelLoader"])
    monkeypatch.setattr(compiling, "get_loader", namespace["KernelLoader"])
    assert [is_cache_hit(import_kernel()) for _ in range(2)] == [False, True]


def test_only_numbas_public_modules_are_imported():
    names = set()
    for path in (ROOT / "selectlit").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names |= {prefix + alias.name for alias in node.names}
    used = {name.split(".")[1] for name in names if name.startswith("numba.")}
    assert "extending" in used and used <= {"config", "extending", "njit", "typeof", "types"}


def test_the_compile_command_covers_every_kernel():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in (ROOT / "selectlit").rglob("*.py")
        if "compiling import compiled" in path.read_text(encoding="utf-8")
    }
    assert {loader for loader, _ in get_kernel_calls().values()} == set(map(get_loader, modules))
