"""The manual's examples run, and print what it says."""

import doctest
import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    test = doctest.DocTestParser().get_doctest(examples, {}, MANUAL.name, None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert failed == 0 < attempted
