-- Shared by sync.lua and swap.lua, which are each sent with this in front, after `now` is set.
--
-- KEYS[1] is a breaker's hash. Times are milliseconds on Redis's clock. Its fields:
--
--   version, epoch, record   the record, absent until the first swap
--   backup                   "<serial> <body>": the live settings, where 0.1.0 leaves them alone
--   bucket:<start>           counts, as "admitted=3 failed=1"
--   run                      "<since> <last> <counts>"
--   policy:<text>            "<window> <last used>"
--   memo                     "<serial> <body>"
--   aged                     the present series, under a sole policy: see sync.lua
--   listed                   "<when> <expiry>": what the index was last told
--
-- Redis does not roll a script back, so each reads and computes first, and writes last. No value
-- makes a script fail: a garbled field of counts or bookkeeping is replaced or dropped in time.
--
-- Numbers become text by '%.0f'. tostring keeps 14 digits, some versions of Redis write 100000000
-- as 1e+8, and '%d' is a C long, which on a 32-bit server cannot hold a time.
--
-- A line "--include <file>" stands for that file. Even to define a function takes time, so one that
-- few syncs need is included in the branch that calls it.

local call, format, match = redis.call, string.format, string.match

local key = KEYS[1]

-- The whole number in `text`, or nil if it is anything else or too long for Lua to keep exact.
local function whole_number(text)
  return text and #text <= 15 and tonumber(string.match(text, '^%d+$')) or nil
end

