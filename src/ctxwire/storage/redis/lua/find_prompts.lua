#!lua flags=allow-oom
-- Returns {outcome, most, {id, place, value}...}: those of `call.ids` with no place, or with `call.all` the records.
local head = load_head()
local first = detour(head, 'look')
if first then return first end
if not head then return { 'none', 0 } end

local oldest, newest, most = unpack(redis.call('HMGET', PROMPTS, 'oldest', 'newest', 'most'))
if head.has_prompts and not newest and not call.tiered then fail_as_damaged() end
local reply = { 'ok', tonumber(most or 0) }
local function add(id, place)
  local value = redis.call('HGET', PROMPTS, 'value:' .. id)
  if value then table.insert(reply, { id, place, value }) end
end

if not call.all then
  for _, id in ipairs(call.ids) do add(id, 0) end
elseif newest then
  for serial = tonumber(oldest), tonumber(newest) do
    local place, ids = prompt_at(serial)
    add(ids[1], place)
  end
end
return reply
