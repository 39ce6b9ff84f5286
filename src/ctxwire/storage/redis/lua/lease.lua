#!lua flags=allow-oom
-- Acts on the turn, as Backend.lease describes. Returns {outcome}. sql/turns.py has the same rules.
-- If the call is also a Read, a turn that is granted comes with what read.lua would return.
local action = call.action
local takes = action == 'acquire' or action == 'take_over'
local head, _, rewinds
if takes or action == 'renew' then head, _, rewinds = load_head('rewinds') end
if takes then
  local first = detour(head, 'use')
  if first then return first end
  if head and head.closed then return { 'closed' } end
end

-- As in backend.py.
local REQUEST_DIGITS = 16

local mark, holder = string.match(get_unless_lapsed(TURN), '^(~?)(.*)$')
local is_parked = mark == '~'
if action == 'acquire' and is_parked then
  local is_same_request = string.sub(holder, 1, REQUEST_DIGITS) == string.sub(call.turn_id, 1, REQUEST_DIGITS)
  if not is_same_request then return { 'parked' } end
elseif action == 'acquire' then
  if holder ~= '' and holder ~= call.turn_id then return { 'refused' } end
elseif action ~= 'take_over' then
  -- A parked turn is still its holder's, but allows no writes.
  if holder ~= call.turn_id or (is_parked and action == 'check') then return { 'refused' } end
end

if action == 'release' then
  redis.call('DEL', TURN)
elseif action == 'park' then
  set_for(TURN, '~' .. call.turn_id, call.duration)
elseif action ~= 'check' then
  set_for(TURN, call.turn_id, call.duration)
end
if not head then return { call.limit and 'none' or 'ok' } end
resume(head)
renew(head)
local state = save(head)
return call.limit and page_of(head, state, rewinds) or { 'ok' }
