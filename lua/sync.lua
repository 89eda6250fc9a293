-- Adds one worker's batch of counts to a breaker, and reads it. With no ARGV it only reads.
--
-- KEYS[1]  the breaker's hash
-- ARGV[1]  the epoch in which the calls were admitted
-- ARGV[2]  the counts, as "admitted=3 failed=1"
-- ARGV[3]  the part of them that came after their last success
-- ARGV[4]  the worker's policy, as text
-- ARGV[5]  that policy's window, in ms
-- ARGV[6]  how long to keep the key at least, in ms
--
-- Reply    { time in ms, 0, expiry for the index or 0, the hash as HGETALL gives it }
-- Cost     ten buckets for each window in use, whatever the traffic

if #ARGV == 0 then
  return { now, 0, 0, stored }
end

local epoch, counts, tail, policy = ARGV[1], ARGV[2], ARGV[3], 'policy:' .. ARGV[4]
local window, keep_for = tonumber(ARGV[5]), tonumber(ARGV[6])

local BUCKETS = 10
local MAX_POLICIES = 4

local function sum(left, right)
  if not left or left == '' then
    return right
  end
  local names, totals = {}, {}
  for name, count in string.gmatch(left .. ' ' .. right, '([%w_]+)=(%d+)') do
    if not totals[name] then
      names[#names + 1] = name
    end
    totals[name] = (totals[name] or 0) + count
  end
  for i, name in ipairs(names) do
    names[i] = string.format('%s=%d', name, totals[name])
  end
  return table.concat(names, ' ')
end

local function has(some_counts, name)
  return string.find(' ' .. some_counts, ' ' .. name .. '=', 1, true)
end

-- Sort the hash into buckets and the other policies that are still in use.
local buckets, others = {}, {}
for field, value in pairs(fields) do
  local kind = string.sub(field, 1, 7)
  if kind == 'bucket:' then
    buckets[field] = value
  elseif kind == 'policy:' and field ~= policy then
    local length, used = string.match(value, '^(%d+) (%d+)$')
    if length and now - used < tonumber(length) then
      others[#others + 1] = { field = field, window = tonumber(length), used = tonumber(used) }
    else
      delete(field)
    end
  end
end

table.sort(others, function(a, b)
  return a.used > b.used or (a.used == b.used and a.field > b.field)
end)
local windows = { window }
for rank, other in ipairs(others) do
  if rank < MAX_POLICIES then
    windows[#windows + 1] = other.window
  else
    delete(other.field)
  end
end
table.sort(windows)
set(policy, ARGV[5] .. ' ' .. text(now))

-- The start of the bucket for `time` in the shortest window that still covers it, if any does.
-- So workers with different windows share one set of buckets, each at the precision it needs.
local function home(time)
  time = math.min(time, now)
  for _, length in ipairs(windows) do
    local start = time - time % math.max(1, math.floor(length / BUCKETS))
    if now - start < length then
      return start
    end
  end
end

local moving, changed = {}, {}
for field, value in pairs(buckets) do
  local start = tonumber(string.sub(field, 8))
  local target = start and home(start)
  if not target or target ~= start then
    buckets[field] = nil
    changed[field] = true
    moving[#moving + 1] = target and { target, value } or nil
  end
end

if not fields.version or fields.epoch == epoch then
  if counts ~= '' then
    moving[#moving + 1] = { home(now), counts }
  end

  local since, last, run
  if not has(counts, 'succeeded') then
    since, last, run = string.match(fields.run or '', '^(%d+) (%d+) (.*)$')
  end
  if has(tail, 'failed') or has(tail, 'dropped') then
    since, last = math.min(tonumber(since) or now, now), now
  end
  if since then
    set('run', text(since) .. ' ' .. text(last) .. ' ' .. sum(run, tail))
  elseif fields.run then
    delete('run')
  end
end

for _, move in ipairs(moving) do
  local field = 'bucket:' .. text(move[1])
  buckets[field] = sum(buckets[field], move[2])
  changed[field] = true
end
for field in pairs(changed) do
  if buckets[field] then
    set(field, buckets[field])
  else
    delete(field)
  end
end

local left = redis.call('PTTL', key)
local kept_for_ever = left == -1 and fields.version
local relist = commit(kept_for_ever and NEVER or now + math.max(left, keep_for))
return { now, 0, relist, redis.call('HGETALL', key) }
