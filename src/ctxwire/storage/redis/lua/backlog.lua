#!lua flags=allow-oom
-- Returns {} if there is nothing to do, or else
-- {state, expiry, address, epoch, first version, records, artifacts, prompts}.
-- `call.cargo` says what is wanted: 'entries', 'prompts' or 'both'. The epoch is false if the log is left out.
local head, state = load_head()
if not head then
  redis.call('ZREM', UNARCHIVED, call.name)
  redis.call('ZREM', UNARCHIVED_PROMPTS, call.name)
  return {}
end

-- Returns {most, the newest serial, {serial, place, ids}…, each id and its value}, or false if none is unarchived.
local function take_prompts()
  local first, newest = unarchived_prompts()
  if not first then return false end
  local prompts, values, is_taken, size = {}, {}, {}, 0
  for serial = first, newest do
    local place, ids = prompt_at(serial)
    table.insert(prompts, { serial, place, ids })
    for _, id in ipairs(ids) do
      if not is_taken[id] then
        is_taken[id] = true
        local value = redis.call('HGET', PROMPTS, 'value:' .. id)
        table.insert(values, id)
        table.insert(values, value)
        size = size + #value
      end
    end
    if #prompts >= call.most_entries or size >= call.most_bytes then break end
  end
  return { tonumber(redis.call('HGET', PROMPTS, 'most')), newest, prompts, values }
end

-- A conversation that lacks a part makes way for the archive's copy, so its prompts cannot wait for their own round.
local prompts = false
if call.cargo ~= 'entries' or (head.has_unarchived_prompts and head.parts ~= count_parts()) then
  prompts = take_prompts()
  if not prompts then
    -- They were archived meanwhile, or their key was evicted.
    redis.call('ZREM', UNARCHIVED_PROMPTS, call.name)
    if head.has_unarchived_prompts then
      mark_prompts(head, false)
      state = save(head)
    end
  end
end

local epoch = current_epoch()
local is_checked = head.epoch == epoch
local is_log_archived = is_checked and head.archived == head.version
if is_log_archived then redis.call('ZREM', UNARCHIVED, call.name) end
-- Prompts need only the conversation's row. Further entries are left to their writers, who may be committing them.
if is_log_archived or (call.cargo == 'prompts' and is_checked and head.archived > 0) then
  if not prompts then return {} end
  return { state, head.expires_at, redis.call('HGET', HEAD, 'address'), false, 0, {}, {}, prompts }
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
return { state, expires_at, redis.call('HGET', HEAD, 'address'), epoch, first, records, artifacts, prompts }
