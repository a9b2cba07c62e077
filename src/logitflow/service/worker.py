"""Prefect's standard worker, which is killed with its runs on a stop: `python -m … WORK_POOL`."""

import os
import runpy
import signal
import sys

from logitflow.service.fork_server import start_fork_server
from logitflow.service.processes import call_on_stdin_close

if __name__ == "__main__":
    start_fork_server()
    # An interrupted run leaves the store consistent, and the service marks it as crashed.
    call_on_stdin_close(lambda: os.killpg(0, signal.SIGKILL))
    sys.argv[1:] = ["worker", "start", "--pool", sys.argv[1], "--install-policy", "never"]
    runpy.run_module("prefect", run_name="__main__")
