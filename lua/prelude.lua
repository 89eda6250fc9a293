-- Shared by sync.lua and swap.lua, which are each sent with this in front.
--
-- KEYS[1] is a breaker's hash. Times are milliseconds on Redis's clock. Its fields:
--
--   version, epoch, record   the record, absent until the first swap
--   bucket:<start>           counts, as "admitted=3 failed=1"
--   run                      "<since> <last> <counts>"
--   policy:<text>            "<window> <last used>"
--   listed                   "<when> <expiry>": what the index was last told
--
-- Redis does not roll a script back, so each reads and computes first, and writes last.

local key = KEYS[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local NEVER = 2 ^ 53
local RELIST_AFTER = 10000

-- tostring keeps 14 digits, and some versions of Redis write 100000000 as 1e+8.
local function text(number)
  return string.format('%d', number)
end

local stored = redis.call('HGETALL', key)
local fields = {}
for i = 1, #stored, 2 do
  fields[stored[i]] = stored[i + 1]
end

local writes, deletes = {}, {}

local function set(field, value)
  writes[#writes + 1] = field
  writes[#writes + 1] = value
end

local function delete(field)
  deletes[#deletes + 1] = field
end

-- Applies the changes and makes the key expire at `expiry`. Returns the expiry to give the index,
-- or 0 if what it has will do. The index is another key, so it is for the caller to write.
local function commit(expiry)
  local when, listed = string.match(fields.listed or '', '^(%d+) (%d+)$')
  local relist = not when
    or math.abs(now - when) > RELIST_AFTER
    or math.abs(expiry - listed) > RELIST_AFTER
  if relist then
    set('listed', text(now) .. ' ' .. text(expiry))
  end

  -- HSET comes first: out of memory, Redis refuses only a script that has not yet written.
  redis.call('HSET', key, unpack(writes))
  if #deletes > 0 then
    redis.call('HDEL', key, unpack(deletes))
  end
  if expiry == NEVER then
    redis.call('PERSIST', key)
  else
    redis.call('PEXPIRE', key, text(expiry - now))
  end
  return relist and math.min(expiry + 2 * RELIST_AFTER, NEVER) or 0
end
