"""What Linux tells about the memory and the threads of a node."""

import contextlib
import re
import threading
import time
from pathlib import Path


def status_mib(process, name):
    found = re.search(rf"{name}:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) >> 10 if found else 0


def peak_mib(process):
    """VmHWM. For a debug build, less the resident pages of its file, which is many times larger."""
    is_debug = Path(process.args[0]).parent.name == "debug"
    return status_mib(process, "VmHWM") - (status_mib(process, "RssFile") if is_debug else 0)


def promised_mib(memory_mib):
    return memory_mib * 5 // 4 + 100


@contextlib.contextmanager
def within_promise(memory_mib, *processes):
    """Kills a process that goes far past the promise, so that a failure spares the machine."""
    limit, done = promised_mib(memory_mib), threading.Event()
    peaks = dict.fromkeys(processes, 0)

    def measure():
        for process in processes:
            with contextlib.suppress(OSError):
                peaks[process] = peak_mib(process) or peaks[process]
            if peaks[process] > 2 * limit:
                process.kill()

    def watch():
        while not done.is_set():
            measure()
            time.sleep(0.02)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        measure()
        print(f"peak resident memory: {list(peaks.values())} MiB, of {limit}")
        assert max(peaks.values()) <= limit


def computing_threads(process):
    """How many threads of statements are running or ready to."""
    count = 0
    for thread in Path(f"/proc/{process.pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            count += "(statement) R " in thread.read_text()
    return count


def is_at_rest(process):
    """Looks several times, as a thread that computes may also wait now and then."""
    for _ in range(10):
        if computing_threads(process):
            return False
        time.sleep(0.02)
    return True


def temporary_files(process):
    """How many files without a name it has open."""
    count = 0
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            count += link.readlink().name.endswith("(deleted)")
    return count
