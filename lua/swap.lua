-- Replaces a breaker's record if it is still the one that the caller saw. Trips, probe leases,
-- closes and overrides are all swaps, so exactly one worker wins each.
--
-- KEYS[1]  the breaker's hash
-- ARGV[1]  the version that the caller saw; 0 for none
-- ARGV[2]  the new epoch; if it differs from the old one, the buckets and the run are emptied
-- ARGV[3]  the new record
-- ARGV[4]  how long to keep the key, in ms; "" is for ever
-- ARGV[5]  the channel on which to announce the change; "" for none
-- ARGV[6]  the breaker's name, which is the announcement
--
-- Reply    { time in ms, 1 if swapped or else 0, expiry for the index or 0,
--            the hash as HGETALL gives it }
-- Cost     one pass over the hash, and one message to each worker if announced

local expected, epoch, record, keep_for = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local channel, name = ARGV[5], ARGV[6]

local version, old_epoch, listed = unpack(call('HMGET', key, 'version', 'epoch', 'listed'))
if (version or '0') ~= expected then
  return { now, 0, 0, call('HGETALL', key) }
end

if (old_epoch or '0') ~= epoch then
  local stored = call('HGETALL', key)
  for i = 1, #stored, 2 do
    if stored[i] == 'run' or string.sub(stored[i], 1, 7) == 'bucket:' then
      delete(stored[i])
    end
  end
end

-- The time, so that versions do not repeat after data loss.
set('version', format('%d', math.max(now, expected + 1)))
set('epoch', epoch)
set('record', record)
local relist = commit(keep_for and now + keep_for or NEVER, listed)

if channel ~= '' then
  -- An ACL may forbid the channel. The swap stands, and workers find it when they next sync.
  redis.pcall('PUBLISH', channel, name)
end
return { now, 1, relist, call('HGETALL', key) }
