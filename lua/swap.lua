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

local version = fields.version or '0'
if version ~= expected then
  return { now, 0, 0, stored }
end

if (fields.epoch or '0') ~= epoch then
  for field in pairs(fields) do
    if field == 'run' or string.sub(field, 1, 7) == 'bucket:' then
      delete(field)
    end
  end
end

-- The time, so that versions do not repeat after data loss.
set('version', text(math.max(now, version + 1)))
set('epoch', epoch)
set('record', record)
local relist = commit(keep_for and now + keep_for or NEVER)

if channel ~= '' then
  -- An ACL may forbid the channel. The swap stands, and workers find it when they next sync.
  redis.pcall('PUBLISH', channel, name)
end
return { now, 1, relist, redis.call('HGETALL', key) }
