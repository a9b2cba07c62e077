"""Prefect's settings. They are kept in the environment, which child processes inherit.

Prefect is imported lazily, so that a server can start while a command imports it.
"""

import os

from logitflow.orchestration import NO_ANALYTICS
from logitflow.orchestration.home import get_home_directory
from logitflow.orchestration.identifiers import MANAGED_API_VARIABLE
from logitflow.orchestration.prefect_internals import reload_settings

_EVENT_DELIVERY_MODULE = "logitflow.orchestration.prefect_event_delivery"


def apply_settings(quiet: bool = False) -> None:
    """Make this process follow the environment, whether or not it has imported Prefect."""
    if quiet:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    reload_settings()


def configure_managed_server(url: str, password: str) -> None:
    """Replace all of the environment's Prefect settings with those of logitflow's server."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    prefect_home = get_home_directory() / "prefect"
    # The password must not pass through a proxy.
    unproxied_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    no_proxy = f"{unproxied_hosts},127.0.0.1" if unproxied_hosts else "127.0.0.1"
    for name in {"ALL_PROXY", "all_proxy"} & os.environ.keys():  # httpx rejects GNOME's scheme
        os.environ[name] = os.environ[name].replace("socks://", "socks5://")
    if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        for name in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR"):
            os.environ.setdefault(name, str(get_home_directory() / "cache"))
    os.environ |= NO_ANALYTICS | {
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "PREFECT_HOME": str(prefect_home),
        # The server starts in the home directory, whose path may not be valid in a URL.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect/prefect.db",
        "PREFECT_CLIENT_MAX_RETRIES": "2",  # the server retries too
        "PREFECT_API_URL": f"{url}/api",
        MANAGED_API_VARIABLE: f"{url}/api",
        "LOGITFLOW_HOME": str(get_home_directory()),  # children have other working directories
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(prefect_home / "ui"),
        # Without batches, task runs are recorded more slowly than they arrive.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
        "PREFECT_SERVER_EVENTS_CAUSAL_ORDERING": _EVENT_DELIVERY_MODULE,
        "PREFECT_SERVER_EVENTS_MESSAGING_BROKER": _EVENT_DELIVERY_MODULE,
        # A run that was never scheduled could be neither overdue nor shown as the next.
        "PREFECT_SERVER_SERVICES_SCHEDULER_MAX_SCHEDULED_TIME": "P1830D",
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        "PREFECT_WORKER_PREFETCH_SECONDS": "0",  # a prefetched run would hold the only slot
    }
