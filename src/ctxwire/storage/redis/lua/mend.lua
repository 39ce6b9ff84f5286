#!lua flags=allow-oom
-- For a conversation with other parts than its head counts: one was evicted, or 0.1.0 wrote it and did not count.
-- Makes them again from the log, or else makes way for the archive's copy.
local SLICE = 200

local head = load_head()
if not head or head.parts == count_parts() then return { 'ok' } end

-- All that follows from a whole log, or nothing if an artifact is gone.
local function derive_parts()
  local keyed, fields, recent, write = {}, {}, {}, {}
  local slice
  for version = 1, head.version do
    local place = (version - 1) % SLICE
    if place == 0 then slice = redis.call('LRANGE', LOG, whole(version - 1), whole(version + SLICE - 2)) end
    local record = slice[place + 1]
    table.insert(write, record)
    local effects = effects_of(record)
    if effects then
      local write_id = string.sub(id_of(record), 1, 16)
      for _, id in ipairs(effects.artifacts or {}) do
        if redis.call('HEXISTS', ARTIFACTS, id) == 0 then return nil end
      end
      for name, index in pairs(effects.fields or {}) do fields[name] = write[index] end
      if effects.key then
        keyed[effects.key] = whole(version) .. ':' .. write_id .. ':' .. effects.digest
      elseif version > head.recent_version or tonumber(string.match(record, '^%d+')) > now - MINUTE then
        recent[write_id] = version
      end
      write = {}
    end
  end
  return { keyed = keyed, fields = fields, recent = recent }
end

local derived = head.base == 0 and derive_parts()
if derived then
  redis.call('UNLINK', KEYED, FIELDS)
  for key, value in pairs(derived.keyed) do redis.call('HSET', KEYED, key, value) end
  for name, record in pairs(derived.fields) do redis.call('HSET', FIELDS, name, record) end
  for write_id, version in pairs(derived.recent) do redis.call('ZADD', RECENT, whole(version), write_id) end
  head.parts = count_parts()
  save(head, true)
  return { 'ok' }
end

if not head.epoch then fail_as_damaged() end
if not call.tiered then return { 'archived' } end
if is_unarchived(head) or head.epoch ~= current_epoch() then return { 'unchecked' } end
delete_parts()
return { 'ok' }
