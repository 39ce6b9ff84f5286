#!lua flags=allow-oom
local action, turn_id, duration = take(), take(), take()

local holder = get_unless_lapsed(KEYS[1])
if holder ~= turn_id and action ~= 'take_over' and not (action == 'acquire' and holder == '') then
  return 0
end
if action == 'release' then
  redis.call('DEL', KEYS[1])
elseif action ~= 'check' then
  set_for(KEYS[1], turn_id, duration)
end
return 1
