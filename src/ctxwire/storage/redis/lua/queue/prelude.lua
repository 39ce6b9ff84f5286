-- The streams hold only ids. A body is in the hash from its publishing until it is recorded or discarded.
local WAITING, DEAD, BODIES, SIZE, OWNERS = unpack(KEYS)
-- Workers share one name, since it is idleness that shows a dead one, and names would pile up.
local GROUP, CONSUMER = 'recorders', 'worker'

-- OWNERS lists both streams' entries in the order of their addresses, so that an erasure finds its own at once.
local function listed(stream, id, address)
  return address .. '\n' .. (stream == DEAD and 'dead' or 'waiting') .. '\n' .. id
end

-- `fields` begin with those of the event: its id, its address and when it was published.
local function add(stream, fields)
  local id = redis.call('XADD', stream, '*', unpack(fields))
  redis.call('ZADD', OWNERS, 0, listed(stream, id, fields[4]))
end

local function remove(stream, id, address)
  if stream == WAITING then redis.call('XACK', WAITING, GROUP, id) end
  redis.call('ZREM', OWNERS, listed(stream, id, address))
  return redis.call('XDEL', stream, id)
end

local function forget(event)
  redis.call('DECRBY', SIZE, redis.call('HSTRLEN', BODIES, event))
  redis.call('HDEL', BODIES, event)
end
