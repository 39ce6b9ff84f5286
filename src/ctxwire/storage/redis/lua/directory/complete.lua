#!lua flags=allow-oom
-- Ends a rebuilding. The member that began it is gone if the list was evicted meanwhile.
if redis.call('ZREM', NAMES, ARGV[1]) == 1 then
  redis.call('ZREMRANGEBYLEX', NAMES, starting_with('!complete '))
  redis.call('ZADD', NAMES, 0, proof_of_completeness())
end
return 'ok'
