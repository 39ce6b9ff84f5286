#!lua
-- Records a prompt. ARGV: call, then the value of each of `call.ids`, the record first. Returns {outcome, place}.
-- The place is a time, since it must still order prompts in the archive after this hash is gone.
local place = time[1] * 1000000 + time[2]
local head = load_head()
if not head then return { 'none', place } end
if head.incarnation ~= call.incarnation then return { 'other', place } end

local oldest, newest, is_repeat = unpack(redis.call('HMGET', PROMPTS, 'oldest', 'newest', 'last:' .. call.ids[1]))
if is_repeat then return { 'ok', place } end
if newest then place = math.max(place, prompt_at(newest) + 1) end
oldest = tonumber(oldest or 1)
newest = (newest or 0) + 1

redis.call('HSET', PROMPTS, 'call:' .. whole(newest), whole(place) .. ' ' .. cjson.encode(call.ids))
for index, id in ipairs(call.ids) do
  redis.call('HSETNX', PROMPTS, 'value:' .. id, ARGV[1 + index])
  redis.call('HSET', PROMPTS, 'last:' .. id, whole(newest))
end

while oldest <= newest - call.most do
  local _, ids = prompt_at(oldest)
  for _, id in ipairs(ids) do
    if redis.call('HGET', PROMPTS, 'last:' .. id) == whole(oldest) then
      redis.call('HDEL', PROMPTS, 'last:' .. id, 'value:' .. id)
    end
  end
  redis.call('HDEL', PROMPTS, 'call:' .. whole(oldest))
  oldest = oldest + 1
end
redis.call('HSET', PROMPTS, 'oldest', whole(oldest), 'newest', whole(newest), 'most', whole(call.most))
apply_deadline(head, PROMPTS)

local is_head_current = head.has_prompts and (head.has_unarchived_prompts or not head.epoch)
head.has_prompts = true
if head.epoch then mark_prompts(head, true) end
if not is_head_current then save(head) end
return { 'ok', place }
