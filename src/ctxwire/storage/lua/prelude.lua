-- Put before every script. ARGV[1] is the time in milliseconds, or empty for the server's own.
local time = redis.call('TIME')
local server_now = time[1] * 1000 + math.floor(time[2] / 1000)
local now = tonumber(ARGV[1]) or server_now

local cursor = 1
local function take()
  cursor = cursor + 1
  return ARGV[cursor]
end

local function whole(number)
  return string.format('%d', number)
end

-- A value that lapses carries its own deadline, so that it obeys the store's clock.
local function get_unless_lapsed(key)
  local deadline, value = string.match(redis.call('GET', key) or '', '^(%d+):(.*)$')
  return deadline and tonumber(deadline) > now and value or ''
end

local function set_for(key, value, duration)
  redis.call('SET', key, whole(now + duration) .. ':' .. value, 'PX', duration)
end

local HEAD, LOG, WRITES, FIELDS, ARTIFACTS, TURN = unpack(KEYS)

-- 0 if there is no conversation.
local function current_version()
  local head = redis.call('HMGET', HEAD, 'version', 'expires')
  if head[2] and tonumber(head[2]) <= now then
    redis.call('UNLINK', HEAD, LOG, WRITES, FIELDS, ARTIFACTS)
    return 0
  end
  local version = tonumber(head[1]) or 0
  if redis.call('LLEN', LOG) ~= version then
    error({ err = 'CTXWIRE A part of the conversation is missing. Set maxmemory-policy to noeviction' })
  end
  return version
end

-- One absolute time for all parts, so that none outlives the others.
-- Never an earlier one: a service with a short ttl must not delete what another wants kept.
local function renew(ttl)
  ttl = math.max(ttl, (tonumber(redis.call('HGET', HEAD, 'expires')) or 0) - now)
  redis.call('HSET', HEAD, 'expires', whole(now + ttl))
  for part = 1, 5 do
    redis.call('PEXPIREAT', KEYS[part], whole(server_now + ttl))
  end
end
