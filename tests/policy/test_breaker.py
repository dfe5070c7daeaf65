import json
from pathlib import Path
from random import Random

import pytest

from bench.breaker import replay
from proxy.core.tasks import Conversation
from proxy.policy.breaker import History, read_history
from proxy.protocols.parse_cache import ParseCache
from proxy.settings.schema import Settings
from tests.support.histories import PROTOCOLS, Said, Step, User, facts_of, request

RUNS = Path(__file__).resolve().parents[3] / "shared" / "traces" / "runs.jsonl.gz"
SAME = Step(arguments='{"table": "secret"}', result="private")
FILE = {"upstreams": {"local": {"base_url": "http://127.0.0.1/v1"}}, "tools": {"wait*": {"polls": True}}}
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def other(number, result="rows"):
    return Step(arguments=f'{{"page": {number}}}', result=result)


def failing(count):
    return [other(number, f"Error: no page {number}") for number in range(count)]


def read(history, protocol="chat", **sections):
    info = facts_of(protocol, request(protocol, [User("Go."), *history]))
    return read_history(info, Settings.model_validate(FILE | sections))


def found(history, protocol="chat", conversation=None, **sections):
    return read(history, protocol, **sections).finding(conversation)


def verdict(*arguments, **options):
    finding = found(*arguments, **options)
    return "loop" if finding.loop else "notice" if finding.notice else None


def approved_at(history):
    so_far = read(history)
    return Conversation(forgiven_steps=so_far.steps, last_forgiven_step=so_far.last_step)


@every_protocol
def test_the_third_repeat_is_warned_and_the_fourth_stopped(protocol):
    assert [verdict([SAME] * count, protocol) for count in range(6)] == [None, None, None, "notice", "loop", "loop"]


def test_the_cause_names_tool_and_count_but_quotes_nothing():
    assert found([SAME] * 4).loop == "read_rows was called 4 times in a row with the same arguments and result"


@pytest.mark.parametrize(
    "steps",
    [
        [other(number) for number in range(30)],
        [Step(result=f"{number}% done") for number in range(30)],
        [Step(tool=f"tool_{number}") for number in range(30)],
    ],
)
def test_new_arguments_results_or_tools_are_progress(steps):
    assert verdict(steps) is None


@every_protocol
def test_the_spelling_of_arguments_does_not_hide_a_loop(protocol):
    spellings = ['{"a":1,"b":2}', '{"b": 2, "a": 1}', '{\n "a": 1,\n "b": 2\n}', '{"a":1, "b":2}']
    assert verdict([Step(arguments=text) for text in spellings], protocol) == "loop"


@pytest.mark.parametrize("arguments", ["ls -l", "[" * 100_000, "9" * 5000], ids=["text", "deep", "long number"])
def test_arguments_need_not_be_json(arguments):
    assert verdict([Step(arguments=arguments)] * 4) == "loop"


def test_a_commands_timing_does_not_hide_a_loop():
    head = "Chunk ID: {0}\nWall time: 0.{0} seconds\nProcess exited with code 0\nOutput:\nsame"
    assert verdict([Step(result=head.format(7**number)) for number in range(4)], "responses") == "loop"


def test_waiting_for_a_command_is_no_loop():
    head = "Chunk ID: {}\nWall time: 5.0 seconds\nProcess running with session ID 7\nOutput:\n"
    assert verdict([Step("write_stdin", result=head.format(number)) for number in range(9)], "responses") is None


def test_screenshots_are_never_taken_to_be_the_same():
    picture = [{"type": "image", "source": {"type": "base64", "data": "AAAA"}}]
    assert verdict([Step("scroll", result=picture)] * 8, "messages") is None


@every_protocol
def test_a_step_that_keeps_coming_back_is_a_loop(protocol):
    steps = [step for number in range(5) for step in (SAME, other(number))]
    assert [verdict(steps[:count], protocol) for count in (6, 7, 8, 9)] == [None, "notice", None, "loop"]


def test_repeats_older_than_twenty_steps_are_forgotten():
    def spread(gap):
        return [SAME, *map(other, range(gap)), SAME, SAME, other(99), SAME, SAME]

    assert (verdict(spread(14)), verdict(spread(15))) == ("loop", "notice")


@every_protocol
def test_the_same_error_is_a_loop_whatever_the_arguments(protocol):
    steps = [other(number, "Error: no such table") for number in range(4)]
    assert (verdict(steps[:3], protocol), verdict(steps, protocol), verdict(failing(9), protocol)) == (
        "notice",
        "loop",
        None,
    )


@every_protocol
def test_one_turns_parallel_calls_count_once(protocol):
    denied = [other(number, "Error: access denied") for number in range(6)]
    finding = found([denied], protocol)
    assert not (finding.loop or finding.notice or finding.read_only)
    assert [verdict([[SAME] * 30] * turns, protocol) for turns in (1, 2, 3, 4)] == [None, None, "notice", "loop"]
    assert verdict([denied] * 4, protocol) == "loop"
    assert verdict([[SAME, other(1, "x")]] * 5, protocol) == "loop"


@pytest.mark.parametrize(
    ("between", "result"),
    [
        ([Step("edit", f'{{"line": {number}}}', "Done.") for number in range(9)], None),
        ([Step("edit", f'{{"line": {number % 2}}}', "Done.") for number in range(9)], "loop"),
        ([Step("edit", f'{{"line": {number}}}', f"Error: no line {number}") for number in range(9)], "loop"),
        ([other(number) for number in range(9)], "loop"),
    ],
    ids=["new edits", "the same two edits", "failed edits", "reads"],
)
def test_a_new_successful_change_between_repeats_is_progress(between, result):
    build = Step("bash", '{"command": "make"}', "")
    tools = {"<edit|bash>": {"side_effects": True}}
    assert verdict([step for change in between for step in (change, build)], tools=tools) == result


