"""A PostgreSQL server on loopback, and a proxy to it that drops connections."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

PASSWORD = "hunter2"


@contextmanager
def run_postgres_server():
    """Start a server, and yield its URL. PostgreSQL refuses to run as root."""
    bin_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    bin_directory = bin_directories[-1] if bin_directories else Path(shutil.which("initdb")).parent
    user = "postgres" if os.geteuid() == 0 else None
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.create_server(("127.0.0.1", 0)) as port_reservation,
    ):
        port = port_reservation.getsockname()[1]
        port_reservation.close()
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [bin_directory / program, "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb", "-U", "clinic", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"
        )
        run_program(
            "pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F"
        )
        try:
            yield f"postgresql://clinic:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")


def load_frame(url, frame, table="cases"):
    sql_types = {"f": "float8", "i": "int8"}
    columns = ", ".join(
        f'"{n}" {sql_types.get(kind.kind, "text")}' for n, kind in frame.dtypes.items()
    )
    with psycopg.connect(url) as connection:
        connection.execute(f"drop table if exists {table}; create table {table} ({columns})")
        with connection.cursor().copy(f"copy {table} from stdin (format csv)") as copy:
            for start in range(0, len(frame), 50_000):
                copy.write(frame[start : start + 50_000].to_csv(index=False, header=False))


@contextmanager
def run_truncating_proxy(url, after_bytes, truncation_count):
    """Yield a URL whose first `truncation_count` connections close after `after_bytes`."""
    port, truncations = int(url.rpartition(":")[2].partition("/")[0]), iter(range(truncation_count))

    def forward_bytes(source, destination, remaining_bytes):
        with suppress(OSError):
            while remaining_bytes > 0 and (chunk := source.recv(4096)):
                destination.sendall(chunk)
                remaining_bytes -= len(chunk)
            for endpoint in (source, destination):
                endpoint.shutdown(socket.SHUT_RDWR)

    def accept_connections(listener):
        with suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", port))
                byte_limit = 1e18 if next(truncations, None) is None else after_bytes
                for arguments in ((client, server, 1e18), (server, client, byte_limit)):
                    threading.Thread(target=forward_bytes, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, args=[listener], daemon=True).start()
        yield url.replace(f":{port}/", f":{listener.getsockname()[1]}/")
