-- Adds one worker's batch of counts to a breaker, and reads it. With no ARGV it only reads.
--
-- KEYS[1]   the breaker's hash
-- ARGV[1]   the epoch in which the calls were admitted
-- ARGV[2]   numbers, packed as doubles: the window in ms; how long to keep the key at least, in ms;
--           when the worker last read the breaker; and the usual counts, in the order of USUAL
-- ARGV[3]   the other counts, as "slow=3 retried=1"
-- ARGV[4]   the part of all the counts that came after their last success, as text
-- ARGV[5]   the field of the worker's policy, "policy:<text>"
-- ARGV[6]   the window again, as text
-- ARGV[7]   the series in which the worker last read the breaker; "" for none
-- ARGV[8]   the version that it then read; "" for none
-- ARGV[9]   optional: the serial of the memo to replace
-- ARGV[10]  optional: the memo to put in its place
--
-- Reply     { time in ms, 0, expiry for the index or 0, the hash as HGETALL gives it }
--           or, if the worker's series goes on, only what may have changed:
--           { time in ms, { version, epoch, record } if the version is new, expiry for the index
--             or 0, the start of the first bucket given, run, memo, each bucket's counts ... }
-- Cost      within a series, the buckets since the worker last read; otherwise ten buckets for
--           each window in use
--
-- A *series* is a stretch of syncs under one policy and in one epoch. In it only the present bucket
-- changes and the oldest go, so neither this script nor the worker need read the others again.
-- `aged` names it, as "<began> <epoch> <window>". Any other sync overwrites that, even 0.1.0's.

if #ARGV == 0 then
  return { now, 0, 0, call('HGETALL', key) }
end

local BUCKETS = 10
-- A series ends after this long, so that a stray or garbled field does not last.
local LONGEST_SERIES = 60000
-- The key is kept up to this much longer than asked, so that few syncs need renew it.
local MAX_SPARE_LIFE = 2000
-- Lua is slow to take text apart a name at a time. So a bucket begins with the usual counters, even
-- those that are zero, in one order that one match reads. Their ten numbers are n1 to n10 in the batch
-- and s1 to s10 in the bucket, since a table would take longer than the sums.
-- The worker spells out `<usual>=x` as "admitted=x succeeded=x ...", from its own list.
local USUAL = '<usual>=%d'
local READ_USUAL = '^<usual>=(%d+)(.*)'

--include sum.lua

local batch_epoch, numbers, others, tail, policy, window_text, seen_series, seen_version, serial =
  unpack(ARGV)
local window, keep_for, seen_at, n1, n2, n3, n4, n5, n6, n7, n8, n9, n10 =
  struct.unpack('<ddddddddddddd', numbers)
local has_success = n2 > 0

local width = window < BUCKETS and 1 or (window - window % BUCKETS) / BUCKETS
local start = now - now % width
local oldest = start + width - window
local present, now_text = format('bucket:%.0f', start), format('%.0f', now)

-- The buckets are read from the one that was present when the worker last read them.
local first = seen_series == '' and start or seen_at - seen_at % width
first = first > start and start or first < oldest and oldest or first
local stored
if first == start then
  stored = call('HMGET', key, 'epoch', 'version', 'aged', policy, 'run', 'memo', present)
else
  local fields = { false, false }
  for nth = 1, (start - first) / width do
    fields[nth] = format('bucket:%.0f', first + (nth - 1) * width)
    fields[nth + 1] = present
  end
  stored = call('HMGET', key, 'epoch', 'version', 'aged', policy, 'run', 'memo', unpack(fields))
end
local epoch, version, aged, last_use, streak, memo = unpack(stored, 1, 6)
local counts, has_same_record = stored[#stored], (version or '') == seen_version

local this_use = window_text .. ' ' .. now_text
-- Room is left for a bucket, since a table is slow to grow.
local writes, deletes = { policy, this_use, nil, nil }, nil

local goes_on = last_use
  and aged
  and aged ~= ''
  and (aged == seen_series and has_same_record
    or match(aged, '^%d+ (.*)') == (epoch or '') .. ' ' .. window_text)
-- Only a new bucket or a clock that has gone back needs a closer look.
if goes_on and (not counts or last_use > this_use) then
  local began, latest = whole_number(match(aged, '^%d+')), whole_number(match(last_use, ' (%d+)$'))
  goes_on = began and latest and latest < start + width and math.abs(now - began) < LONGEST_SERIES
  if goes_on then
    latest = latest - latest % width
    for expired = latest + width - window, math.min(latest, oldest - width), width do
      deletes = deletes or {}
      deletes[#deletes + 1] = format('bucket:%.0f', expired)
    end
  end
end

-- Release 0.1.0 writes the present bucket to `aged`. Were a series begun then, it would age again.
if not (goes_on or last_use and aged == present) then
  --include age.lua
  local is_sole
  deletes = {}
  present, counts, is_sole = age(policy, window, writes, deletes)
  -- Given times arrive out of order, and a name that came twice would hide this ageing from a worker.
  local previous = whole_number(match(aged or '', '^(%d+) ')) or 0
  local began = previous < now + LONGEST_SERIES and math.max(now, previous + 1) or now
  -- In a series, buckets must expire only as a new one begins.
  local series = window % width == 0 and format('%.0f %s %s', began, epoch or '', window_text)
  writes[#writes + 1], writes[#writes + 2] = 'aged', is_sole and (series or present) or ''
end

local is_counted = not epoch or epoch == batch_epoch

if is_counted and (others ~= '' or n1 + n2 + n3 + n4 + n5 + n6 + n7 + n8 + n9 + n10 > 0) then
  local s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, rest = match(counts or '', READ_USUAL)
  if rest then
    s1, s2, s3, s4, s5 = s1 + n1, s2 + n2, s3 + n3, s4 + n4, s5 + n5
    s6, s7, s8, s9, s10 = s6 + n6, s7 + n7, s8 + n8, s9 + n9, s10 + n10
  end
  -- '%d' takes half the time of '%.0f', and holds this much on any server.
  if rest and s1 + s2 + s3 + s4 + s5 + s6 + s7 + s8 + s9 + s10 < 2 ^ 31 then
    rest = others == '' and rest or ' ' .. sum(rest, others)
    counts = format(USUAL, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10) .. rest
  else
    -- The bucket is new, or has large counts, or is in another order, such as 0.1.0's.
    local template = string.gsub(USUAL, '%%d', '%%.0f')
    local batch = format(template, n1, n2, n3, n4, n5, n6, n7, n8, n9, n10)
    batch = others == '' and batch or batch .. ' ' .. others
    counts = counts and sum(batch, counts) or batch
  end
  writes[#writes + 1], writes[#writes + 2] = present, counts
end

if is_counted and (tail ~= '' or streak and has_success) then
  local since, last, streak_counts
  if streak and not has_success then
    since, last, streak_counts = match(streak, '^(%d+) (%d+) (.*)$')
    since, last = whole_number(since) and since, whole_number(last) and last
  end
  local spaced = ' ' .. tail
  if string.find(spaced, ' failed=', 1, true) or string.find(spaced, ' dropped=', 1, true) then
    since, last = since and since + 0 < now and since or now_text, now_text
  end
  if since and last then
    streak = since .. ' ' .. last .. ' ' .. sum(streak_counts, tail)
    writes[#writes + 1], writes[#writes + 2] = 'run', streak
  elseif streak then
    streak, deletes = false, deletes or {}
    deletes[#deletes + 1] = 'run'
  end
end

if serial then
  -- A worker that cannot read the memo takes it for absent, and so may replace it.
  local stored_serial = whole_number(match(memo or '', '^([1-9]%d*) ')) or 0
  if serial + 0 == stored_serial then
    memo = format('%.0f ', stored_serial + 1) .. ARGV[10]
    writes[#writes + 1], writes[#writes + 2] = 'memo', memo
  end
end

local left, relist = call('PTTL', key), 0
-- The index is looked after only in a bucket's first sync, and when the key's life is extended.
if goes_on and stored[#stored] and left >= keep_for then
  call('HSET', key, unpack(writes))
  if deletes then
    call('HDEL', key, unpack(deletes))
  end
else
  --include commit.lua
  local life = math.max(left, keep_for + math.min(math.floor(keep_for / 100), MAX_SPARE_LIFE))
  local expiry = left == -1 and epoch and NEVER or now + life
  relist = commit(writes, deletes or {}, expiry, call('HMGET', key, 'listed')[1])
end

if not (goes_on and aged == seen_series) then
  return { now, 0, relist, call('HGETALL', key) }
end
-- The earlier buckets are in their places already.
stored[2] = not has_same_record and call('HMGET', key, 'version', 'epoch', 'record')
stored[1], stored[3], stored[4] = now, relist, first
stored[5], stored[6], stored[#stored] = streak, memo, counts
return stored
