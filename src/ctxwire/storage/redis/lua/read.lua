#!lua flags=allow-oom
-- Returns a page, or {outcome}.
local head, state, rewinds = load_head('rewinds')
local first = detour(head, call.renew and 'use' or 'look')
if first then return first end
if not head then return { 'none' } end

local before = head.expires_at
if call.renew then renew(head) end
if deadline_of(head) ~= head.kept_until then
  save(head)
elseif head.expires_at ~= before then
  redis.call('HSET', HEAD, 'expires_at', whole(head.expires_at))
end

return page_of(head, state, rewinds)
