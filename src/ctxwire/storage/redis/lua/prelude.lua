-- Put before every script. ARGV[1] is the call as JSON; its `now` replaces the server's clock.
-- Redis does not roll back, so in each script every check comes before the first change.
local call = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local server_now = time[1] * 1000 + math.floor(time[2] / 1000)
local now = call.now or server_now

-- The last two belong to the conversation's bucket.
local HEAD, LOG, KEYED, FIELDS, ARTIFACTS, RECENT, PROMPTS, TURN, TICKET, UNARCHIVED, ONLY_COPIES = unpack(KEYS)
local MINUTE = 60000
-- These three are as in records.py.
local DAY = 86400000
local NEVER = 32503680000000
local FOREVER = -1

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
local function has_unarchived_entries(head)
  return head.epoch and head.archived < head.version
end

-- While this holds, the conversation does not expire.
local function is_unarchived(head)
  return head.has_unarchived_prompts or has_unarchived_entries(head)
end

local function conversation_name()
  return string.match(HEAD, '}:(.*):head$')
end

-- The keys of an answer under way are in the same slot. They are not in KEYS, which every call would pay for.
local function live_key(part)
  return string.sub(HEAD, 1, -#'head' - 1) .. part
end

local function delete_parts()
  redis.call('UNLINK', HEAD, LOG, KEYED, FIELDS, ARTIFACTS, RECENT, PROMPTS)
  redis.call('ZREM', ONLY_COPIES, conversation_name())
end

-- A conversation may rightly lack any of these, so its head says how many it has.
local function count_parts()
  return redis.call('EXISTS', KEYED, FIELDS, ARTIFACTS, RECENT)
end

local function fail_as_damaged()
  error({ err = 'DAMAGED' })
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

-- False if there is no conversation. What remains of one whose head or log was evicted makes way for the archive's copy.
local function load_head(...)
  local head, state, further = stored_head(...)
  if not head then
    if tonumber(redis.call('ZSCORE', ONLY_COPIES, conversation_name()) or 0) > now then fail_as_damaged() end
    if redis.call('EXISTS', LOG, PROMPTS) + count_parts() == 0 then return false end
    if not call.tiered then fail_as_damaged() end
  elseif head.expires_at > now or is_unarchived(head) then
    if redis.call('LLEN', LOG) == head.version - head.base then return head, state, further end
    if not (call.tiered and head.epoch) then fail_as_damaged() end
  end
  delete_parts()
  return false
end

-- Gives a part the conversation's deadline. 0 is none.
local function apply_deadline(head, key)
  if head.kept_until == 0 then return redis.call('PERSIST', key) end
  redis.call('PEXPIREAT', key, whole(head.kept_until - now + server_now))
end

-- Keys are kept a little past `expires_at`, so that most calls need not move their deadlines.
local function deadline_of(head)
  if is_unarchived(head) or head.expires_at >= NEVER then return 0 end
  local slack = head.kept_until - head.expires_at
  if slack >= 0 and slack <= MINUTE then return head.kept_until end
  return head.expires_at + math.min(MINUTE, math.floor((head.expires_at - now) / 100))
end

-- Returns the state as it was stored.
local function save(head, has_new_parts)
  local deadline, expires_at = deadline_of(head), head.expires_at
  local has_moved = deadline ~= head.kept_until
  head.kept_until = deadline
  head.expires_at = nil
  local state = cjson.encode(head)
  head.expires_at = expires_at
  redis.call('HSET', HEAD, 'state', state, 'expires_at', whole(expires_at))
  if has_new_parts or has_moved then
    -- HEAD to PROMPTS. The turn and the ticket have deadlines of their own.
    for part = 1, 7 do apply_deadline(head, KEYS[part]) end
    -- By this, one whose keys were all evicted is told from one that was never written.
    if not head.epoch then redis.call('ZADD', ONLY_COPIES, whole(expires_at), conversation_name()) end
  end
  return state
end

-- The rule is that of Timing.expiry. With an archive, `ttl` only says when a conversation leaves Redis.
local function renew(head)
  local wanted, days = now + (call.ttl or DAY), head.retention or call.retention
  if not head.epoch then
    if days == FOREVER or not (days or call.ttl) then
      wanted = NEVER
    elseif days then
      wanted = math.max(wanted, head.updated_at + days * DAY)
    end
  end
  if head.expires_at >= NEVER and (days or head.epoch) then head.expires_at = 0 end
  head.expires_at = math.max(head.expires_at, wanted)
end

local function resume(head)
  if head.suspends_at <= now then head.resumed_at = now end
  head.suspends_at = math.max(head.suspends_at, now + call.suspend_after)
end

-- Changes with each restart and failover, which is when Redis can have rolled back.
local function current_epoch()
  local info = redis.call('INFO', 'replication')
  local _, label_end = string.find(info, 'master_replid:', 1, true)
  return string.sub(info, label_end + 1, label_end + 12)
end

-- What a caller learned elsewhere of an absent conversation may be acted on only while this stays the same.
-- Whatever makes or erases the conversation deletes the key, and the next one is different.
local function current_ticket()
  local ticket = redis.call('GET', TICKET)
  if not ticket then
    ticket = time[1] .. '.' .. time[2]
    redis.call('SET', TICKET, ticket, 'PX', MINUTE)
  end
  return call.tiered and current_epoch() .. ':' .. ticket or ticket
end

-- The reply that sends the caller elsewhere first, if it must go there.
-- A `purpose` of 'write' may make the conversation, and one of 'look' does not bring it back from the archive.
local function detour(head, purpose)
  if not head then
    if purpose == 'look' then return call.tiered and { 'absent', '' } end
    local ticket = (call.tiered or purpose == 'write') and current_ticket()
    return ticket and call.ticket ~= ticket and { 'absent', ticket }
  end
  if head.parts ~= count_parts() then return { 'incomplete' } end
  return call.tiered and head.epoch ~= current_epoch() and { 'unchecked' }
end
