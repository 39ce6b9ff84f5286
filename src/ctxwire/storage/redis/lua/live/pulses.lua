#!lua flags=allow-oom
-- KEYS has five for each conversation. ARGV: how long to mark them as followed, or 0, then a draft and a length for each.
local pulses = {}
for index = 1, #KEYS / 5 do
  local HEAD, TURN, DRAFT, CHUNKS, FOLLOWED = unpack(KEYS, 5 * index - 4, 5 * index)
  if ARGV[1] ~= '0' then redis.call('SET', FOLLOWED, 1, 'PX', ARGV[1]) end
  local last_id = string.match(redis.call('HGET', HEAD, 'state') or '', '"last_id":"([^"]*)"')
  local draft_id = redis.call('GET', DRAFT)
  local known = draft_id == ARGV[2 * index] and ARGV[2 * index + 1] or 0
  local text = draft_id and redis.call('GETRANGE', CHUNKS, known, -1)
  pulses[index] = { last_id or '', holder_of(TURN), draft_id or '', text or '' }
end
return pulses
