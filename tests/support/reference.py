"""An independent simulated provider, which is kept beside the checkout and not in it."""

import runpy

import pytest

from tests.support.components import ROOT

REFERENCE = ROOT.parent / "shared" / "provider.py"


def reference_app():
    if not REFERENCE.exists():
        pytest.skip("the reference provider is not part of the project")
    return runpy.run_path(str(REFERENCE))["create_app"]()
