#!lua
-- ARGV: call, effects, the entries, the artifacts. Returns {outcome, version, write id}.
-- With `describes`, a new write adds what the archive needs: {…, state, expiry, the id of the entry before it}.
local effects = cjson.decode(ARGV[2])
local head = load_head()
local first = detour(head, 'write')
if first then return first end
local version = head and head.version or 0

-- In microseconds, and as text, since cjson would round it.
local erased_at = head and head.erased_at or call.erased_at
if erased_at and call.minted_at and call.minted_at <= tonumber(erased_at) then return { 'erased', version } end

if head then
  local earlier_version, earlier_id, earlier_digest
  if effects.key then
    local earlier = redis.call('HGET', KEYED, effects.key)
    earlier_version, earlier_id, earlier_digest = string.match(earlier or '', '^(%d+):([^:]+):(.*)$')
  else
    earlier_version, earlier_id = redis.call('ZSCORE', RECENT, call.id), call.id
  end
  if earlier_version then
    if earlier_digest ~= effects.digest then return { 'key', version } end
    renew(head)
    save(head)
    return { 'ok', tonumber(earlier_version), earlier_id }
  end
end

if call.turn_id and get_unless_lapsed(TURN) ~= call.turn_id then return { 'turn', version } end
if call.incarnation and not (head and head.incarnation == call.incarnation) then return { 'incarnation', version } end
-- An import was checked as a whole.
if head and not (effects.closes or effects.retention or effects.always or call.stored_at) then
  if head.closed then return { 'closed', version } end
  if version + call.count > call.most_entries or head.size + effects.size > call.most_bytes then
    return { 'full', version }
  end
end
if call.version and call.version ~= version then return { 'version', version } end
if effects.rewind_to and effects.rewind_to > version then return { 'rewind', version } end
for name, expected in pairs(call.fields or {}) do
  if (id_of(redis.call('HGET', FIELDS, name) or '') or '') ~= expected then return { 'field', version } end
end

local stored_at = call.stored_at or now
if not head then
  head = {
    incarnation = string.sub(redis.sha1hex(call.id .. time[1] .. time[2]), 1, 24), merges = 0,
    version = 0, turns = 0, tokens = 0, size = 0, closed = false,
    created_at = stored_at, expires_at = 0, suspends_at = 0, kept_until = 0, recent_at = 0, recent_version = 0,
    base = 0, base_id = '', base_size = 0, archived = 0, archived_id = '', epoch = call.tiered and current_epoch(),
    last_id = '', erased_at = erased_at,
  }
  redis.call('DEL', TICKET)
  redis.call('ZREMRANGEBYSCORE', ONLY_COPIES, 0, whole(now))
  redis.call('HSET', HEAD, 'address', call.address, 'rewinds', '')
end
local has_new_parts = version == head.base
local was_marked = has_unarchived_entries(head)
local previous_id = head.last_id

local records, stamp = {}, whole(stored_at) .. ' '
for index = 1, call.count do
  head.last_id = call.id .. whole(index - 1)
  records[index] = stamp .. head.last_id .. ' ' .. (index == call.count and ARGV[2] or '') .. '\n' .. ARGV[2 + index]
  redis.call('RPUSH', LOG, records[index])
end
head.version = version + call.count

if effects.rewind_to then
  local range = whole(effects.rewind_to) .. '-' .. whole(version + 1) .. ','
  redis.call('HSET', HEAD, 'rewinds', redis.call('HGET', HEAD, 'rewinds') .. range)
end
for name, index in pairs(effects.fields or {}) do
  if index == 0 then redis.call('HDEL', FIELDS, name) else redis.call('HSET', FIELDS, name, records[index]) end
  has_new_parts = true
end
for index, id in ipairs(effects.artifacts or {}) do
  redis.call('HSETNX', ARTIFACTS, id, ARGV[2 + call.count + index])
  has_new_parts = true
end

if effects.key then
  redis.call('HSET', KEYED, effects.key, whole(head.version) .. ':' .. call.id .. ':' .. effects.digest)
else
  -- A write with no key is repeated only within its own timeout, so its id is kept for a minute or two.
  if now - head.recent_at >= MINUTE then
    redis.call('ZREMRANGEBYSCORE', RECENT, 0, whole(head.recent_version))
    head.recent_at, head.recent_version = now, version
    has_new_parts = true
  end
  redis.call('ZADD', RECENT, whole(head.version), call.id)
end

if call.draft_id and redis.call('GET', live_key('draft')) == call.draft_id then
  redis.call('DEL', live_key('draft'), live_key('chunks'))
end
-- A turn that was stopped may answer the next question.
local stop = effects.turns and redis.call('GET', live_key('stop'))
if stop then redis.call('SET', live_key('stop'), string.match(stop, '^%d+ '), 'KEEPTTL') end

head.updated_at = now
head.size = head.size + effects.size
head.turns = head.turns + (effects.turns or 0)
head.tokens = head.tokens + (effects.tokens or 0)
head.closed = head.closed or effects.closes or false
if effects.retention then
  head.retention = effects.retention
  head.expires_at = 0
end
if call.resumes or version == 0 then resume(head) end
renew(head)
if head.epoch and not was_marked then redis.call('ZADD', UNARCHIVED, whole(server_now), conversation_name()) end
local parts = count_parts()
has_new_parts = has_new_parts or parts ~= head.parts
head.parts = parts
local state = save(head, has_new_parts)
if call.describes then return { 'ok', head.version, call.id, state, head.expires_at, previous_id } end
return { 'ok', head.version, call.id }
