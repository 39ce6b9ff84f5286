#!lua flags=allow-oom
-- Returns {whether the list is complete, the members that begin so}.
return { is_complete(), redis.call('ZRANGEBYLEX', NAMES, starting_with(ARGV[1])) }
