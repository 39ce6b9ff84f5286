#!lua
-- Puts an archived conversation back. ARGV: call, then the records and the pairs of each part, counted in `call`.
if load_head() or call.ticket ~= current_ticket() then return { 'changed' } end
redis.call('DEL', TICKET)

local position = 2
local function fill(command, key, count)
  local last = position + count - 1
  -- In slices, since Lua's stack is small.
  for from = position, last, 1000 do
    redis.call(command, key, unpack(ARGV, from, math.min(from + 999, last)))
  end
  position = last + 1
end

fill('RPUSH', LOG, call.counts[1])
fill('HSET', KEYED, call.counts[2])
fill('ZADD', RECENT, call.counts[3])
fill('HSET', FIELDS, call.counts[4])
fill('HSET', ARTIFACTS, call.counts[5])

local head = call.head
redis.call('HSET', HEAD, 'address', call.address, 'rewinds', head.rewinds)
head.rewinds = nil
head.archived, head.archived_id, head.epoch = head.version, head.last_id, current_epoch()
head.kept_until, head.recent_at, head.recent_version = 0, now, head.version
head.parts, head.erased_at = count_parts(), call.erased_at
renew(head)
save(head, true)
return { 'ok' }
