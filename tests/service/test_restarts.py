"""The restart loop's limit and backoff."""

import threading
from unittest.mock import Mock

import pytest

from logitflow.errors import LogitflowError
from logitflow.service.processes import run_with_restarts


def test_exit_beyond_restart_limit_raises_error_of_child():
    child = Mock(**{"build_exit_error.return_value": LogitflowError("stopped")})
    run_until_exit = Mock(return_value=child)
    with pytest.raises(LogitflowError, match="stopped"):
        run_with_restarts(run_until_exit, threading.Event(), max_restart_count=5)
    assert run_until_exit.call_count == 6


def test_restart_delay_grows_up_to_its_maximum():
    stop_event = Mock(**{"wait.side_effect": [False] * 5 + [True]})
    run_with_restarts(lambda: None, stop_event, max_delay_seconds=5)
    assert [call.args[0] for call in stop_event.wait.call_args_list] == [0, 0.5, 1.5, 3.5, 5, 5]
