-- Grants a worker its part of a breaker's quotas and places. `Ask`, in src/store/grant.rs, gives the
-- steps, and defines a pool, a class and an entry.
--
-- KEYS[1]  the breaker's books: a hash apart from the breaker's own, whose life a swap can shorten
--            opened           "<when> <expiry>": when it got its first entry, and when it expires
--            <pool>/<class>   entries, the soonest to lapse first: two doubles each, time and amount
-- ARGV[1]  the ask, as JSON
--
-- Reply    { time in ms, when the books were opened or -1, { calls granted of each want },
--            { field, entries, ... } }
-- Cost     one pass over the entries, of which a quota has about 130 and a cap about 10

local call, format = redis.call, string.format

local HELD = 1
local ENTRY_SIZE = 16
-- No class has this many unless it is garbled. unpack fails at 8,000 values.
local MAX_ENTRIES = 2000
local MAX_NUMBER = 2 ^ 53

local key, ask = KEYS[1], cjson.decode(ARGV[1])
local is_read = #ask.restored + #ask.returned + #ask.booked + #ask.wants == 0

local stored = redis.pcall('HGETALL', key)
if stored.err then
  if not string.find(stored.err, 'WRONGTYPE', 1, true) then
    return stored
  end
  -- A key of another type is taken for lost books, which workers put back.
  if not is_read then
    call('PEXPIRE', key, 0)
  end
  stored = {}
end

local packed = {}
for i = 1, #stored, 2 do
  packed[stored[i]] = stored[i + 1]
end
local opened, expiry = string.match(packed.opened or '', '^(%d+) (%d+)$')
opened, expiry, packed.opened = tonumber(opened), tonumber(expiry), nil
-- The key outlasts the books by a moment.
if not (opened and opened < expiry and now < expiry and expiry < MAX_NUMBER) then
  opened, expiry = nil, 0
end

-- The classes that this ask has opened, by field: time and amount in turn, and their `total`.
local accounts = {}

local function account(pool, class)
  local field = format('%s/%.0f', pool, class)
  local entries = accounts[field]
  if not entries then
    local bytes, count, total = packed[field] or '', 0, 0
    local size = math.min(math.floor(#bytes / ENTRY_SIZE), MAX_ENTRIES)
    entries = { struct.unpack('<' .. string.rep('dd', size), bytes) }
    for i = 1, 2 * size, 2 do
      local time, amount = entries[i], entries[i + 1]
      -- This also drops what is garbled: no comparison holds for NaN.
      if time > now and time < MAX_NUMBER and amount >= 1 and amount < MAX_NUMBER then
        entries[count + 1], entries[count + 2], count, total = time, amount, count + 2, total + amount
      end
    end
    for i = #entries, count + 1, -1 do
      entries[i] = nil
    end
    entries.total, accounts[field] = total, entries
  end
  return entries
end

-- Adds `amount`, which may be negative, to what lapses at `time`. With `is_least`, raises it to that.
local function enter(pool, class, time, amount, is_least)
  if amount == 0 or time <= now then
    return
  end
  local entries = account(pool, class)
  local i = #entries - 1
  while i > 0 and entries[i] > time do
    i = i - 2
  end
  if i < 0 or entries[i] < time then
    i = i + 2
    table.insert(entries, i, 0)
    table.insert(entries, i, time)
  end
  local had = entries[i + 1]
  local has = math.max(is_least and had or 0, is_least and amount or had + amount)
  entries[i + 1], entries.total, entries.is_changed = has, entries.total + has - had, true
  if has == 0 then
    table.remove(entries, i)
    table.remove(entries, i)
  end
end

local function lapses(term)
  return math.ceil((now + term.lasts) / term.step) * term.step
end

local function calls_that_fit(want)
  local calls = want.calls
  for _, need in ipairs(want.needs) do
    local room = need.ceiling
    for class = 0, want.class - 1 do
      local field = format('%s/%.0f', need.pool, class)
      if packed[field] or accounts[field] then
        room = room - account(need.pool, class).total
      end
    end
    calls = math.min(calls, math.max(0, math.floor(room / need.amount)))
  end
  return calls
end

local granted = {}

if not is_read and (not ask.opened or ask.opened == opened) then
  for _, entry in ipairs(ask.restored) do
    enter(entry.pool, entry.class, entry['until'], entry.amount, true)
  end
  for _, entry in ipairs(ask.returned) do
    enter(entry.pool, entry.class, entry['until'], -entry.amount)
  end
  for _, booking in ipairs(ask.booked) do
    enter(booking.pool, booking.class, lapses(booking.term), booking.amount)
  end
  local has_line = false
  for nth, want in ipairs(ask.wants) do
    local calls = has_line and want.line and 0 or calls_that_fit(want)
    for _, need in ipairs(want.needs) do
      enter(need.pool, HELD, lapses(need.term), calls * need.amount)
      if want.line then
        enter(need.pool, want.class, lapses(want.line), (want.calls - calls) * need.amount)
      end
    end
    granted[nth], has_line = calls, has_line or (want.line and calls < want.calls)
  end

  local writes, deletes = {}, {}
  for field, entries in pairs(accounts) do
    if entries.is_changed then
      packed[field] = struct.pack('<' .. string.rep('d', #entries), unpack(entries))
      writes[#writes + 1], writes[#writes + 2] = field, packed[field]
    end
  end
  -- A class goes once its last entry has lapsed, so pools that no policy has any more do not stay.
  for field, bytes in pairs(packed) do
    local last = #bytes >= ENTRY_SIZE and struct.unpack('<d', bytes, #bytes - ENTRY_SIZE + 1) or 0
    if last > now and last < MAX_NUMBER then
      expiry = math.max(expiry, last)
    else
      deletes[#deletes + 1], packed[field] = field, nil
    end
  end

  if expiry > now then
    opened = opened or now
    -- HSET comes first: out of memory, Redis refuses only a script that has not yet written.
    call('HSET', key, 'opened', format('%.0f %.0f', opened, expiry), unpack(writes))
    if #deletes > 0 then
      call('HDEL', key, unpack(deletes, 1, math.min(#deletes, MAX_ENTRIES)))
    end
    call('PEXPIRE', key, format('%.0f', expiry - now))
  end
end

local fields = {}
for field, bytes in pairs(packed) do
  fields[#fields + 1], fields[#fields + 2] = field, bytes
end
return { now, opened or -1, granted, fields }
