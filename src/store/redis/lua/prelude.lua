-- The files of this folder are joined into one script, so that each operation is atomic.
-- ARGV is the operation's name, its arguments as JSON, and then any large texts.
-- Every operation returns a list of strings. Lua's numbers lose digits, so long ones are strings.

local call, encode, decode = redis.call, cjson.encode, cjson.decode
local operations = {}

local clock = call('TIME')
local now = tonumber(clock[1])
local now_ms = now * 1000 + math.floor(clock[2] / 1000)

-- Only the last part may hold a colon.
local function key(...)
  return 'legation:' .. table.concat({ ... }, ':')
end

local function given(value)
  return value ~= cjson.null and value or nil
end

local function load(json)
  return json and decode(json) or nil
end

-- A full Redis refuses a script's first write if that could take memory, and then none of its others.
local function even_if_full()
  call('DEL', key('nothing'))
end

local DONE, REFUSED = { '' }, {}
