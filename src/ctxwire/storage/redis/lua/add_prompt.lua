#!lua
-- Records a prompt. ARGV: call, then the value of each of `call.ids`, the record first. Returns {outcome, place}.
-- The place is a time, since it must still order prompts in the archive after this hash is gone.
local place = time[1] * 1000000 + time[2]
local head = load_head()
if not head then return { 'none', place } end
if head.incarnation ~= call.incarnation then return { 'other', place } end

local function recorded(serial)
  local place, ids = string.match(redis.call('HGET', PROMPTS, 'call:' .. whole(serial)), '^(%d+) (.*)$')
  return tonumber(place), ids
end

local oldest, newest, repeated = unpack(redis.call('HMGET', PROMPTS, 'oldest', 'newest', 'last:' .. call.ids[1]))
if repeated then return { 'ok', (recorded(repeated)) } end
if newest then place = math.max(place, recorded(newest) + 1) end
oldest, newest = tonumber(oldest or 1), (newest or 0) + 1

redis.call('HSET', PROMPTS, 'call:' .. whole(newest), whole(place) .. ' ' .. cjson.encode(call.ids))
for index, id in ipairs(call.ids) do
  redis.call('HSETNX', PROMPTS, 'value:' .. id, ARGV[1 + index])
  redis.call('HSET', PROMPTS, 'last:' .. id, whole(newest))
end

while oldest <= newest - call.most do
  local _, ids = recorded(oldest)
  for _, id in ipairs(cjson.decode(ids)) do
    if redis.call('HGET', PROMPTS, 'last:' .. id) == whole(oldest) then
      redis.call('HDEL', PROMPTS, 'last:' .. id, 'value:' .. id)
    end
  end
  redis.call('HDEL', PROMPTS, 'call:' .. whole(oldest))
  oldest = oldest + 1
end
redis.call('HSET', PROMPTS, 'oldest', whole(oldest), 'newest', whole(newest), 'most', whole(call.most))
keep(head, PROMPTS)
if not head.has_prompts then
  head.has_prompts = true
  save(head)
end
return { 'ok', place }
