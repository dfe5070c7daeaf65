"""Who is calling."""

import hmac
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.auth import keys
from proxy.auth.key_store import KeyStore, StoredKey
from proxy.core.accounts import Payer
from proxy.core.keys import Actor, key_id_of
from proxy.core.refusal import RefusedError
from proxy.ledger.ledger import Ledger
from proxy.settings.live import LiveSettings
from proxy.settings.schema import DEFAULT_TEAM

PRIVATE_HEADER = "X-Spendgate-Run"  # the entrance of a `run` proxy sets it, where a request knew the secret
KEY_HEADERS = ("Authorization", "x-api-key", "api-key", "x-goog-api-key")


class Caller(NamedTuple):
    team: str | None  # None for the admin key where there are teams: it manages them all, and can't spend
    is_admin: bool = False
    task: str | None = None  # of a task key
    has_our_key: bool = True
    upstreams: frozenset[str] | None = None  # the only ones that its calls may go to; None for all
    user_id: str = ""  # that its key is bound to; no header changes it
    key_id: str = ""
    key_name: str = ""  # of a key that was issued at run time

    @property
    def name(self) -> str:
        return "admin" if self.is_admin else f"task {self.task}" if self.task else f"team {self.team}"

    @property
    def only_user(self) -> str:
        """The user to whose tasks it is kept, if any. A task key is kept to its task instead."""
        return "" if self.task else self.user_id

    def payer(self, team: str, task: str = "", agent: str = "", named_user: str = "") -> Payer:
        return Payer(team, task, agent, self.user_id or named_user, self.key_id)

    def actor(self, named_user: str = "") -> Actor:
        user = self.user_id or named_user
        parts = [self.name, self.key_name and f"key {self.key_name}", user and f"user {user}"]
        return Actor(", ".join(filter(None, parts)), user, self.key_id)


@dataclass(frozen=True, slots=True)
class Access:
    admin_key: str | None = field(default=None, repr=False)
    metrics_key: str | None = field(default=None, repr=False)
    private_caller: Callable[[Mapping[str, str]], Caller] | None = None  # identifies every request to a `run` proxy
    is_loopback: bool = True


class Identity:
    def __init__(self, access: Access, live: LiveSettings, ledger: Ledger, clock: Callable[[], int]) -> None:
        self.access = access
        self._live = live
        self._clock = clock
        self.keys = KeyStore(ledger, clock)

    async def identify(self, headers: Mapping[str, str]) -> Caller:
        teams, access = self._live.current.teams, self.access
        given = list(keys_in(headers))
        if access.private_caller:
            return access.private_caller(headers)
        if any(is_same(key, access.admin_key) for key in given):
            return Caller(None if teams else DEFAULT_TEAM, is_admin=True)
        for key in given:
            if key.startswith(keys.PREFIX):
                return await self._holder(keys.hash_of(key))
        if teams:
            raise RefusedError("invalid_api_key", "This proxy needs a spendgate key (sg-...) as the API key.")
        return Caller(DEFAULT_TEAM, is_admin=access.is_loopback and not access.admin_key, has_our_key=False)

    async def _holder(self, key_hash: str) -> Caller:
        if team := self._live.current.team_by_key.get(key_hash):
            return Caller(team, key_id=key_id_of(key_hash))
        found = await self.keys.find(key_hash)
        if not found:
            raise RefusedError("invalid_api_key", "This spendgate key is not known. Check it, or ask for a new one.")
        if cause := self._why_ended(found):
            raise RefusedError("invalid_api_key", f"{cause} Ask for a new key.")
        # A task key counts as its maker, so that a person's spend stays under one key.
        key, counted_as = found.key, found.maker or found.key
        if not counted_as.task:
            self.keys.note_use(counted_as.id)
        return Caller(
            key.team, task=key.task or None, user_id=key.user_id, key_id=key.made_by or key.id, key_name=counted_as.name
        )

    def _why_ended(self, found: StoredKey) -> str | None:
        key, maker, teams, now_ms = found.key, found.maker, self._live.current.teams, self._clock()
        if key.team not in (teams or (DEFAULT_TEAM,)):
            return "This key's team is no longer in the quota file."
        if (status := key.status(now_ms)) != "active":
            return f"This key is {status}."
        if maker and (status := maker.status(now_ms)) != "active":
            return f"The key that made this task key is {status}."
        if key.made_by and not maker and key.made_by not in map(key_id_of, teams[key.team].keys if teams else ()):
            return "The key that made this task key is no longer in the quota file."
        return None


def keys_in(headers: Mapping[str, str]) -> Iterator[str]:
    for name in KEY_HEADERS:
        if value := headers.get(name):
            yield key_in(value)


def key_in(header_value: str) -> str:
    """A key may hold spaces, since people choose the admin's."""
    return (header_value[7:] if header_value[:7].lower() == "bearer " else header_value).strip()


def password_in(header_value: str) -> str:
    """Empty unless it is HTTP Basic."""
    scheme, _, credentials = header_value.partition(" ")
    try:
        return b64decode(credentials).decode().partition(":")[2] if scheme.lower() == "basic" else ""
    except ValueError:
        return ""


def is_same(given: str, secret: str | None) -> bool:
    return bool(secret) and hmac.compare_digest(keys.hash_of(given), keys.hash_of(secret or ""))
