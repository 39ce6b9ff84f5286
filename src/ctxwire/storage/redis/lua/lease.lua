#!lua flags=allow-oom
local action = call.action
local takes = action == 'acquire' or action == 'take_over'
local head = (takes or action == 'renew') and load_head()
if takes then
  local first = detour(head, 'use')
  if first then return first end
  if head and head.closed then return { 'closed' } end
end

local parked, holder = string.match(get_unless_lapsed(TURN), '^(~?)(.*)$')
if parked ~= '' and action == 'check' then return { 'refused' } end
-- As REQUEST_DIGITS in backend.py.
if parked ~= '' and action == 'acquire' and string.sub(holder, 1, 16) == string.sub(call.turn_id, 1, 16) then holder = '' end
if holder ~= call.turn_id and action ~= 'take_over' and not (action == 'acquire' and holder == '') then
  return { parked ~= '' and action == 'acquire' and 'parked' or 'refused' }
end
if action == 'release' then
  redis.call('DEL', TURN)
elseif action == 'park' then
  set_for(TURN, '~' .. call.turn_id, call.duration)
elseif action ~= 'check' then
  set_for(TURN, call.turn_id, call.duration)
end
if head then
  resume(head)
  renew(head)
  save(head)
end
return { 'ok' }
