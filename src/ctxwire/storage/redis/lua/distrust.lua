#!lua flags=allow-oom
-- Stops all use of the conversation until it has been checked against the archive.
-- With `resend`, all that Redis holds of it counts as unarchived again.
local head = load_head()
if head and head.incarnation == call.incarnation then
  head.epoch = ''
  if call.resend then head.archived, head.archived_id = head.base, head.base_id end
  redis.call('ZADD', UNARCHIVED, whole(server_now + call.delay), call.name)
  redis.call('ZADD', UNARCHIVED_PROMPTS, 'XX', whole(server_now + call.delay), call.name)
  save(head)
end
return { 'ok' }
