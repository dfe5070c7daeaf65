"""`spendgate demo` as a process that keeps serving."""

import sys
from contextlib import contextmanager

from tests.support.components import ROOT, environment, free_port, serving

COMMAND = [sys.executable, "-m", "proxy", "demo"]


@contextmanager
def serving_demo():
    port = free_port()
    with serving([*COMMAND, "--port", str(port)], port, "/healthz", cwd=ROOT, env=environment()) as url:
        yield url
