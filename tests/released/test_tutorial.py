"""Follows docs/tutorial.md with the page's own commands, and checks what the jobs did."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from rig import PATIENCE, ROOT, Client, Process, Rig, free_port, require, wait_for

BINARY = Path(os.environ.get("DAPHNIS_BINARY", ROOT / "target/debug/daphnis")).resolve()
RECEIVER_PORT = "8099"
WHOLE_LEDGER = ["east 300", "north 100", "south 200"]


def blocks(page: str, language: str) -> list[str]:
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


class Reader:
    """Runs the page's blocks in order. Each call names a part of the block that it expects next."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.folder = rig.folder
        self.unread = blocks("tutorial.md", "sh")
        ports: set[int] = set()
        while len(ports) < 2:
            ports.add(free_port())
        server_port, self.receiver_port = ports
        self.url = f"http://127.0.0.1:{server_port}"
        programs = rig.folder / "bin"
        programs.mkdir()
        (programs / "daphnis").symlink_to(BINARY)
        rig.environment |= {
            "PATH": f"{programs}:{rig.environment['PATH']}",
            "DAPHNIS_LISTEN": f"127.0.0.1:{server_port}",
            # Without this, a client that found no `up` would try the default port, which may be a real server's.
            "DAPHNIS_SERVER": self.url,
        }

    def take(self, expected: str) -> str:
        block = self.unread.pop(0)
        assert expected in block, "the page and this test are out of step"
        return block.replace(RECEIVER_PORT, str(self.receiver_port))

    def shell(self, block: str, status: int = 0) -> str:
        command = ["bash", "-ec", block]
        done = subprocess.run(
            command, cwd=self.folder, env=self.rig.environment, capture_output=True, text=True, timeout=PATIENCE
        )
        require(done.returncode == status, f"{block}exited with {done.returncode}: {done.stdout}{done.stderr}")
        return done.stdout

    def run(self, expected: str, status: int = 0) -> str:
        return self.shell(self.take(expected), status)

    def look(self, expected: str, pattern: str) -> re.Match[str]:
        """Repeats a block that only reads, because history and logs arrive a moment after the work."""
        block = self.take(expected)

        def matches() -> re.Match[str] | None:
            output = self.shell(block)
            found = re.search(pattern, output, re.DOTALL)
            require(found, f"it printed {output}")
            return found

        return wait_for(f"`{expected}` to print `{pattern}`", matches)

    def open_terminal(self, name: str, expected: str) -> Process:
        """The last command replaces the shell, so that the rig's signals reach it."""
        *first, last = self.take(expected).splitlines()
        return self.rig.start(name, ["bash", "-ec", "\n".join([*first, f"exec {last}"])])

    def ledger(self) -> list[str]:
        return sorted((self.folder / "ledger.txt").read_text().splitlines())


def await_output(terminal: Process, pattern: str) -> re.Match[str]:
    return wait_for(f"`{pattern}` in {terminal.log.stem}", lambda: re.search(pattern, terminal.log.read_text()))


def processes_of_count(folder: Path) -> list[int]:
    """Lists the processes of the job `count` that work in this folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder.resolve():
                variables = (process / "environ").read_bytes().split(b"\0")
                found += [int(process.name)] if b"DAPHNIS_JOB=count" in variables else []
        except OSError:
            continue
    return found


@pytest.fixture
def reader() -> Iterator[Reader]:
    with Rig() as rig:
        yield Reader(rig)
        # This is shown only for a test that fails.
        print(rig.last_words())


def test_the_chinese_page_has_the_same_commands_and_output() -> None:
    for language in ("sh", "text"):
        assert blocks("tutorial.md", language)
        assert blocks("tutorial.zh.md", language) == blocks("tutorial.md", language)


def test_the_tutorial_does_what_it_says(reader: Reader) -> None:
    up = reader.open_terminal("up", "daphnis up")
    await_output(up, "Daphnis is up")
    reader.folder = Path(reader.shell(reader.take("cd ") + "pwd").strip())
    client = Client(BINARY, reader.url, token=(reader.folder / "data/admin.token").read_text().strip())
    wait_for("the executor", client.executors)

    reader.run("apply -f hello.yaml")
    await_output(up, r"hello\[0\] Hello at \d{4}-")
    reader.run("disable hello")
    assert not client("status", "hello")["enabled"]

    reader.run("trigger settle")
    assert reader.ledger() == WHOLE_LEDGER

    reader.run("cat > receiver.py")
    receiver = reader.open_terminal("receiver", "python3 receiver.py")
    await_output(receiver, "Waiting for alerts")
    reader.run("channel test")
    await_output(receiver, "The channel me works")

    reader.run("rm ledger.txt", status=1)
    assert reader.ledger() == ["east 300", "north 100"]
    alert = await_output(receiver, r"\[failed\] settle failed\.\n  run (\S+), shard 1 on laptop: exit status 1")
    run = reader.look("why settle", r"daphnis rerun settle (\S+)")[1]
    assert run == alert[1]
    reader.look("logs settle", r"orders/south\.txt.*exit status 1")

    reader.shell(reader.take("rerun settle RUN").replace("RUN", run))
    assert reader.ledger() == WHOLE_LEDGER
    await_output(receiver, r"\[resolved\]")

    header, row = reader.run("daphnis executors").splitlines()[-2:]
    pid = row[header.index("PID") :].split()[0]
    assert int(pid) == client.executors()["laptop"]["pid"]
    # The executor has had seconds to store a checkpoint by the time that it has delivered this line.
    wait_for("step 4", lambda: any("step 4\n" in attempt["text"] for attempt in client("logs", "count")))
    old_processes = processes_of_count(reader.folder)
    assert old_processes
    reader.shell(reader.take("kill -9 PID").replace("PID", pid))
    resumed_at = int(await_output(up, r"attempt 2, step (\d+)\n")[1])
    assert resumed_at > 1
    assert not set(old_processes) & set(processes_of_count(reader.folder))
    reader.look("attempts count", r"running.*lost")

    reader.run("force-stop count")
    await_output(up, r"count\[0\] cleaned up")
    assert not processes_of_count(reader.folder)

    assert not reader.unread
    up.stop()
