import os

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.telemetry import attributes


@pytest.fixture
async def collected(listen, monkeypatch):
    """The spans that have reached a collector, which the environment names."""
    spans = []

    async def collect(request):
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            assert attributes(batch.resource)["service.name"] == os.environ.get("OTEL_SERVICE_NAME", "spendgate")
            spans.extend(span for scope in batch.scope_spans for span in scope.spans)
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", collect)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", await listen(app))
    return spans
