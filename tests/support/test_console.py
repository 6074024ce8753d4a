import logging
import re
import time

from mmea import MMEAError
from mmea.support.console import StderrHandler, print_table, progress


def test_control_characters_are_escaped(capsys):
    text = "a\x1b[31m\x9b\r\u202e"
    print_table([text], [[text]])
    StderrHandler().emit(logging.makeLogRecord({"msg": text}))
    assert "".join([*capsys.readouterr(), str(MMEAError(text))]).count(r"a\x1b[31m\x9b\r\u202e") == 4


def test_progress_line_omits_unknown_remaining_time(monkeypatch, caplog):
    monkeypatch.setattr("mmea.support.console.PROGRESS_LOG_INTERVAL_SECONDS", -1)
    with caplog.at_level(logging.INFO, "mmea"), progress(25) as advance:
        advance("first")
        time.sleep(0.01)
        advance("second")
    assert caplog.messages[0] == "first (1/25)"
    assert re.fullmatch(r"second \(2/25, 0:\d\d:\d\d left\)", caplog.messages[1])
