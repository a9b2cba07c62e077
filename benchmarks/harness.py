"""Timing, subprocesses and Markdown output. Python 3.14 imports this module too."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LOGITFLOW = Path(sys.executable).with_name("logitflow")
APP_TOKEN = "benchmark"

_POLL_INTERVAL_SECONDS = 0.1
_THREAD_IDLE_SECONDS = 0.3  # until the previous library's threads stop spinning


@dataclass
class CommandResult:
    seconds: float
    peak_bytes: int  # of the process and its children together; 0 without `measure_memory`
    output: str


def time_call(function, *arguments, clock=time.perf_counter, **options):
    """Return the function's result, and its duration in seconds of `clock`."""
    start_time = clock()
    result = function(*arguments, **options)
    return result, clock() - start_time


def measure_median_seconds(function, repeat_count):
    """Return the median duration of `repeat_count` calls, after one warm-up call."""
    time.sleep(_THREAD_IDLE_SECONDS)
    function()
    return statistics.median(time_call(function)[1] for _ in range(repeat_count))


def run_command(*command, measure_memory=False):
    start_time, peak_bytes = time.perf_counter(), 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = psutil.Popen(list(map(str, command)), text=True, **pipes)
    while measure_memory and process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(p.memory_full_info().pss for p in processes))
        time.sleep(_POLL_INTERVAL_SECONDS)
    stdout, stderr = process.communicate()
    assert process.returncode in (0, 1), stderr
    return CommandResult(time.perf_counter() - start_time, peak_bytes, stdout)


@contextmanager
def run_server(*command):
    """Run `command` with a free `--port`, and yield the port once it accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command), "--port", str(port)], **streams) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(_POLL_INTERVAL_SECONDS)
            yield port
        finally:
            process.terminate()


@contextmanager
def use_temporary_directory():
    """Change to a new directory, and point logitflow's home and store into it."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ |= {
            "LOGITFLOW_HOME": f"{directory}/home",
            "LOGITFLOW_STORE": f"{directory}/store",
            "LOGITFLOW_APP_TOKEN": APP_TOKEN,
        }
        yield Path(directory)


def print_header(*columns):
    """Start a Markdown table."""
    print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|", flush=True)


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def format_gigabytes(byte_count):
    return f"{byte_count / 1e9:.2f} GB"
