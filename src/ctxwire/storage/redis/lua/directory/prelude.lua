-- A member of NAMES is a conversation's name, a space and a random tag. A name begins with its user's key.
-- ERASURES has the time of the last erasure of each user and each conversation, in microseconds.
local NAMES, ERASURES = unpack(KEYS)

-- Among the members once they are known to be all, so it goes with them if they are evicted.
-- A restart or a failover changes it, since this shard may then lack a member whose conversation another still has.
local function proof_of_completeness()
  local info = redis.pcall('INFO', 'replication')
  return '!complete ' .. (type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or '')
end

local function is_complete()
  return redis.call('ZSCORE', NAMES, proof_of_completeness()) and 1 or 0
end

local function starting_with(start)
  return '[' .. start, '(' .. start .. '\255'
end
