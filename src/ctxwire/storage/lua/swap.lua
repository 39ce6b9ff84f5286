#!lua
local expected, value, duration = take(), take(), take()

local current = get_unless_lapsed(KEYS[1])
if current ~= expected then return current end
if value == '' then redis.call('DEL', KEYS[1]) else set_for(KEYS[1], value, duration) end
return value
