"""What this process counts, for Prometheus to scrape."""

from proxy.core.money import NANOS_PER_USD
from proxy.core.records import CONTEXT_BLOCKS, Call, ToolCall
from proxy.telemetry.series import OTHER, Counter, Durations, Labels


class Metrics:
    def __init__(self) -> None:
        self.series: list[Counter | Durations] = []
        self._labels = Labels()
        self._calls = self._counter("calls", "Calls, refused ones too.", "team", "agent", "model", "outcome")
        self._cost = self._counter("cost_usd", "What model calls cost.", "team", "agent", "model")
        self._tokens = self._counter("tokens", "Tokens, by how they are priced.", "team", "agent", "model", "kind")
        self._context = self._counter("context_tokens", "Input tokens, by block of the context.", "team", "block")
        self._actions = self._counter("actions", "What the proxy changed in calls.", "team", "action")
        self._refusals = self._counter("refusals", "Calls that the proxy refused.", "team", "code")
        self._retries = self._counter("retries", "Calls that repeat an earlier one.", "team", "agent", "reason")
        self._estimated = self._counter("estimated_usd", "The part of the cost that is an estimate.", "team")
        self._overrun = self._counter("overrun_usd", "What calls cost beyond their holds.")
        self._impossible = self._counter("impossible_usage", "Replies whose usage can't be true.", "model")
        self._call_seconds = self._durations("call_seconds", "How long calls to providers took.", "model")
        self._tool_calls = self._counter("tool_calls", "Tool calls.", "team", "tool")
        self._tool_cost = self._counter("tool_cost_usd", "Tools' fees.", "team", "tool")
        self._tool_failures = self._counter("tool_failures", "Tool calls that failed.", "team", "tool", "failure")
        self._tool_seconds = self._durations("tool_seconds", "From a tool call to its result.", "tool")
        self._job_failures = self._counter("job_failures", "Background jobs that failed, and were restarted.", "job")

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        per_unit = NANOS_PER_USD if name.endswith("_usd") else 1
        counter = Counter(f"spendgate_{name}_total", meaning, labels, self._labels, per_unit)
        self.series.append(counter)
        return counter

    def _durations(self, name: str, meaning: str, label: str) -> Durations:
        durations = Durations(f"spendgate_{name}", meaning, label, self._labels)
        self.series.append(durations)
        return durations

    def call(self, call: Call, overrun_nanos: int = 0) -> None:
        team = self._labels.admit("team", call.team)  # once here, or with many teams each counter would do it
        agent, model = call.agent, call.model or call.requested_model
        if call.failure in ("unknown_model", "unpriced_model"):
            model = OTHER  # misspelt names must not use up the label's values
        self._calls.add((team, agent, model, call.outcome))
        if call.outcome == "refused":
            self._refusals.add((team, call.failure or ""))
        elif call.model:
            self._call_seconds.add(model, call.latency_ms)
        if call.is_charged or call.cost_nanos:
            self._charge(call, team, agent, model)
        if call.actions:
            for action in call.actions.split(","):
                self._actions.add((team, action))
        if call.retry_reason:
            self._retries.add((team, agent, call.retry_reason))
        if overrun_nanos > 0:
            self._overrun.add((), overrun_nanos)

    def _charge(self, call: Call, team: str, agent: str, model: str) -> None:
        self._cost.add((team, agent, model), call.cost_nanos)
        self._estimated.add((team,), call.cost_nanos if call.estimated else 0)
        fresh_tokens = call.input_tokens - call.cache_read_tokens - call.cache_write_tokens
        self._tokens.add((team, agent, model, "fresh_input"), fresh_tokens)
        self._tokens.add((team, agent, model, "cache_read"), call.cache_read_tokens)
        self._tokens.add((team, agent, model, "cache_write"), call.cache_write_tokens)
        self._tokens.add((team, agent, model, "output"), call.output_tokens)
        sizes = call.rules_tokens, call.workspace_tokens, call.retrieval_tokens, call.recent_tokens, call.summary_tokens
        for block, tokens in zip(CONTEXT_BLOCKS, sizes, strict=True):
            if tokens:
                self._context.add((team, block), tokens)

    def impossible_usage(self, model: str) -> None:
        self._impossible.add((model,))

    def job_failure(self, job: str) -> None:
        self._job_failures.add((job,))

    def tool_call(self, tool_call: ToolCall) -> None:
        key = tool_call.team, tool_call.tool
        self._tool_calls.add(key)
        self._tool_cost.add(key, tool_call.cost_nanos)

    def tool_result(self, tool_call: ToolCall) -> None:
        if tool_call.latency_ms is not None:
            self._tool_seconds.add(tool_call.tool, tool_call.latency_ms)
        if tool_call.failure:
            self._tool_failures.add((tool_call.team, tool_call.tool, tool_call.failure))
