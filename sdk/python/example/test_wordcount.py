from wordcount import count_words, report_stop

from daphnis.testing import FakeContext


def test_a_stopped_count_resumes(tmp_path):
    (tmp_path / "a.py").write_text("one two")
    (tmp_path / "b.py").write_text("three")

    first = FakeContext(param=str(tmp_path), cancel_when=lambda ctx: ctx.checkpoint is not None)
    assert count_words(first) == "2 words in 1 files"

    second = FakeContext(param=str(tmp_path), attempt=2, checkpoint=first.checkpoint)
    assert count_words(second) == "3 words in 2 files"
    assert second.progress_reports == ["b.py (2 of 2)"]


def test_the_hook_names_the_cause():
    ctx = FakeContext(stop_cause="timeout")
    report_stop(ctx)
    assert ctx.logs == ["stopped (timeout); a rerun carries on from the checkpoint"]
