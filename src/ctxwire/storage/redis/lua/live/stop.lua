#!lua flags=allow-oom
local TURN, STOP = unpack(KEYS)
local own_turn_id, life = unpack(ARGV)
local holder = holder_of(TURN)
redis.call('SET', STOP, string.format('%d %s', microseconds, holder ~= own_turn_id and holder or ''), 'PX', life)
