"""A strict stand-in for a model provider that keeps its own bill.

    python -m proxy.demo.provider PORT

It serves /v1/chat/completions, /v1/responses, /v1/messages and /v1/embeddings, streamed or not, and for free
/v1/models and /v1/messages/count_tokens. It rejects what real providers reject, caches prompt prefixes per model,
and counts one whitespace-separated word as a token. It shares no code with the proxy, so that its bill is an
independent check on the ledger.

    GET    /bill      {"usd": "0.0123", "count": N, "peak_in_flight": N, "calls": [...]}, each call with its request
    DELETE /bill      forget the bill, the cache and any scripted replies
    POST   /next      {"status", "content_type", "headers", "body", "piece": bytes a write, "gzip": bool}:
                      answer the next call with exactly this, unbilled
    PUT    /steering  {"out": 500, ...}: replace the default steering, for clients whose prompts are not ours

The last `[mock key=value ...]` anywhere in a request's text steers the reply, and overrides the defaults key by key:

    out=N       write N tokens (default 20), cut to the request's own output limit
    delay=S     wait before answering           pace=S      wait between streamed events
    tool=NAME   call that tool, offered or not  status=N    fail with that status, unbilled
    usage=none  report no usage                 cut=N       drop the connection after N events
"""

from proxy.demo.provider.billing import PRICES
from proxy.demo.provider.server import create_app

__all__ = ["PRICES", "create_app"]
