#!lua
local event, address, body, most, most_bytes = unpack(ARGV)

if redis.call('HEXISTS', BODIES, event) == 1 then return 'ok' end
local size = tonumber(redis.call('GET', SIZE) or 0) + #body
if redis.call('HLEN', BODIES) >= tonumber(most) or size > tonumber(most_bytes) then return 'full' end

local now = redis.call('TIME')[1]
add(WAITING, { 'event', event, 'address', address, 'published', now })
redis.call('HSET', BODIES, event, body)
redis.call('INCRBY', SIZE, #body)
return 'ok'
