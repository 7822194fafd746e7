-- Tasks and contexts. A task's `at` is its status time as 16 hex digits, which sort as it does.
-- Holders come as JSON and are stored by number. Messages are 8 hex digits each.

local IS_TERMINAL = { [3] = true, [4] = true, [5] = true, [7] = true }
local LOST, HOSTED = 1, 2
-- What the keys of each take, beside its ids and messages.
local TASK_BYTES, CONTEXT_BYTES = 1200, 200

local function holder_number(json)
  return call('HGET', key('holder-numbers'), json)
end

local function holder_json(number)
  return call('HGET', key('holders'), number)
end

local function add_holder(json)
  local number = holder_number(json)
  if number then return number end
  number = tostring(call('HLEN', key('holders')) + 1)
  call('HSET', key('holders'), number, json)
  call('HSET', key('holder-numbers'), json, number)
  charge(decode(json).account, 2 * #json + 100)
  return number
end

local function are_holders(name, expected)
  for _, json in ipairs(expected) do
    if call('HEXISTS', name, holder_number(json) or '') == 0 then return false end
  end
  return call('HLEN', name) == #expected
end

local function add_message(messages, message, limits)
  if #messages >= 8 * limits.messages then messages = messages:sub(1, 8) .. messages:sub(17) end
  return messages .. message
end

local function has_message(messages, message)
  for position = 1, #messages, 8 do
    if messages:sub(position, position + 7) == message then return true end
  end
end

local function load_task(number, id)
  local json = number and call('HGET', key('tasks', id), number)
  return json and decode(json) or nil
end

-- One sorted set for each filter that a list can have. All scores are 0, so the members' text orders them.
local function list_key(holder, context, state)
  return key('listed', holder.agent, state or '', context or '', holder.owner)
end

-- Adds a task to the lists and its account, or takes it out.
local function count_task(number, id, task, sign)
  local holder, member = decode(holder_json(number)), task.at .. id .. '\0' .. number
  for _, context in ipairs({ false, given(task.context) }) do
    for _, state in ipairs({ false, task.state }) do
      local list = list_key(holder, context, state)
      if sign > 0 then call('ZADD', list, 0, member) else call('ZREM', list, member) end
    end
  end
  charge(holder.account, sign * (TASK_BYTES + 6 * #id + #(given(task.context_id) or '') + #task.messages + task.result_bytes))
end

local function save_task(number, id, task)
  call('HSET', key('tasks', id), number, encode(task))
  call('ZADD', key('task-ages'), task.touched_at, number .. ':' .. id)
  if given(task.retention) then call('ZADD', key('task-deadlines'), task.touched_at + task.retention, number .. ':' .. id) end
  count_task(number, id, task, 1)
end

local function drop_task(number, id)
  local task, name = load_task(number, id), number .. ':' .. id
  call('ZREM', key('task-ages'), name)
  call('ZREM', key('task-deadlines'), name)
  call('ZREM', key('sent', number), id)
  if not task then return end
  count_task(number, id, task, -1)
  call('HDEL', key('tasks', id), number)
  call('HDEL', key('running'), name)
  call('DEL', key('result', name))
end

local function append_task(found, number, id)
  local json = call('HGET', key('tasks', id), number)
  for _, text in ipairs(json and { holder_json(number), id, json } or {}) do found[#found + 1] = text end
  return json
end

function conditions.task_holders(args)
  return are_holders(key('tasks', args.id), args.holders)
end

function conditions.context_owners(args)
  return are_holders(key('contexts', args.context), args.holders)
end

function conditions.unfinished(args)
  return call('HEXISTS', key('running'), (holder_number(args.holder) or '') .. ':' .. args.id) == 1
end

function changes.update_task(args, settings)
  local number, new = holder_number(args.holder), args.task
  local task = load_task(number, args.id)
  if not task then return false end
  count_task(number, args.id, task, -1)
  if not given(task.context) then task.context, task.context_id = new.context, new.context_id end
  if new.state ~= 0 and (task.kind == LOST or not IS_TERMINAL[task.state]) then
    task.state, task.at, task.kind = new.state, new.at, new.kind
  end
  for message in new.messages:gmatch('........') do
    if not has_message(task.messages, message) then task.messages = add_message(task.messages, message, settings) end
  end
  task.touched_at, task.sender = settings.now, given(task.sender) or new.sender
  save_task(number, args.id, task)
  for _, hook in ipairs(hooks_of(args.name)) do touch_hook(hook, settings) end
  return true
end

function changes.put_task(args, settings)
  if changes.update_task(args, settings) then return end
  local number, task = add_holder(args.holder), args.task
  if task.touched_at == 0 then task.touched_at = settings.now end
  save_task(number, args.id, task)
  call('ZADD', key('sent', number), task.sent_at, args.id)
  if task.kind == HOSTED and not IS_TERMINAL[task.state] then
    call('HSET', key('running'), number .. ':' .. args.id, settings.host)
  end
end

function changes.drop_task(args)
  drop_task(holder_number(args.holder) or '', args.id)
end

function changes.put_result(args)
  local number = holder_number(args.holder)
  local task = load_task(number, args.id)
  if not task then return end
  count_task(number, args.id, task, -1)
  task.result_bytes = #ARGV[args.body]
  save_task(number, args.id, task)
  call('SET', key('result', number, args.id), ARGV[args.body])
  call('HDEL', key('running'), number .. ':' .. args.id)
end

function changes.own_context(args, settings)
  local number, context = add_holder(args.holder), key('contexts', args.context)
  local before = call('HGET', context, number)
  local messages = given(args.message) and add_message(before or '', args.message, settings) or before or ''
  call('HSET', context, number, messages)
  charge(decode(args.holder).account, #messages - (before and #before or 0 - CONTEXT_BYTES))
end

function changes.disown_context(args)
  local number, context = holder_number(args.holder) or '', key('contexts', args.context)
  local messages = call('HGET', context, number)
  if not messages or #messages > 8 * args.max_messages then return end
  call('HDEL', context, number)
  charge(decode(args.holder).account, -(CONTEXT_BYTES + #messages))
end

-- How many tasks there are, then each task, then each context: a holder, an id and the rest.
function operations.find(args)
  local found = { '' }
  for _, id in ipairs(args.ids) do
    for _, number in ipairs(call('HKEYS', key('tasks', id))) do append_task(found, number, id) end
  end
  found[1] = tostring((#found - 1) / 3)
  for _, context in ipairs(args.contexts) do
    for number, messages in pairs(fields(key('contexts', context)) or {}) do
      for _, text in ipairs({ holder_json(number), context, messages }) do found[#found + 1] = text end
    end
  end
  return found
end

-- The total, and then the page.
function operations.list(args)
  local list = list_key(args, given(args.context), given(args.state))
  local oldest = given(args.from) and '[' .. args.from or '-'
  local newest = given(args.after) and '(' .. args.after or '+'
  local found = { tostring(call('ZLEXCOUNT', list, oldest, '+')) }
  for _, member in ipairs(call('ZREVRANGEBYLEX', list, newest, oldest, 'LIMIT', 0, args.limit)) do
    local id, number = member:sub(17):match('^(.*)%z(.*)$')
    append_task(found, number, id)
  end
  return found
end

-- An empty text and then each, or nothing if what is stored has another format.
function operations.holders(format)
  if (call('GET', key('format')) or format) ~= format then return {} end
  local found = call('HVALS', key('holders'))
  table.insert(found, 1, '')
  return found
end

-- Newest first.
function operations.sent(args)
  local found, number = {}, holder_number(args.holder) or ''
  for _, id in ipairs(call('ZREVRANGEBYSCORE', key('sent', number), args.to, args.from, 'LIMIT', args.skip, args.limit)) do
    append_task(found, number, id)
  end
  return found
end

function operations.result(args)
  return { call('GET', key('result', holder_number(args.holder) or '', args.id)) or nil }
end

-- Returns something if there may be more to remove.
function operations.expire(args)
  even_if_full()
  local tasks = call('ZRANGEBYSCORE', key('task-ages'), '-inf', args.now - args.retention, 'LIMIT', 0, args.limit)
  if not tasks[1] then tasks = call('ZRANGEBYSCORE', key('task-deadlines'), '-inf', args.now, 'LIMIT', 0, args.limit) end
  local hooks = call('ZRANGEBYSCORE', key('hook-expiry'), '-inf', args.now, 'LIMIT', 0, args.limit)
  for _, name in ipairs(tasks) do drop_task(name:match('^([^:]*):(.*)$')) end
  for _, hook in ipairs(hooks) do drop_hook(hook) end
  return { math.max(#tasks, #hooks) == args.limit and 'more' or nil }
end
