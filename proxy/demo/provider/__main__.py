"""Serve the simulated provider on loopback."""

import argparse

from aiohttp import web

from proxy.demo.provider import create_app


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m proxy.demo.provider", description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--totals-only", action="store_true", help="keep no list of calls, for long runs")
    options = parser.parse_args()
    app = create_app(keep_calls=not options.totals_only)
    web.run_app(app, host="127.0.0.1", port=options.port, backlog=4096, print=None, access_log=None)


if __name__ == "__main__":
    main()
