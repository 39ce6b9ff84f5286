-- Put before the scripts for answers under way. storage/live.py says what they do, and sql/live.py has the same rules.
-- These times are the server's own, since they are compared with how long a writer has been running.
local time = redis.call('TIME')
local microseconds = time[1] * 1000000 + time[2]

local function holder_of(turn_key)
  return string.match(redis.call('GET', turn_key) or '', '^%d+:~?(.*)$') or ''
end
