#!lua flags=allow-oom
local action, id, reason = unpack(ARGV)

local stream = (action == 'retry' or action == 'discard') and DEAD or WAITING
local entry = redis.call('XRANGE', stream, id, id)[1]
-- Another worker has settled it, or this is a repeat.
if not entry then return 0 end
local fields = { unpack(entry[2], 1, 6) }

if action == 'postpone' then
  return #redis.call('XCLAIM', WAITING, GROUP, CONSUMER, 0, id, 'RETRYCOUNT', 0, 'JUSTID')
elseif action == 'bury' then
  table.insert(fields, 'reason')
  table.insert(fields, reason)
  add(DEAD, fields)
elseif action == 'retry' then
  add(WAITING, fields)
else
  forget(fields[2])
end
return remove(stream, id, fields[4])
