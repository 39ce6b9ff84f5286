#!lua flags=allow-oom
-- Returns {whether it is stopped, whether it is followed, the draft's length, whether the draft is new}.
local DRAFT, CHUNKS, STOP, FOLLOWED = unpack(KEYS)
local draft_id, turn_id, age, offset, text, life = unpack(ARGV)

local stopped_at, stopped_turn = string.match(redis.call('GET', STOP) or '0 ', '^(%d+) (.*)$')
local is_stopped = tonumber(stopped_at) > microseconds - age or (turn_id ~= '' and stopped_turn == turn_id)

local held = redis.call('GET', DRAFT)
local length, is_new = -1, false
if draft_id ~= '' and (held == draft_id or (not held and offset == '-1')) then
  is_new = not held
  if is_new then redis.call('DEL', CHUNKS) end
  length = redis.call('STRLEN', CHUNKS)
  if text ~= '' and not is_new and length == tonumber(offset) then length = redis.call('APPEND', CHUNKS, text) end
  redis.call('SET', DRAFT, draft_id, 'PX', life)
  if length > 0 then redis.call('PEXPIREAT', CHUNKS, string.format('%d', microseconds / 1000 + life)) end
end
return { is_stopped and 1 or 0, redis.call('EXISTS', FOLLOWED), length, is_new and 1 or 0 }
