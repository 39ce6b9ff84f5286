-- Put before every script. ARGV[1] is the call as JSON; its `now` replaces the server's clock.
-- Redis does not roll back, so in each script every check comes before the first change.
local call = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local server_now = time[1] * 1000 + math.floor(time[2] / 1000)
local now = call.now or server_now

-- The last two belong to the conversation's bucket.
local HEAD, LOG, KEYED, FIELDS, ARTIFACTS, RECENT, PROMPTS, TURN, UNARCHIVED, DROPPED = unpack(KEYS)
local MINUTE = 60000

local function whole(number)
  return string.format('%d', number)
end

-- A value that lapses carries its own deadline, so that it obeys the store's clock.
local function get_unless_lapsed(key)
  local deadline, value = string.match(redis.call('GET', key) or '', '^(%d+):(.*)$')
  return deadline and tonumber(deadline) > now and value or ''
end

local function set_for(key, value, duration)
  redis.call('SET', key, whole(now + duration) .. ':' .. value, 'PX', whole(duration))
end

-- A record is "TIME ID EFFECTS\nBODY".
local function id_of(record)
  return string.match(record, '^%d+ (%S+)')
end

local function effects_of(record)
  local text = string.match(record, '^%d+ %S+ ([^\n]+)')
  return text and cjson.decode(text)
end

-- The log holds the entries after `head.base`. Earlier ones are in the archive alone.
local function record_at(head, version)
  return redis.call('LINDEX', LOG, whole(version - head.base - 1))
end

local function holds(head, version, id)
  if version == head.version then return id == head.last_id end
  if version == head.base then return id == head.base_id end
  return version > head.base and version < head.version and id_of(record_at(head, version)) == id
end

-- Only a conversation that has met an archive has an epoch.
local function is_unarchived(head)
  return head.epoch and head.archived < head.version
end

local function delete_parts()
  redis.call('UNLINK', HEAD, LOG, KEYED, FIELDS, ARTIFACTS, RECENT, PROMPTS)
end

-- `expires_at` is stored beside the state, so that a read can move it without encoding all the rest.
-- A further field of the head can be named, which saves a call.
local function stored_head(...)
  local state, expires_at, further = unpack(redis.call('HMGET', HEAD, 'state', 'expires_at', ...))
  if not state then return false end
  local head = cjson.decode(state)
  head.expires_at = tonumber(expires_at)
  return head, state, further
end

local function load_head(...)
  local head, state, further = stored_head(...)
  if head and head.expires_at <= now and not is_unarchived(head) then
    delete_parts()
    return false
  end
  if redis.call('LLEN', LOG) ~= (head and head.version - head.base or 0) then
    error({ err = 'CTXWIRE A part of the conversation is missing. Set maxmemory-policy to noeviction' })
  end
  return head, state, further
end

-- Gives a part the conversation's deadline. 0 is none.
local function keep(head, key)
  local deadline = head.kept_until
  if key == RECENT then
    deadline = math.min(deadline > 0 and deadline or math.huge, head.recent_at + 2 * MINUTE)
  end
  if deadline == 0 then return redis.call('PERSIST', key) end
  redis.call('PEXPIREAT', key, whole(deadline - now + server_now))
end

-- Keys are kept a little past `expires_at`, so that most calls need not move their deadlines.
local function save(head, has_new_parts)
  local before = head.kept_until
  if is_unarchived(head) then
    head.kept_until = 0
  elseif before < head.expires_at then
    head.kept_until = head.expires_at + math.min(MINUTE, math.floor((head.expires_at - now) / 100))
  end
  local expires_at = head.expires_at
  head.expires_at = nil
  redis.call('HSET', HEAD, 'state', cjson.encode(head), 'expires_at', whole(expires_at))
  if has_new_parts or head.kept_until ~= before then
    for part = 1, 7 do keep(head, KEYS[part]) end
  end
end

-- Never to an earlier time: a service with a short ttl must not delete what another wants kept.
local function renew(head)
  head.expires_at = math.max(head.expires_at, now + call.ttl)
end

local function resume(head)
  if head.suspends_at <= now then head.resumed_at = now end
  head.suspends_at = math.max(head.suspends_at, now + call.suspend_after)
end

-- Changes with each restart and failover, which is when Redis can have rolled back.
local function current_epoch()
  return string.match(redis.call('INFO', 'replication'), 'master_replid:(%x%x%x%x%x%x%x%x%x%x%x%x)')
end

-- What the archive said of an absent conversation may be acted on only while this stays the same.
local function current_ticket()
  return current_epoch() .. ':' .. (redis.call('GET', DROPPED) or '') .. ':' .. whole(server_now / MINUTE)
end

-- The reply that sends the caller to the archive first, if it must go there.
local function detour(head)
  if not call.tiered then return nil end
  if head then return head.epoch ~= current_epoch() and { 'unchecked' } end
  local ticket = current_ticket()
  return call.ticket ~= ticket and { 'absent', ticket }
end
