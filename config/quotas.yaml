# spendgate's quota file. A saved edit applies within 3 seconds; `spendgate check FILE` tests one first.
# An absent limit is unlimited. Patterns ignore case, and the first that matches wins.

quotas:
  global: {usd: 500, per: month, timezone: UTC}
  task: {usd: 5}                # calls with the same X-Task-Id
  turn: {output_tokens: 16384}  # one call

policy:
  low: {at: 70%, downgrade: 1}  # steps along `cheaper`
  critical:
    at: 90%
    downgrade: 2
    forbid_tools: [side_effects]
    notice: Little budget is left for this task. Finish now, and report what is done and what remains.
  exhausted: reject             # or `ask`: park the call until `spendgate approve`

upstreams:                      # where a variable is unset, the caller's own key is passed on
  openai:
    base_url: https://api.openai.com/v1
    api_key_env: OPENAI_API_KEY
    models: ["gpt-*", "o[0-9]*", "chatgpt-*", "codex-*", "text-embedding-*", "ft:*"]
  anthropic:
    base_url: https://api.anthropic.com/v1
    api_key_env: ANTHROPIC_API_KEY
    models: ["claude-*"]

models:                         # prices come from genai-prices; `priced_as` stands in for one that it lacks
  "gpt-6*-astra": {cheaper: gpt-6.2-sol, priced_as: gpt-6.3-astra}
  "gpt-*-sol": {cheaper: gpt-6.1-terra, priced_as: gpt-6.2-sol, drop_params: &sampling [temperature, top_p]}
  "gpt-*-terra": {cheaper: gpt-6-luna, priced_as: gpt-6.1-terra, drop_params: *sampling}
  "gpt-*-luna": {priced_as: gpt-6-luna, drop_params: *sampling}
  "claude-fable-*": {cheaper: claude-opus-5-5, priced_as: claude-fable-5-2}
  "claude-opus-*": {cheaper: claude-sonnet-5-5, priced_as: claude-opus-5-5, drop_params: &claude [temperature, top_p, top_k]}
  "claude-sonnet-*": {cheaper: claude-haiku-5-5, priced_as: claude-sonnet-5-5, drop_params: *claude}
  "claude-haiku-*": {priced_as: claude-haiku-5-5, drop_params: *claude}

tools:
  "wait*": &polls {polls: true}  # repeats are normal, so the loop breaker ignores them
  "sleep*": *polls
  "write*": &side_effects {side_effects: true}
  "edit*": *side_effects
  "*edit": *side_effects
  "str_replace*": *side_effects
  "create*": *side_effects
  "update*": *side_effects
  "delete*": *side_effects
  "*_delete_*": *side_effects
  "remove*": *side_effects
  "drop*": *side_effects
  "send*": *side_effects
  "deploy*": *side_effects
  "*patch": *side_effects
  "*bash": *side_effects
  "*shell*": *side_effects
  "exec*": *side_effects
  "run_*": *side_effects
  "computer*": *side_effects
  "*search*": &retrieval {retrieval: true}  # old results are the first to be trimmed
  "*fetch*": *retrieval
