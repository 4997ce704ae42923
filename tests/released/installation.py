"""The two kinds of installation that a data set holds. `make` writes with them, and the test reads with them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from rig import ADMIN_TOKEN, Client, Process, Rig, free_port, run, wait_for

NAMESPACE = "billing"
EXECUTOR = "worker"
DRAINED_EXECUTOR = "retired"


class Installation(ABC):
    kind: str
    # These folders are what it leaves behind.
    folders: tuple[str, ...]
    # This is the process that runs jobs.
    supervisor: Process

    def __init__(self, rig: Rig, binary: Path, launcher: Sequence[str] = ()) -> None:
        self.rig = rig
        self.program: list[str | Path] = [*launcher, binary]
        self.client = Client(binary, f"http://127.0.0.1:{free_port()}", NAMESPACE)
        self.messages: list[str] = []
        self._receive_messages()

    @abstractmethod
    def start_services(self, data_set: Path | None = None) -> None:
        """Starts all but the executor, empty or on a copy of a data set."""

    @abstractmethod
    def _launch_executor(self, flags: list[str]) -> Process: ...

    def start_executor(self, name: str, *flags: str) -> None:
        self.supervisor = self._launch_executor(["--name", name, "--label", "zone=a", *flags])

        def has_joined() -> bool:
            # The executor that wrote a data set is listed too, until ZooKeeper ends its restored session.
            pid = self.client.executors().get(name, {}).get("pid")
            return pid in self.children()

        wait_for(f"the executor `{name}` to join", has_joined)

    def children(self) -> list[int]:
        lists = Path(f"/proc/{self.supervisor.child.pid}/task").glob("*/children")
        return [int(pid) for file in lists for pid in file.read_text().split()]

    def save(self, data_set: Path) -> None:
        for folder in self.folders:
            anonymous = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name"]
            run("tar", "-czf", data_set / f"{folder}.tar.gz", *anonymous, "-C", self.rig.folder, folder)

    def _unpack(self, data_set: Path) -> None:
        for folder in self.folders:
            run("tar", "-xzf", data_set / f"{folder}.tar.gz", "--no-same-owner", "-C", self.rig.folder)

    def listing(self) -> dict[str, Any]:
        """Everything that the command line tells of what is stored."""
        client, whole, limit = self.client, replace(self.client, namespace=None), ("--limit", "10000")
        jobs, attempts = client("jobs"), client("attempts", *limit)
        runs = sorted({(attempt["job"], attempt["run"]) for attempt in attempts})
        return {
            "export": client("export"),
            "jobs": jobs,
            "revisions": {job["name"]: client("revisions", job["name"]) for job in jobs},
            "runs": client("runs", *limit),
            "attempts": attempts,
            "logs": {log["id"]: log["text"] for job, run in runs for log in client("logs", job, "--run", run)},
            "alerts": client("alerts", *limit),
            "channels": client("channel", "list"),
            "tokens": whole("token", "list"),
            "audit": whole("audit", *limit),
        }

    def _receive_messages(self) -> None:
        """Serves the channel's webhook, whose URL is in a file so that no data set names a port."""
        messages = self.messages

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                messages.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_: Any, **__: Any) -> None:
                pass

        server = self.rig.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.rig.callback(server.shutdown)
        secrets = self.rig.folder / "secrets" / NAMESPACE
        secrets.mkdir(parents=True)
        (secrets / "ops-url").write_text(f"http://127.0.0.1:{server.server_port}/")


class Up(Installation):
    kind = "up"
    folders = ("up",)

    def start_services(self, data_set: Path | None = None) -> None:
        if data_set:
            self._unpack(data_set)
        else:
            (self.rig.folder / "up").mkdir(mode=0o700)
            (self.rig.folder / "up/admin.token").write_text(ADMIN_TOKEN)

    def _launch_executor(self, flags: list[str]) -> Process:
        flags = [*flags, "--listen", self.client.url.removeprefix("http://"), "--namespace", NAMESPACE]
        return self.rig.start("up", [*self.program, "up", "-q", "--data-dir", "up", "--secrets-dir", "secrets", *flags])


class Fleet(Installation):
    kind = "fleet"
    folders = ("zookeeper", "executor")

    def start_services(self, data_set: Path | None = None) -> None:
        if data_set:
            self._unpack(data_set)
        self.zookeeper = self.rig.start_zookeeper()
        self.rig.start_postgres()
        if data_set:
            self.rig.ask_postgres("psql", "-X", "--set", "ON_ERROR_STOP=1", "--file", data_set / "history.sql")
        arguments = self.rig.server_arguments("server", self.client.url)
        self.server = self.rig.start("server", [*self.program, *arguments, "--secrets-dir", "secrets"])
        wait_for("the server", lambda: self.client("namespace", "list"))
        if not data_set:
            self.client("namespace", "create", NAMESPACE)
            # It is kept with the executor's folder, since a secret that a release derived must stay good.
            derive = ["secret", "--namespace", NAMESPACE, "--secret-file", "cluster.secret"]
            secret = run(self.client.binary, *derive, cwd=self.rig.folder, env=self.rig.environment)
            (self.rig.folder / "executor").mkdir(mode=0o700)
            (self.rig.folder / "executor/test-only.secret").write_text(secret)

    def _launch_executor(self, flags: list[str]) -> Process:
        flags = [*flags, "--zookeeper", self.rig.zookeeper, "--secret-file", "executor/test-only.secret"]
        return self.rig.start("executor", [*self.program, "executor", "--data-dir", "executor", *flags])

    def save(self, data_set: Path) -> None:
        super().save(data_set)
        lines = self.rig.ask_postgres("pg_dump", "--no-owner", "--no-privileges").splitlines(keepends=True)
        # Only recent builds of psql know these two commands.
        lines = [line for line in lines if not line.startswith(("\\restrict ", "\\unrestrict "))]
        (data_set / "history.sql").write_text("".join(lines))


KINDS: dict[str, type[Up] | type[Fleet]] = {Up.kind: Up, Fleet.kind: Fleet}
