-- Format 2: accounts, users and keys as data. `named_json.py` is the rest of it.

-- The table has a new name on purpose. A replica of format 1 then fails its next transaction, and so spends nothing.
-- The order of the key puts the teams' rows on a few pages of their own, and a task's row beside those of its agents.
CREATE TABLE balances (
    scope TEXT NOT NULL,
    team TEXT NOT NULL,
    id TEXT NOT NULL,
    task TEXT NOT NULL,
    starts_at_ms BIGINT NOT NULL,
    ends_at_ms BIGINT NOT NULL,
    spent_nanos BIGINT NOT NULL,
    held_nanos BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    held_calls BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    held_tokens BIGINT NOT NULL,
    saved_nanos BIGINT NOT NULL,
    saved_tokens BIGINT NOT NULL,
    saved_calls BIGINT NOT NULL,
    announced TEXT NOT NULL,
    active_at_ms BIGINT NOT NULL,
    top_up_nanos BIGINT NOT NULL,
    excess_refund_nanos BIGINT NOT NULL,
    last_entry_at_ms BIGINT NOT NULL,
    uncounted_until_ms BIGINT NOT NULL,
    unbounded_calls BIGINT NOT NULL,
    unbounded_nanos BIGINT NOT NULL,
    unbounded_tokens BIGINT NOT NULL,
    PRIMARY KEY (task, scope, team, id, ends_at_ms, starts_at_ms)
) WITHOUT ROWID;
INSERT INTO balances SELECT
    CASE WHEN agent != '' THEN 'agent' WHEN task != '' THEN 'task' WHEN team != '' THEN 'team' ELSE 'global' END,
    team,
    CASE WHEN agent != '' THEN agent WHEN task != '' THEN task WHEN team != '' THEN team ELSE 'global' END,
    task, starts_at_ms, ends_at_ms, spent_nanos, held_nanos, calls, held_calls,
    input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, held_tokens,
    saved_nanos, saved_tokens, saved_calls, announced, active_at_ms, 0, 0,
    CASE WHEN held_calls > 0 AND last_hold_at_ms > active_at_ms THEN last_hold_at_ms ELSE active_at_ms END, 0, 0, 0, 0
FROM budgets CROSS JOIN (SELECT MAX(at_ms) AS last_hold_at_ms FROM holds) AS latest;
DROP TABLE budgets;
CREATE INDEX balances_short ON balances (ends_at_ms) WHERE ends_at_ms - starts_at_ms <= 3600000;

ALTER TABLE holds ADD COLUMN unbounded_nanos BIGINT NOT NULL DEFAULT 0;
ALTER TABLE holds ADD COLUMN unbounded_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN conversation TEXT NOT NULL DEFAULT '';
ALTER TABLE calls ADD COLUMN cache_write TEXT NOT NULL DEFAULT '';
ALTER TABLE calls ADD COLUMN repeats BIGINT NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN prefix_hash TEXT;
ALTER TABLE calls ADD COLUMN prefix_tokens BIGINT NOT NULL DEFAULT 0;
CREATE INDEX calls_by_prefix ON calls (team, prefix_hash, at_ms) WHERE prefix_hash IS NOT NULL;

-- Each is empty where there is none.
ALTER TABLE calls ADD COLUMN user_id TEXT NOT NULL DEFAULT '';
ALTER TABLE calls ADD COLUMN key_id TEXT NOT NULL DEFAULT '';
ALTER TABLE holds ADD COLUMN user_id TEXT NOT NULL DEFAULT '';
ALTER TABLE holds ADD COLUMN key_id TEXT NOT NULL DEFAULT '';
ALTER TABLE tool_calls ADD COLUMN user_id TEXT NOT NULL DEFAULT '';
ALTER TABLE tool_calls ADD COLUMN key_id TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN at_limit BIGINT NOT NULL DEFAULT 0;
UPDATE tasks SET at_limit = 1 WHERE hit_limit = 1;
ALTER TABLE tasks ADD COLUMN user_id TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN key_id TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN user_id TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN key_id TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN reason TEXT NOT NULL DEFAULT '';
CREATE INDEX tasks_by_user ON tasks (team, user_id, seq) WHERE user_id != '';

-- For summing one team's or one user's spend in a period. Only a query that repeats an index's condition can use it.
CREATE INDEX calls_by_team ON calls (team, at_ms) WHERE seq > 0;
CREATE INDEX calls_by_user ON calls (team, user_id, at_ms) WHERE user_id != '';
CREATE INDEX fees_by_team ON tool_calls (team, at_ms) WHERE seq > 0 AND cost_nanos > 0;
CREATE INDEX fees_by_user ON tool_calls (team, user_id, at_ms) WHERE user_id != '' AND cost_nanos > 0;

CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    team TEXT NOT NULL,
    name TEXT NOT NULL,
    user_id TEXT NOT NULL,
    task TEXT NOT NULL,
    made_by TEXT NOT NULL,
    created_at_ms BIGINT NOT NULL,
    expires_at_ms BIGINT,
    revoked_at_ms BIGINT,
    last_used_at_ms BIGINT
);
INSERT INTO keys (id, hash, team, name, user_id, task, made_by, created_at_ms)
SELECT 'key-' || SUBSTR(key_hash, 8, 16), key_hash, team, '', '', id, '', created_at_ms
FROM tasks WHERE key_hash IS NOT NULL;
CREATE INDEX keys_by_task ON keys (team, task);
CREATE INDEX keys_issued ON keys (created_at_ms, id) WHERE task = '';
DROP INDEX tasks_by_key;
ALTER TABLE tasks DROP COLUMN key_hash;

CREATE TABLE adjustments (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    at_ms BIGINT NOT NULL,
    team TEXT NOT NULL,
    task TEXT NOT NULL,
    user_id TEXT NOT NULL,
    nanos BIGINT NOT NULL,
    reason TEXT NOT NULL,
    actor TEXT NOT NULL
);
CREATE INDEX adjustments_by_time ON adjustments (at_ms);

-- The answer that a request with an Idempotency-Key got, to give again if the request is repeated.
CREATE TABLE idempotency (
    caller TEXT NOT NULL,
    key TEXT NOT NULL,
    request_hash TEXT NOT NULL,
    response TEXT NOT NULL,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (caller, key)
);
CREATE INDEX idempotency_by_time ON idempotency (at_ms);

-- The calls and tool calls of the hour from `at_ms`, summed in each way that `queries/hourly.py` lists.
-- The proxy fills the table again in the background. Reports read the records themselves until it has.
DROP TABLE totals;
CREATE TABLE totals (
    seq INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    at_ms BIGINT NOT NULL,
    team TEXT NOT NULL,
    name TEXT NOT NULL,
    detail TEXT NOT NULL,
    subdetail TEXT NOT NULL DEFAULT '',
    model_nanos BIGINT NOT NULL DEFAULT 0,
    estimated_nanos BIGINT NOT NULL DEFAULT 0,
    fee_nanos BIGINT NOT NULL DEFAULT 0,
    calls BIGINT NOT NULL DEFAULT 0,
    successes BIGINT NOT NULL DEFAULT 0,
    refusals BIGINT NOT NULL DEFAULT 0,
    retries BIGINT NOT NULL DEFAULT 0,
    latency_ms BIGINT NOT NULL DEFAULT 0,
    input_tokens BIGINT NOT NULL DEFAULT 0,
    cache_read_tokens BIGINT NOT NULL DEFAULT 0,
    cache_write_tokens BIGINT NOT NULL DEFAULT 0,
    output_tokens BIGINT NOT NULL DEFAULT 0,
    rules_tokens BIGINT NOT NULL DEFAULT 0,
    workspace_tokens BIGINT NOT NULL DEFAULT 0,
    retrieval_tokens BIGINT NOT NULL DEFAULT 0,
    recent_tokens BIGINT NOT NULL DEFAULT 0,
    summary_tokens BIGINT NOT NULL DEFAULT 0,
    failed_parse BIGINT NOT NULL DEFAULT 0,
    failed_permission BIGINT NOT NULL DEFAULT 0,
    failed_timeout BIGINT NOT NULL DEFAULT 0,
    failed_network BIGINT NOT NULL DEFAULT 0,
    failed_rate_limit BIGINT NOT NULL DEFAULT 0,
    failed_other BIGINT NOT NULL DEFAULT 0,
    tool_calls BIGINT NOT NULL DEFAULT 0,
    tool_failures BIGINT NOT NULL DEFAULT 0,
    timed_tool_calls BIGINT NOT NULL DEFAULT 0,
    tool_latency_ms BIGINT NOT NULL DEFAULT 0,
    repeated_calls BIGINT NOT NULL DEFAULT 0,
    repeated_nanos BIGINT NOT NULL DEFAULT 0,
    explained_retries BIGINT NOT NULL DEFAULT 0,
    rules_nanos BIGINT NOT NULL DEFAULT 0,
    bloat_nanos BIGINT NOT NULL DEFAULT 0,
    bloat_calls BIGINT NOT NULL DEFAULT 0,
    stacking_nanos BIGINT NOT NULL DEFAULT 0,
    stacking_calls BIGINT NOT NULL DEFAULT 0,
    drift_nanos BIGINT NOT NULL DEFAULT 0,
    drift_calls BIGINT NOT NULL DEFAULT 0,
    UNIQUE (kind, at_ms, team, name, detail, subdetail)
);
CREATE INDEX totals_by_time ON totals (at_ms);
DELETE FROM totalled;
