"""`spendgate demo` as a process that keeps serving."""

import os
import sys
from contextlib import contextmanager

from tests.support.components import ROOT, free_port, serving

COMMAND = [sys.executable, "-m", "proxy", "demo"]


def environment(**more):
    return {name: value for name, value in os.environ.items() if not name.startswith(("SPENDGATE_", "OTEL_"))} | more


@contextmanager
def serving_demo():
    port = free_port()
    with serving([*COMMAND, "--port", str(port)], port, "/healthz", cwd=ROOT, env=environment()) as url:
        yield url
