-- Put after prelude.lua in the scripts that answer a Read.
local function named_in(hash, names)
  if not names then return false end
  local found = {}
  for _, name in ipairs(names) do
    local value = redis.call('HGET', hash, name)
    if value then
      table.insert(found, name)
      table.insert(found, value)
    end
  end
  return found
end

-- Returns {'ok', state, expiry, rewinds, now, whether `known` is held, first version, records, fields, artifacts,
-- the version of `key`, picked records}. Records, fields and artifacts are false unless they were looked for,
-- since an empty table costs as much as a call.
local function page_of(head, state, rewinds)
  local from, to = call.after + 1, math.min(head.version, (call.before or math.huge) - 1)
  if call.newest then from = math.max(from, to - call.limit + 1) else to = math.min(to, from + call.limit - 1) end
  from = math.max(from, head.base + 1)
  local records = from <= to and redis.call('LRANGE', LOG, whole(from - head.base - 1), whole(to - head.base - 1))

  local picked = call.picks and {} or false
  for index, version in ipairs(call.picks or {}) do
    picked[index] = version > head.base and version <= head.version and record_at(head, version)
  end

  return {
    'ok',
    state,
    head.expires_at,
    rewinds,
    now,
    (not call.known or holds(head, unpack(call.known))) and 1 or 0,
    from,
    records,
    call.all_fields and redis.call('HGETALL', FIELDS) or named_in(FIELDS, call.fields),
    named_in(ARTIFACTS, call.artifacts),
    call.key and tonumber(string.match(redis.call('HGET', KEYED, call.key) or '0', '^%d+')) or 0,
    picked,
  }
end
