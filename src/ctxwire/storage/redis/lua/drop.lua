#!lua flags=allow-oom
-- Removes the conversation unless it is another than the caller saw. Returns {outcome}.
-- Not load_head(): a conversation that lacks a part must be erasable too.
local head = stored_head()
local has_log = redis.call('EXISTS', LOG) == 1
if head and head.epoch and not call.tiered then return { 'archived' } end
if head and call.last_id and head.last_id ~= call.last_id then return { 'changed' } end
if head and call.incarnations and not call.incarnations[head.incarnation] then return { 'changed' } end
if head and call.last_id then
  -- The caller has merged what it saw. A prompt that came since then is in Redis alone.
  local _, newest = unarchived_prompts()
  if newest then
    local _, ids = prompt_at(newest)
    if ids[1] ~= call.last_prompt then return { 'changed' } end
  end
end

delete_parts()
if call.ends_turn then redis.call('DEL', TURN, live_key('draft'), live_key('chunks'), live_key('stop'), live_key('followed')) end
if call.tiered then
  redis.call('ZREM', UNARCHIVED, call.name)
  redis.call('ZREM', UNARCHIVED_PROMPTS, call.name)
end
-- So that no write or restore that is under way brings the conversation back.
redis.call('DEL', TICKET)
if head then return { head.expires_at > now and 'dropped' or 'none' } end
return { has_log and 'dropped' or 'none' }
