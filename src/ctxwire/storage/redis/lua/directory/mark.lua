#!lua flags=allow-oom
-- Puts an erasure on record. The time never goes back, since processes' clocks differ.
local subject, at = unpack(ARGV)

if tonumber(redis.call('HGET', ERASURES, subject) or 0) < tonumber(at) then redis.call('HSET', ERASURES, subject, at) end
return 'ok'
