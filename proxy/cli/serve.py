"""The command `serve`."""

import gc
import os
import signal
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli import allocator
from proxy.cli.options import Config, Ledger, default_ledger
from proxy.cli.starting import run_proxy

if TYPE_CHECKING:
    from proxy.app import Options, Running

YOUNG_OBJECTS = 20_000


class Level(StrEnum):
    debug = auto()
    info = auto()
    warning = auto()
    error = auto()


def serve(
    config: Config = None,
    ledger: Ledger = None,
    host: Annotated[str, typer.Option(envvar="SPENDGATE_HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="SPENDGATE_PORT", min=0, max=65535, help="0 takes any free one.")] = 8787,
    allow_keyless: Annotated[
        bool,
        typer.Option(
            "--allow-keyless", envvar="SPENDGATE_ALLOW_KEYLESS", help="With no teams, listen beyond loopback anyway."
        ),
    ] = False,
    log_level: Annotated[
        Level,
        typer.Option(
            envvar="SPENDGATE_LOG_LEVEL",
            case_sensitive=False,
            metavar="LEVEL",
            help="debug, info (a line for each call), warning or error.",
        ),
    ] = Level.info,
) -> None:
    """Run the proxy."""
    gc.set_threshold(YOUNG_OBJECTS)  # reference counts free a call's objects, so collect less often
    from proxy.app import Options
    from proxy.auth.callers import Access
    from proxy.settings.loader import PACKAGED_FILE
    from proxy.telemetry.log import configure
    from proxy.web.listener import raise_file_limit

    configure(log_level)
    raise_file_limit()
    allocator.keep_freed_memory()
    admin, metrics = (os.environ.get(f"SPENDGATE_{name}_KEY", "").strip() or None for name in ("ADMIN", "METRICS"))
    access = Access(admin_key=admin, metrics_key=metrics)
    run_proxy(_serve(Options(config or PACKAGED_FILE, ledger or default_ledger(), host, port, allow_keyless, access)))


async def _serve(options: "Options") -> None:
    import asyncio

    from proxy.app import running

    told_to_stop, loop = asyncio.Event(), asyncio.get_running_loop()
    signals = signal.SIGINT, signal.SIGTERM
    for number in signals:
        loop.add_signal_handler(number, told_to_stop.set)
    async with running(options) as proxy:
        gc.freeze()
        allocator.release_freed_memory()  # of starting
        typer.echo(_banner(proxy))
        await told_to_stop.wait()
        typer.echo("Finishing the calls in flight. A second signal ends at once.", err=True)
        for number in signals:
            loop.add_signal_handler(number, os._exit, 128 + number)


def _banner(proxy: "Running") -> str:
    services = proxy.services
    lines = [
        f"spendgate is listening on {proxy.url}",
        f"  OPENAI_BASE_URL={proxy.url}/v1",
        f"  ANTHROPIC_BASE_URL={proxy.url}",
        f"  console     {proxy.url}/console",
        f"  quota file  {services.live.path.resolve()}",
        f"  ledger      {services.ledger.name}",
    ]
    for name, upstream in services.settings.upstreams.items():
        variable = upstream.api_key_env
        if upstream.api_key:
            does = f"uses the key in {variable}"
        elif services.settings.teams:
            does = f"gets no calls until {variable} is set" if variable else "uses no key"
        else:
            does = "uses the caller's own key" + (f" ({variable} is not set)" if variable else "")
        lines.append(f"  upstream    {name} {does}")
    return "\n".join(lines)
