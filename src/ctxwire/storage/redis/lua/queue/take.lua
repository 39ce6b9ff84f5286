#!lua flags=allow-oom
-- Returns entries, and how often they have been handed out.
local idle, count = unpack(ARGV)

if redis.call('XLEN', WAITING) == 0 then return { {}, 0 } end
redis.pcall('XGROUP', 'CREATE', WAITING, GROUP, 0)
-- An abandoned one goes alone, so that one which kills its worker does not count against its neighbours.
local abandoned = idle ~= '' and redis.call('XPENDING', WAITING, GROUP, 'IDLE', idle, '-', '+', 1)[1]
if abandoned then return { redis.call('XCLAIM', WAITING, GROUP, CONSUMER, 0, abandoned[1]), abandoned[4] + 1 } end

local read = redis.call('XREADGROUP', 'GROUP', GROUP, CONSUMER, 'COUNT', count, 'STREAMS', WAITING, '>')
return { read and read[1][2] or {}, 1 }
