"""What a request's URL and headers say about its format, before its body is read."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote

from proxy.core.refusal import invalid
from proxy.protocols.base import AZURE_PREFIX, USUAL_PREFIXES, Protocol
from proxy.protocols.dialects import DIALECTS, GEMINI_KEY_HEADER, GEMINI_ROOT
from proxy.protocols.free import FREE_ROUTES, MODEL_LIST
from proxy.protocols.registry import CHAT, GEMINI, MESSAGES, PROTOCOLS
from proxy.protocols.relay import Relay
from proxy.protocols.target import Target, query_pairs, without_parameters

# The dialects that speak each maker's own format.
NATIVE_DIALECTS: dict[Protocol, tuple[str, ...]] = {
    CHAT: tuple(name for name in DIALECTS if name != "anthropic"),
    MESSAGES: ("anthropic",),
    GEMINI: ("gemini",),
}
RELAYS = {maker: Relay(maker, dialects) for maker, dialects in NATIVE_DIALECTS.items()}

_DEPLOYMENT = f"{AZURE_PREFIX}/deployments/{{model}}"
_GEMINI_METHODS = (":generateContent", ":streamGenerateContent", ":countTokens")
_METERED_PATHS = frozenset(protocol.path for protocol in PROTOCOLS)
# Every maker has the other paths, such as /v1/models. There, only the headers tell whose client is calling.
_ONE_MAKERS_PATHS = _METERED_PATHS | {route.path for route in FREE_ROUTES if route.method == "POST"}


def paths_of(protocol: Protocol) -> list[str]:
    """Return every path on which the proxy serves a protocol."""
    prefixes = (*protocol.prefixes, _DEPLOYMENT) if AZURE_PREFIX in protocol.prefixes else protocol.prefixes
    return [prefix + protocol.path for prefix in prefixes]


def without_prefix(path: str) -> str:
    """Return a path as it would stand after /v1. Gemini's keep their root."""
    return next(path.removeprefix(prefix) for prefix in USUAL_PREFIXES if not prefix or path.startswith(f"{prefix}/"))


def versioned(path: str) -> str:
    """Return a path as the quota file's `relay` names it."""
    return path if path.startswith(f"{GEMINI_ROOT}/") else f"/v1{without_prefix(path)}"


def maker_of(path: str, headers: Mapping[str, str]) -> Protocol:
    """Return the main protocol of the provider that the caller takes the proxy for. It gives errors their shape."""
    if path.startswith(f"{GEMINI_ROOT}/") or names_a_method(path):
        return GEMINI
    rest = without_prefix(path)
    if rest.startswith(MESSAGES.path):
        return MESSAGES
    if rest in _ONE_MAKERS_PATHS:
        return CHAT
    return MESSAGES if "anthropic-version" in headers else GEMINI if GEMINI_KEY_HEADER in headers else CHAT


def in_format_of(maker: Protocol, path: str) -> str:
    """Return the upstream's path for a free or a relayed route. Google's own format has a root of its own."""
    return GEMINI_ROOT + path.removeprefix(GEMINI_ROOT) if maker is GEMINI else path


def names_a_method(path: str) -> bool:
    """Whether a path that looks like a model's name is one of Gemini's methods."""
    return path.endswith(_GEMINI_METHODS)


def speaks(maker: Protocol, dialect_name: str) -> bool:
    """Whether an upstream may get a request that names no model. Another maker would get a key not meant for it."""
    return dialect_name in NATIVE_DIALECTS[maker] or dialect_name == "generic"


@lru_cache(256)
def target_of(method: str, path: str, query: str, model: str, content_type: str) -> Target:
    if ".." in model.replace("\\", "/").split("/"):  # an upstream might resolve it to another route
        raise invalid("A model's name in a URL may not have `..` as a part.")
    if path.startswith(f"{AZURE_PREFIX}/") and not path.startswith(f"{AZURE_PREFIX}/v1/"):
        query = without_parameters(query, "api-version")  # it belongs to these older paths, and others reject it
    return Target(method, without_prefix(path), query, model, content_type)


def key_in_query(path: str, query: str) -> tuple[dict[str, str], str] | None:
    """Gemini also takes its key in the URL. Return it as a header, and the rest of the query."""
    key = dict(query_pairs(query)).get("key")
    if key is None or not (maker_of(path, {}) is GEMINI or without_prefix(path).startswith(MODEL_LIST)):
        return None
    if not (key.isascii() and key.isprintable()):
        raise invalid("The `key` in the query has a character that no key has.")
    return {GEMINI_KEY_HEADER: key}, without_parameters(query, "key")


def key_for_chat(headers: Mapping[str, str]) -> dict[str, str]:
    """In OpenAI's format, Google takes a key only as a bearer token. Return that header for a key in its own."""
    return {"Authorization": f"Bearer {key}"} if (key := headers.get(GEMINI_KEY_HEADER)) else {}


def may_be_relayed(method: str, path: str) -> bool:
    """Whether an upstream can only read the path as it is written, and not as one that would be metered."""
    plain = unquote(without_prefix(path)).lower()
    is_plain = {"", ".", ".."}.isdisjoint(plain.split("/")[1:]) and set("\\;%").isdisjoint(plain)
    is_metered = plain in _METERED_PATHS or plain.endswith("generatecontent")
    return is_plain and plain.isprintable() and not (is_metered and method == "POST")
