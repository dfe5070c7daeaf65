-- wrk's script, for one thread. Unlike plain wrk it checks every reply and waits for the calls in flight, so that
-- all the CPU time of a run belongs to calls that were counted.

local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } timespec;
  int clock_gettime(int clock, timespec *time);
  int getpid(void);
  int kill(int pid, int signal);
]])
local CLOCK_MONOTONIC, SIGINT, FOR_EVER_MS = 1, 2, 1e9
local TASKS_AT_ONCE = 61 -- each at another turn, so that any 61 calls running are the same work

local time = ffi.new("timespec")
local function now()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, time)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

local bodies, granted, received, latencies = {}, 0, 0, {}
local number, calls_per_task, least_calls, least_seconds, last_word, name, began, sent_at

function init(args)
  local path, mark
  path, mark, last_word, name = unpack(args, 1, 4)
  number, calls_per_task = tonumber(args[5]), tonumber(args[6])
  least_calls, least_seconds = tonumber(args[7]), tonumber(args[8])
  wrk.headers["Content-Type"] = "application/json"
  for line in io.lines(path) do
    local parts, from = {}, 1
    repeat
      local first, last = line:find(mark, from, true)
      parts[#parts + 1] = line:sub(from, first and first - 1)
      from = last and last + 1
    until not from
    bodies[#bodies + 1] = parts
  end
end

local function has_sent_enough()
  return granted >= least_calls and granted % #bodies == 0 and now() - began >= least_seconds
end

local function finish(text)
  outcome = outcome or text
  wrk.thread:stop()
  ffi.C.kill(ffi.C.getpid(), SIGINT) -- wakes wrk's main thread
end

function delay()
  began = began or now()
  if has_sent_enough() then
    if received == granted then
      finish(string.format("ok %d %.6f %s", received, now() - began, table.concat(latencies, " ")))
    end
    return FOR_EVER_MS
  end
  granted = granted + 1
  return 0
end

function request()
  if not began then return wrk.format() end -- wrk asks once before it connects, only to look at it
  local lane = number % TASKS_AT_ONCE
  local turn = lane + math.floor(number / TASKS_AT_ONCE)
  local task = string.format("%s-%d-%d", name, lane, math.floor(turn / calls_per_task))
  wrk.headers["X-Task-Id"], wrk.headers["X-Agent-Id"] = task, "agent-" .. lane % 8
  local text = wrk.format("POST", nil, nil, table.concat(bodies[turn % #bodies + 1], task))
  number, sent_at = number + 1, now()
  return text
end

function response(status, _, body)
  received = received + 1
  latencies[received] = string.format("%.4f", (now() - sent_at) * 1000) -- true only with one connection
  if status ~= 200 or not body:find(last_word, 1, true) then
    finish(string.format("a reply was not a whole 200: status %d, ending %q", status, body:sub(-600)))
  end
end

local worker
function setup(thread)
  worker = thread
end

function done(summary)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write
  local text = worker:get("outcome") or "the calls did not end in time"
  io.write("outcome: ", broken > 0 and broken .. " connections broke" or text, "\n")
end
