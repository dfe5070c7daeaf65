import time

import pytest


class Clock:
    skipped_ms = 0

    def __call__(self):
        return time.time_ns() // 1_000_000 + self.skipped_ms

    def skip(self, seconds):
        self.skipped_ms += seconds * 1000


@pytest.fixture
def clock():
    return Clock()
