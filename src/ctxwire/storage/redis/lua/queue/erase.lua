#!lua flags=allow-oom
-- Removes the events, waiting or dead, whose address begins so. With `only`, just the event of that id.
local start, only = unpack(ARGV)

-- The list or a stream was evicted, or 0.1.0 has published, which keeps no list.
if redis.call('ZCARD', OWNERS) ~= redis.call('XLEN', WAITING) + redis.call('XLEN', DEAD) then
  redis.call('UNLINK', OWNERS)
  local has_entry = {}
  for _, stream in ipairs({ WAITING, DEAD }) do
    for _, entry in ipairs(redis.call('XRANGE', stream, '-', '+')) do
      redis.call('ZADD', OWNERS, 0, listed(stream, entry[1], entry[2][4]))
      has_entry[entry[2][2]] = true
    end
  end
  -- Nothing says whose such a body is, and no worker will ever take it.
  for _, event in ipairs(redis.call('HKEYS', BODIES)) do
    if not has_entry[event] then forget(event) end
  end
end

for _, member in ipairs(redis.call('ZRANGEBYLEX', OWNERS, '[' .. start, '(' .. start .. '\255')) do
  local address, kind, id = string.match(member, '^(.*)\n(%a+)\n(.*)$')
  local stream = kind == 'dead' and DEAD or WAITING
  local entry = redis.call('XRANGE', stream, id, id)[1]
  local event = entry and entry[2][2]
  if only == '' or only == event then
    if event then forget(event) end
    remove(stream, id, address)
  end
end
return 'ok'
