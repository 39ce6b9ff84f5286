#!lua
-- Redis does not roll back, so every check comes before the first change. Returns {outcome, version, write id}.
local ttl, address, write_id, key, digest = tonumber(take()), take(), take(), take(), take()
local turn_id, expect_version, rewind_to = take(), tonumber(take()), tonumber(take())
local turns, tokens = take(), take()

local version = current_version()

local earlier = redis.call('HGET', WRITES, key)
if earlier then
  local earlier_version, earlier_id, earlier_digest = string.match(earlier, '^(%d+):([^:]+):(.*)$')
  if earlier_digest ~= digest then return { 'key', version } end
  renew(ttl)
  return { 'ok', tonumber(earlier_version), earlier_id }
end
if turn_id ~= '' and get_unless_lapsed(TURN) ~= turn_id then return { 'turn', version } end
if expect_version and expect_version ~= version then return { 'version', version } end
if rewind_to and rewind_to > version then return { 'rewind', version } end
for _ = 1, tonumber(take()) do
  local name, expected = take(), take()
  if (redis.call('HGET', FIELDS, name) or '') ~= expected then return { 'field', version } end
end

local stamp = whole(now)
if version == 0 then
  redis.call('HSET', HEAD, 'address', address, 'incarnation', write_id, 'created', stamp, 'rewinds', '')
end
if rewind_to then
  local range = whole(rewind_to) .. '-' .. whole(version + 1) .. ','
  redis.call('HSET', HEAD, 'rewinds', redis.call('HGET', HEAD, 'rewinds') .. range)
end
for _ = 1, tonumber(take()) do
  local name, value = take(), take()
  if value == '' then redis.call('HDEL', FIELDS, name) else redis.call('HSET', FIELDS, name, value) end
end
for _ = 1, tonumber(take()) do
  local id, value = take(), take()
  redis.call('HSETNX', ARTIFACTS, id, value)
end
for _ = 1, tonumber(take()) do
  version = redis.call('RPUSH', LOG, stamp .. ':' .. take())
end
redis.call('HSET', HEAD, 'version', whole(version), 'updated', stamp)
redis.call('HINCRBY', HEAD, 'turns', turns)
redis.call('HINCRBY', HEAD, 'tokens', tokens)
redis.call('HSET', WRITES, key, whole(version) .. ':' .. write_id .. ':' .. digest)
renew(ttl)
return { 'ok', version, write_id }