@pytest.mark.parametrize(
    ("arguments", "is_poll"),
    [
        ({"command": "sleep 30; ci status"}, True),
        ({"command": "cd app && sleep 5 && curl localhost"}, True),
        ({"command": "until ready\ndo sleep 1; done"}, True),
        ({"command": ["bash", "-lc", "sleep 30; ci status"]}, True),
        ({"cmd": "gh run watch 7"}, True),
        ({"command": "gh pr checks --watch"}, True),
        ({"command": "watch -n 5 ci status"}, True),
        ({"command": "tail -f build.log"}, True),
        ('await tools.exec_command({cmd: "sleep 30; ci status"})', True),
        ({"command": "grep 'sleep 30' ci.sh"}, False),
        ({"command": "ci status", "description": "sleep 30"}, False),
        ({"command": "tail build.log"}, False),
        ({"content": "sleep 30"}, False),
    ],
)
def test_a_command_that_sleeps_or_watches_is_a_poll(arguments, is_poll):
    step = Step("bash", arguments if isinstance(arguments, str) else json.dumps(arguments), "pending")
    assert verdict([step] * 6) == (None if is_poll else "loop")


def test_calls_that_share_an_id_are_paired_in_order():
    batch = [Step("wait", result="same", id="0"), Step(id="0")]
    assert verdict([[batch[0], batch[1]._replace(result=f"page {number}")] for number in range(6)]) is None


@every_protocol
def test_polls_neither_make_nor_break_a_loop(protocol):
    poll = Step("wait_agent", result="Error: timed out")
    finding = found([poll] * 30, protocol)
    assert not (finding.loop or finding.notice or finding.read_only)
    assert verdict([SAME, *[poll] * 30] * 4, protocol) == "loop"
    assert verdict([SAME] * 3 + [poll], protocol) is None


@every_protocol
def test_a_user_message_starts_afresh(protocol):
    assert verdict([*[SAME] * 4, User("Again."), SAME, SAME], protocol) is None
    assert verdict([*[SAME] * 4, Said("Stuck."), User("Again.")], protocol) is None


def test_a_reminder_beside_a_result_does_not():
    body = request("messages", [User("Go."), *[SAME] * 4])
    for message in body["messages"][2::2]:
        message["content"].append({"type": "text", "text": "<system-reminder>"})
    assert read_history(facts_of("messages", body), Settings.model_validate(FILE)).finding(None).loop


@pytest.mark.parametrize("step", [SAME, SAME._replace(id="always")])
def test_an_approval_forgives_the_steps_so_far_and_no_more(step):
    approval = approved_at([step] * 4)
    assert [verdict([step] * count, conversation=approval) for count in (4, 6, 7, 8)] == [None, None, "notice", "loop"]


def test_an_approval_outlives_compaction():
    steps = [SAME._replace(id=f"call_{number}") for number in range(14)]
    approval = approved_at(steps[:10])
    assert verdict(steps[6:12], conversation=approval) is None
    assert verdict(steps[6:], conversation=approval) == verdict(steps[10:], conversation=approval) == "loop"


@every_protocol
def test_five_failures_running_mean_read_only_until_a_success(protocol):
    histories = failing(4), failing(5), failing(25), [*failing(5), other(9)]
    assert [found(history, protocol).read_only for history in histories] == [False, True, True, False]


def test_only_a_new_failure_is_the_last():
    histories = failing(1), [[*failing(1), SAME]], [*failing(1), SAME], [*failing(1), Said("No."), User("Oh.")]
    assert [read(history).last_failed for history in histories] == [True, True, False, False]


def test_each_rule_can_be_set_or_switched_off():
    assert [verdict([SAME] * count, breaker={"in_a_row": 2}) for count in (1, 2)] == [None, "loop"]
    assert [verdict([SAME] * count, breaker={"in_a_row": None}) for count in (4, 5)] == ["notice", "loop"]
    lenient = {"in_a_row": 30, "in_last_20": None}
    assert [verdict([SAME] * count, breaker=lenient) for count in (28, 29, 30)] == [None, "notice", "loop"]
    assert read([Step(result="Error")] * 9, breaker=None) == History(9, "step_9", last_failed=True)


@pytest.mark.skipif(not RUNS.exists(), reason="the recorded agent runs are not part of the project")
@pytest.mark.slow
def test_real_runs_are_stopped_when_they_loop_and_seldom_when_they_succeed():
    runs = replay(RUNS)
    successes = [run.stopped for run in runs if run.success]
    assert sum(successes) / len(successes) < 0.005
    assert {run.stopped for run in runs if run.has_four_in_a_row} == {True}


@every_protocol
@pytest.mark.parametrize("seed", range(4))
def test_going_on_from_the_last_turn_finds_what_reading_it_all_does(protocol, seed):
    random, settings, reader = Random(seed), Settings.model_validate(FILE), PROTOCOLS[protocol]
    steps = [SAME, SAME, Step("wait_for_it"), *failing(3), *map(other, range(4))]
    history, cache, kinds = [User("Go.")], ParseCache(), set()
    for _ in range(60):
        history += [Said("Done."), User("More.")] if random.random() < 0.03 else [random.choices(steps, k=seed + 1)]
        fields = request(protocol, history)
        resumed = reader.read(cache.parse(json.dumps(fields).encode(), reader.prompt_keys[0]), cache)
        found = read_history(resumed, settings)
        assert resumed.opening and found == read(history[1:], protocol)
        kinds.add(bool(found.repeats))
    assert kinds == {False, True}
