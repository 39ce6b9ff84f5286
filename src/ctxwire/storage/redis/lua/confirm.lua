#!lua flags=allow-oom
-- Notes that the archive has the log up to `reached` and ends at `latest`, and trims the log to its tail.
-- With `last_prompt`, it also has the prompts up to that record. With no `reached`, only prompts were archived.
local head = load_head()
local is_same = head and head.incarnation == call.incarnation

-- Also without `last_prompt`, since prompts from 0.1.0, or from before there was an archive, have no mark yet.
local function confirm_prompts()
  -- By the record's id, since serials repeat after a rollback or an eviction.
  local serial = call.last_prompt and tonumber(redis.call('HGET', PROMPTS, 'last:' .. call.last_prompt))
  if serial and serial > tonumber(redis.call('HGET', PROMPTS, 'archived') or 0) then
    redis.call('HSET', PROMPTS, 'archived', whole(serial))
    -- Any that remain are newer, so their wait begins again.
    redis.call('ZREM', UNARCHIVED_PROMPTS, call.name)
  end
  mark_prompts(head, unarchived_prompts())
end

if not call.reached then
  if not (is_same and head.epoch) then return { 'changed' } end
  confirm_prompts()
  save(head)
  return { 'ok' }
end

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

confirm_prompts()
if has_unarchived_entries(head) then
  redis.call('ZADD', UNARCHIVED, whole(server_now), call.name)
else
  redis.call('ZREM', UNARCHIVED, call.name)
end
save(head)
return { 'ok' }
