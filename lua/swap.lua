-- Replaces a breaker's record if it is still the one that the caller saw. Trips, probe leases,
-- closes and overrides are all swaps, so exactly one worker wins each.
--
-- KEYS[1]  the breaker's hash
-- ARGV[1]  the version that the caller saw, byte for byte; 0 for none
-- ARGV[2]  the new epoch; if it differs from the old one, the buckets and the streak are emptied
-- ARGV[3]  the new record
-- ARGV[4]  a backup, as "<serial> <body>", to keep unless one with a higher serial is there; or ""
-- ARGV[5]  how long to keep the key, in ms; "" is for ever
-- ARGV[6]  the channel on which to announce the change; "" for none
-- ARGV[7]  the breaker's name
-- ARGV[8]  "1" to repair: a key of another type is then discarded, whatever ARGV[1] says
-- ARGV[9]  optional: the number of this database, to announce the record as well as the name
--
-- Reply    { time in ms, 1 if swapped or else 0, expiry for the index or 0,
--            the hash as HGETALL gives it }
-- Cost     one pass over the hash, and two messages, in one write, to each worker if announced

--include commit.lua

local expected, epoch, record, keep_for = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[5])
local backup, channel, name, database = ARGV[4], ARGV[6], ARGV[7], ARGV[9]
local repair = ARGV[8] == '1'

-- TYPE and DEL would each need a permission.
if repair and match(redis.pcall('HMGET', key, 'version').err or '', 'WRONGTYPE') then
  call('PEXPIRE', key, 0)
  expected = '0'
end

local version, old_epoch, listed = unpack(call('HMGET', key, 'version', 'epoch', 'listed'))
if (version or '0') ~= expected then
  return { now, 0, 0, call('HGETALL', key) }
end

local deletes = {}
if (old_epoch or '0') ~= epoch then
  local stored = call('HGETALL', key)
  for i = 1, #stored, 2 do
    local field = stored[i]
    if field == 'run' or field == 'aged' or string.sub(field, 1, 7) == 'bucket:' then
      deletes[#deletes + 1] = field
    end
  end
end

-- A version is the time, so that none repeats after data loss. It must stay a readable number.
local successor = format('%.0f', (whole_number(expected) or 0) + 1)
version = format('%.0f', math.max(now, whole_number(successor) or 0))
local writes = { 'version', version, 'epoch', epoch, 'record', record }
if backup ~= '' then
  local kept = whole_number(match(call('HMGET', key, 'backup')[1] or '', '^(%d+) '))
  if (whole_number(match(backup, '^%d+')) or 0) >= (kept or 0) then
    writes[#writes + 1], writes[#writes + 2] = 'backup', backup
  end
end
-- A repair tells the index again, in case that is what was damaged.
local relist = commit(writes, deletes, keep_for and now + keep_for or NEVER, not repair and listed)

if channel ~= '' then
  -- An ACL may forbid the channel. The swap stands, and workers find it when they next sync.
  if database then
    -- Release 0.1.0 skips this message, which is not UTF-8. Later ones skip the name that follows.
    local header = format('\255%s %.0f %s %s %.0f ', database, now, version, epoch, #name)
    redis.pcall('PUBLISH', channel, header .. name .. record)
  end
  redis.pcall('PUBLISH', channel, name)
end
return { now, 1, relist, call('HGETALL', key) }
