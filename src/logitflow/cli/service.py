"""The commands that run a server until they are interrupted: `app` and `serve`."""

from contextlib import suppress
lazy from dataclasses import asdict
lazy from ipaddress import ip_address

import click

from logitflow.cli.command import DEFAULT_DATASET, define_command, open_store
from logitflow.cli.output import format_local_time, print_json, print_message, print_text
from logitflow.errors import LogitflowError, StoreError
from logitflow.schemas.limits import DEFAULT_RUN_TIMEOUT_SECONDS
lazy from logitflow.app.models import LiveModels
lazy from logitflow.app.server import create_server
lazy from logitflow.schemas.loading import resolve_dataset_name
lazy from logitflow.service.app import (
    ADMIN_TOKEN_VARIABLE,
    SCORING_TOKEN_VARIABLE,
    get_token_path,
    read_credentials,
)
lazy from logitflow.service.deployments import plan_deployments
lazy from logitflow.service.home import get_home_directory
lazy from logitflow.service.notification import notify_prefect
lazy from logitflow.service.processes import bind_listener_with_retries, format_listener_url
lazy from logitflow.service.supervisor import DatasetLinks, run_service
lazy from logitflow.store.log_settings import sync_log_settings
lazy from logitflow.store.versions import list_dataset_names, resolve_store_path

_DEFAULT_PREFECT_PORT = 4200
_DEFAULT_APP_PORT = 4300
_MIN_PUBLIC_TOKEN_LENGTH = 16
_PORT_TYPE = click.IntRange(0, 65535)

_datasets_argument = click.argument("datasets", nargs=-1, metavar="[DATASET]...")


@define_command("app", examples=["", "clinic.toml --port 8000"])
@_datasets_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=_PORT_TYPE, default=_DEFAULT_APP_PORT, show_default=True)
def serve_live_models(
    datasets: tuple[str, ...], host: str, port: int, store: str | None, as_json: bool
) -> None:
    """Serve the dashboard and the API.

    Without a DATASET, it serves every dataset in the store.
    """
    credentials = read_credentials()
    for dataset in datasets:
        sync_log_settings(dataset, open_store(dataset, store))
    models = LiveModels(resolve_store_path(store), list(map(resolve_dataset_name, datasets)))
    with bind_listener_with_retries(port, "--port or --host", host) as listener:
        if not ip_address(listener.getsockname()[0]).is_loopback:
            for variable, token in (
                (SCORING_TOKEN_VARIABLE, credentials.scoring_token),
                (ADMIN_TOKEN_VARIABLE, credentials.admin_token),
            ):
                if token and len(token) < _MIN_PUBLIC_TOKEN_LENGTH:
                    raise LogitflowError(
                        f"With --host {host}, a token needs {_MIN_PUBLIC_TOKEN_LENGTH} characters "
                        f"or more. Set a longer {variable}."
                    )
            print_message("Other machines can connect, unencrypted. See docs/app.md for TLS.")
        models.reload_versions()
        if set(models.dataset_names).isdisjoint(list_dataset_names(models.store_directory)):
            raise StoreError(
                f"{models.store_directory} has no version. Run `logitflow train`, or pass --store."
            )
        url, has_admin_token = format_listener_url(listener), bool(credentials.admin_token)
        with suppress(KeyboardInterrupt):
            if as_json:
                print_json(_describe_app(url, has_admin_token))
            else:
                _print_app_url(url, has_admin_token)
                print_message("docs/app.md says how to reach it from a phone. Stop with Ctrl-C.")
            create_server(models, credentials, notify_prefect).run([listener])
        models.request_log.flush()


@define_command("serve", examples=["", 'clinic.toml --cron "0 6 * * 1" --timezone Europe/Paris'])
@_datasets_argument
@click.option("--cron", metavar="EXPR", help="When to retrain.  [default: daily at 02:00]")
@click.option("--timezone", metavar="ZONE", help="The time zone of --cron.  [default: UTC]")
@click.option("--every", type=click.IntRange(1), metavar="SECONDS", help="The retraining interval.")
@click.option("--port", type=_PORT_TYPE, default=_DEFAULT_PREFECT_PORT, show_default=True)
@click.option(
    "--app-port",
    type=_PORT_TYPE,
    help=f"The app's port.  [default: {_DEFAULT_APP_PORT}, or any free port with --port 0]",
)
@click.option(
    "--time-limit",
    type=click.IntRange(1),
    default=DEFAULT_RUN_TIMEOUT_SECONDS,
    envvar="LOGITFLOW_TIME_LIMIT",
    metavar="SECONDS",
    help="The timeout of one run.  [default: 6 hours]",
)
def schedule_retraining(
    datasets: tuple[str, ...],
    cron: str | None,
    timezone: str | None,
    every: int | None,
    port: int,
    app_port: int | None,
    time_limit: int,
    store: str | None,
    as_json: bool,
) -> None:
    """Retrain on a schedule, and show the runs in the Prefect UI."""
    if every and (cron or timezone):
        raise click.UsageError("--every cannot be combined with --cron or --timezone.")
    deployment_plan = plan_deployments(
        datasets or [DEFAULT_DATASET], resolve_store_path(store), cron, every, timezone, time_limit
    )

    for dataset in datasets:
        sync_log_settings(dataset, open_store(dataset, store))

    def print_urls(ui_url: str, app_url: str | None, deployments: dict[str, DatasetLinks]) -> None:
        password_path = get_home_directory() / "password"
        if as_json:
            print_json(
                {
                    "ui": ui_url,
                    "password_file": password_path,
                    **_describe_app(app_url),
                    "datasets": {name: asdict(links) for name, links in deployments.items()},
                }
            )
            return
        print_text(f"Prefect UI: {ui_url}\nLog in with the line in {password_path}")
        if app_url:
            _print_app_url(app_url)
        for name, links in deployments.items():
            print_text(f"{name}\n  next run: {format_local_time(links.next_run)}")
            print_text(f"  status:   {links.status}\n  reports:  {links.report}")
        print_message("Stop with Ctrl-C.")

    if app_port is None:
        app_port = _DEFAULT_APP_PORT if port else 0
    print_message("Starting Prefect")
    with suppress(KeyboardInterrupt):
        run_service(deployment_plan, port, app_port, print_urls)


def _describe_app(url: str | None, has_admin_token: bool = True) -> dict[str, object]:
    admin_path = get_token_path(ADMIN_TOKEN_VARIABLE) if has_admin_token else None
    return {"app": url, "token_file": get_token_path(), "admin_token_file": admin_path}


def _print_app_url(url: str, has_admin_token: bool = True) -> None:
    print_text(f"App: {url}")
    print_text(f"Sign in with the token in {get_token_path() or SCORING_TOKEN_VARIABLE}")
    if has_admin_token:
        source = get_token_path(ADMIN_TOKEN_VARIABLE) or ADMIN_TOKEN_VARIABLE
        print_text(f"To promote, roll back or export, use the one in {source}")
