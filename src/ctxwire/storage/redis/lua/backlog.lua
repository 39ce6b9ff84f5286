#!lua flags=allow-oom
-- Returns {} if there is nothing to do, else {state, expiry, address, epoch, first version, records, artifacts}.
local head, state = load_head()
local epoch = current_epoch()
if not head or (head.epoch == epoch and head.archived == head.version) then
  redis.call('ZREM', UNARCHIVED, call.name)
  return {}
end

local lost_artifacts = head.parts and head.parts > count_parts() and redis.call('EXISTS', ARTIFACTS) == 0

-- Whole writes only, so that the archive never holds half of one.
local first = head.archived + 1
local records, artifacts, size, write = {}, {}, 0, {}
for version = first, head.version do
  local record = record_at(head, version)
  table.insert(write, record)
  local effects = effects_of(record)
  if effects then
    if lost_artifacts and effects.artifacts then
      if not head.epoch then fail_as_damaged() end
      if #records > 0 then break end
      -- This write is no longer whole. The conversation goes back to the archive's copy, as after a crash.
      delete_parts()
      return {}
    end
    for _, id in ipairs(effects.artifacts or {}) do
      -- One that is missing was trimmed with an earlier write, so the archive has it.
      local value = redis.call('HGET', ARTIFACTS, id)
      if value then
        table.insert(artifacts, id)
        table.insert(artifacts, value)
      end
    end
    for _, each in ipairs(write) do table.insert(records, each) end
    write = {}
    size = size + effects.size
    if #records >= call.most_entries or size >= call.most_bytes then break end
  end
end

-- One that Redis kept for good is about to have a second copy.
local expires_at = head.expires_at >= NEVER and now + (call.ttl or DAY) or head.expires_at
return { state, expires_at, redis.call('HGET', HEAD, 'address'), epoch, first, records, artifacts }
