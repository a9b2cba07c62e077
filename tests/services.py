"""Starting logitflow's processes, and inspecting them and their Prefect servers from outside."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import httpx
import psutil
import yaml
from playwright.sync_api import sync_playwright
from support import LOGITFLOW, ROOT, skip_unless_in_ci, wait_until


def query_database(home, query):
    """Return the rows of `query` on the home's Prefect database, which needs no running server."""
    with closing(sqlite3.connect(home / "prefect/prefect.db", timeout=30)) as connection:
        return connection.execute(query).fetchall()


def find_database_files_containing(home, text):
    """Search the bytes of the database and its WAL, free pages included."""
    paths = sorted(home.glob("prefect/prefect.db*"))
    assert paths
    return [path.name for path in paths if text.encode() in path.read_bytes()]


def find_processes(home):
    """Return the other running processes whose LOGITFLOW_HOME is `home`."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("LOGITFLOW_HOME") == str(home) and process.pid != os.getpid():
                processes.append(process)
    return processes


def start_command(home, *arguments, **options):
    environment = os.environ | {"LOGITFLOW_HOME": str(home)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([LOGITFLOW, *map(str, arguments)], env=environment, **pipes | options)


class ApiClient:
    def __init__(self, url, password=None):
        self.url = url
        auth = password and tuple(password.split(":"))
        self.client = httpx.Client(base_url=f"{url}/api", auth=auth, timeout=60)
        if password:
            token = self.client.get("/csrf-token", params={"client": "test"}).json()["token"]
            self.client.headers.update({"Prefect-Csrf-Token": token, "Prefect-Csrf-Client": "test"})

    def post(self, path, **body):
        def try_request():
            with suppress(httpx.TransportError):  # the server is being restarted
                response = self.client.post(path, json=body)
                return [response.raise_for_status().json()]

        return wait_until(try_request)[0]

    def find_runs(self, *state_types, deployment=None):
        filters = {"flow_runs": {"state": {"type": {"any_": state_types}}}}
        if deployment:
            filters["deployments"] = {"name": {"any_": [deployment]}}
        return self.post("/flow_runs/filter", sort="START_TIME_ASC", **filters)

    def find_deployment(self, name):
        [deployment] = self.post("/deployments/filter", deployments={"name": {"any_": [name]}})
        return deployment

    def start_run(self, name, /, **body):
        deployment_id = self.find_deployment(name)["id"]
        return self.post(f"/deployments/{deployment_id}/create_flow_run", **body)["id"]

    def find_artifacts(self, key):
        """Return the artifacts of `key`, newest first."""
        key_filter = {"key": {"any_": [key]}}
        return self.post("/artifacts/filter", artifacts=key_filter, sort="CREATED_DESC")

    def wait_for_status(self, dataset_name, text):
        """Return the status artifact's markdown, once it contains `text`."""

        def find_markdown():
            artifacts = self.find_artifacts(f"{dataset_name}-status")
            return next((each["data"] for each in artifacts if text in each["data"]), None)

        return wait_until(find_markdown)

    def build_documented_automation(self, webhook_url):
        """Add a webhook block as the UI does, and return docs/operations.md's automation for it."""
        block_type = self.client.get("/block_types/slug/custom-webhook").json()
        type_filter = {"block_type_id": {"any_": [block_type["id"]]}}
        block = self.post(
            "/block_documents/",
            name="hook",
            block_type_id=block_type["id"],
            block_schema_id=self.post("/block_schemas/filter", block_schemas=type_filter)[0]["id"],
            data={
                "name": "hook",
                "url": webhook_url,
                "json_data": {"subject": "{{subject}}", "body": "{{body}}"},
            },
        )
        guide = (ROOT / "docs/operations.md").read_text()
        automation_text = re.search(r"```yaml\n(name: .*?)```", guide, re.DOTALL)[1]
        return yaml.safe_load(automation_text.replace("YOUR-BLOCK-ID", block["id"]))

    def wait_for_run(self, run_id):
        final_states = "COMPLETED", "FAILED", "CRASHED", "CANCELLED"
        return wait_until(
            lambda: [run for run in self.find_runs(*final_states) if run["id"] == run_id]
        )[0]


def read_notifications(site):
    return [json.loads(request.body) for request in site.requests if request.path == "/hook"]


@contextmanager
def open_browser_page(**options):
    """Yield a Chromium page that can reach only 127.0.0.1."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        skip_unless_in_ci("Chromium is not on the PATH")
    offline_flags = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    flags = [*offline_flags, "--disable-3d-apis"]  # software WebGL keeps both cores busy
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page(**options)
        page.set_default_timeout(30_000)
        yield page


def read_startup_json(process):
    lines = []
    while lines[-1:] != ["}\n"]:
        lines.append(process.stdout.readline())
        assert lines[-1], process.stderr.read()
    return json.loads("".join(lines))


class AppProcess:
    """`logitflow app`, with a client that has its token."""

    def __init__(self, home, *arguments):
        self.process = start_command(home, "app", "--port", 0, "--json", *arguments)
        self.url = read_startup_json(self.process)["app"]
        self.token = (
            os.environ.get("LOGITFLOW_APP_TOKEN") or (home / "app-token").read_text().strip()
        )
        self.admin_token = (home / "admin-token").read_text().strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=60)

    def predict(self, name, *rows):
        response = self.client.post(f"/api/{name}/predict", json={"cases": rows})
        return response.raise_for_status().json()

    def open(self, page, path="/", is_admin=False, url=None):
        page.goto((url or self.url) + path)
        page.get_by_label("Access token").fill(self.admin_token if is_admin else self.token)
        page.keyboard.press("Enter")
        page.wait_for_selector("#token", state="detached")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.log = self.process.communicate(timeout=60)[1]


class ServiceProcess:
    """`logitflow serve`, with a client for its Prefect API."""

    def __init__(self, home, *arguments):
        self.home = home
        self.process = start_command(home, "serve", "--port", 0, "--json", *arguments)
        self.startup = read_startup_json(self.process)
        self.password = (home / "password").read_text().strip()
        self.api = ApiClient(self.startup["ui"], self.password)

    def request_prediction(self, name, **row):
        token = (self.home / "app-token").read_text().strip()
        return httpx.post(
            f"{self.startup['app']}/api/{name}/predict",
            json={"cases": [row]},
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
        )

    def find_child(self, pattern):
        """Return the first descendant with `pattern` in its command line."""
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if pattern in " ".join(child.cmdline()):
                    return child
        raise psutil.Error(f"No process matches {pattern!r}.")

    def find_run_processes(self, run_id):
        """Return the launcher and the engine of a run. Only they are in its working directory."""
        launcher, directories = None, {}
        for process in self.find_child("service.worker").children(recursive=True):
            with suppress(psutil.Error):
                directories[process] = process.cwd()
                if process.environ().get("PREFECT__FLOW_RUN_ID") == run_id:
                    launcher = process
        run_directory = directories.pop(launcher)
        [engine] = [process for process, path in directories.items() if path == run_directory]
        return launcher, engine

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=60)
