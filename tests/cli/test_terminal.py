from mrjax import progress
from mrjax.cli import terminal


def test_a_log_gets_the_share_done_only_after_a_long_silence(capsys, monkeypatch):
    with terminal.reporting(), progress.task("Reading", 4) as advance:
        advance(1)
        monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
        advance(2)
    assert capsys.readouterr().err == "Reading\nReading: 75%\n"
