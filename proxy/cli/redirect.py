"""Points a program at a proxy, and takes away its other ways to a provider."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

WITHHELD = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "DEEPSEEK_API_KEY",
    "GEMINI_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "XAI_API_KEY",
)
SWITCHES = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",  # traces would go straight to OpenAI, with the key and the prompts
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
OTHER_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX")
SHORTEST_SECRET = 16  # a local server's key is often `none` or `1`, which other variables hold by chance
LAUNCHERS = ("npx", "bunx", "pnpx")
CLAUDE_CODE = ("claude", "claude-code")


def environment(
    command: Sequence[str], inherited: Mapping[str, str], url: str, key: str, secret_names: Iterable[str]
) -> dict[str, str]:
    """`secret_names` are the variables that the quota file names. A copy of a secret under another name goes too."""
    names = {*WITHHELD, *secret_names, "SPENDGATE_ADMIN_KEY", "SPENDGATE_METRICS_KEY", "SPENDGATE_KEY"}
    values = (inherited.get(name, "").strip() for name in names)
    secrets = [value for value in values if len(value) >= SHORTEST_SECRET]
    kept = {
        name: value
        for name, value in inherited.items()
        if name not in names
        and name not in OTHER_CLOUDS
        and not name.startswith("SPENDGATE_")
        and not any(secret in value for secret in secrets)
    }
    direct = kept.get("no_proxy") or kept.get("NO_PROXY")
    direct = direct if direct == "*" else ",".join(filter(None, (direct, "127.0.0.1")))
    # Claude Code asks whether to use each new API key, and recommends no. It takes a token without asking.
    anthropic_key = "ANTHROPIC_AUTH_TOKEN" if _program(command)[0] in CLAUDE_CODE else "ANTHROPIC_API_KEY"
    return {
        **kept,
        **SWITCHES,
        **dict.fromkeys(("no_proxy", "NO_PROXY"), direct),
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "SPENDGATE_URL"), url),
        **dict.fromkeys(("OPENAI_API_KEY", anthropic_key, "SPENDGATE_KEY"), key),
    }


def command_line(command: Sequence[str], url: str) -> list[str]:
    """Adds the flags of a program for which variables are not enough. No key goes here, where `ps` would show it."""
    program, after = _program(command)
    flags = []
    if program == "codex":
        # It ignores OPENAI_BASE_URL, and would send a refused call five more times.
        provider = f"name='spendgate',base_url='{url}/v1',env_key='OPENAI_API_KEY',stream_max_retries=0"
        flags = ["-c", "model_provider=spendgate", "-c", f"model_providers.spendgate={{{provider}}}"]
    elif program in CLAUDE_CODE:
        # The `env` of its settings files beats the real environment, and this flag beats those files.
        flags = ["--settings", json.dumps({"env": {"ANTHROPIC_BASE_URL": url, **dict.fromkeys(OTHER_CLOUDS, "")}})]
    return [*command[:after], *flags, *command[after:]]


def _program(command: Sequence[str]) -> tuple[str, int]:
    """Its name, and where its arguments begin."""
    at = 0
    if PurePath(command[0]).name in LAUNCHERS:
        at = next((index for index, word in enumerate(command) if index and not word.startswith("-")), 0)
    return PurePath(command[at]).name.partition("@")[0], at + 1
