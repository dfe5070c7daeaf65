FROM python:3.13-slim AS build
WORKDIR /build

# The dependencies have a layer of their own, which a change to the source leaves cached.
COPY requirements/build.txt requirements/runtime.txt ./
RUN python -m venv tools \
    && python -m venv --without-pip /app \
    && tools/bin/pip install --no-cache-dir --require-hashes -r build.txt \
    && tools/bin/pip --python /app/bin/python install --no-cache-dir --require-hashes -r runtime.txt

COPY pyproject.toml README.md LICENSE ./
COPY config/quotas.yaml config/
COPY proxy proxy
RUN tools/bin/hatchling build --target wheel \
    && tools/bin/pip --python /app/bin/python install --no-cache-dir --no-index dist/*.whl

FROM python:3.13-slim
RUN groupadd --gid 10001 spendgate \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/spendgate spendgate \
    && install -d -o spendgate -g spendgate /var/lib/spendgate
COPY --from=build /app /app

# Listening beyond loopback needs `teams` in the quota file (SPENDGATE_CONFIG), or SPENDGATE_ALLOW_KEYLESS=true.
# The image leaves that choice to whoever publishes its port.
ENV PATH=/app/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SPENDGATE_HOST=0.0.0.0 \
    SPENDGATE_PORT=8787 \
    SPENDGATE_LEDGER=/var/lib/spendgate/ledger.db

USER 10001:10001
WORKDIR /var/lib/spendgate
VOLUME /var/lib/spendgate
EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['SPENDGATE_PORT']), timeout=3); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["spendgate"]
CMD ["serve"]
