#!lua flags=allow-oom
-- Returns {} or {head, version of the first entry, entries, fields, artifacts}.
local ttl, after, before, limit = tonumber(take()), tonumber(take()), tonumber(take()), tonumber(take())
local newest, all_fields = take() == '1', take() == '1'

local version = current_version()
if version == 0 then return {} end
if ttl then renew(ttl) end

local first, last = after + 1, math.min(version, (before or math.huge) - 1)
if newest then first = math.max(first, last - limit + 1) else last = math.min(last, first + limit - 1) end
local entries = first <= last and redis.call('LRANGE', LOG, whole(first - 1), whole(last - 1)) or {}

local function named_in(hash)
  local found = {}
  for _ = 1, tonumber(take()) do
    local name = take()
    local value = redis.call('HGET', hash, name)
    if value then
      table.insert(found, name)
      table.insert(found, value)
    end
  end
  return found
end

local fields = named_in(FIELDS)
if all_fields then fields = redis.call('HGETALL', FIELDS) end
return { redis.call('HGETALL', HEAD), first, entries, fields, named_in(ARTIFACTS) }
