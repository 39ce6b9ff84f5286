-- Put after prelude.lua in the scripts that deal with recorded prompts. They are given one more key of the bucket.
-- It is not UNARCHIVED, from which an archiver of 0.1.0 removes a conversation whose log is archived.
local UNARCHIVED_PROMPTS = KEYS[12]

-- Returns the place of a prompt, and its ids with the record's first.
local function prompt_at(serial)
  local place, ids = string.match(redis.call('HGET', PROMPTS, 'call:' .. whole(serial)), '^(%d+) (.*)$')
  return tonumber(place), cjson.decode(ids)
end

-- Returns the first and the last serial of the prompts that the archive may lack, or nothing.
local function unarchived_prompts()
  local oldest, newest, archived = unpack(redis.call('HMGET', PROMPTS, 'oldest', 'newest', 'archived'))
  if not newest then return nil end
  local first = math.max(tonumber(oldest), tonumber(archived or 0) + 1)
  if first <= tonumber(newest) then return first, tonumber(newest) end
end

-- Marks the conversation for the archivers, or clears its mark. The caller saves the head.
local function mark_prompts(head, are_unarchived)
  if are_unarchived then
    redis.call('ZADD', UNARCHIVED_PROMPTS, 'NX', whole(server_now), conversation_name())
  elseif head.has_unarchived_prompts then
    redis.call('ZREM', UNARCHIVED_PROMPTS, conversation_name())
  end
  head.has_unarchived_prompts = are_unarchived and true or nil
end
