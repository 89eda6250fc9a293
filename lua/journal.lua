-- Edits a breaker's journal, and reads it. No sync or swap touches this key.
--
-- KEYS[1]  the journal's hash. Its fields:
--            <section>         the keys of its entries in the order of adding, a line each
--            <section>:<key>   "<expires> <edited> <counts>|<text>", with times in ms
-- ARGV[1]  the sections to read, with spaces between
-- ARGV[2]  "1" to empty the journal first
-- ARGV[3]  and on, seven for each edit: the section; its room in bytes; the key; "=" and the text
--          expected, or ""; "=" and the new text, or ""; the counts to add; how long to keep it, in ms
--
-- Reply    { time in ms, 1 if the edits were made or else 0, when the hash expires or 0,
--            for each section read { key, value, key, value ... } }
-- Cost     constant for each edit, but for one that adds an entry, which reads its section

local call, format, match = redis.call, string.format, string.match

local hash = KEYS[1]
local FIRST_EDIT, PER_EDIT = 3, 7
-- What an entry costs beyond its key and its value, which has 29 bytes of times and marks.
local OVERHEAD = 91

--include sum.lua

-- The counts and the text in a field's value, unless it has expired or is garbled.
local function unexpired(value)
  local expires, counts, text_at = match(value or '', '^(%d+) %d+ ([%w_= ]*)|()')
  if expires and now < expires + 0 then
    return counts, string.sub(value, text_at)
  end
end

-- The keys that a section lists, and their fields and values.
local function section_of(name)
  -- unpack fails at 8,000 values. Only a garbled list is this long.
  local MAX_KEYS = 1000

  local keys, fields = {}, {}
  for key in string.gmatch(call('HMGET', hash, name)[1] or '', '[^\n]+') do
    if #keys < MAX_KEYS then
      keys[#keys + 1], fields[#keys + 1] = key, name .. ':' .. key
    end
  end
  return keys, fields, #keys > 0 and call('HMGET', hash, unpack(fields)) or {}
end

-- Lists `added`, which has been written, and removes the expired and those that have no room.
local function list(name, room, added, size)
  local keys, fields, values = section_of(name)
  local kept, used = { added }, OVERHEAD + #added + size
  for i = #keys, 1, -1 do
    if keys[i] ~= added then
      local is_current = unexpired(values[i])
      used = used + (is_current and OVERHEAD + #keys[i] + #values[i] or 0)
      if is_current and used <= room then
        table.insert(kept, 1, keys[i])
      else
        call('HDEL', hash, fields[i])
      end
    end
  end
  call('HSET', hash, name, table.concat(kept, '\n'))
end

local won, clears = true, ARGV[2] == '1'
local writes = clears or #ARGV >= FIRST_EDIT
local left = writes and call('PTTL', hash) or 0

-- Nothing depends on a journal, so a key of another type goes. DEL would need a permission.
if writes and left ~= -2 and match(redis.pcall('HMGET', hash, '').err or '', 'WRONGTYPE') then
  call('PEXPIRE', hash, 0)
  left = 0
end

for i = FIRST_EDIT, #ARGV, PER_EDIT do
  if ARGV[i + 3] ~= '' then
    local _, text = unexpired(call('HMGET', hash, ARGV[i] .. ':' .. ARGV[i + 2])[1])
    won = won and ARGV[i + 3] == '=' .. (text or '')
  end
end

if won and clears then
  call('PEXPIRE', hash, 0)
  left = 0
end

local longest = 0
for i = FIRST_EDIT, won and #ARGV or 0, PER_EDIT do
  local name, room, key, _, new_text, added, keep_for = unpack(ARGV, i, i + PER_EDIT - 1)
  local field = name .. ':' .. key
  local counts, text = unexpired(call('HMGET', hash, field)[1])
  local value = format('%.0f %.0f ', now + keep_for, now)
    .. (added == '' and (counts or '') or sum(counts, added))
    .. '|'
    .. (new_text == '' and (text or '') or string.sub(new_text, 2))
  call('HSET', hash, field, value)
  if not counts then
    list(name, room + 0, key, #value)
  end
  longest = math.max(longest, keep_for + 1)
end
if longest > 0 and longest > left then
  call('PEXPIRE', hash, format('%.0f', longest))
  left = longest
end

local sections = {}
for name in string.gmatch(ARGV[1], '%S+') do
  local entries, keys, _, values = {}, section_of(name)
  for i = 1, #keys do
    if unexpired(values[i]) then
      entries[#entries + 1], entries[#entries + 2] = keys[i], values[i]
    end
  end
  sections[#sections + 1] = entries
end
return { now, won and 1 or 0, left > 0 and now + left or 0, sections }
