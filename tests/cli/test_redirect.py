import json
import tomllib

import pytest

from proxy.cli.redirect import command_line, environment

URL = "http://127.0.0.1:4000"
SECRET = "sk-0123456789abcdef0123"


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "GEMINI_API_KEY",
        "NAMED_BY_THE_FILE",
        "SPENDGATE_ADMIN_KEY",
        "SPENDGATE_METRICS_KEY",
        "SPENDGATE_KEY",
    ],
)
def test_a_secret_is_withheld_and_so_are_its_copies(name):
    inherited = {name: SECRET + "\n", "COPY": SECRET, "HEADERS": f"Authorization: Bearer {SECRET}", "EDITOR": "vi"}
    given = environment(["agent"], inherited, URL, "sg-task", ["NAMED_BY_THE_FILE"])
    assert SECRET not in json.dumps(given)
    assert given["EDITOR"] == "vi"


def test_a_placeholder_key_takes_no_other_variable_with_it():
    given = environment(["agent"], {"LOCAL_KEY": "1", "SHLVL": "1", "GROQ_API_KEY": ""}, URL, "sg-task", ["LOCAL_KEY"])
    assert given["SHLVL"] == "1"
    assert "LOCAL_KEY" not in given


def test_other_ways_to_a_provider_or_the_ledger_are_closed():
    inherited = {"OPENAI_API_BASE": "elsewhere", "CLAUDE_CODE_USE_BEDROCK": "1", "SPENDGATE_LEDGER": "postgresql://"}
    given = environment(["agent"], inherited, URL, "sg-task", [])
    assert given["OPENAI_API_BASE"] == f"{URL}/v1"
    assert not {"CLAUDE_CODE_USE_BEDROCK", "SPENDGATE_LEDGER"} & given.keys()
    assert given["OPENAI_AGENTS_DISABLE_TRACING"] == "1"


@pytest.mark.parametrize(
    ("inherited", "direct"),
    [({}, "127.0.0.1"), ({"NO_PROXY": ".corp"}, ".corp,127.0.0.1"), ({"no_proxy": "*"}, "*")],
)
def test_calls_skip_a_forward_proxy(inherited, direct):
    given = environment(["agent"], inherited, URL, "sg-task", [])
    assert given["no_proxy"] == given["NO_PROXY"] == direct


@pytest.mark.parametrize("program", [["codex"], ["node_modules/.bin/codex"], ["npx", "-y", "@openai/codex@latest"]])
def test_codex_is_given_a_provider(program):
    command = command_line([*program, "exec", "hi"], URL)
    flags = command[len(program) : -2]
    assert command == [*program, *flags, "exec", "hi"]
    assert flags[:3] == ["-c", "model_provider=spendgate", "-c"]
    assert tomllib.loads(flags[3])["model_providers"]["spendgate"]["base_url"] == f"{URL}/v1"


@pytest.mark.parametrize("program", [["claude"], ["npx", "@anthropic-ai/claude-code"]])
def test_claude_code_has_a_token_and_its_url_pinned(program):
    given = environment(program, {"ANTHROPIC_API_KEY": SECRET}, URL, "sg-task", [])
    assert (given["ANTHROPIC_AUTH_TOKEN"], given.get("ANTHROPIC_API_KEY")) == ("sg-task", None)
    *_, flag, settings, last = command_line([*program, "hi"], URL)
    assert (flag, last) == ("--settings", "hi")
    assert json.loads(settings)["env"]["ANTHROPIC_BASE_URL"] == URL


@pytest.mark.parametrize("command", [["grep", "codex", "notes"], ["npx"], ["npx", "-y"], ["./codex-stats"]])
def test_any_other_command_is_left_alone(command):
    assert command_line(command, URL) == command
