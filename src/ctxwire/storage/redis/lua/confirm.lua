#!lua flags=allow-oom
-- Notes that the archive has the log up to `reached` and ends at `latest`, and trims the log to its tail.
local head = load_head()
local is_same = head and head.incarnation == call.incarnation
if not (is_same and call.latest[1] >= head.base and holds(head, unpack(call.reached))) then
  -- Redis may have lost these writes, and what it has or is being given may have been read before they were committed.
  redis.call('DEL', TICKET)
  if head and head.epoch then
    head.epoch = ''
    save(head)
  end
  return { 'changed' }
end
if not holds(head, unpack(call.latest)) or head.merges ~= call.merges then return { 'diverged' } end

if call.reached[1] > head.archived then head.archived, head.archived_id = unpack(call.reached) end
if not head.epoch then redis.call('ZREM', ONLY_COPIES, call.name) end
head.epoch = call.epoch or head.epoch
if head.expires_at >= NEVER then renew(head) end
local is_complete = head.parts == count_parts()

local function is_too_long()
  return head.version - head.base > call.tail_entries or head.size - head.base_size > call.tail_bytes
end

while is_complete and head.base < head.archived and is_too_long() do
  local record, effects
  repeat
    record = redis.call('LPOP', LOG)
    effects = effects_of(record)
    head.base = head.base + 1
  until effects
  head.base_id, head.base_size = id_of(record), head.base_size + effects.size
  for _, id in ipairs(effects.artifacts or {}) do redis.call('HDEL', ARTIFACTS, id) end
end
if is_complete then head.parts = count_parts() end

if is_unarchived(head) then
  redis.call('ZADD', UNARCHIVED, whole(server_now), call.name)
else
  redis.call('ZREM', UNARCHIVED, call.name)
end
save(head)
return { 'ok' }
