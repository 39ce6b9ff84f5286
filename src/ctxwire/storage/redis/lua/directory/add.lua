#!lua flags=allow-oom
-- Adds the members whose conversations are not listed yet. It is a script so that it also runs on a full server.
for _, member in ipairs(ARGV) do
  local name = string.match(member, '^%S+')
  if redis.call('ZLEXCOUNT', NAMES, starting_with(name .. ' ')) == 0 then redis.call('ZADD', NAMES, 0, member) end
end
return 'ok'
