"""Real exchanges with providers, which are kept beside the checkout and not in it."""

import json

import pytest

from tests.support.components import ROOT

RECORDED = ROOT.parent / "shared" / "recorded" / "recorded.jsonl"


def exchanges():
    if not RECORDED.is_file():
        pytest.skip("the recorded exchanges are not part of the project")
    with RECORDED.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
