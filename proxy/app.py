"""Starting a proxy, and ending it with every call settled."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from aiohttp import web

from proxy.auth.callers import Access, Identity
from proxy.core.clock import now_ms
from proxy.core.keys import Actor
from proxy.core.network import is_loopback
from proxy.core.refusal import RefusedError
from proxy.core.text import storable
from proxy.gateway.capacity import Capacity
from proxy.gateway.gateway import Gateway
from proxy.ledger import task_commands
from proxy.ledger.batcher import Listeners
from proxy.ledger.ledger import Ledger
from proxy.ledger.writer import Timing
from proxy.metering.catalog import check_prices
from proxy.service.period_jobs import count_periods_forever, prune_periods_forever
from proxy.service.services import Services
from proxy.service.upkeep import prune_forever, save_key_uses, save_key_uses_forever, total_forever
from proxy.settings.live import LiveSettings
from proxy.settings.schema import Settings
from proxy.supervisor import Supervisor
from proxy.telemetry.telemetry import Telemetry
from proxy.web import listener
from proxy.web.routes import add_shortcut, create_app

DRAIN_SECONDS = 900  # a longer call is cut short, and charged by estimate
GRACE_SECONDS = 3  # for requests that are not yet, or no longer, with the gateway


class StartError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Options:
    config: Path
    ledger: str
    host: str = "127.0.0.1"
    port: int = 0  # any that is free
    allow_keyless: bool = False
    access: Access = field(default_factory=Access)
    adjust: Callable[[Settings], Settings] = lambda same: same
    wrap_server: Callable[[web.Server], None] | None = None  # sees requests before they are routed
    clock: Callable[[], int] = now_ms
    timing: Timing = field(default_factory=Timing)
    console_notice: str = ""


@dataclass(frozen=True, slots=True)
class Running:
    url: str
    services: Services


@asynccontextmanager
async def running(options: Options) -> AsyncIterator[Running]:
    """Raises QuotaFileError, LedgerError or StartError if it can't start."""
    live = LiveSettings(options.config, check_prices, options.adjust)
    access = replace(options.access, is_loopback=is_loopback(options.host))
    if not (live.current.teams or access.is_loopback or options.allow_keyless):
        raise StartError(
            f"with no `teams` in the quota file, anyone who reaches {options.host} could spend."
            " Add a team (see `spendgate key`), or pass --allow-keyless"
        )

    async with AsyncExitStack() as stack:
        telemetry = Telemetry(lambda: live.current)
        supervisor = Supervisor(stack, telemetry.metrics.job_failure)
        supervisor.start("webhook", telemetry.webhook.deliver_forever)
        stack.push_async_callback(telemetry.close)
        listeners = Listeners(on_event=telemetry.webhook.send, on_lapsed=telemetry.call)
        ledger = Ledger(options.ledger, lambda: live.current.periods, options.clock, options.timing, listeners)
        await stack.enter_async_context(ledger.opened(telemetry.metrics.job_failure))
        identity = Identity(access, live, ledger, options.clock)
        bounds = listener.bounds()
        gateway = Gateway(live, ledger, identity, telemetry, Capacity(bounds.requests), options.clock)
        stack.push_async_callback(gateway.upstreams.client.close)
        services = Services(live, ledger, identity, gateway, telemetry, options.clock)
        supervisor.start("attempt_timer", gateway.watch_forever)
        supervisor.start("idle_connections", gateway.upstreams.client.close_idle_forever)
        supervisor.start("quota_file", partial(live.follow, partial(_note_reload, services)))
        supervisor.start("prices", gateway.prices.refresh_forever)
        supervisor.start("pruning", partial(prune_forever, services))
        supervisor.start("key_uses", partial(save_key_uses_forever, services))
        stack.push_async_callback(save_key_uses, services)
        supervisor.start("period_pruning", partial(prune_periods_forever, services))
        supervisor.start("period_counting", partial(count_periods_forever, services))
        supervisor.start("totals", partial(total_forever, services))

        connections = listener.Connections(bounds.connections)
        runner = web.AppRunner(
            create_app(services, connections, options.console_notice),
            access_log=None,
            auto_decompress=False,  # so that a bad encoding gets an error in the route's shape
            shutdown_timeout=DRAIN_SECONDS / 2,  # it is waited out twice
            max_field_size=1 << 16,
        )
        await runner.setup()
        assert runner.server is not None
        add_shortcut(runner.server, services, connections)
        if options.wrap_server:
            options.wrap_server(runner.server)
        stack.push_async_callback(_finish_calls, runner, gateway)
        stack.callback(gateway.dismiss_waiters)
        try:
            sockets = listener.listen(options.host, options.port)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0].lower()
            raise StartError(f"can't listen on {options.host} port {options.port}: {cause}") from None
        for listening in sockets:
            stack.enter_context(listening)
            supervisor.start("listener", partial(connections.accept_forever, listening, runner.server))
        host = f"[{options.host}]" if ":" in options.host else options.host
        yield Running(f"http://{host}:{sockets[0].getsockname()[1]}", services)


async def _finish_calls(runner: web.AppRunner, gateway: Gateway) -> None:
    hanging_up = asyncio.create_task(_hang_up_on_the_rest(runner.server, gateway))
    await runner.cleanup()
    hanging_up.cancel()
    await gateway.drain()  # the server forgets the calls whose callers have left


async def _hang_up_on_the_rest(server: web.Server | None, gateway: Gateway) -> None:
    """A server that is ending reads no more, and yet would wait for a half-sent request as long as for a call."""
    for _ in range(GRACE_SECONDS * 10):
        await gateway.drain()
        await asyncio.sleep(0.1)
    for connection in server.connections if server else ():
        connection.force_close()


async def _note_reload(services: Services) -> None:
    target = storable(str(services.live.path))
    with suppress(RefusedError):  # the log has it
        await services.ledger.write(lambda tx: task_commands.audit(tx, "", Actor("file"), "reload", target))
