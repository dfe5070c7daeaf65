"""A hash proves a prefix: any change to the prompt breaks it, and a moved cache mark does not."""

import json
from copy import deepcopy
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.analytics.context_shares import context_shares
from proxy.metering import size
from proxy.policy.breaker import read_history
from proxy.protocols.body import Body, to_plain_json
from proxy.protocols.parse_cache import ParseCache
from proxy.protocols.prefix import PrefixHashes, new_part
from tests.support.histories import PROTOCOLS, Said, Step, User, request
from tests.support.quota_file import load
from tests.support.seeded import seeded

MARK = {"cache_control": {"type": "ephemeral"}}
SETTINGS = load("tools: {search: {retrieval: true}}")
NOT_PROMPT = ("model", "max_tokens")
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)

texts = st.text('ab "\\é😀', min_size=1, max_size=8)
arguments = st.dictionaries(st.sampled_from(["path", "cache_control", "content"]), texts).map(json.dumps)
steps = st.builds(Step, st.sampled_from(["read", "search"]), arguments, texts)
turns = st.one_of(
    st.lists(steps, min_size=1, max_size=3).map(lambda calls: [calls]), st.tuples(texts.map(Said), texts.map(User))
)
conversations = st.lists(turns, min_size=2, max_size=5)


def body_of(protocol, conversation):
    history = [User("Go."), *(entry for turn in conversation for entry in turn)]
    return request(protocol, history, tools=["read", "search"], system="Rules.")


def read(protocol, fields, cache=None):
    reader, raw = PROTOCOLS[protocol], json.dumps(fields).encode()
    body = cache.parse(raw, reader.prompt_keys[0]) if cache else Body(raw)
    return reader, body, reader.read(body, cache)


def places(node, path=()):
    """The path of every value in a request."""
    for key, value in node.items() if type(node) is dict else enumerate(node) if type(node) is list else ():
        if path or key not in NOT_PROMPT:
            yield (*path, key)
            yield from places(value, (*path, key))


def changed(fields, path, how):
    node = fields = deepcopy(fields)
    for key in path[:-1]:
        node = node[key]
    value = node[path[-1]]
    if how == "remove" and len(path) > 2:
        del node[path[-1]]
    elif type(value) is dict:
        value["cache_control" if how == "hide in a mark" else "note"] = "word " * 50
    else:
        node[path[-1]] = [value[0], *value] if type(value) is list else f"{value}x"
    return fields


def marked(fields, indexes):
    """As Claude Code does it, which turns a plain string into a part."""
    fields = deepcopy(fields)
    for message in (fields["messages"][index] for index in indexes):
        if type(message["content"]) is str:
            message["content"] = [{"type": "text", "text": message["content"]}]
        message["content"][-1] |= MARK
    return fields


@pytest.mark.slow
@every_protocol
@seeded(100)
@given(conversations, st.booleans(), st.data())
def test_no_change_to_an_earlier_message_a_tool_or_the_system_text_passes_for_a_known_prefix(
    protocol, conversation, is_cached, data
):
    cache = ParseCache() if is_cached else None
    earlier, later = body_of(protocol, conversation[:-1]), body_of(protocol, conversation)
    known = PrefixHashes(*read(protocol, earlier, cache)).whole
    history_key = PROTOCOLS[protocol].prompt_keys[0]
    assert PrefixHashes(*read(protocol, later, cache)).earlier()[known] == len(earlier[history_key])

    path = data.draw(st.sampled_from(list(places(earlier))))
    other = changed(later, path, data.draw(st.sampled_from(["remove", "extend", "hide in a mark"])))
    # Repeating a step where it is repeated anyway changes nothing in the prefix.
    if {**other, history_key: other[history_key][: len(earlier[history_key])]} != earlier:
        assert known not in PrefixHashes(*read(protocol, other, cache)).earlier()


@seeded(50)
@given(conversations, st.data())
def test_a_moved_cache_mark_is_no_change(conversation, data):
    cache, hashes = ParseCache(), []
    for length in range(1, len(conversation) + 1):
        fields = body_of("messages", conversation[:length])
        fields = marked(fields, data.draw(st.sets(st.integers(0, len(fields["messages"]) - 1), max_size=3)))
        if data.draw(st.booleans()):
            fields["system"], fields["tools"][-1] = (
                [{"type": "text", "text": "Rules."} | MARK],
                fields["tools"][-1] | MARK,
            )
        hashes.append(PrefixHashes(*read("messages", fields | {"metadata": {"turn": length}}, cache)))
    assert all(before.whole in after.earlier() for before, after in pairwise(hashes))


@every_protocol
@seeded(40)
@given(st.lists(conversations, min_size=1, max_size=2))
def test_work_that_is_kept_between_turns_gives_what_a_fresh_reading_does(protocol, each):
    def results(reader, body, info):
        sizes = size.count(size.bound(info), info), context_shares(info, "", SETTINGS)
        return PrefixHashes(reader, body, info).earlier(), sizes, read_history(info, SETTINGS)

    cache = ParseCache()
    bodies = [body_of(protocol, turns[:length]) for turns in each for length in range(1, len(turns) + 1)]
    parsed = [read(protocol, fields, cache) for fields in bodies]
    for place in [*range(len(bodies)), *reversed(range(len(bodies)))]:  # requests can overtake each other
        assert results(*parsed[place]) == results(*read(protocol, bodies[place]))


def test_a_turn_that_loads_a_deferred_tool_has_no_known_size():
    fields = request(
        "messages", [User("Go."), Step("ToolSearch", result=[{"type": "tool_reference", "tool_name": "a"}])]
    )
    assert new_part(*read("messages", fields), 1) is None


@every_protocol
@pytest.mark.parametrize("before", ["Plain.", "A ligature that grows: \ufdfa"])
@pytest.mark.parametrize("result", ["", "word " * 100, "😀" * 100, "\ufdfa" * 100, "\x01" * 100])
@pytest.mark.parametrize("is_resumed", [False, True])
def test_the_new_part_has_its_own_size_and_none_of_the_earlier(protocol, before, result, is_resumed):
    earlier, key, cache = [User(before * 1000)], PROTOCOLS[protocol].prompt_keys[0], ParseCache()
    known_items = len(read(protocol, request(protocol, earlier), cache)[1].fields[key])
    fields = request(protocol, [*earlier, Step(result=result)])
    part = new_part(*read(protocol, fields, cache if is_resumed else None), known_items)
    assert (part.blocks[0].kind, part.blocks[-1].text) in [("call", result), ("assistant", result)]
    new_items = fields[key][known_items:]
    assert len(to_plain_json(new_items).encode()) <= part.text_bytes <= len(json.dumps(new_items)) + 1
    assert part.allowance_tokens == 30 * result.count("\ufdfa")
