#!lua flags=allow-oom
-- Lists a conversation under a new tag. Returns {whether the list is complete, the times of its erasures}.
local user, name, tag = unpack(ARGV)

redis.call('ZREMRANGEBYLEX', NAMES, starting_with(name .. ' '))
redis.call('ZADD', NAMES, 0, name .. ' ' .. tag)
return { is_complete(), redis.call('HMGET', ERASURES, user, name) }
