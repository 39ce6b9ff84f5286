#!lua flags=no-writes,allow-stale
-- What this user may run. ARGV: a key, then the commands. Returns {whether it may use the key, an answer for each}.
local key, answers = ARGV[1], {}
for index = 2, #ARGV do
  local words = {}
  for word in string.gmatch(ARGV[index], '%S+') do table.insert(words, word) end
  -- Redis looks for a command's keys without counting its words, so it must get enough of them.
  for _ = 1, 12 do table.insert(words, key) end
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
  answers[index - 1] = not is_known and 'unknown' or is_allowed and 'allowed' or 'refused'
end
return { redis.acl_check_cmd('EVAL', '', '1', key) and 1 or 0, answers }
