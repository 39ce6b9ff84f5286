#!lua flags=allow-oom
local DRAFT, CHUNKS = unpack(KEYS)
if redis.call('GET', DRAFT) == ARGV[1] then redis.call('DEL', DRAFT, CHUNKS) end
