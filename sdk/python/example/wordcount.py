"""Counts the words in a folder's Python files, a share on each shard, and resumes from its checkpoint."""

import json
import sysconfig
from pathlib import Path

from daphnis import Context, Worker

worker = Worker()


@worker.handler("count-words")
def count_words(ctx: Context) -> str:
    folder = Path(ctx.param or sysconfig.get_path("stdlib"))
    files = sorted(folder.glob("*.py"))[ctx.shard :: ctx.shard_count]
    counted, words = json.loads(ctx.checkpoint or "[0, 0]")
    for file in files[counted:]:
        if ctx.wait(0.2):  # slow on purpose, to leave time for a force-stop
            break
        counted, words = counted + 1, words + len(file.read_bytes().split())
        ctx.save_checkpoint(json.dumps([counted, words]))
        ctx.progress(f"{file.name} ({counted} of {len(files)})")
    return f"{words} words in {counted} files"


@count_words.post_force_stop
def report_stop(ctx: Context) -> None:
    ctx.log(f"stopped ({ctx.stop_cause}); a rerun carries on from the checkpoint")


if __name__ == "__main__":
    worker.serve()
